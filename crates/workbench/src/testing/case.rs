//! One case: its repeats, its recording and its snapshot.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::Value;
use toolmill_suite::{CaseReport, Recording, Shelf, Source, describe_differences, varying_fields};
use toolmill_trace::{Clip, Run, RunKind, add_costs, elapsed_ms};
use toolmill_workspace::{Case, Subject};

use super::take::Take;
use super::{Mode, Planned, TestOptions};
use crate::Session;

#[derive(Default)]
pub(super) struct Ended {
    pub report: CaseReport,
    /// Those that it called.
    pub tools: BTreeSet<String>,
    /// Replayed runs, which the suite stores in batches.
    pub unstored: Vec<Run>,
}

/// A recording, ready to play.
struct Replay {
    dry_run: bool,
    tapes: Vec<Vec<Clip>>,
    /// If not, the tapes are empty, which is enough for a case that needs nothing from outside.
    exists: bool,
}

impl Session {
    /// The command that runs just `case` with `flags`.
    fn command(&self, case: &Case, flags: &str) -> String {
        let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
        let mut command = format!(
            "tm test {} {flags}",
            quoted(&format!("{}:{}", case.file, case.name))
        );
        command.extend((!case.file.starts_with("tests/")).then_some(" --fixtures"));
        command.extend(
            self.bench
                .environment
                .iter()
                .map(|name| format!(" --env {}", quoted(name))),
        );
        command
    }

    pub(super) async fn run_case(&self, planned: &Planned, options: &TestOptions) -> Ended {
        let (case, started) = (&planned.case, Instant::now());
        let report = CaseReport {
            name: case.name.clone(),
            file: case.file.to_string(),
            line: case.line,
            cost: Some(0.0),
            ..CaseReport::default()
        };
        let mut ended = Ended {
            report,
            ..Ended::default()
        };
        match self.replay_of(planned, options.mode) {
            Ok(replay) => self.repeat(planned, options, replay, &mut ended).await,
            Err(reason) => {
                let again = self.command(case, "--record");
                ended
                    .report
                    .failures
                    .push(format!("{reason} Record it again: {again}"));
            }
        }
        ended.report.status = if ended.report.has_passed() {
            "passed"
        } else {
            "failed"
        };
        ended.report.duration_ms = elapsed_ms(started);
        ended
    }

    fn replay_of(
        &self,
        Planned { case, key }: &Planned,
        mode: Mode,
    ) -> Result<Option<Replay>, String> {
        if matches!(mode, Mode::Live | Mode::Record) {
            return Ok(None);
        }
        let found = Shelf::recordings(self.workspace.root()).read(key, |text| {
            let recording = Recording::parse(text)?;
            Ok(Replay {
                dry_run: recording.dry_run,
                tapes: recording.into_tapes()?,
                exists: true,
            })
        })?;
        let wanted = case.repeat as usize;
        match found {
            Some(Replay { tapes, .. }) if tapes.len() < wanted => Err(format!(
                "The recording has {} of the case's {wanted} repeats.",
                tapes.len()
            )),
            None if mode == Mode::Replay => Ok(Some(Replay {
                dry_run: true,
                tapes: vec![Vec::new(); wanted],
                exists: false,
            })),
            found => Ok(found),
        }
    }

    async fn repeat(
        &self,
        planned: &Planned,
        options: &TestOptions,
        replay: Option<Replay>,
        ended: &mut Ended,
    ) {
        let (case, report) = (&planned.case, &mut ended.report);
        let dry_run = replay
            .as_ref()
            .map_or(!options.allow_writes, |it| it.dry_run);
        let has_recording = replay.as_ref().is_some_and(|it| it.exists);
        report.source = if replay.is_some() {
            Source::Replayed
        } else {
            Source::Live
        };
        let mut tapes = replay.map(|it| it.tapes.into_iter());
        let mut takes = Vec::new();
        while report.runs < case.repeat
            && !takes
                .last()
                .is_some_and(|it: &Take| it.has_missed || self.cancel.is_cancelled())
        {
            let mut take = self
                .take(case, tapes.as_mut().and_then(Iterator::next), dry_run)
                .await;
            let calls = take.runs.iter().flat_map(|run| &run.tool_calls);
            let tools: BTreeSet<_> = calls.map(|call| call.tool.clone()).collect();
            if case.expect.snapshot && take.is_complete {
                let check = SnapshotCheck {
                    session: self,
                    planned,
                    volatile: self.volatile_fields(&tools),
                    mode: options.mode,
                    may_rerun: tapes.is_none() && dry_run && takes.is_empty(),
                };
                check
                    .apply(
                        &mut take,
                        options.update && takes.is_empty(),
                        &mut report.notes,
                    )
                    .await;
            }
            ended.tools.extend(tools);
            let runs = std::mem::take(&mut take.runs);
            ended
                .unstored
                .extend(runs.into_iter().filter(|_| tapes.is_some()));
            count(report, &take);
            takes.push(take);
        }
        conclude(
            case,
            &self.command(case, "--record"),
            &takes,
            has_recording,
            report,
        );
        if !dry_run && takes.iter().any(|take| take.has_missed) {
            let note = "It was recorded with --allow-writes. Add that only if its writes may be sent again.";
            report.notes.push(note.to_owned());
        }
        if options.mode == Mode::Record {
            self.write_recording(planned, dry_run, takes, report);
        }
    }

    fn volatile_fields(&self, tools: &BTreeSet<String>) -> Vec<String> {
        let files = tools
            .iter()
            .filter_map(|name| self.workspace.tool(name).ok());
        files.flat_map(|tool| tool.volatile.clone()).collect()
    }

    /// A case that only missed an expectation gets a first recording, to mend the expectation against.
    fn write_recording(
        &self,
        Planned { case, key }: &Planned,
        dry_run: bool,
        takes: Vec<Take>,
        report: &mut CaseReport,
    ) {
        let shelf = Shelf::recordings(self.workspace.root());
        let is_first = !shelf.has(key);
        let is_whole = takes.len() == case.repeat as usize && !self.cancel.is_cancelled();
        if !is_whole
            || !(report.has_passed() || (is_first && takes.iter().all(|take| take.is_complete)))
        {
            let kept = if is_first {
                ""
            } else {
                " The earlier recording is unchanged."
            };
            report
                .notes
                .push(format!("It failed, so it was not recorded.{kept}"));
            return;
        }
        match shelf.write(
            key,
            &Recording::new(&case.name, dry_run, takes.into_iter().map(|take| take.tape)),
        ) {
            Ok(()) => report.source = Source::Recorded,
            Err(reason) => report.failures.push(reason),
        }
    }
}

fn count(report: &mut CaseReport, take: &Take) {
    report.runs += 1;
    report.passes += u32::from(take.failures.is_empty());
    report.tokens = report
        .tokens
        .saturating_add(take.observed.usage.total_tokens);
    report.cost = add_costs(report.cost, take.observed.cost);
}

/// A miss fails the case whatever `min_pass` allows: the recording is out of date.
fn conclude(
    case: &Case,
    record: &str,
    takes: &[Take],
    has_recording: bool,
    report: &mut CaseReport,
) {
    let missed = takes.iter().find(|take| take.has_missed);
    let failed = missed.or_else(|| takes.iter().find(|take| !take.failures.is_empty()));
    report.debug_id = failed
        .or(takes.last())
        .and_then(|take| take.debug_id.clone());
    let Some(failed) = failed.filter(|_| missed.is_some() || report.passes < case.min_pass) else {
        if report.passes < case.min_pass {
            report.failures.push("It was cancelled.".to_owned());
        }
        return;
    };
    report.calls = failed.observed.call_lines();
    match missed {
        Some(_) if !has_recording => report
            .failures
            .push(format!("It has no recording. Make one: {record}")),
        Some(take) => report.failures.push(format!(
            "{}\nIf that is intended, record it again: {record}",
            take.failures.concat()
        )),
        None if case.repeat == 1 => report.failures.clone_from(&failed.failures),
        None => {
            let (passes, runs, needed) = (report.passes, report.runs, case.min_pass);
            report.failures.push(format!(
                "{passes} of {runs} runs passed, and {needed} must. The first that failed:"
            ));
            report.failures.extend_from_slice(&failed.failures);
        }
    }
}

struct SnapshotCheck<'a> {
    session: &'a Session,
    planned: &'a Planned,
    volatile: Vec<String>,
    mode: Mode,
    /// Whether a second live run would be harmless, and could show what varies.
    may_rerun: bool,
}

impl SnapshotCheck<'_> {
    fn of(&self, take: &Take) -> Value {
        let kind = match self.planned.case.subject {
            Subject::Tool { .. } => RunKind::Tool,
            Subject::Agent { .. } => RunKind::Agent,
        };
        take.observed.snapshot(kind, &self.volatile)
    }

    async fn apply(&self, take: &mut Take, update: bool, notes: &mut Vec<String>) {
        let Planned { case, key } = self.planned;
        let (shelf, now) = (
            Shelf::snapshots(self.session.workspace.root()),
            self.of(take),
        );
        let kept = shelf.read(key, |text| {
            serde_json::from_str::<Value>(text).map_err(|error| error.to_string())
        });
        let fault = match kept {
            Ok(Some(kept)) => match describe_differences(&kept, &now) {
                Some(lines) => format!(
                    "it differs from {}{lines}\nIf that is intended",
                    shelf.path(key)
                ),
                None => return,
            },
            Ok(None) => "there is none yet. To write it".to_owned(),
            Err(reason) => format!("{reason} To write it anew"),
        };
        if !update {
            // Without its mode, the command would replay the old recording and change nothing.
            let flags = match self.mode {
                Mode::Record => "--record --update",
                Mode::Live => "--live --update",
                Mode::Auto | Mode::Replay => "--update",
            };
            take.failures.push(format!(
                "snapshot: {fault}, run: {}",
                self.session.command(case, flags)
            ));
        } else if take.failures.is_empty() {
            match shelf.write(key, &now) {
                Ok(()) => notes.push(format!("Wrote {}.", shelf.path(key))),
                Err(reason) => take.failures.push(reason),
            }
        }
        notes.extend(self.advice_on_masks(take, &now).await);
    }

    async fn advice_on_masks(&self, first: &Take, snapshot: &Value) -> Option<String> {
        let case = &self.planned.case;
        let is_free = first.observed.usage.total_tokens == 0 && case.expect.judge.is_none();
        if !self.may_rerun || !is_free {
            return None;
        }
        let second = self.session.take(case, None, true).await;
        let fields = varying_fields(snapshot, &self.of(&second));
        (second.is_complete && !fields.is_empty()).then(|| {
            format!("A second run gave other values. To mask them, add to the tool's file: volatile: [{}]", fields.join(", "))
        })
    }
}
