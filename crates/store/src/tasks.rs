//! What has started each task, in each environment: the deliveries of its webhook, and the times of its schedule.

use std::time::Duration;

use jiff::Timestamp;

use crate::columns::params;
use crate::{Result, Transaction};

/// Senders try a delivery again for a few days.
const DELIVERIES_KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// How far a task's schedule has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredSchedule {
    pub task: String,
    /// The expression and the time zone that `next_at` follows from.
    pub definition: String,
    pub next_at: Option<Timestamp>,
    pub last_run_id: Option<String>,
    /// How many times were left out because that run had not ended.
    pub skipped: u32,
}

impl Transaction<'_> {
    /// The run that the delivery `id` started.
    pub fn delivered_run(&self, environment: &str, task: &str, id: &str) -> Result<Option<String>> {
        let sql = "SELECT run_id FROM deliveries WHERE environment = ?1 AND task = ?2 AND id = ?3";
        self.row(sql, params![environment, task, id], |row| row.get("run_id"))
    }

    pub fn add_delivery(
        &self,
        environment: &str,
        task: &str,
        id: &str,
        run_id: &str,
    ) -> Result<()> {
        let sql = "DELETE FROM deliveries WHERE created_at < ?1";
        self.put(sql, params![self.now - DELIVERIES_KEPT_FOR])?;
        let sql = "INSERT INTO deliveries VALUES (?1, ?2, ?3, ?4, ?5)";
        self.put(sql, params![environment, task, id, self.now, run_id])
    }

    pub fn schedules(&self, environment: &str) -> Result<Vec<StoredSchedule>> {
        self.rows(
            "SELECT * FROM schedules WHERE environment = ?1 ORDER BY task",
            params![environment],
            |row| {
                Ok(StoredSchedule {
                    task: row.get("task")?,
                    definition: row.get("definition")?,
                    next_at: row.get("next_at")?,
                    last_run_id: row.get("last_run_id")?,
                    skipped: row.get("skipped")?,
                })
            },
        )
    }

    pub fn put_schedule(&self, environment: &str, it: &StoredSchedule) -> Result<()> {
        self.put(
            "INSERT INTO schedules VALUES (?6, ?1, ?2, ?3, ?4, ?5) ON CONFLICT (environment, task) DO UPDATE
             SET definition = ?2, next_at = ?3, last_run_id = ?4, skipped = ?5",
            params![
                it.task,
                it.definition,
                it.next_at,
                it.last_run_id,
                it.skipped, environment
            ],
        )
    }

    pub fn delete_schedule(&self, environment: &str, task: &str) -> Result<()> {
        self.put(
            "DELETE FROM schedules WHERE environment = ?1 AND task = ?2",
            params![environment, task],
        )
    }
}
