//! The requests that started runs over HTTP, and what those runs have streamed.

use jiff::Timestamp;

use crate::columns::params;
use crate::{Result, Transaction};

/// A request that started a run.
#[derive(Clone, Debug, Default)]
pub struct RunRequest {}

impl Transaction<'_> {
    pub(crate) fn prune_run_requests(&self, before: Timestamp, most: u32) -> Result<usize> {
        let sql = "DELETE FROM run_requests WHERE created_at < ?1 AND ?2 > 0";
        self.sql.execute(sql, params![before, most])
    }
}
