//! What the latest runs of the tests found.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::columns::{Json, params};
use crate::{Result, Transaction};

const KEPT: u32 = 20;
const NEWEST_FIRST: &str = "FROM test_reports ORDER BY created_at DESC, id DESC";

impl Transaction<'_> {
    /// Only the latest few are kept.
    pub fn add_test_report(&self, id: &str, summary: &Value, cases: &impl Serialize) -> Result<()> {
        self.put(
            "INSERT INTO test_reports VALUES (?1, ?2, ?3, ?4)",
            params![id, self.now, Json(summary), Json(cases)],
        )?;
        let sql =
            format!("DELETE FROM test_reports WHERE id NOT IN (SELECT id {NEWEST_FIRST} LIMIT ?1)");
        self.put(&sql, params![KEPT])
    }

    /// Their summaries, the newest first.
    pub fn test_reports(&self) -> Result<Vec<Value>> {
        self.rows(&format!("SELECT summary {NEWEST_FIRST}"), &[], |row| {
            Ok(row.get::<Json<_>>("summary")?.0)
        })
    }

    /// Its id.
    pub fn newest_test_report(&self) -> Result<Option<String>> {
        let sql = format!("SELECT id {NEWEST_FIRST} LIMIT 1");
        Ok(self.rows(&sql, &[], |row| row.get("id"))?.pop())
    }

    pub fn test_cases(&self, report: &str) -> Result<Vec<Value>> {
        let sql = "SELECT cases FROM test_reports WHERE id = ?1";
        let mut found = self.rows(sql, params![report], |row| {
            Ok(row.get::<Json<_>>("cases")?.0)
        })?;
        Ok(found.pop().unwrap_or_default())
    }

    /// A failure quotes what a run said, so it is kept no longer than runs are.
    pub(crate) fn prune_test_reports(&self, before: Timestamp) -> Result<()> {
        self.put(
            "DELETE FROM test_reports WHERE created_at < ?1",
            params![before],
        )
    }
}
