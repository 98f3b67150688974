//! Runs, each with its whole trace.

use jiff::Timestamp;
use rusqlite::params;
use serde::Serialize;
use toolmill_trace::{Clip, Run, RunKind, Status, pack, unpack};

use crate::columns::{Count, Json, Time, Word};
use crate::{Result, Transaction};

/// A run without anything that was said in it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    pub debug_id: String,
    pub created_at: Timestamp,
    pub kind: RunKind,
    pub name: String,
    pub status: Status,
    pub user_id: Option<String>,
    pub parent_id: Option<String>,
    pub dry_run: bool,
    pub total_tokens: u64,
    pub cost: Option<f64>,
    pub duration_ms: f64,
}

#[derive(Debug, Default)]
pub struct RunFilter<'a> {
    pub kind: Option<&'a str>,
    pub name: Option<&'a str>,
    pub status: Option<&'a str>,
    /// `Some(None)` asks for the runs that have no user.
    pub user: Option<Option<&'a str>>,
    pub limit: u32,
    pub offset: u32,
}

impl Transaction<'_> {
    pub fn add_run(&self, run: &Run) -> Result<()> {
        self.execute(
            "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                run.debug_id,
                Time(run.created_at),
                Word(run.kind),
                run.name,
                Word(run.run_status),
                run.user_id,
                run.parent_id,
                run.dry_run,
                Count(run.usage.total_tokens),
                run.cost,
                run.duration_ms,
                Json(run),
                // The tape of a replay is its recording.
                Json(pack(if run.replayed { &[] } else { &run.tape })),
            ],
        )?;
        Ok(())
    }

    pub fn run(&self, debug_id: &str) -> Result<Option<Run>> {
        let sql = "SELECT trace FROM runs WHERE id = ?";
        let mut found = self.rows(sql, [debug_id], |row| Ok(row.get::<_, Json<_>>(0)?.0))?;
        Ok(found.pop())
    }

    /// What the run read from outside, which [`Self::run`] leaves out.
    pub fn tape(&self, debug_id: &str) -> Result<Vec<Clip>> {
        let sql = "SELECT tape FROM runs WHERE id = ?";
        let mut found = self.rows(sql, [debug_id], |row| Ok(row.get::<_, Json<_>>(0)?.0))?;
        Ok(found.pop().and_then(unpack).unwrap_or_default())
    }

    /// The newest first.
    pub fn runs(&self, filter: &RunFilter<'_>) -> Result<Vec<RunSummary>> {
        self.rows(
            "SELECT id, created_at, kind, name, status, user_id, parent_id, dry_run, total_tokens,
                    cost, duration_ms
             FROM runs
             WHERE (?1 IS NULL OR kind = ?1) AND (?2 IS NULL OR name = ?2)
               AND (?3 IS NULL OR status = ?3) AND (NOT ?4 OR user_id IS ?5)
             ORDER BY created_at DESC LIMIT ?6 OFFSET ?7",
            params![
                filter.kind,
                filter.name,
                filter.status,
                filter.user.is_some(),
                filter.user.flatten(),
                filter.limit,
                filter.offset,
            ],
            |row| {
                Ok(RunSummary {
                    debug_id: row.get(0)?,
                    created_at: row.get::<_, Time>(1)?.0,
                    kind: row.get::<_, Word<_>>(2)?.0,
                    name: row.get(3)?,
                    status: row.get::<_, Word<_>>(4)?.0,
                    user_id: row.get(5)?,
                    parent_id: row.get(6)?,
                    dry_run: row.get(7)?,
                    total_tokens: row.get::<_, Count>(8)?.0,
                    cost: row.get(9)?,
                    duration_ms: row.get(10)?,
                })
            },
        )
    }
}
