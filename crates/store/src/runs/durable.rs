//! The unfinished runs that go on by themselves, and the servers that see to them.

use jiff::Timestamp;
use serde_json::Value;
use toolmill_trace::Status;

use super::leases::LEASE_HOLDS;
use super::{EncodedRun, event_of_run};
use crate::columns::{Json, params};
use crate::{ProcessLock, Result, Transaction};

/// A run that is continued when it is due, by whichever process takes it.
#[derive(Clone, Debug)]
pub struct DurableRun {
    pub run_id: String,
    /// `None` while it waits for somebody.
    pub due_at: Option<Timestamp>,
    /// The environment that it runs in, or empty.
    pub environment: String,
    /// How many processes have taken it since it was queued or last waited.
    pub attempts: u32,
    /// When it stops waiting for its user's secrets.
    pub expires_at: Option<Timestamp>,
    pub is_cancelled: bool,
    /// What continuing it needs besides its trace.
    pub setup: Value,
}

impl Transaction<'_> {
    /// Adds or replaces a durable run. A cancellation that was asked for stays.
    pub fn put_durable_run(&self, run: &DurableRun) -> Result<()> {
        self.put(
            "INSERT INTO durable_runs VALUES (?1, ?2, ?3, ?4, 0, ?5, ?6)
             ON CONFLICT (run_id) DO UPDATE SET attempts = ?4, setup = ?5, expires_at = ?6,
                 due_at = CASE WHEN durable_runs.is_cancelled = 1 THEN durable_runs.due_at ELSE ?2 END",
            params![run.run_id, run.due_at, run.environment, run.attempts, Json(&run.setup), run.expires_at],
        )
    }

    pub fn durable_run(&self, run_id: &str) -> Result<Option<DurableRun>> {
        let sql = "SELECT * FROM durable_runs WHERE run_id = ?1";
        self.row(sql, params![run_id], |row| {
            Ok(DurableRun {
                run_id: row.get("run_id")?,
                due_at: row.get("due_at")?,
                environment: row.get("environment")?,
                attempts: row.get("attempts")?,
                expires_at: row.get("expires_at")?,
                is_cancelled: row.get("is_cancelled")?,
                setup: row.json("setup")?,
            })
        })
    }

    /// Sets one field of a durable run's `setup`, if the store has that run.
    pub fn add_to_setup(&self, run_id: &str, field: &str, value: &str) -> Result<()> {
        let Some(DurableRun {
            setup: Value::Object(mut setup),
            ..
        }) = self.durable_run(run_id)?
        else {
            return Ok(());
        };
        setup.insert(field.to_owned(), value.into());
        let sql = "UPDATE durable_runs SET setup = ?2 WHERE run_id = ?1";
        self.put(sql, params![run_id, Json(&setup)])
    }

    /// Whether a process has the run, or is to take it.
    pub fn is_going_on(&self, run_id: &str) -> Result<bool> {
        let is_due = self
            .durable_run(run_id)?
            .is_some_and(|it| it.due_at.is_some());
        Ok(is_due || self.is_under_way(run_id)?)
    }

    pub(crate) fn make_due(&self, run_id: &str) -> Result<()> {
        let sql = "UPDATE durable_runs SET due_at = ?2 WHERE run_id = ?1 AND due_at IS NULL";
        self.put(sql, params![run_id, self.now])
    }

    /// Asks whoever has or takes the run to cancel it.
    pub fn cancel_durable_run(&self, run_id: &str) -> Result<()> {
        let sql = "UPDATE durable_runs SET is_cancelled = 1 WHERE run_id = ?1";
        self.put(sql, params![run_id])?;
        self.make_due(run_id)
    }

    /// Forgets what was kept for a run to go on, and withdraws what it had asked.
    pub fn end_durable_run(&self, run_id: &str) -> Result<()> {
        self.put(
            "DELETE FROM durable_runs WHERE run_id = ?1",
            params![run_id],
        )?;
        self.lapse_approvals_of_run(run_id)
    }

    /// Ends an unfinished run that no process has, and those within it. Call [`Self::lock_files`] first.
    pub fn abandon_run(&self, run_id: &str, status: Status, error: &str) -> Result<()> {
        let Some(mut run) = self.run(run_id)?.filter(|it| it.run_status.is_unfinished()) else {
            return Ok(());
        };
        for nested in &run.nested_runs {
            self.abandon_run(&nested.debug_id, Status::Cancelled, error)?;
        }
        run.abandon(status, error.to_owned());
        let (kind, details) = event_of_run(&run);
        self.replace_run(&EncodedRun::of(run)?)?;
        self.add_event(kind, "tm", &details)
    }

    /// Up to `most` runs of `environment` that are due and that no process has, the longest due first.
    pub fn due_runs(&self, environment: &str, most: usize) -> Result<Vec<String>> {
        let live = self.live_runs()?;
        let sql = "SELECT run_id FROM durable_runs WHERE due_at IS NOT NULL AND environment = ?1
                   ORDER BY due_at LIMIT ?2";
        let limit = (most + live.len()) as i64;
        let mut due: Vec<String> =
            self.rows(sql, params![environment, limit], |row| row.get("run_id"))?;
        let sql = "SELECT run_id FROM durable_runs WHERE expires_at <= ?2 AND due_at IS NULL AND environment = ?1 LIMIT 10";
        due.extend(self.rows(sql, params![environment, self.now], |row| {
            row.get::<String>("run_id")
        })?);
        due.retain(|id| !live.iter().any(|(own, _)| own == id));
        due.truncate(most);
        Ok(due)
    }

    /// Says that the server `id` continues the runs of `environment`, for as long as a lease holds.
    pub fn renew_server(
        &self,
        id: &str,
        environment: &str,
        process: Option<&ProcessLock>,
    ) -> Result<()> {
        self.put(
            "DELETE FROM servers WHERE expires_at < ?1",
            params![self.now - 6 * LEASE_HOLDS],
        )?;
        self.put(
            "INSERT INTO servers VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET expires_at = ?3",
            params![id, environment, self.now + LEASE_HOLDS, process.map(|lock| &lock.id)],
        )
    }

    pub fn remove_server(&self, id: &str) -> Result<()> {
        self.put("DELETE FROM servers WHERE id = ?1", params![id])
    }

    /// Whether a server continues the runs of `environment`.
    pub fn is_served(&self, environment: &str) -> Result<bool> {
        let sql = "SELECT process FROM servers WHERE environment = ?1 AND expires_at > ?2";
        let processes: Vec<Option<String>> =
            self.rows(sql, params![environment, self.now], |row| {
                row.get("process")
            })?;
        let has_died = |id: &String| self.sql.has_died(id);
        Ok(processes
            .iter()
            .any(|it| !it.as_ref().is_some_and(has_died)))
    }
}
