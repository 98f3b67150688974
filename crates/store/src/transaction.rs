//! The adapter that lets both databases run the same SQL.

use jiff::Timestamp;

use crate::columns::{Cell, FromCell, Row};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    /// The end of a condition that a value is in `list`, a parameter that holds a JSON list of `kind`.
    /// One statement then serves lists of any length.
    pub fn in_list(self, list: &str, kind: &str) -> String {
        match self {
            Self::Sqlite => format!("IN (SELECT value FROM json_each({list}))"),
            // Unlike a join, an array is always looked up in an index.
            Self::Postgres => format!(
                "= ANY (ARRAY(SELECT value::{kind} FROM json_array_elements_text({list}::json)))"
            ),
        }
    }
}

pub(crate) type Visit<'a> = &'a mut dyn FnMut(&Row<'_>) -> Result<()>;

/// An open transaction of either database. Parameters are written `?1`, `?2` and so on.
pub(crate) trait Sql {
    fn dialect(&self) -> Dialect;

    /// Runs a statement now, and returns how many rows it changed.
    fn execute(&self, sql: &str, params: &[Cell<'_>]) -> Result<usize>;

    /// Runs a statement, perhaps only with the next one or the commit, which then reports its failure.
    fn put(&self, sql: &str, params: &[Cell<'_>]) -> Result<()> {
        self.execute(sql, params).map(drop)
    }

    /// Inserts like `put`, with an id higher than that of any event that commits earlier.
    fn put_event(&self, sql: &str, params: &[Cell<'_>]) -> Result<()>;

    /// Lets later statements see this transaction's events, which may else wait for its commit.
    fn flush_events(&self) -> Result<()> {
        Ok(())
    }

    /// Visits each row of a query, holding only a few in memory at a time.
    fn each_row(&self, sql: &str, params: &[Cell<'_>], visit: Visit<'_>) -> Result<()>;

    /// Whether a process is known to have died.
    fn has_died(&self, _process: &str) -> bool {
        false
    }

    /// Removes what dead processes left, but for what shows that those in `needed` have died.
    fn forget_dead_processes(&self, _needed: &[String]) {}

    /// Takes the lock that a `PowerLoss` write has from its start. On SQLite every write has it.
    fn exclude_writers(&self) -> Result<()> {
        Ok(())
    }
}

/// An open transaction, whose methods are all that can be read from or written to the store.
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

    /// Returns this transaction with its clock set to `instant`. A repeat is another try after a commit
    /// that was not confirmed, and skips a ledger entry that the earlier try has made.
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

    /// Reads the row of a statement that gives at most one.
    pub(crate) fn row<T>(
        &self,
        sql: &str,
        params: &[Cell<'_>],
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.rows(sql, params, read)?.pop())
    }

    /// Reads the first column of a statement that gives exactly one row.
    pub(crate) fn scalar<T: FromCell>(&self, sql: &str, params: &[Cell<'_>]) -> Result<T> {
        let found = self.row(sql, params, |row| row.get(&row.names[0]))?;
        found.ok_or_else(|| Error::Value("a row is missing".to_owned()))
    }
}
