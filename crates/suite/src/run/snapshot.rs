//! Compares a case's runs with its snapshot, and writes a new one once they have all passed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolmill_api::Result;
use toolmill_api::testing::{CaseReport, Mode};
use toolmill_replay::is_same;
use toolmill_runtime::{RequestContext, parse_versioned};
use toolmill_secrets::{Redactor, blank_references};

use super::attempt::{Answers, Attempt, run_attempt};
use super::cases::{PlannedCase, TestOptions, snapshot_of, test_command, volatile_fields};
use crate::diff::{Rule, describe_differences, varying_fields};
use crate::files::ArtifactDir;

const FORMAT_VERSION: u32 = 1;

/// A case's snapshot, as it is committed.
#[derive(Serialize, Deserialize)]
struct Snapshot {
    version: u32,
    /// The case's name, for whoever reads the file.
    case: String,
    value: Value,
}

/// The check of one case's runs against its snapshot.
pub(super) struct SnapshotCheck<'a> {
    cx: &'a RequestContext,
    planned: &'a PlannedCase,
    options: &'a TestOptions,
    /// With `--update`: what the first run gave, which the later ones must give too.
    candidate: Option<Value>,
    advice: Option<String>,
    /// The last run's redactor.
    redactor: Redactor,
    /// A replay knows no secrets, so there a snapshot's `[redacted]` stands for any value.
    is_replay: bool,
}

impl<'a> SnapshotCheck<'a> {
    pub fn new(
        cx: &'a RequestContext,
        planned: &'a PlannedCase,
        options: &'a TestOptions,
        is_replay: bool,
    ) -> Self {
        Self {
            cx,
            planned,
            options,
            candidate: None,
            advice: None,
            redactor: Redactor::default(),
            is_replay,
        }
    }

    fn snapshots(&self) -> ArtifactDir<'a> {
        ArtifactDir::snapshots(&self.cx.workspace)
    }

    fn saved(&self) -> Result<Option<Value>, String> {
        let parse =
            |text: &str| parse_versioned(text, FORMAT_VERSION, |file: &Snapshot| file.version);
        let saved = self.snapshots().read(&self.planned.key, parse)?;
        Ok(saved.map(|file| file.value))
    }

    /// Redacts a saved snapshot, since an older one may hold credentials that a run now hides.
    fn hidden(&self, mut snapshot: Value) -> Value {
        self.redactor.json(&mut snapshot);
        blank_references(&mut snapshot);
        snapshot
    }

    fn holds_secret(&self) -> bool {
        matches!(self.saved(), Ok(Some(saved)) if self.hidden(saved.clone()) != saved)
    }

    /// Checks a run that called `tools`. `may_rerun` says that a second live run does no harm.
    pub async fn check(
        &mut self,
        attempt: &mut Attempt,
        tools: &BTreeSet<String>,
        may_rerun: bool,
    ) {
        let case = &self.planned.case;
        self.redactor = attempt.redactor.clone();
        let volatile = volatile_fields(self.cx, tools);
        let now = snapshot_of(case, &attempt.observed, &volatile);
        let fault = self.fault(&now);
        let is_free = attempt.observed.model_calls == 0 && case.expect.judge.is_none();
        if fault.is_some() && may_rerun && is_free {
            let second = run_attempt(self.cx, case, None, Answers::Live, true).await;
            let fields = varying_fields(&now, &snapshot_of(case, &second.observed, &volatile));
            self.advice = (second.is_complete && !fields.is_empty()).then(|| {
                format!("A second run gave other values. To mask them, add to the tool's file: volatile: [{}]", fields.join(", "))
            });
        }
        let failures = &mut attempt.failures;
        if let Some(first) = &self.candidate {
            if let Some(lines) = describe_differences(first, &now, Rule::Equal) {
                failures.push(format!("snapshot: it differs from the first run's{lines}"));
            }
        } else if self.options.update {
            self.candidate = failures.is_empty().then_some(now);
        } else if let Some(fault) = fault {
            let command = test_command(self.cx, case, self.update_flags());
            failures.push(format!("snapshot: {fault}, run: {command}"));
        }
    }

    /// How `now` misses the saved snapshot, as the start of a sentence that a command ends.
    fn fault(&self, now: &Value) -> Option<String> {
        let saved = match self.saved() {
            Ok(Some(mut saved)) => {
                // A mask may be newer than the snapshot.
                self.planned.case.masks.apply(&mut saved);
                self.hidden(saved)
            }
            Ok(None) => return Some("there is none yet. To write it".to_owned()),
            Err(reason) => return Some(format!("{reason} To write it anew")),
        };
        if is_same(&saved, now, self.is_replay) {
            return None;
        }
        let lines = describe_differences(&saved, now, Rule::Equal)?;
        let path = self.snapshots().path_to_read(&self.planned.key);
        Some(format!(
            "it differs from {path}{lines}\nIf that is intended"
        ))
    }

    /// The flags that update the snapshot. A live result must reach the recording too, or replays would fail.
    fn update_flags(&self) -> &'static str {
        let is_recorded = ArtifactDir::recordings(&self.cx.workspace).has(&self.planned.key);
        match self.options.mode {
            Mode::Live if !is_recorded => "--live --update",
            Mode::Live | Mode::Record => "--record --update",
            Mode::Refresh => "--refresh --update",
            Mode::Auto | Mode::Replay => "--update",
        }
    }

    /// Writes the new snapshot, if there is one and the case has passed.
    pub fn finish(mut self, report: &mut CaseReport, may_write: bool) {
        let PlannedCase { case, key } = self.planned;
        if let Some(value) = self.candidate.take()
            && may_write
            && report.has_passed()
            && (self.fault(&value).is_some() || self.holds_secret())
        {
            let snapshot = Snapshot {
                version: FORMAT_VERSION,
                case: case.name.clone(),
                value,
            };
            let path = self.snapshots().path(key);
            match self.snapshots().write(key, &snapshot) {
                Ok(()) => report.notes.push(format!("Wrote {path}.")),
                Err(reason) => report.failures.push(reason),
            }
        }
        report.notes.extend(self.advice);
    }
}
