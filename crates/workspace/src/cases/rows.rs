//! The rows of a case's `data`, and filling them in.

use std::path::Path;

use serde_json::{Map, Value};
use toolmill_script::{Part, Template};
use toolmill_trace::{excerpt, human_bytes, plain_text};

use super::sheet;
use crate::{decode_text, read_at_most};

const LARGEST: u64 = 64 << 20;

pub(super) struct Table {
    pub columns: Vec<String>,
    /// An empty cell is left out.
    pub rows: Vec<Map<String, Value>>,
    /// Whether every value is text, as in CSV.
    pub is_textual: bool,
}

impl Table {
    /// The error says what is wrong, without a full stop.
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
        let bytes = (std::fs::File::open(path).and_then(|file| read_at_most(file, LARGEST)))
            .map_err(|error| error.to_string())?
            .ok_or_else(|| format!("it is larger than {}", human_bytes(LARGEST)))?;
        let text = match decode_text(&bytes) {
            Ok(text) => text,
            // What Excel writes as plain "CSV" in western locales.
            Err(_) if is_csv && !bytes.contains(&0) => {
                encoding_rs::WINDOWS_1252.decode(&bytes).0.into_owned()
            }
            Err(line) => return Err(format!("line {line} is not UTF-8 or UTF-16 text")),
        };
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let table = if is_csv {
            sheet::read(&text, &columns_read(case))?
        } else {
            Self::json_lines(&text)?
        };
        if table.rows.is_empty() {
            return Err("it has no rows".to_owned());
        }
        Ok(table)
    }

    fn json_lines(text: &str) -> Result<Self, String> {
        let rows: Result<Vec<Map<_, _>>, _> = serde_json::Deserializer::from_str(text)
            .into_iter()
            .collect();
        let rows = rows.map_err(|error| format!("each line must be a JSON object: {error}"))?;
        let columns: indexmap::IndexSet<_> = rows.iter().flat_map(Map::keys).cloned().collect();
        Ok(Self {
            columns: columns.into_iter().collect(),
            rows,
            is_textual: false,
        })
    }

    /// `value` with the placeholders of its strings filled in. `None` if it is one, and has no value.
    pub fn fill(&self, value: &Value, scope: &Map<String, Value>) -> Result<Option<Value>, String> {
        Ok(Some(match value {
            Value::String(text) if text.contains("{{") => return self.fill_text(text, scope),
            Value::Array(items) => {
                let filled = items
                    .iter()
                    .filter_map(|item| self.fill(item, scope).transpose());
                filled.collect::<Result<_, _>>()?
            }
            Value::Object(map) => {
                let entry = |(key, item): (&String, _)| {
                    self.fill(item, scope)
                        .map(|it| Some((key.clone(), it?)))
                        .transpose()
                };
                map.iter().filter_map(entry).collect::<Result<_, _>>()?
            }
            other => other.clone(),
        }))
    }

    fn fill_text(&self, text: &str, scope: &Map<String, Value>) -> Result<Option<Value>, String> {
        let template =
            Template::parse(text).map_err(|error| format!("bad placeholder: {}", error.message))?;
        for read in template.expressions().flat_map(|it| it.references()) {
            let columns = || self.columns.iter().map(String::as_str);
            match read.name.as_deref() {
                _ if read.root != "row" => {
                    return Err(format!(
                        "a placeholder here reads `row`, not `{}`",
                        read.root
                    ));
                }
                Some(name) if !columns().any(|known| known == name) => {
                    let named: Vec<_> = columns().filter(|it| !it.is_empty()).collect();
                    let named = excerpt(&named.join("`, `"), 300);
                    return Err(format!("the data has no column `{name}`, only `{named}`"));
                }
                _ => {}
            }
        }
        let evaluate = |it: &toolmill_script::Expression| {
            it.evaluate(scope)
                .map_err(|error| format!("`{}` failed: {error}", it.source()))
        };
        if let Some(expression) = template.sole_expression() {
            return evaluate(expression);
        }
        let mut filled = String::new();
        for part in template.parts() {
            match part {
                Part::Text(written) => filled.push_str(written),
                Part::Expression(expression) => {
                    filled.extend(evaluate(expression)?.as_ref().map(plain_text))
                }
            }
        }
        Ok(Some(filled.into()))
    }
}

/// The columns that the placeholders in `value` read. `fill` reports those that do not parse.
pub(super) fn columns_read(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) if text.contains("{{") => {
            let template = Template::parse(text).ok();
            let expressions = template.iter().flat_map(Template::expressions);
            let reads = expressions.flat_map(|it| it.references());
            reads
                .filter(|read| read.root == "row")
                .filter_map(|read| read.name.clone())
                .collect()
        }
        Value::Array(items) => items.iter().flat_map(columns_read).collect(),
        Value::Object(map) => map.values().flat_map(columns_read).collect(),
        _ => Vec::new(),
    }
}
