//! Deletes old runs, and the replays that no test report needs.

use jiff::Timestamp;

use super::EncodedRun;
use crate::columns::params;
use crate::{Result, Transaction};

impl Transaction<'_> {
    /// Deletes up to `most` older runs, and as many older events about runs. Returns how many went.
    pub fn prune(&self, before: Timestamp, most: u32) -> Result<usize> {
        self.lock_files()?;
        self.prune_test_reports(before)?;
        self.prune_submissions(before)?;
        let sql = "SELECT id, created_at FROM runs
                   WHERE created_at < ?1 AND id NOT IN (SELECT id FROM work WHERE expires_at > ?3)
                       AND status <> 'waiting'
                       AND id NOT IN (SELECT run_id FROM durable_runs WHERE due_at IS NOT NULL)
                   ORDER BY created_at LIMIT ?2";
        let old = self.rows(sql, params![before, most, self.now], |row| {
            Ok((
                row.get::<String>("id")?,
                row.get::<Timestamp>("created_at")?,
            ))
        })?;
        let (ids, times): (Vec<_>, Vec<_>) = old.into_iter().unzip();
        self.delete_runs(&ids)?;
        if let Some(last) = times.last() {
            self.prune_search(*last)?;
        }
        self.prune_unpublished_revisions()?;
        self.prune_run_requests(before, most)?;
        Ok(ids.len() + self.prune_events(before, most)? + self.prune_screens(before, most)?)
    }

    fn delete_runs(&self, ids: &[String]) -> Result<()> {
        for id in ids {
            self.put("DELETE FROM work WHERE id = ?1", params![id])?;
            self.put("DELETE FROM replays WHERE run_id = ?1", params![id])?;
            self.put("DELETE FROM durable_runs WHERE run_id = ?1", params![id])?;
            self.put("DELETE FROM approvals WHERE run_id = ?1", params![id])?;
            self.delete_reviews(id)?;
            self.free_files(self.remove_run(id)?)?;
        }
        Ok(())
    }

    /// Stores a replayed run for the test report `report_id`, which comes later. Call
    /// [`Self::lock_files`] first.
    pub fn add_replay(&self, run: &EncodedRun, report_id: &str, has_failed: bool) -> Result<()> {
        self.add_run(run)?;
        self.put(
            "INSERT INTO replays VALUES (?1, ?2, ?3)",
            params![run.summary.debug_id, report_id, has_failed],
        )
    }

    /// Deletes the replays of reports that are gone, and those of the cases that passed in any report but
    /// `newest`. A suite that is still running has no report yet, and a later id than the oldest.
    pub(crate) fn prune_replays(&self, newest: &str, oldest_kept: Option<&str>) -> Result<()> {
        let sql = "SELECT run_id FROM replays WHERE has_failed IN (0, 1) AND report_id < ?2
                       AND report_id NOT IN (SELECT id FROM test_reports)
                   UNION SELECT run_id FROM replays WHERE has_failed = 0
                       AND report_id IN (SELECT id FROM test_reports WHERE id <> ?1)";
        let ids = self.rows(sql, params![newest, oldest_kept], |row| row.get("run_id"))?;
        self.delete_runs(&ids)
    }
}
