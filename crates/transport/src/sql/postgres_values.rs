//! JSON values as PostgreSQL's parameters, and its plainest types as JSON.

use std::error::Error;

use bytes::BytesMut;
use serde_json::Value;
use tokio_postgres::Row;
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};
use toolmill_text::plain_text;

type Failure = Box<dyn Error + Sync + Send>;

/// A value that is bound as text, which the server reads as whatever type the statement needs there.
#[derive(Debug)]
pub(super) struct AsText<'a>(pub &'a Value);

fn text_of(value: &Value, kind: &Type) -> String {
    match (kind.kind(), value) {
        (Kind::Domain(base), _) => text_of(value, base),
        (Kind::Array(of), Value::Array(items)) => {
            let item = |item: &Value| match item {
                Value::Null => "NULL".to_owned(),
                Value::Array(_) if !is_json(of) => text_of(item, kind),
                _ => format!(
                    "\"{}\"",
                    text_of(item, of).replace('\\', "\\\\").replace('"', "\\\"")
                ),
            };
            format!("{{{}}}", Vec::from_iter(items.iter().map(item)).join(","))
        }
        _ if is_json(kind) => value.to_string(),
        _ => plain_text(value).into_owned(),
    }
}

fn is_json(kind: &Type) -> bool {
    matches!(*kind, Type::JSON | Type::JSONB)
}

impl ToSql for AsText<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        if self.0.is_null() {
            return Ok(IsNull::Yes);
        }
        out.extend_from_slice(text_of(self.0, kind).as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// A value of a type that needs no help from the server.
struct Plain(Value);

pub(super) fn is_plain(kind: &Type) -> bool {
    matches!(*kind, Type::BOOL | Type::INT2 | Type::INT4 | Type::INT8)
        || is_json(kind)
        || <&str as FromSql>::accepts(kind)
}

impl<'a> FromSql<'a> for Plain {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Result<Self, Failure> {
        Ok(Self(match *kind {
            Type::BOOL => bool::from_sql(kind, raw)?.into(),
            Type::INT2 => i16::from_sql(kind, raw)?.into(),
            Type::INT4 => i32::from_sql(kind, raw)?.into(),
            Type::INT8 => i64::from_sql(kind, raw)?.into(),
            Type::JSON => serde_json::from_slice(raw)?,
            // The first byte is the version of its format.
            Type::JSONB => serde_json::from_slice(raw.get(1..).unwrap_or_default())?,
            _ => <&str>::from_sql(kind, raw)?.into(),
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Failure> {
        Ok(Self(Value::Null))
    }

    fn accepts(kind: &Type) -> bool {
        is_plain(kind)
    }
}

pub(super) fn plain_row(row: &Row, names: &[String]) -> Result<Value, tokio_postgres::Error> {
    let field =
        |(index, name): (usize, &String)| Ok((name.clone(), row.try_get::<_, Plain>(index)?.0));
    names.iter().enumerate().map(field).collect()
}
