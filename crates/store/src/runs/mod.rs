//! Runs, each with its trace and its steps.
//!
//! A run's row holds all of it up to some moment. While it is under way, what it adds goes into rows of
//! `journal`, and reading it adds those up. When it ends, its row is written anew and they go.

mod conversation;
mod durable;
mod files;
mod filter;
mod index;
mod leases;
mod list;
mod log;
mod prune;
mod reviews;
mod search;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolmill_payload::{Payload, SMALLEST_BLOB, Spool};
use toolmill_trace::{Entry, NewEntries, Run, Status, Steps, Usage};

use crate::columns::{Count, VariantName, params, parse_json};
use crate::{Error, Result, Transaction};
use conversation::Chain;
use files::{FileReader, Files, missing, parse_blob};
use index::{MOST_WORDS, RunIndex};

pub use durable::DurableRun;
pub use filter::{RunFilter, stored_id};
pub use leases::Lease;
pub use list::RunSummary;
pub use log::{HIDDEN, event_of_run, logged_args, logged_error};
pub use reviews::{Feedback, Rating, Reviews, Score};
pub use search::SearchSegment;

/// The fields that a stored trace has besides those of a run, for what it keeps in files.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct TraceFiles {
    #[serde(skip_serializing_if = "Value::is_null")]
    prompt_file: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    conversation_file: Option<String>,
}

#[derive(Serialize)]
struct StoredTrace<'a> {
    #[serde(flatten)]
    run: &'a Run,
    #[serde(flatten)]
    files: TraceFiles,
}

/// A run in the form of its rows. It is made before the transaction, which others wait for.
pub struct EncodedRun {
    summary: RunSummary,
    index: RunIndex,
    started_by: Option<String>,
    is_replay: bool,
    trace: String,
    steps: String,
    files: Files,
    chain: Chain,
}

fn step_payloads(steps: &mut Steps) -> impl Iterator<Item = &mut Payload> {
    steps.iter_mut().flat_map(|step| step.parts.values_mut())
}

impl EncodedRun {
    pub fn of(mut run: Run) -> Result<Self> {
        let mut files = Files::default();
        let mut in_files = TraceFiles::default();
        // The steps of a replay are its recording.
        if run.replayed {
            run.steps = Steps::default();
        }
        run.payloads_mut().try_for_each(|it| files.take(it))?;
        step_payloads(&mut run.steps).try_for_each(|it| files.take(it))?;
        if let Some(prompt) = run.system_prompt.take_if(|it| it.len() >= SMALLEST_BLOB) {
            in_files.prompt_file = files.add(&Value::from(prompt).to_string())?;
        }
        let said: usize = run.history.iter().map(|it| it.content.len()).sum();
        let mut chain = Chain::default();
        let has_files = run.history.iter().any(|it| !it.files.is_empty());
        if said >= SMALLEST_BLOB || has_files || run.previous_id.is_some() {
            chain = Chain::of(&std::mem::take(&mut run.history))?;
            in_files.conversation_file = chain.last().map(str::to_owned);
        }
        Ok(Self {
            trace: files.column(&StoredTrace {
                run: &run,
                files: in_files,
            })?,
            steps: files.column(&run.steps)?,
            summary: RunSummary::from(&run),
            index: RunIndex::of(&run),
            started_by: run.started_by,
            is_replay: run.replayed,
            files,
            chain,
        })
    }

    /// Whether its transaction must start with [`Transaction::lock_files`].
    pub fn has_files(&self) -> bool {
        !self.files.is_empty() || self.chain.last().is_some()
    }
}

/// What a run has added since it was last stored, in the form of a row.
pub struct EncodedEntries {
    entries: String,
    index: RunIndex,
    files: Files,
    usage: Usage,
    cost: Option<f64>,
    duration_ms: f64,
}

impl EncodedEntries {
    pub fn of(new: NewEntries) -> Result<Self> {
        let NewEntries {
            mut entries,
            tools,
            usage,
            cost,
            duration_ms,
        } = new;
        let mut files = Files::default();
        let mut payloads = entries.iter_mut().flat_map(Entry::payloads_mut);
        payloads.try_for_each(|payload| files.take(payload))?;
        Ok(Self {
            entries: files.column(&entries)?,
            index: RunIndex::of_entries(&tools, &entries),
            files,
            usage,
            cost,
            duration_ms,
        })
    }
}

impl Transaction<'_> {
    /// Stores a run that the store does not have.
    pub fn add_run(&self, run: &EncodedRun) -> Result<()> {
        let EncodedRun { summary, index, .. } = run;
        let conversation = self.conversation_of(index)?;
        self.add_files(&summary.debug_id, &run.files)?;
        self.add_conversation(&summary.debug_id, &run.chain)?;
        if !summary.status.is_unfinished() && !run.is_replay {
            self.queue_for_search(&summary.debug_id, summary.created_at)?;
        }
        self.put(
            "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14,
                 ?15, ?16, ?17, ?18, ?19, ?20, ?21, ?22)",
            params![
                summary.debug_id,
                summary.created_at,
                VariantName(summary.kind),
                summary.name,
                VariantName(summary.status),
                summary.user_id,
                summary.parent_id,
                summary.dry_run,
                Count(summary.total_tokens),
                summary.cost,
                summary.duration_ms,
                run.trace,
                run.steps,
                run.started_by,
                index.called,
                index.failed,
                index.labels,
                index.previous_id,
                conversation,
                index.in_test,
                index.input,
                index.words,
            ],
        )
    }

    /// Stores a run in the place of what the store has of it. Call [`Self::lock_files`] first.
    pub fn replace_run(&self, run: &EncodedRun) -> Result<()> {
        let released = self.remove_run(&run.summary.debug_id)?;
        self.add_run(run)?;
        self.free_files(released)
    }

    /// Deletes a run's row and its journal, and gives the files that it held.
    fn remove_run(&self, id: &str) -> Result<Vec<String>> {
        self.put("DELETE FROM runs WHERE id = ?1", params![id])?;
        self.put("DELETE FROM journal WHERE run_id = ?1", params![id])?;
        self.release_files(id)
    }

    /// Adds to the journal of a stored run, whose positions count from 0. Call [`Self::lock_files`] first.
    pub fn append_to_run(&self, id: &str, position: u32, added: &EncodedEntries) -> Result<()> {
        self.add_files(id, &added.files)?;
        self.put(
            "INSERT INTO journal VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
            params![id, position, added.entries],
        )?;
        self.put(
            "UPDATE runs SET total_tokens = ?2, cost = ?3, duration_ms = ?4, called = ?5, failed = ?6,
                 words = CASE WHEN length(words) < ?8 THEN words || ?7 ELSE words END
             WHERE id = ?1",
            params![
                id,
                Count(added.usage.total_tokens),
                added.cost,
                added.duration_ms,
                added.index.called,
                added.index.failed,
                added.index.words,
                Count(MOST_WORDS as u64),
            ],
        )
    }

    /// A run's trace. Only one that has not ended comes with its steps.
    pub fn run(&self, debug_id: &str) -> Result<Option<Run>> {
        let sql = "SELECT trace, status, duration_ms FROM runs WHERE id = ?1";
        let row = self.row(sql, params![debug_id], |row| {
            Ok((
                row.get("trace")?,
                row.variant::<Status>("status")?,
                row.get("duration_ms")?,
            ))
        })?;
        let Some((trace, status, duration_ms)) = row else {
            return Ok(None);
        };
        let reader = self.file_reader(debug_id);
        let trace = reader.column(trace)?;
        let mut run: Run = parse_json(&trace)?;
        let in_files: TraceFiles = parse_json(&trace)?;
        run.payloads_mut().try_for_each(|it| reader.restore(it))?;
        if !in_files.prompt_file.is_null() {
            let blob = reader.blob(&in_files.prompt_file)?.ok_or_else(missing)?;
            run.system_prompt = Some(parse_blob(&blob)?);
        }
        if let Some(last) = in_files.conversation_file {
            run.history = self.conversation(debug_id, last)?;
        }
        if status.is_unfinished() {
            run.steps = self.read_steps(&reader)?;
            self.add_journal(&mut run, &reader)?;
            run.duration_ms = duration_ms;
        }
        if status == Status::Running {
            run.mark_unfinished(self.unfinished_status(debug_id)?);
        } else if !run.approvals.is_empty() {
            let pending = self.pending_approvals_of_run(debug_id)?;
            run.approvals.retain(|id| pending.contains(id));
        }
        Ok(Some(run))
    }

    /// The steps of a run that has ended, which [`Self::run`] leaves out.
    pub fn steps(&self, debug_id: &str) -> Result<Steps> {
        let steps = self.read_steps(&self.file_reader(debug_id))?;
        steps.check().map_err(Error::Value)?;
        Ok(steps)
    }

    /// A run's status as it is stored, which is never `interrupted`.
    pub fn run_status(&self, debug_id: &str) -> Result<Option<Status>> {
        let sql = "SELECT status FROM runs WHERE id = ?1";
        self.row(sql, params![debug_id], |row| row.variant("status"))
    }

    pub fn has_run(&self, debug_id: &str) -> Result<bool> {
        let sql = "SELECT count(*) FROM runs WHERE id = ?1";
        self.scalar(sql, params![debug_id])
    }

    fn file_reader<'a>(&'a self, run_id: &'a str) -> FileReader<'a> {
        FileReader {
            store: self,
            run_id,
            spool: Spool::default(),
        }
    }

    fn read_steps(&self, reader: &FileReader<'_>) -> Result<Steps> {
        let sql = "SELECT tape FROM runs WHERE id = ?1";
        let Some(text) = self.row(sql, params![reader.run_id], |row| row.get("tape"))? else {
            return Ok(Steps::default());
        };
        let mut steps = parse_json(&reader.column(text)?)?;
        step_payloads(&mut steps).try_for_each(|it| reader.restore(it))?;
        Ok(steps)
    }

    fn add_journal(&self, run: &mut Run, reader: &FileReader<'_>) -> Result<()> {
        let sql = "SELECT position, entries FROM journal WHERE run_id = ?1 ORDER BY position";
        let rows = self.rows(sql, params![reader.run_id], |row| {
            Ok((row.get::<u32>("position")?, row.get("entries")?))
        })?;
        // What follows a row that the store lost would not fit. No write was sent after such a loss.
        let unbroken = rows.into_iter().zip(0..).take_while(|((at, _), n)| at == n);
        for ((_, text), _) in unbroken {
            for mut entry in parse_json::<Vec<Entry>>(&reader.column(text)?)? {
                let mut payloads = entry.payloads_mut().into_iter();
                payloads.try_for_each(|payload| reader.restore(payload))?;
                entry.add_to(run);
            }
        }
        Ok(())
    }

    /// The status of a run that is stored as running. One that is queued has had no process yet.
    fn unfinished_status(&self, id: &str) -> Result<Status> {
        let is_queued = |run: DurableRun| run.attempts == 0 && run.due_at.is_some();
        if self.is_under_way(id)? || self.durable_run(id)?.is_some_and(is_queued) {
            return Ok(Status::Running);
        }
        Ok(Status::Interrupted)
    }
}
