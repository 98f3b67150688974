//! Lists of runs.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolmill_trace::{Run, RunKind, Status};

use super::unfinished;
use crate::columns::ToCell;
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

impl From<&Run> for RunSummary {
    fn from(run: &Run) -> Self {
        Self {
            debug_id: run.debug_id.clone(),
            created_at: run.created_at,
            kind: run.kind,
            name: run.name.clone(),
            status: run.run_status,
            user_id: run.user_id.clone(),
            parent_id: run.parent_id.clone(),
            dry_run: run.dry_run,
            total_tokens: run.usage.total_tokens,
            cost: run.cost,
            duration_ms: run.duration_ms,
        }
    }
}

/// The runs to list. A field that is `None` matches every run.
#[derive(Clone, Copy, Debug, Default)]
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
    /// Lists the runs that match, the newest first. Replayed tests are left out.
    pub fn runs(&self, filter: &RunFilter<'_>) -> Result<Vec<RunSummary>> {
        let Some(wanted @ ("running" | "interrupted")) = filter.status else {
            return self.with_liveness(self.stored_runs(filter)?);
        };
        // Both are stored as running, and they are few.
        let unfinished = self.stored_runs(&RunFilter {
            status: Some("running"),
            limit: u32::MAX,
            offset: 0,
            ..*filter
        })?;
        let runs = self.with_liveness(unfinished)?.into_iter();
        let matching = runs.filter(|run| run.status.as_str() == wanted);
        let page = matching.skip(filter.offset as usize);
        Ok(page.take(filter.limit as usize).collect())
    }

    fn with_liveness(&self, mut runs: Vec<RunSummary>) -> Result<Vec<RunSummary>> {
        let live = self.live_runs()?;
        for run in runs.iter_mut().filter(|run| run.status == Status::Running) {
            run.status = unfinished(live.iter().any(|(id, _)| *id == run.debug_id));
        }
        Ok(runs)
    }

    fn stored_runs(&self, filter: &RunFilter<'_>) -> Result<Vec<RunSummary>> {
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
             FROM runs WHERE NOT EXISTS (SELECT 1 FROM replays WHERE run_id = id){conditions}
             ORDER BY created_at DESC, id DESC LIMIT ?1 OFFSET ?2"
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
}
