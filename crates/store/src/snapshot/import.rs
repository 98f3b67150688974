//! Fills an empty store from a snapshot.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::tables::{Column, TABLES, Table};
use super::{Header, Line, NAME};
use crate::columns::{Cell, Type};
use crate::format::FORMAT;
use crate::transaction::Dialect;
use crate::{Durability, Error, Result, Store, Transaction};

struct ExportReader<'a> {
    input: &'a mut dyn BufRead,
    line: u64,
}

impl ExportReader<'_> {
    fn next(&mut self, longest: u64) -> Result<Option<String>> {
        self.line += 1;
        let mut text = String::new();
        let read = (&mut self.input).take(longest).read_line(&mut text);
        let length = read.map_err(|error| self.problem(error))?;
        Ok((length > 0).then_some(text))
    }

    fn header(&mut self) -> Result<()> {
        // Another kind of file may be one huge line.
        let text = self.next(4096)?.unwrap_or_default();
        match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
            Ok(Header { format, version }) if format == NAME && version <= FORMAT => Ok(()),
            Ok(Header { format, version }) if format == NAME => Err(self.problem(format!(
                "it has format version {version}, and this tm reads up to {FORMAT}; upgrade tm"
            ))),
            _ => Err(self.problem("this is not a file that `tm store export` wrote")),
        }
    }

    fn entry(&mut self) -> Result<Line> {
        const CUT: &str = "the file is cut short, for its end marker is missing";
        let text = self.next(u64::MAX)?.ok_or_else(|| self.problem(CUT))?;
        match serde_json::from_str(&text) {
            Err(error) if error.is_eof() => Err(self.problem(CUT)),
            line => line.map_err(|error| self.problem(error)),
        }
    }

    fn problem(&self, problem: impl ToString) -> Error {
        Error::Import {
            line: self.line,
            problem: problem.to_string(),
        }
    }
}

struct TableImport {
    name: &'static str,
    columns: Vec<Column>,
    insert: String,
    rows: u64,
}

impl TableImport {
    fn new(table: &Table, sqlite: &Transaction<'_>) -> Result<Self> {
        let columns = table.columns(sqlite)?;
        let places: Vec<_> = (1..=columns.len()).map(|n| format!("?{n}")).collect();
        Ok(Self {
            name: table.name,
            insert: format!("INSERT INTO {} VALUES ({})", table.name, places.join(", ")),
            columns,
            rows: 0,
        })
    }

    fn cells(&self, mut values: Map<String, Value>) -> Result<Vec<Cell<'static>>, String> {
        let cell = |column: &Column| {
            let name = &column.name;
            let value = values.swap_remove(name).unwrap_or_default();
            cell_of(value, column)
                .ok_or_else(|| format!("{}.{name} is missing or has the wrong type", self.name))
        };
        let cells = self.columns.iter().map(cell).collect::<Result<_, _>>()?;
        match values.keys().next() {
            Some(unknown) => Err(format!("{} has no column '{unknown}'", self.name)),
            None => Ok(cells),
        }
    }
}

fn cell_of(value: Value, column: &Column) -> Option<Cell<'static>> {
    Some(match (value, column.kind) {
        (Value::Null, kind) if !column.is_required => Cell::Null(kind),
        (Value::Number(number), Type::Integer) => Cell::Integer(number.as_i64()?),
        (Value::Number(number), Type::Real) => Cell::Real(number.as_f64()?),
        (Value::String(text), Type::Real) => Cell::Real(text.parse().ok()?),
        (Value::String(text), Type::Text) => Cell::Text(text.into()),
        (Value::String(text), Type::Bytes) => {
            Cell::Bytes(BASE64_STANDARD.decode(text).ok()?.into())
        }
        _ => return None,
    })
}

impl Store {
    /// Fills an empty store from an export, wholly or not at all. Returns how many rows each table got.
    pub fn import(&self, input: &mut dyn BufRead) -> Result<BTreeMap<String, u64>> {
        let mut reader = ExportReader { input, line: 0 };
        reader.header()?;
        let mut targets: Vec<_> = Self::read_empty(|sqlite| {
            let targets = TABLES.iter().map(|table| TableImport::new(table, sqlite));
            targets.collect::<Result<_>>()
        })?;
        let imported = self.write(Durability::PowerLoss, |store| {
            claim_empty(store)?;
            let (expected, last_ids) = loop {
                let (table, values) = match reader.entry()? {
                    Line::Row { table, values } => (table, values),
                    Line::End { rows, last_ids } => break (rows, last_ids),
                };
                let target = targets.iter_mut().find(|target| target.name == table);
                let target =
                    target.ok_or_else(|| reader.problem(format!("there is no table '{table}'")))?;
                let cells = target.cells(values).map_err(|why| reader.problem(why))?;
                store.put(&target.insert, &cells)?;
                target.rows += 1;
            };
            for TableImport { name, rows, .. } in &targets {
                let expected = expected.get(*name).unwrap_or(&0);
                if expected != rows {
                    let why =
                        format!("{name} should have {expected} rows, and the file has {rows}");
                    return Err(reader.problem(why));
                }
            }
            while let Some(text) = reader.next(u64::MAX)? {
                if !text.trim().is_empty() {
                    return Err(reader.problem("there is more after the end marker"));
                }
            }
            for table in TABLES.iter().filter(|table| table.is_numbered) {
                table.continue_after(store, last_ids.get(table.name).copied().unwrap_or(0))?;
            }
            store.queue_all_for_search()?;
            let count = |target: &TableImport| (target.name.to_owned(), target.rows);
            Ok(targets.iter().map(count).collect())
        });
        if imported.as_ref().is_err_and(Error::is_duplicate) {
            return Err(
                reader.problem("a row at or before this line has the key of an earlier one")
            );
        }
        imported
    }
}

fn claim_empty(store: &Transaction<'_>) -> Result<()> {
    let is_shared = store.sql.dialect() == Dialect::Postgres;
    if is_shared {
        // The file may come down a slow pipe.
        store.put("SET LOCAL idle_in_transaction_session_timeout = 0", &[])?;
    }
    for Table { name, .. } in &TABLES {
        if is_shared {
            // Runs and events are written without the writers' lock.
            store.put(&format!("LOCK TABLE {name} IN EXCLUSIVE MODE"), &[])?;
        }
        let sql = format!("SELECT count(*) FROM (SELECT 1 FROM {name} LIMIT 1) AS first");
        if store.scalar(&sql, &[])? {
            return Err(Error::NotEmpty(name));
        }
    }
    Ok(())
}
