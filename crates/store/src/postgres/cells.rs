//! Values as PostgreSQL takes and gives them.
//!
//! Its text cannot hold U+0000, so that is stored as U+0001 U+0001, and U+0001 as U+0001 U+0002.
//! Texts that were equal, or in order, still are.

use std::borrow::Cow;

use bytes::BytesMut;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::columns::{self, Cell};
use crate::{Error, Result};

pub(super) fn type_of(kind: columns::Type) -> Type {
    match kind {
        columns::Type::Integer => Type::INT8,
        columns::Type::Real => Type::FLOAT8,
        columns::Type::Text => Type::TEXT,
        columns::Type::Bytes => Type::BYTEA,
    }
}

/// A value in the binary format of the wire, or null.
#[derive(Debug)]
pub(super) struct Parameter(Option<Vec<u8>>);

impl Parameter {
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, Vec::len)
    }
}

impl From<&Cell<'_>> for Parameter {
    fn from(cell: &Cell<'_>) -> Self {
        Self(match cell {
            Cell::Null(_) => None,
            Cell::Integer(number) => Some(number.to_be_bytes().into()),
            Cell::Real(number) => Some(number.to_be_bytes().into()),
            Cell::Text(text) => Some(escape(text).into()),
            Cell::Bytes(bytes) => Some(bytes.to_vec()),
        })
    }
}

impl ToSql for Parameter {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        self.0.to_sql(kind, out)
    }

    /// A statement is prepared with the types of its values.
    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

pub(super) fn cells_of(row: &Row) -> Result<Vec<Cell<'_>>> {
    let cell = |(index, column): (usize, &tokio_postgres::Column)| {
        let value = match *column.type_() {
            Type::INT8 => column_of(row, index)?.map(Cell::Integer),
            Type::FLOAT8 => column_of(row, index)?.map(Cell::Real),
            Type::BYTEA => column_of::<&[u8]>(row, index)?.map(|bytes| Cell::Bytes(bytes.into())),
            _ => column_of(row, index)?.map(|text| Cell::Text(unescape(text))),
        };
        Ok(value.unwrap_or(Cell::Null(columns::Type::Text)))
    };
    row.columns().iter().enumerate().map(cell).collect()
}

fn column_of<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<Option<T>> {
    row.try_get(index)
        .map_err(|error| Error::Value(error.to_string()))
}

fn escape(text: &str) -> String {
    text.replace('\u{1}', "\u{1}\u{2}")
        .replace('\0', "\u{1}\u{1}")
}

fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains('\u{1}') {
        return text.into();
    }
    text.replace("\u{1}\u{1}", "\0")
        .replace("\u{1}\u{2}", "\u{1}")
        .into()
}
