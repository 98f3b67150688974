//! The rows of a case's `data`, and filling them in.

use std::path::Path;

use serde_json::{Map, Value};
use toolmill_script::{Reference, Template};
use toolmill_text::{decode, excerpt, human_bytes, unix_line_ends};

use super::spreadsheet;
use crate::filling::{evaluate, fill_strings, fill_template};
use crate::{decode_text, json, read_at_most};

const LARGEST: u64 = 64 << 20;

/// The rows of a CSV or JSON Lines file.
pub(crate) struct DataTable {
    pub columns: Vec<String>,
    /// The cells of each row, by column. An empty cell is left out.
    pub rows: Vec<Map<String, Value>>,
    /// Whether every value is text, as in CSV.
    pub is_textual: bool,
}

impl DataTable {
    /// Reads the data file of `case`. The error says what is wrong, without a full stop.
    pub fn read(path: &Path, case: &Value) -> Result<Self, String> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_csv = match extension.to_str() {
            Some("csv" | "tsv" | "txt") => true,
            Some("jsonl" | "ndjson") => false,
            _ => return Err("it is not a .csv, .tsv or .jsonl file".to_owned()),
        };
        if !path.is_file() {
            return Err("there is no such file".to_owned());
        }
        let bytes = std::fs::File::open(path)
            .and_then(|file| read_at_most(file, LARGEST))
            .map_err(|error| error.to_string())?
            .ok_or_else(|| format!("it is larger than {}", human_bytes(LARGEST)))?;
        // Spreadsheets save plain "CSV" in the code page of their locale.
        let text = if is_csv && !bytes.contains(&0) {
            decode(&bytes, None).text.into_owned()
        } else {
            decode_text(&bytes)
                .map_err(|line| format!("line {line} is not UTF-8 or UTF-16 text"))?
        };
        let text = unix_line_ends(&text);
        let table = if is_csv {
            spreadsheet::read(&text, &columns_read(case))?
        } else {
            Self::json_lines(&text)?
        };
        if table.rows.is_empty() {
            return Err("it has no rows".to_owned());
        }
        Ok(table)
    }

    fn json_lines(text: &str) -> Result<Self, String> {
        let lines = serde_json::Deserializer::from_str(text).into_iter();
        let rows: Result<Vec<Map<_, _>>, _> = lines.collect();
        let rows = rows.map_err(|error| format!("each line must be a JSON object: {error}"))?;
        let columns: indexmap::IndexSet<_> = rows.iter().flat_map(Map::keys).cloned().collect();
        Ok(Self {
            columns: columns.into_iter().collect(),
            rows,
            is_textual: false,
        })
    }

    /// `case` with the placeholders of its strings filled in from `row`.
    pub fn fill(&self, case: &Value, row: Map<String, Value>) -> Result<Value, String> {
        let mut present = row.clone();
        present.retain(|_, cell| !cell.is_null());
        let [whole, present] =
            [row, present].map(|row| Map::from_iter([("row".to_owned(), row.into())]));
        let fill = |text: &str, may_read_args: bool| {
            let template =
                Template::parse(text).map_err(|error| format!("bad placeholder: {error}"))?;
            fill_template(&template, |expression| {
                let reads = expression.references();
                if may_read_args
                    && !reads.is_empty()
                    && reads.iter().all(|read| read.root == "args")
                {
                    // It is filled in when the tool is called.
                    return Ok(Some(format!("{{{{ {} }}}}", expression.source()).into()));
                }
                reads.iter().try_for_each(|read| self.check(read))?;
                // A null counts as a missing key, unless it is passed on as it is.
                let is_passed_on = expression.is_plain_path();
                evaluate(expression, if is_passed_on { &whole } else { &present })
            })
        };
        let mut filled = Map::new();
        for (key, value) in json::entries(case) {
            let value = fill_strings(value, &|text| fill(text, key == "mocks"))?;
            filled.extend(value.map(|value| (key.clone(), value)));
        }
        Ok(filled.into())
    }

    fn check(&self, read: &Reference) -> Result<(), String> {
        let columns = || self.columns.iter().map(String::as_str);
        match read.name.as_deref() {
            _ if read.root != "row" => Err(format!(
                "a placeholder here reads `row`, not `{}`",
                read.root
            )),
            Some(name) if !columns().any(|known| known == name) => {
                let named: Vec<_> = columns().filter(|column| !column.is_empty()).collect();
                let named = excerpt(&named.join("`, `"), 300);
                Err(format!("the data has no column `{name}`, only `{named}`"))
            }
            _ => Ok(()),
        }
    }
}

/// The columns that the placeholders in `value` read. `fill` reports those that do not parse.
pub(super) fn columns_read(value: &Value) -> Vec<String> {
    let texts = json::all_texts(value).into_iter();
    let templates: Vec<_> = texts.flat_map(Template::parse).collect();
    let reads = templates.iter().flat_map(Template::references);
    let of_row = reads.filter(|read| read.root == "row");
    of_row.filter_map(|read| read.name.clone()).collect()
}
