//! Compares a case's runs with its snapshot, and writes a new one once they have all passed.

use std::collections::BTreeSet;

use serde_json::Value;
use toolmill_replay::is_same;
use toolmill_secrets::{Redactor, blank_references};
use toolmill_suite::{CaseReport, Shelf, Snapshot, describe_differences, varying_fields};
use toolmill_trace::RunKind;
use toolmill_workspace::{Case, Subject};

use super::take::Take;
use super::{Mode, Planned, TestOptions};
use crate::Session;

pub(super) fn kind_of(case: &Case) -> RunKind {
    match case.subject {
        Subject::Tool { .. } => RunKind::Tool,
        Subject::Agent { .. } => RunKind::Agent,
    }
}

impl Session {
    pub(super) fn volatile_fields(&self, tools: &BTreeSet<String>) -> Vec<String> {
        let files = tools
            .iter()
            .filter_map(|name| self.workspace.tool(name).ok());
        files.flat_map(|tool| tool.volatile.clone()).collect()
    }
}

pub(super) struct SnapshotCheck<'a> {
    session: &'a Session,
    planned: &'a Planned,
    options: &'a TestOptions,
    /// With `--update`: what the first run gave, which the later ones must give too.
    candidate: Option<Value>,
    advice: Option<String>,
    /// That of the last run.
    redactor: Redactor,
    /// A replay knows no secrets, so there a snapshot's `[redacted]` stands for any value.
    is_replay: bool,
}

impl<'a> SnapshotCheck<'a> {
    pub fn new(
        session: &'a Session,
        planned: &'a Planned,
        options: &'a TestOptions,
        is_replay: bool,
    ) -> Self {
        Self {
            session,
            planned,
            options,
            candidate: None,
            advice: None,
            redactor: Redactor::default(),
            is_replay,
        }
    }

    fn shelf(&self) -> Shelf<'a> {
        Shelf::snapshots(&self.session.workspace)
    }

    fn kept(&self) -> Result<Option<Value>, String> {
        (self.shelf()).read(&self.planned.key, |text| Ok(Snapshot::parse(text)?.value))
    }

    /// An older snapshot may hold credentials that a run now hides.
    fn hidden(&self, mut snapshot: Value) -> Value {
        self.redactor.json(&mut snapshot);
        blank_references(&mut snapshot);
        snapshot
    }

    fn holds_secret(&self) -> bool {
        self.kept()
            .is_ok_and(|kept| kept.is_some_and(|kept| self.hidden(kept.clone()) != kept))
    }

    /// `tools` are those that `take` called. `may_rerun` says that a second live run does no harm.
    pub async fn check(&mut self, take: &mut Take, tools: &BTreeSet<String>, may_rerun: bool) {
        let case = &self.planned.case;
        self.redactor = take.redactor.clone();
        let (volatile, kind) = (self.session.volatile_fields(tools), kind_of(case));
        let now = take.observed.snapshot(kind, &volatile);
        let fault = self.fault(&now);
        let is_free = take.observed.model_calls == 0 && case.expect.judge.is_none();
        if fault.is_some() && may_rerun && is_free {
            let second = self.session.take(case, None, true).await;
            let fields = varying_fields(&now, &second.observed.snapshot(kind, &volatile));
            self.advice = (second.is_complete && !fields.is_empty()).then(|| {
                format!("A second run gave other values. To mask them, add to the tool's file: volatile: [{}]", fields.join(", "))
            });
        }
        match (&self.candidate, self.options.update) {
            (Some(first), _) => {
                let lines = describe_differences(first, &now);
                take.failures.extend(
                    lines.map(|it| format!("snapshot: it differs from the first run's{it}")),
                );
            }
            (None, true) => self.candidate = take.failures.is_empty().then_some(now),
            (None, false) => {
                let command = || self.session.command(case, self.update_flags());
                take.failures
                    .extend(fault.map(|it| format!("snapshot: {it}, run: {}", command())));
            }
        }
    }

    fn fault(&self, now: &Value) -> Option<String> {
        Some(
            match self.kept().map(|kept| kept.map(|kept| self.hidden(kept))) {
                Ok(Some(kept)) if is_same(&kept, now, self.is_replay) => return None,
                Ok(Some(kept)) => {
                    let lines = describe_differences(&kept, now)?;
                    let path = self.shelf().path_to_read(&self.planned.key);
                    format!("it differs from {path}{lines}\nIf that is intended")
                }
                Ok(None) => "there is none yet. To write it".to_owned(),
                Err(reason) => format!("{reason} To write it anew"),
            },
        )
    }

    /// A live result must reach the recording too, or the next replay would disagree with it.
    fn update_flags(&self) -> &'static str {
        let is_recorded = Shelf::recordings(&self.session.workspace).has(&self.planned.key);
        match self.options.mode {
            Mode::Live if !is_recorded => "--live --update",
            Mode::Live | Mode::Record => "--record --update",
            Mode::Auto | Mode::Replay => "--update",
        }
    }

    pub fn finish(mut self, report: &mut CaseReport, may_write: bool) {
        let Planned { case, key } = self.planned;
        let candidate = self
            .candidate
            .take()
            .filter(|_| may_write && report.has_passed());
        if let Some(value) = candidate.filter(|it| self.fault(it).is_some() || self.holds_secret())
        {
            match self.shelf().write(key, &Snapshot::new(&case.name, value)) {
                Ok(()) => report
                    .notes
                    .push(format!("Wrote {}.", self.shelf().path(key))),
                Err(reason) => report.failures.push(reason),
            }
        }
        report.notes.extend(self.advice);
    }
}
