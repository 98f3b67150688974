//! Runs the shared SQL on SQLite.

use rusqlite::types::{Assign, Null, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};

use super::process;
use crate::Result;
use crate::columns::{Cell, Row, Type};
use crate::transaction::{Dialect, Sql, Visit};

pub(super) struct Statements<'a> {
    pub connection: &'a Connection,
    pub has_events: std::cell::Cell<bool>,
}

impl Sql for Statements<'_> {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn execute(&self, sql: &str, params: &[Cell<'_>]) -> Result<usize> {
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.execute(params_from_iter(params))?)
    }

    fn has_died(&self, id: &str) -> bool {
        let store = self.connection.path();
        store.is_some_and(|store| process::has_died(store.as_ref(), id))
    }

    fn forget_dead_processes(&self, needed: &[String]) {
        if let Some(store) = self.connection.path() {
            process::forget_dead(store.as_ref(), needed);
        }
    }

    fn put_event(&self, sql: &str, params: &[Cell<'_>]) -> Result<()> {
        self.has_events.set(true);
        self.put(sql, params)
    }

    fn each_row(&self, sql: &str, params: &[Cell<'_>], visit: Visit<'_>) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let names: Vec<_> = statement.column_names().map(str::to_owned).collect();
        let mut rows = statement.query(params_from_iter(params))?;
        while let Some(row) = rows.next()? {
            let cells = (0..names.len()).map(|index| row.get_ref(index).map(cell_of));
            visit(&Row {
                names: &names,
                cells: cells.collect::<Result<_, _>>()?,
            })?;
        }
        Ok(())
    }
}

fn cell_of(value: ValueRef<'_>) -> Cell<'_> {
    match value {
        ValueRef::Null => Cell::Null(Type::Text),
        ValueRef::Integer(number) => Cell::Integer(number),
        ValueRef::Real(number) => Cell::Real(number),
        ValueRef::Text(text) => Cell::Text(String::from_utf8_lossy(text)),
        ValueRef::Blob(bytes) => Cell::Bytes(bytes.into()),
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null(_) => Null.to_sql(column),
            Self::Integer(number) => number.to_sql(column),
            Self::Real(number) => number.to_sql(column),
            Self::Text(text) => text.as_ref().to_sql(column),
            Self::Bytes(bytes) => bytes.as_ref().to_sql(column),
        }
    }
}
