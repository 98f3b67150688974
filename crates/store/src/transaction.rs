//! The adapter that lets both databases run the same SQL.

use jiff::Timestamp;

use crate::columns::{Cell, FromCell, Row};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}

pub(crate) type Visit<'a> = &'a mut dyn FnMut(&Row<'_>) -> Result<()>;

/// An open transaction of either database. Parameters are written `?1`, `?2` and so on.
pub(crate) trait Sql {
    fn dialect(&self) -> Dialect;

    /// Returns how many rows it changed.
    fn execute(&self, sql: &str, params: &[Cell<'_>]) -> Result<usize>;

    /// May wait to be sent with the next statement or the commit, which then reports its failure.
    fn put(&self, sql: &str, params: &[Cell<'_>]) -> Result<()>;

    /// Like `put`, and the row's id is higher than that of any event that commits earlier.
    fn put_event(&self, sql: &str, params: &[Cell<'_>]) -> Result<()>;

    /// Lets later statements see this transaction's events, which may else wait for its commit.
    fn flush_events(&self) -> Result<()> {
        Ok(())
    }

    /// Holds only a few rows in memory at a time.
    fn each_row(&self, sql: &str, params: &[Cell<'_>], visit: Visit<'_>) -> Result<()>;

    /// Takes the lock that a `PowerLoss` write has from its start.
    fn exclude_writers(&self) -> Result<()>;
}

pub struct Transaction<'a> {
    pub(crate) sql: &'a dyn Sql,
    /// One instant for all that the transaction stamps or finds expired.
    pub now: Timestamp,
    /// Whether an earlier try, with the same `now`, may have been committed.
    pub is_repeat: bool,
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(sql: &'a dyn Sql) -> Self {
        Self::at(sql, Timestamp::now(), false)
    }

    /// This transaction, for writing down what happened at `instant`. A repeat is another try after
    /// a commit that was not confirmed. It skips a booking that the earlier try has made.
    pub fn as_of(&self, instant: Timestamp, is_repeat: bool) -> Self {
        Self::at(self.sql, instant, is_repeat)
    }

    fn at(sql: &'a dyn Sql, instant: Timestamp, is_repeat: bool) -> Self {
        // To the microsecond, as it will be read back.
        let now = Timestamp::from_microsecond(instant.as_microsecond()).unwrap_or_default();
        Self {
            sql,
            now,
            is_repeat,
        }
    }

    pub(crate) fn execute(&self, sql: &str, params: &[Cell<'_>]) -> Result<usize> {
        self.sql.execute(sql, params)
    }

    pub(crate) fn put(&self, sql: &str, params: &[Cell<'_>]) -> Result<()> {
        self.sql.put(sql, params)
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        params: &[Cell<'_>],
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.sql.each_row(sql, params, &mut |row| {
            rows.push(read(row)?);
            Ok(())
        })?;
        Ok(rows)
    }

    /// The column `number` of a statement that gives one row.
    pub(crate) fn number<T: FromCell>(&self, sql: &str, params: &[Cell<'_>]) -> Result<T> {
        let found = self.rows(sql, params, |row| row.get("number"))?.pop();
        found.ok_or_else(|| Error::Value("a row is missing".to_owned()))
    }
}
