//! One case: its repeats, its recording and its snapshot.

use std::collections::BTreeSet;
use std::time::Instant;

use toolmill_replay::Journal;
use toolmill_suite::{CaseReport, Recording, Shelf, Source};
use toolmill_text::elapsed_ms;
use toolmill_trace::{Run, add_costs};
use toolmill_workspace::Case;

use super::snapshot::SnapshotCheck;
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
    journals: Vec<Journal>,
    /// If not, the journals are empty, which is enough for a case that needs nothing from outside.
    exists: bool,
}

impl Session {
    /// The command that runs just `case` with `flags`.
    pub(super) fn command(&self, case: &Case, flags: &str) -> String {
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
                ended.report.source = Source::Replayed;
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
        let found = Shelf::recordings(&self.workspace).read(key, |text| {
            let recording = Recording::parse(text)?;
            Ok(Replay {
                dry_run: recording.dry_run,
                journals: recording.into_journals()?,
                exists: true,
            })
        })?;
        let wanted = case.repeat as usize;
        match found {
            Some(Replay { journals, .. }) if journals.len() < wanted => Err(format!(
                "The recording has {} of the case's {wanted} repeats.",
                journals.len()
            )),
            None if mode == Mode::Replay => Ok(Some(Replay {
                dry_run: true,
                journals: vec![Journal::default(); wanted],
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
        let mut journals = replay.map(|it| it.journals.into_iter());
        let (mut takes, mut snapshot) = (
            Vec::new(),
            SnapshotCheck::new(self, planned, options, journals.is_some()),
        );
        while report.runs < case.repeat
            && !takes
                .last()
                .is_some_and(|it: &Take| it.has_missed || self.cancel.is_cancelled())
        {
            let mut take = self
                .take(case, journals.as_mut().and_then(Iterator::next), dry_run)
                .await;
            let calls = take.runs.iter().flat_map(|run| &run.tool_calls);
            let tools: BTreeSet<_> = calls.map(|call| call.tool.clone()).collect();
            if case.expect.snapshot && take.is_complete {
                let may_rerun = journals.is_none() && dry_run && takes.is_empty();
                snapshot.check(&mut take, &tools, may_rerun).await;
            }
            ended.tools.extend(tools);
            let runs = std::mem::take(&mut take.runs);
            ended
                .unstored
                .extend(runs.into_iter().filter(|_| journals.is_some()));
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
        let unused =
            |tool: &&String| !ended.tools.contains(*tool) && takes.iter().all(|it| it.is_complete);
        let unused = case.mocks.keys().filter(unused);
        report.notes.extend(
            unused.map(|tool| format!("The mock of {tool} was not used, since nothing called it.")),
        );
        if options.mode == Mode::Record {
            let volatile = self.volatile_fields(&ended.tools);
            self.write_recording(planned, dry_run, takes, &volatile, report)
                .await;
        }
        // A new snapshot beside an old recording would fail the next replay.
        let is_in_step = options.mode != Mode::Record || report.source == Source::Recorded;
        snapshot.finish(report, is_in_step);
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
