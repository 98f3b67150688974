//! Lists of runs.

use std::collections::HashSet;
use std::ops::Range;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolmill_trace::{Run, RunKind, Status};

use super::index::as_lines;
use super::unfinished;
use crate::columns::{Cell, Row, ToCell, params};
use crate::transaction::Dialect;
use crate::{Result, Transaction};

/// The shortest part of an id that is searched for. A shorter one would match many by chance.
const SHORTEST_ID_PART: usize = 6;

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
    pub since: Option<Timestamp>,
    /// The first instant that is left out.
    pub before: Option<Timestamp>,
    /// Times in which they did not start.
    pub except: &'a [Range<Timestamp>],
    /// A tool that they called. With `tool_failed`, a call of this tool must be one that failed.
    pub called: Option<&'a str>,
    pub tool_failed: bool,
    /// Whether they, or a call in them, must have failed. An interrupted run has.
    pub any_failure: bool,
    /// Words that must each be in the id, the name, the user or the name of a called tool.
    pub search: Option<&'a str>,
    /// Whether what a run said may be searched and given too.
    pub with_text: bool,
    /// Whether a conversation is listed once, as its newest run with the input of its first.
    /// Nested runs and test cases are then left out.
    pub by_conversation: bool,
    pub limit: u32,
    pub offset: u32,
}

impl RunFilter<'_> {
    /// Whether it would miss the runs that [`Transaction::index_runs`] has not reached.
    pub fn needs_index(&self) -> bool {
        self.called.is_some() || self.search.is_some() || self.tool_failed || self.any_failure
    }
}

/// The conditions of a query. Only those that apply are written, so that an index can serve them.
#[derive(Default)]
struct Conditions<'a> {
    sql: String,
    values: Vec<Cell<'a>>,
}

impl<'a> Conditions<'a> {
    /// Adds a value, and gives the parameter that stands for it.
    fn bind(&mut self, value: Cell<'a>) -> String {
        self.values.push(value);
        format!("?{}", self.values.len())
    }

    fn require(&mut self, condition: &str) {
        self.sql.extend([" AND ", condition]);
    }

    fn compare(&mut self, column: &str, operator: &str, value: Cell<'a>) {
        if !matches!(value, Cell::Null(_)) {
            let parameter = self.bind(value);
            self.require(&format!("{column} {operator} {parameter}"));
        }
    }

    /// The condition that `text` contains `part`.
    fn contains(&mut self, dialect: Dialect, text: &str, part: String) -> String {
        let parameter = self.bind(Cell::Text(part.into()));
        match dialect {
            Dialect::Sqlite => format!("instr({text}, {parameter}) > 0"),
            Dialect::Postgres => format!("strpos({text}, {parameter}) > 0"),
        }
    }

    /// Requires each word of a search. PostgreSQL keeps every statement that it has prepared, so the
    /// SQL depends on the words as little as it can.
    fn require_words(&mut self, dialect: Dialect, search: &str, with_text: bool) {
        let words = Vec::from_iter(search.split_whitespace());
        for word in words.iter().cycle().take(words.len().next_power_of_two()) {
            // The console shows the end of an id after this mark. No id has a space.
            let id = Some(stored_id(word.trim_start_matches('…')))
                .filter(|id| id.len() >= SHORTEST_ID_PART);
            let mut places = vec![
                self.contains(dialect, "labels || lower(called)", word.to_lowercase()),
                self.contains(dialect, "id", id.unwrap_or(" ".to_owned())),
            ];
            if with_text {
                places.push(self.contains(dialect, "words", word.to_lowercase()));
            }
            self.require(&format!("({})", places.join(" OR ")));
        }
    }

    fn of(filter: &'a RunFilter<'_>, dialect: Dialect, now: Timestamp) -> Result<Self> {
        let mut all = Self::default();
        let user = filter.user.flatten();
        // SQLite has no statistics to tell it that most runs succeed. The plus keeps it off that index.
        let is_weak = filter.status == Some("success") && (filter.name.is_some() || user.is_some());
        let status = match dialect {
            Dialect::Sqlite if is_weak => "+status",
            _ => "status",
        };
        all.compare("kind", "=", filter.kind.to_cell()?);
        all.compare("name", "=", filter.name.to_cell()?);
        all.compare(status, "=", filter.status.to_cell()?);
        all.compare("started_by", "=", filter.started_by.to_cell()?);
        all.compare("created_at", ">=", filter.since.to_cell()?);
        all.compare("created_at", "<", filter.before.to_cell()?);
        match &filter.user {
            Some(None) => all.require("user_id IS NULL"),
            user => all.compare("user_id", "=", user.to_cell()?),
        }
        // A partial index is used only if the query repeats its condition.
        if filter.status.is_some_and(|status| status != "success") {
            all.require("status <> 'success'");
        }
        if filter.tool_failed || filter.any_failure {
            all.require("(status IN ('error', 'running') OR failed <> '')");
        }
        if filter.any_failure {
            let now = all.bind(Cell::Integer(now.as_microsecond()));
            all.require(&format!(
                "(failed <> '' OR id NOT IN (SELECT id FROM work WHERE expires_at > {now}))"
            ));
        }
        if filter.tool_failed {
            all.require("failed <> ''");
        }
        if let Some(tool) = filter.called {
            let column = if filter.tool_failed {
                "failed"
            } else {
                "called"
            };
            let has_tool = all.contains(dialect, column, as_lines([tool]));
            all.require(&has_tool);
        }
        all.require_words(dialect, filter.search.unwrap_or_default(), filter.with_text);
        for period in filter.except {
            let (start, end) = (
                all.bind(period.start.to_cell()?),
                all.bind(period.end.to_cell()?),
            );
            all.require(&format!("(created_at < {start} OR created_at >= {end})"));
        }
        if filter.by_conversation {
            all.require("parent_id IS NULL AND coalesce(in_test, 0) = 0");
            all.require("NOT EXISTS (SELECT 1 FROM runs AS next WHERE next.previous_id = runs.id)");
            // A message that failed before it called a tool is no branch of its own.
            all.require(
                "(status = 'success' OR called <> '' OR NOT EXISTS (SELECT 1 FROM runs AS retry
                     WHERE retry.previous_id = runs.previous_id AND retry.created_at > runs.created_at))",
            );
        }
        Ok(all)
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
    })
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
        let mut conditions = Conditions::of(filter, self.sql.dialect(), self.now)?;
        let limit = conditions.bind(filter.limit.to_cell()?);
        let offset = conditions.bind(filter.offset.to_cell()?);
        let sql = format!(
            "SELECT id, created_at, kind, name, status, user_id, parent_id, dry_run, total_tokens,
                    cost, duration_ms, failed, conversation, input
             FROM runs WHERE NOT EXISTS (SELECT 1 FROM replays WHERE run_id = id){}
             ORDER BY created_at DESC, id DESC LIMIT {limit} OFFSET {offset}",
            conditions.sql
        );
        let rows = self.rows(&sql, &conditions.values, |row| {
            let failed: Option<String> = row.get("failed")?;
            let conversation: Option<String> = row.get("conversation")?;
            Ok((read_summary(row)?, failed, conversation))
        })?;
        let mut runs = Vec::new();
        for (mut run, failed, conversation) in rows {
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
