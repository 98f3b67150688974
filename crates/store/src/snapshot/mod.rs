//! The whole store as JSON Lines: a backup, and the way from one database to the other.

mod import;
mod tables;

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::columns::Cell;
use crate::format::FORMAT;
use crate::{Error, Result, Store};
use tables::TABLES;

const NAME: &str = "toolmill-store";

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    /// The store's format version, whose tables the rows follow.
    version: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Line {
    Row {
        table: String,
        values: Map<String, Value>,
    },
    End {
        rows: BTreeMap<String, u64>,
        last_ids: BTreeMap<String, i64>,
    },
}

impl Store {
    /// Writes every table as it is at one instant. Returns how many rows each has.
    pub fn export(&self, out: &mut dyn Write) -> Result<BTreeMap<String, u64>> {
        let mut out = BufWriter::new(out);
        self.read(|store| {
            let header = Header {
                format: NAME.to_owned(),
                version: FORMAT,
            };
            write_line(&mut out, &header)?;
            let mut counts = BTreeMap::new();
            let mut last_ids = BTreeMap::new();
            for table in &TABLES {
                let count = counts.entry(table.name.to_owned()).or_default();
                let sql = format!("SELECT * FROM {} ORDER BY {}", table.name, table.order);
                store.sql.each_row(&sql, &[], &mut |row| {
                    *count += 1;
                    let table = table.name.to_owned();
                    let values = row.cells.iter().map(value_of);
                    let values = row.names.iter().cloned().zip(values).collect();
                    write_line(&mut out, &Line::Row { table, values })
                })?;
                if table.is_numbered {
                    last_ids.insert(table.name.to_owned(), table.last_id(store)?);
                }
            }
            let rows = counts.clone();
            write_line(&mut out, &Line::End { rows, last_ids })?;
            out.flush().map_err(Error::Export)?;
            Ok(counts)
        })
    }
}

fn write_line(out: &mut impl Write, line: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *out, line).map_err(|error| Error::Export(error.into()))?;
    out.write_all(b"\n").map_err(Error::Export)
}

fn value_of(cell: &Cell<'_>) -> Value {
    match cell {
        Cell::Null(_) => Value::Null,
        Cell::Integer(number) => (*number).into(),
        Cell::Real(number) if number.is_finite() => (*number).into(),
        // JSON has no number for these.
        Cell::Real(number) => number.to_string().into(),
        Cell::Text(text) => text.as_ref().into(),
        Cell::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
    }
}
