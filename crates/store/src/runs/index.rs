//! The columns that runs are found by, which are made from their traces.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;
use toolmill_text::{excerpt, head, plain_text};
use toolmill_trace::{Run, RunKind, Status};

use crate::columns::{params, parse_json};
use crate::{Error, Result, Transaction};

const LONGEST_INPUT: usize = 200;
const LONGEST_NAME: usize = 200;
/// The bytes of one text that are searched, so that a file among the arguments costs little.
const LONGEST_TEXT: usize = 8 << 10;
const LONGEST_WORD: usize = 200;
/// The bytes of distinct words that are kept of one run.
const MOST_WORDS: usize = 16 << 10;

/// What a run is found by.
#[derive(Default)]
pub(super) struct RunIndex {
    pub called: String,
    pub failed: String,
    pub previous_id: Option<String>,
    pub input: String,
    pub words: String,
}

/// Names with a line break on both sides of each, so that one can be matched whole.
pub(super) fn as_lines<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names = BTreeSet::from_iter(names.into_iter().map(|name| excerpt(name, LONGEST_NAME)));
    if names.is_empty() {
        return String::new();
    }
    format!("\n{}\n", Vec::from_iter(names).join("\n"))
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
        let failed = calls.iter().filter(|call| call.status == Status::Error);
        let mut words = Words::default();
        let errors = calls.iter().map(|call| &call.error);
        for text in [&run.user_id, &run.input, &run.error, &run.answer]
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
            called: as_lines(calls.iter().map(|call| call.tool.as_str())),
            failed: as_lines(failed.map(|call| call.tool.as_str())),
            previous_id: run.previous_id.clone(),
            input,
            words: words.text,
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
        // A run under way is written under this lock, so none changes between the read and the update.
        self.lock_files()?;
        let ids = self.unindexed_runs(most)?;
        for id in &ids {
            let index = self.read_index(id)?;
            let conversation = self.conversation_of(&index)?;
            self.put(
                "UPDATE runs SET called = ?2, failed = ?3, conversation = ?4, input = ?5, words = ?6
                 WHERE id = ?1",
                params![id, index.called, index.failed, conversation, index.input, index.words],
            )?;
        }
        Ok(ids.len())
    }
}
