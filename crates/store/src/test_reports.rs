//! What the latest runs of the tests found.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::columns::{Json, params};
use crate::{Result, Transaction};

const KEPT: u32 = 20;
const NEWEST_FIRST: &str = "FROM test_reports ORDER BY created_at DESC, id DESC";

impl Transaction<'_> {
    /// Stores a report, and deletes all but the latest few, with the replays that they linked to.
    pub fn add_test_report(
        &self,
        id: &str,
        summary: &impl Serialize,
        cases: &impl Serialize,
    ) -> Result<()> {
        self.lock_files()?;
        self.put(
            "INSERT INTO test_reports VALUES (?1, ?2, ?3, ?4)",
            params![id, self.now, Json(summary), Json(cases)],
        )?;
        let sql =
            format!("DELETE FROM test_reports WHERE id NOT IN (SELECT id {NEWEST_FIRST} LIMIT ?1)");
        self.put(&sql, params![KEPT])?;
        let sql = "SELECT min(id) FROM test_reports HAVING count(*) >= ?1";
        let oldest: Option<String> = self.row(sql, params![KEPT], |row| row.get(&row.names[0]))?;
        self.prune_replays(id, oldest.as_deref())
    }

    /// Lists the reports' summaries, the newest first.
    pub fn test_reports<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let sql = format!("SELECT summary {NEWEST_FIRST}");
        self.rows(&sql, &[], |row| row.json("summary"))
    }

    /// Returns the id of the newest report.
    pub fn newest_test_report(&self) -> Result<Option<String>> {
        let sql = format!("SELECT id {NEWEST_FIRST} LIMIT 1");
        self.row(&sql, &[], |row| row.get("id"))
    }

    pub fn test_cases<T: DeserializeOwned>(&self, report: &str) -> Result<Vec<T>> {
        let sql = "SELECT cases FROM test_reports WHERE id = ?1";
        let cases = self.row(sql, params![report], |row| row.json("cases"))?;
        Ok(cases.unwrap_or_default())
    }

    /// Deletes old reports. A failure quotes what a run said, so it is kept no longer than runs are.
    pub(crate) fn prune_test_reports(&self, before: Timestamp) -> Result<()> {
        let sql = "DELETE FROM test_reports WHERE created_at < ?1";
        self.put(sql, params![before])
    }
}
