//! Lists of runs.

use std::collections::HashSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolmill_trace::{Run, RunKind, Status};

use super::filter::{Conditions, RunFilter};
use super::reviews::Reviews;
use super::search::{SEGMENT_RUNS, Times};
use crate::columns::{Row, ToCell, params};
use crate::{Result, Transaction};

/// The most runs that a search with the index keeps in memory, to skip to a page.
const MOST_GATHERED: u32 = 10_000;

/// The stored statuses of the runs that have not ended, and so are not in the search index.
const UNINDEXED: [&str; 2] = ["running", "waiting"];

/// A run in a list.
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
    /// The tools that failed in it, whatever its own status.
    #[serde(default)]
    pub failed_tools: Vec<String>,
    /// The start of its message or its arguments, for a caller who may read its trace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    #[serde(flatten)]
    pub reviews: Reviews,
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
            failed_tools: Vec::new(),
            input: None,
            reviews: Reviews::default(),
        }
    }
}

fn read_summary(row: &Row<'_>) -> Result<RunSummary> {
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
        failed_tools: Vec::new(),
        input: row.get("input")?,
        reviews: Reviews::default(),
    })
}

/// A run as its row has it.
struct ListedRun {
    run: RunSummary,
    failed: Option<String>,
    conversation: Option<String>,
}

/// Puts runs in the order of a list, each once, and keeps the first `most`.
fn keep_newest(rows: &mut Vec<ListedRun>, most: usize) {
    rows.sort_by(|a, b| {
        (b.run.created_at, &b.run.debug_id).cmp(&(a.run.created_at, &a.run.debug_id))
    });
    rows.dedup_by(|a, b| a.run.debug_id == b.run.debug_id);
    rows.truncate(most);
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
        for run in runs.iter_mut().filter(|run| run.status == Status::Running) {
            run.status = self.unfinished_status(&run.debug_id)?;
        }
        Ok(runs)
    }

    /// The page of the runs that match, among those that started at `times`.
    fn read_rows(&self, filter: &RunFilter<'_>, times: Option<Times>) -> Result<Vec<ListedRun>> {
        let mut conditions = Conditions::of(filter, self.sql.dialect(), self.now)?;
        if let Some(times) = &times {
            conditions.require_times(self.sql.dialect(), times);
        }
        let limit = conditions.bind(filter.limit.to_cell()?);
        let offset = conditions.bind(filter.offset.to_cell()?);
        let order = if filter.is_sample {
            "random()"
        } else {
            "created_at DESC, id DESC"
        };
        let sql = format!(
            "SELECT id, created_at, kind, name, status, user_id, parent_id, dry_run, total_tokens,
                    cost, duration_ms, failed, conversation, input
             FROM runs WHERE NOT EXISTS (SELECT 1 FROM replays WHERE run_id = id){}
             ORDER BY {order} LIMIT {limit} OFFSET {offset}",
            conditions.sql
        );
        self.rows(&sql, &conditions.values, |row| {
            Ok(ListedRun {
                run: read_summary(row)?,
                failed: row.get("failed")?,
                conversation: row.get("conversation")?,
            })
        })
    }

    /// Whether the filters that have indexes of their own leave so few runs that all can be read.
    fn leaves_few_runs(&self, filter: &RunFilter<'_>) -> Result<bool> {
        let is_narrowed = filter.user.is_some()
            || filter
                .name
                .or(filter.status)
                .or(filter.started_by)
                .is_some()
            || filter.tool_failed
            || filter.any_failure;
        let past_few = RunFilter {
            search: None,
            called: None,
            limit: 1,
            offset: SEGMENT_RUNS as u32,
            ..*filter
        };
        // Rated runs are found through their ratings, which the search index cannot narrow down.
        Ok(filter.feedback.is_some()
            || (is_narrowed && self.read_rows(&past_few, None)?.is_empty()))
    }

    /// The page of the runs that match, by the search index. `None` where that would not help.
    fn search_rows(&self, filter: &RunFilter<'_>) -> Result<Option<Vec<ListedRun>>> {
        let (terms, wanted) = (filter.terms(), filter.limit.saturating_add(filter.offset));
        let is_unindexed = filter.status.is_some_and(|it| UNINDEXED.contains(&it));
        let is_unfit = filter.is_sample || is_unindexed || wanted > MOST_GATHERED;
        if terms.is_empty() || is_unfit || self.leaves_few_runs(filter)? {
            return Ok(None);
        }
        let mut segments = self.segments()?;
        if segments.is_empty() {
            return Ok(None);
        }
        let [since, before] =
            [filter.since, filter.before].map(|it| it.map(Timestamp::as_microsecond));
        segments.retain(|it| since <= Some(it.newest) && before.is_none_or(|end| it.oldest < end));
        let from_start = RunFilter {
            limit: wanted,
            offset: 0,
            ..*filter
        };
        let mut rows = self.read_rows(&from_start, Some(self.queued_times()?))?;
        if filter.status.is_none() {
            for status in UNINDEXED {
                let unfinished = RunFilter {
                    status: Some(status),
                    ..from_start
                };
                rows.extend(self.read_rows(&unfinished, None)?);
            }
        }
        let wanted = wanted as usize;
        keep_newest(&mut rows, wanted);
        let is_full = |rows: &[ListedRun], next: i64| {
            let last = rows.last().filter(|_| rows.len() == wanted);
            last.is_some_and(|row| next < row.run.created_at.as_microsecond())
        };
        // A common word is found in the newest few, so the segments are searched in growing batches.
        let (mut rest, mut batch_size) = (&segments[..], 12);
        while rest.first().is_some_and(|it| !is_full(&rows, it.newest)) {
            let batch;
            (batch, rest) = rest.split_at(rest.len().min(batch_size));
            batch_size *= 4;
            for candidates in self.candidates(batch, &terms)? {
                if !is_full(&rows, candidates.newest) {
                    rows.extend(self.read_rows(&from_start, Some(self.times_of(&candidates)?))?);
                    keep_newest(&mut rows, wanted);
                }
            }
        }
        Ok(Some(
            rows.into_iter().skip(filter.offset as usize).collect(),
        ))
    }

    fn stored_runs(&self, filter: &RunFilter<'_>) -> Result<Vec<RunSummary>> {
        let mut rows = match self.search_rows(filter)? {
            Some(rows) => rows,
            None => self.read_rows(filter, None)?,
        };
        if filter.is_sample {
            keep_newest(&mut rows, usize::MAX);
        }
        let ids = Vec::from_iter(rows.iter().map(|row| row.run.debug_id.as_str()));
        let mut reviews = self.reviews(&ids)?;
        let mut runs = Vec::new();
        for ListedRun {
            mut run,
            failed,
            conversation,
        } in rows
        {
            let failed = match failed {
                Some(failed) => failed,
                None => {
                    let index = self.read_index(&run.debug_id)?;
                    run.input = Some(index.input);
                    index.failed
                }
            };
            run.failed_tools = failed.lines().skip(1).map(str::to_owned).collect();
            if let Some(first) = conversation.filter(|_| filter.by_conversation) {
                let sql = "SELECT input FROM runs WHERE id = ?1";
                let opening = self.row(sql, params![first], |row| row.get("input"))?;
                run.input = opening.flatten().or(run.input);
            }
            run.input.take_if(|_| !filter.with_text);
            run.reviews = reviews.remove(&run.debug_id).unwrap_or_default();
            for feedback in &mut run.reviews.feedback {
                feedback.comment.take_if(|_| !filter.with_text);
            }
            for score in &mut run.reviews.scores {
                score.failures.clear();
            }
            runs.push(run);
        }
        Ok(runs)
    }

    /// The id of the last run of the conversation that continues the run `id`, by its newest branch.
    pub fn later_in_conversation(&self, id: &str) -> Result<Option<String>> {
        let sql = "SELECT id FROM runs WHERE previous_id = ?1 ORDER BY created_at DESC LIMIT 1";
        let next_after = |id: &str| self.row(sql, params![id], |row| row.get::<String>("id"));
        // An imported store could have a loop.
        let mut seen = HashSet::from([id.to_owned()]);
        let mut last = None;
        while let Some(next) = next_after(last.as_deref().unwrap_or(id))?
            && seen.insert(next.clone())
        {
            last = Some(next);
        }
        Ok(last)
    }
}
