//! How Rust values are kept in columns.

use jiff::Timestamp;
use rusqlite::ToSql;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use serde::Serialize;
use serde::de::{DeserializeOwned, IntoDeserializer};

pub(crate) struct Time(pub Timestamp);

impl ToSql for Time {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        self.0.as_microsecond().to_sql(column)
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        (Timestamp::from_microsecond(value.as_i64()?).map(Self)).map_err(FromSqlError::other)
    }
}

pub(crate) struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        (serde_json::to_string(&self.0).map_err(unwritable)?).to_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let mut reader = serde_json::Deserializer::from_str(value.as_str()?);
        // A trace wraps a few levels around values that may be as deep as the parser's limit.
        reader.disable_recursion_limit();
        (T::deserialize(&mut reader).map(Self)).map_err(FromSqlError::other)
    }
}

/// An enum as its variant's serialised name.
pub(crate) struct Word<T>(pub T);

impl<T: Serialize> ToSql for Word<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        let word = serde_json::to_value(&self.0).map_err(unwritable)?;
        toolmill_trace::plain_text(&word).to_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Word<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let word = T::deserialize(value.as_str()?.into_deserializer());
        word.map(Self)
            .map_err(FromSqlError::other::<serde::de::value::Error>)
    }
}

/// A count of tokens. Servers may report any number, so it is capped where sums cannot overflow.
pub(crate) struct Count(pub u64);

impl ToSql for Count {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        u32::try_from(self.0).unwrap_or(u32::MAX).to_sql(column)
    }
}

impl FromSql for Count {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Ok(Self(value.as_i64()?.unsigned_abs()))
    }
}

fn unwritable(error: serde_json::Error) -> rusqlite::Error {
    rusqlite::Error::ToSqlConversionFailure(error.into())
}
