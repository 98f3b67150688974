//! Runs, each with its whole trace.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolmill_trace::{Run, RunKind, Status, Step, pack_steps, unpack_steps};

use crate::columns::{Count, Json, ToCell, VariantName, params};
use crate::transaction::Dialect;
use crate::{Result, Transaction};

/// A run without anything that was said in it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    pub debug_id: String,
    #[schemars(with = "String")]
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

/// The runs to list. A field that is `None` matches every run.
#[derive(Debug, Default)]
pub struct RunFilter<'a> {
    pub kind: Option<&'a str>,
    pub name: Option<&'a str>,
    pub status: Option<&'a str>,
    /// `Some(None)` asks for the runs that have no user.
    pub user: Option<Option<&'a str>>,
    /// The key of the agent that started them.
    pub started_by: Option<&'a str>,
    pub limit: u32,
    pub offset: u32,
}

/// A ULID as it is stored, however it was typed or pasted.
pub fn stored_id(typed: &str) -> String {
    typed.trim().to_uppercase()
}

impl Transaction<'_> {
    pub fn add_run(&self, run: &Run) -> Result<()> {
        self.put(
            "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)",
            params![
                run.debug_id,
                run.created_at,
                VariantName(run.kind),
                run.name,
                VariantName(run.run_status),
                run.user_id,
                run.parent_id,
                run.dry_run,
                Count(run.usage.total_tokens),
                run.cost,
                run.duration_ms,
                Json(run),
                // The steps of a replay are its recording.
                Json(pack_steps(if run.replayed { &[] } else { &run.steps })),
                run.started_by,
            ],
        )
    }

    pub fn run(&self, debug_id: &str) -> Result<Option<Run>> {
        let sql = "SELECT trace FROM runs WHERE id = ?1";
        self.row(sql, params![debug_id], |row| row.json("trace"))
    }

    /// What the run read from outside, which [`Self::run`] leaves out.
    pub fn steps(&self, debug_id: &str) -> Result<Vec<Step>> {
        let sql = "SELECT tape FROM runs WHERE id = ?1";
        let packed = self.row(sql, params![debug_id], |row| row.json("tape"))?;
        Ok(packed.and_then(unpack_steps).unwrap_or_default())
    }

    pub fn has_run(&self, debug_id: &str) -> Result<bool> {
        let sql = "SELECT count(*) FROM runs WHERE id = ?1";
        self.scalar(sql, params![debug_id])
    }

    /// Lists the runs that match, the newest first.
    pub fn runs(&self, filter: &RunFilter<'_>) -> Result<Vec<RunSummary>> {
        // Only the conditions that apply are written, so that an index can serve them.
        let mut conditions = String::new();
        let mut values = vec![filter.limit.to_cell()?, filter.offset.to_cell()?];
        let user = filter.user.flatten();
        // SQLite has no statistics to tell it that most runs succeed. The plus keeps it off that index.
        let is_weak = filter.status == Some("success") && (filter.name.is_some() || user.is_some());
        let status = match self.sql.dialect() {
            Dialect::Sqlite if is_weak => "+status",
            _ => "status",
        };
        for (column, wanted) in [
            ("kind", &filter.kind),
            ("name", &filter.name),
            (status, &filter.status),
            ("user_id", &user),
            ("started_by", &filter.started_by),
        ] {
            if wanted.is_some() {
                values.push(wanted.to_cell()?);
                conditions += &format!(" AND {column} = ?{}", values.len());
            }
        }
        // A partial index is used only if the query repeats its condition.
        if filter.status.is_some_and(|status| status != "success") {
            conditions += " AND status <> 'success'";
        }
        if filter.user == Some(None) {
            conditions += " AND user_id IS NULL";
        }
        let sql = format!(
            "SELECT id, created_at, kind, name, status, user_id, parent_id, dry_run, total_tokens,
                    cost, duration_ms
             FROM runs WHERE TRUE{conditions} ORDER BY created_at DESC, id DESC LIMIT ?1 OFFSET ?2"
        );
        self.rows(&sql, &values, |row| {
            Ok(RunSummary {
                debug_id: row.get("id")?,
                created_at: row.get("created_at")?,
                kind: row.variant("kind")?,
                name: row.get("name")?,
                status: row.variant("status")?,
                user_id: row.get("user_id")?,
                parent_id: row.get("parent_id")?,
                dry_run: row.get("dry_run")?,
                total_tokens: row.get("total_tokens")?,
                cost: row.get("cost")?,
                duration_ms: row.get("duration_ms")?,
            })
        })
    }

    /// Deletes up to `most` older runs, and as many older events about runs. Returns how many went.
    pub fn prune(&self, before: Timestamp, most: u32) -> Result<usize> {
        // Two that delete the same rows in different orders would deadlock.
        self.sql.exclude_writers()?;
        self.prune_test_reports(before)?;
        let sql = "DELETE FROM runs WHERE id IN
                   (SELECT id FROM runs WHERE created_at < ?1 ORDER BY created_at LIMIT ?2)";
        Ok(self.sql.execute(sql, params![before, most])?
            + self.prune_events(before, most)?
            + self.prune_screens(before, most)?)
    }
}
