//! Which runs a list has, as the conditions of a query.

use std::ops::Range;

use jiff::Timestamp;
use serde_json::json;

use super::index::as_lines;
use super::reviews::Rating;
use super::search::{Field, Term, Times};
use crate::Result;
use crate::columns::{Cell, ToCell};
use crate::transaction::Dialect;

/// The shortest part of an id that is searched for. A shorter one would match many by chance.
const SHORTEST_ID_PART: usize = 6;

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
    /// A rating that someone gave them.
    pub feedback: Option<Rating>,
    /// Whether they must have succeeded or failed, and be no part of a test or a score.
    pub testable: bool,
    /// Whether `limit` of them are chosen at random, in the place of the newest.
    pub is_sample: bool,
    pub limit: u32,
    pub offset: u32,
}

impl RunFilter<'_> {
    /// Whether it would miss the runs that [`crate::Transaction::index_runs`] has not reached.
    pub fn needs_index(&self) -> bool {
        self.called.is_some()
            || self.search.is_some()
            || self.tool_failed
            || self.any_failure
            || self.testable
    }

    /// What it asks of the search index.
    pub(super) fn terms(&self) -> Vec<Term> {
        let mut terms = Vec::new();
        for word in self.search.unwrap_or_default().split_whitespace() {
            let mut term = vec![(Field::Labels, word.to_lowercase())];
            term.extend(id_part(word).map(|part| (Field::Id, part)));
            term.extend(self.with_text.then(|| (Field::Words, word.to_lowercase())));
            terms.push(term);
        }
        if let Some(tool) = self.called.filter(|_| !self.tool_failed) {
            terms.push(vec![(Field::Labels, as_lines([tool]).to_ascii_lowercase())]);
        }
        terms
    }
}

/// The part of an id that a word of a search stands for, if it is long enough.
fn id_part(word: &str) -> Option<String> {
    // The console shows the end of an id after this mark.
    let part = stored_id(word.trim_start_matches('…'));
    (part.len() >= SHORTEST_ID_PART).then_some(part)
}

/// The conditions of a query. Only those that apply are written, so that an index can serve them.
#[derive(Default)]
pub(super) struct Conditions<'a> {
    pub sql: String,
    pub values: Vec<Cell<'a>>,
}

impl<'a> Conditions<'a> {
    /// Adds a value, and gives the parameter that stands for it.
    pub fn bind(&mut self, value: Cell<'a>) -> String {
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
            // No id has a space.
            let id = id_part(word).unwrap_or(" ".to_owned());
            let mut places = vec![
                self.contains(dialect, "labels || lower(called)", word.to_lowercase()),
                self.contains(dialect, "id", id),
            ];
            if with_text {
                places.push(self.contains(dialect, "words", word.to_lowercase()));
            }
            self.require(&format!("({})", places.join(" OR ")));
        }
    }

    pub fn require_times(&mut self, dialect: Dialect, times: &Times) {
        match times {
            Times::Listed(times) => {
                let list = self.bind(Cell::Text(json!(times).to_string().into()));
                self.require(&format!("created_at {}", dialect.in_list(&list, "bigint")));
            }
            Times::Between(oldest, newest) => {
                self.compare("created_at", ">=", Cell::Integer(*oldest));
                self.compare("created_at", "<=", Cell::Integer(*newest));
            }
        }
    }

    pub fn of(filter: &'a RunFilter<'_>, dialect: Dialect, now: Timestamp) -> Result<Self> {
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
                "(failed <> '' OR id NOT IN (SELECT id FROM work WHERE expires_at > {now}
                     UNION SELECT run_id FROM durable_runs WHERE due_at IS NOT NULL AND attempts = 0))"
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
        if let Some(rating) = filter.feedback {
            let rating = all.bind(Cell::Text(rating.as_str().into()));
            all.require(&format!(
                "id IN (SELECT run_id FROM feedback WHERE rating = {rating})"
            ));
        }
        if filter.testable {
            // As one text, it keeps SQLite off the index of statuses, which would lose the order.
            all.require("status || '' IN ('success', 'error') AND in_test = 0");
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

/// A ULID as it is stored, however it was typed or pasted. A chat completion's id has it after a prefix.
pub fn stored_id(typed: &str) -> String {
    typed.trim().trim_start_matches("chatcmpl-").to_uppercase()
}
