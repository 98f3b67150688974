//! The columns that runs are found by, which are made from their traces.

use std::collections::HashSet;

use serde_json::Value;
use toolmill_text::{excerpt, head, plain_text};
use toolmill_trace::{Entry, Event, Run, RunKind, Status, ToolNames};

use crate::columns::{params, parse_json};
use crate::{Error, Result, Transaction};

const LONGEST_INPUT: usize = 200;
const LONGEST_NAME: usize = 200;
/// The bytes of one text that are searched, so that a file among the arguments costs little.
const LONGEST_TEXT: usize = 8 << 10;
const LONGEST_WORD: usize = 200;
/// The bytes of distinct words that are kept of one run.
pub(super) const MOST_WORDS: usize = 16 << 10;

/// What a run is found by.
#[derive(Default)]
pub(super) struct RunIndex {
    pub called: String,
    pub failed: String,
    pub labels: String,
    pub previous_id: Option<String>,
    pub in_test: bool,
    pub input: String,
    pub words: String,
}

/// Names with a line break on both sides of each, so that one can be matched whole.
pub(super) fn as_lines(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names = Vec::from_iter(
        names
            .into_iter()
            .map(|name| excerpt(name.as_ref(), LONGEST_NAME)),
    );
    if names.is_empty() {
        return String::new();
    }
    format!("\n{}\n", names.join("\n"))
}

/// The distinct words of some texts, in lower case.
#[derive(Default)]
struct Words {
    seen: HashSet<String>,
    text: String,
}

impl Words {
    fn add(&mut self, text: &str) {
        if self.text.len() >= MOST_WORDS {
            return;
        }
        for word in head(text, LONGEST_TEXT).to_lowercase().split_whitespace() {
            // A language without spaces has long words, and base64 is not worth keeping.
            let word = if word.is_ascii() {
                head(word, LONGEST_WORD)
            } else {
                word
            };
            if self.seen.insert(word.to_owned()) {
                self.text.extend([word, " "]);
            }
        }
    }

    fn add_values(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.add_values(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.add_values(field)),
            scalar => self.add(&plain_text(scalar)),
        }
    }
}

/// The start of a tool's arguments, as `name: value` pairs.
fn arguments_line(args: &Value) -> String {
    let Value::Object(fields) = args else {
        return plain_text(args).into_owned();
    };
    let pair = |(name, value)| format!("{name}: {}", head(&plain_text(value), LONGEST_INPUT));
    Vec::from_iter(fields.iter().take(LONGEST_INPUT).map(pair)).join(", ")
}

impl RunIndex {
    pub fn of(run: &Run) -> Self {
        let calls = &run.tool_calls;
        let user = run.user_id.as_deref().unwrap_or_default();
        let mut words = Words::default();
        let errors = calls.iter().map(|call| &call.error);
        for text in [&run.input, &run.error, &run.answer]
            .into_iter()
            .chain(errors)
        {
            words.add(text.as_deref().unwrap_or_default());
        }
        calls.iter().for_each(|call| words.add_values(&call.args));
        let input = match (run.kind, calls.first()) {
            (RunKind::Tool, Some(call)) => excerpt(&arguments_line(&call.args), LONGEST_INPUT),
            _ => excerpt(run.input.as_deref().unwrap_or_default(), LONGEST_INPUT),
        };
        Self {
            labels: format!("{} {user}", run.name).to_lowercase(),
            previous_id: run.previous_id.clone(),
            in_test: run.in_test,
            input,
            words: words.text,
            ..Self::of_entries(&run.tool_names(), &[])
        }
    }

    /// The tools of a run so far, and the words that `entries` add to it.
    pub fn of_entries(tools: &ToolNames, entries: &[Entry]) -> Self {
        let mut words = Words::default();
        for entry in entries {
            match entry {
                Entry::Event(Event::ToolStarted { args, .. }) => words.add_values(args),
                Entry::Event(Event::ToolFinished {
                    outcome: Err(failure),
                    ..
                }) => words.add(&failure.message),
                _ => {}
            }
        }
        Self {
            called: as_lines(&tools.called),
            failed: as_lines(&tools.failed),
            words: words.text,
            ..Self::default()
        }
    }
}

impl Transaction<'_> {
    /// The id of the first run of the conversation that a run continues.
    pub(super) fn conversation_of(&self, index: &RunIndex) -> Result<Option<String>> {
        let Some(previous) = &index.previous_id else {
            return Ok(None);
        };
        let sql = "SELECT coalesce(conversation, id) AS first FROM runs WHERE id = ?1";
        let first = self.row(sql, params![previous], |row| row.get("first"))?;
        Ok(first.or(Some(previous.clone())))
    }

    /// Makes the index of a stored run. A damaged run gets an empty one, so that lists still work.
    pub(super) fn read_index(&self, id: &str) -> Result<RunIndex> {
        let read = || {
            let sql = "SELECT trace FROM runs WHERE id = ?1";
            let trace = self.scalar(sql, params![id])?;
            let reader = self.file_reader(id);
            let mut run: Run = parse_json(&reader.column(trace)?)?;
            if run.run_status == Status::Running {
                run.steps = self.read_steps(&reader)?;
                self.add_journal(&mut run, &reader)?;
            }
            Ok(RunIndex::of(&run))
        };
        match read() {
            Err(Error::Value(_)) => Ok(RunIndex::default()),
            outcome => outcome,
        }
    }

    /// The ids of up to `most` runs that have no index, the oldest first.
    pub fn unindexed_runs(&self, most: u32) -> Result<Vec<String>> {
        let sql = "SELECT id FROM runs WHERE failed IS NULL ORDER BY created_at LIMIT ?1";
        self.rows(sql, params![most], |row| row.get("id"))
    }

    /// Gives up to `most` runs their index, and returns how many got one.
    pub fn index_runs(&self, most: u32) -> Result<usize> {
        // A run that is resumed is written under this lock, so none changes between the read and the update.
        self.lock_files()?;
        let ids = self.unindexed_runs(most)?;
        for id in &ids {
            let index = self.read_index(id)?;
            let conversation = self.conversation_of(&index)?;
            self.put(
                "UPDATE runs SET called = ?2, failed = ?3, labels = ?4, previous_id = ?5,
                     conversation = ?6, in_test = ?7, input = ?8, words = ?9
                 WHERE id = ?1",
                params![
                    id,
                    index.called,
                    index.failed,
                    index.labels,
                    index.previous_id,
                    conversation,
                    index.in_test,
                    index.input,
                    index.words
                ],
            )?;
        }
        Ok(ids.len())
    }
}
