//! Who may write a run that is under way, and whether they are still there.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::columns::params;
use crate::sqlite::ProcessLock;
use crate::{Result, Transaction};

/// How long a lease holds unless it is renewed. After that, its run counts as interrupted.
pub(super) const LEASE_HOLDS: Duration = Duration::from_secs(10);

/// One process's claim to a run.
pub struct Lease {
    pub run_id: String,
    /// The key of the agent that runs, or empty.
    pub agent: String,
    /// An id that no other lease has.
    pub owner: String,
    /// From [`crate::Store::process_lock`].
    pub process: Option<Arc<ProcessLock>>,
}

impl Transaction<'_> {
    /// Renews a lease. False if the store does not have it, as when another process resumed the run.
    pub fn renew_lease(&self, lease: &Lease) -> Result<bool> {
        let sql = "UPDATE work SET expires_at = ?3 WHERE id = ?1 AND owner = ?2";
        let until = self.now + LEASE_HOLDS;
        let renewed = self
            .sql
            .execute(sql, params![lease.run_id, lease.owner, until])?;
        Ok(renewed > 0)
    }

    /// Renews a lease, or takes it if its run is not stored yet.
    pub fn hold_lease(&self, lease: &Lease) -> Result<bool> {
        if self.renew_lease(lease)? {
            return Ok(true);
        }
        if self.has_run(&lease.run_id)? {
            return Ok(false);
        }
        self.take_lease(lease).map(|()| true)
    }

    /// Keeps the present owner of a run from renewing, until this transaction ends.
    pub fn lock_lease(&self, run_id: &str) -> Result<()> {
        let sql = "UPDATE work SET owner = owner WHERE id = ?1";
        self.put(sql, params![run_id])
    }

    /// Shows a run that waited as running, although its trace is as it was.
    pub fn mark_as_continued(&self, run_id: &str) -> Result<()> {
        let sql = "UPDATE runs SET status = 'running' WHERE id = ?1 AND status = 'waiting'";
        self.put(sql, params![run_id])
    }

    /// Takes a lease, from whoever had it.
    pub fn take_lease(&self, lease: &Lease) -> Result<()> {
        let process = lease.process.as_ref().map(|lock| &lock.id);
        let until = self.now + LEASE_HOLDS;
        self.put(
            "INSERT INTO work VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (id) DO UPDATE SET expires_at = ?3, owner = ?4, process = ?5",
            params![lease.run_id, lease.agent, until, lease.owner, process],
        )?;
        if process.is_some() {
            let sql = "SELECT process FROM work WHERE expires_at > ?1 AND process <> ''
                       UNION SELECT process FROM servers WHERE expires_at > ?1 AND process <> ''";
            let needed = self.rows(sql, params![self.now], |row| row.get("process"))?;
            self.sql.forget_dead_processes(&needed);
        }
        Ok(())
    }

    pub fn end_lease(&self, lease: &Lease) -> Result<()> {
        let sql = "DELETE FROM work WHERE id = ?1 AND owner = ?2";
        self.put(sql, params![lease.run_id, lease.owner])
    }

    /// Writes `filler`, to see whether the store takes writes, or with `None` deletes it.
    pub fn probe(&self, filler: Option<&str>) -> Result<()> {
        self.put("DELETE FROM work WHERE id = 'probe'", &[])?;
        let sql = "INSERT INTO work VALUES ('probe', ?1, 0, NULL, NULL) ON CONFLICT DO NOTHING";
        filler.map_or(Ok(()), |filler| self.put(sql, params![filler]))
    }

    /// The id and the agent of each run that is under way.
    pub(crate) fn live_runs(&self) -> Result<Vec<(String, String)>> {
        let sql = "SELECT id, agent, expires_at, process FROM work";
        let leases = self.rows(sql, &[], |row| {
            let has_lapsed = row.get::<Timestamp>("expires_at")? <= self.now;
            let process: Option<String> = row.get("process")?;
            let has_died = process.is_some_and(|id| self.sql.has_died(&id));
            let run = (row.get("id")?, row.get("agent")?);
            Ok((!has_lapsed && !has_died).then_some(run))
        })?;
        Ok(leases.into_iter().flatten().collect())
    }

    pub fn is_under_way(&self, run_id: &str) -> Result<bool> {
        let sql = "SELECT process FROM work WHERE id = ?1 AND expires_at > ?2";
        let lease = self.row(sql, params![run_id, self.now], |row| {
            row.get::<Option<String>>("process")
        })?;
        Ok(lease.is_some_and(|process| !process.is_some_and(|id| self.sql.has_died(&id))))
    }

    /// The id of each run that is under way, with its age in milliseconds when it last added a step.
    pub fn progress(&self) -> Result<Vec<(String, u64)>> {
        let sql = "SELECT duration_ms FROM runs WHERE id = ?1";
        let mut progress = Vec::new();
        for (id, _) in self.live_runs()? {
            let age = self.row(sql, params![id], |row| row.get::<f64>("duration_ms"))?;
            progress.extend(age.map(|age| (id, age as u64)));
        }
        progress.sort();
        Ok(progress)
    }

    pub fn busy_agents(&self) -> Result<Vec<String>> {
        let agents = self.live_runs()?.into_iter().map(|(_, agent)| agent);
        Ok(agents.filter(|agent| !agent.is_empty()).collect())
    }
}
