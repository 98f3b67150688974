//! One case: its repeats, its recording and its snapshot.

use std::collections::BTreeSet;
use std::time::Instant;

use toolmill_api::Result;
use toolmill_api::testing::{CaseReport, CaseSource, Mode};
use toolmill_replay::Journal;
use toolmill_runtime::RequestContext;
use toolmill_text::elapsed_ms;
use toolmill_trace::{Run, add_costs};
use toolmill_workspace::Case;

use super::attempt::{Attempt, run_attempt};
use super::cases::{PlannedCase, TestOptions, test_command, volatile_fields};
use super::record::write_recording;
use super::snapshot::SnapshotCheck;
use crate::observed::Observed;
use crate::recording::Recording;

/// What one case gives to the suite.
#[derive(Default)]
pub(super) struct CaseResult {
    pub report: CaseReport,
    /// The tools that it called.
    pub tools: BTreeSet<String>,
    /// The replayed runs that its report links to, which the suite stores in batches.
    pub unstored: Vec<Run>,
}

/// A recording, ready to play.
struct Replay {
    dry_run: bool,
    journals: Vec<Journal>,
    /// Without a file the journals are empty, which is enough for a case that needs nothing from outside.
    exists: bool,
}

/// Runs a case as often as it asks, live or from its recording.
pub(super) async fn run_case(
    cx: &RequestContext,
    planned: &PlannedCase,
    options: &TestOptions,
) -> CaseResult {
    let case = &planned.case;
    let started = Instant::now();
    let mut result = CaseResult::default();
    result.report.cost = Some(0.0);
    match replay_of(cx, planned, options.mode) {
        Ok(replay) => repeat(cx, planned, options, replay, &mut result).await,
        Err(reason) => {
            let again = test_command(cx, case, "--record");
            result.report.source = CaseSource::Replayed;
            result.report.failures = vec![format!("{reason} Record it again: {again}")];
        }
    }
    let has_passed = result.report.has_passed();
    result.report = CaseReport {
        name: case.name.clone(),
        file: case.file.to_string(),
        line: case.line,
        status: if has_passed { "passed" } else { "failed" }.to_owned(),
        duration_ms: elapsed_ms(started),
        ..result.report
    };
    result
}

/// The recording to play in this mode, or `None` to run live.
fn replay_of(
    cx: &RequestContext,
    PlannedCase { case, key }: &PlannedCase,
    mode: Mode,
) -> Result<Option<Replay>, String> {
    if matches!(mode, Mode::Live | Mode::Record) {
        return Ok(None);
    }
    let found = Recording::read(&cx.workspace, key)?.map(|recording| Replay {
        dry_run: recording.dry_run,
        journals: recording.into_journals(),
        exists: true,
    });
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
    cx: &RequestContext,
    planned: &PlannedCase,
    options: &TestOptions,
    replay: Option<Replay>,
    result: &mut CaseResult,
) {
    let case = &planned.case;
    let report = &mut result.report;
    let is_replay = replay.is_some();
    let (dry_run, journals, has_recording) = match replay {
        Some(replay) => (replay.dry_run, replay.journals, replay.exists),
        None => (!options.allow_writes, Vec::new(), false),
    };
    if is_replay {
        report.source = CaseSource::Replayed;
    }
    let mut journals = journals.into_iter();
    let mut attempts = Vec::new();
    let mut snapshot = SnapshotCheck::new(cx, planned, options, is_replay);
    let mut has_missed = false;
    for _ in 0..case.repeat {
        let mut attempt = run_attempt(cx, case, None, journals.next(), dry_run).await;
        let runs = std::mem::take(&mut attempt.runs);
        let calls = runs.iter().flat_map(|run| &run.tool_calls);
        let tools: BTreeSet<_> = calls.map(|call| call.tool.clone()).collect();
        if case.expect.snapshot && attempt.is_complete {
            let may_rerun = !is_replay && dry_run && attempts.is_empty();
            snapshot.check(&mut attempt, &tools, may_rerun).await;
        }
        result.tools.extend(tools);
        if is_replay {
            attempt.runs = runs;
        }
        let Observed { usage, cost, .. } = attempt.observed;
        report.runs += 1;
        report.passes += u32::from(attempt.failures.is_empty());
        report.tokens = report.tokens.saturating_add(usage.total_tokens);
        report.cost = add_costs(report.cost, cost);
        has_missed = attempt.has_missed;
        attempts.push(attempt);
        if has_missed || cx.cancel.is_cancelled() {
            break;
        }
    }
    let record = test_command(cx, case, "--record");
    conclude(cx, case, &record, &attempts, has_recording, report);
    let is_linked = |attempt: &&mut Attempt| attempt.debug_id == report.debug_id;
    if let Some(linked) = attempts.iter_mut().find(is_linked) {
        result.unstored = std::mem::take(&mut linked.runs);
    }
    if has_missed && !dry_run {
        let note =
            "It was recorded with --allow-writes. Add that only if its writes may be sent again.";
        report.notes.push(note.to_owned());
    }
    if attempts.iter().all(|attempt| attempt.is_complete) {
        let is_unused = |tool: &&String| !result.tools.contains(*tool);
        let note = |tool| format!("The mock of {tool} was not used, since nothing called it.");
        report
            .notes
            .extend(case.mocks.keys().filter(is_unused).map(note));
    }
    if options.mode == Mode::Record {
        let volatile = volatile_fields(cx, &result.tools);
        write_recording(cx, planned, dry_run, attempts, &volatile, report).await;
    }
    // A new snapshot beside an old recording would fail the next replay.
    let is_in_step = options.mode != Mode::Record || report.source == CaseSource::Recorded;
    snapshot.finish(report, is_in_step);
}

/// Fills in why the case failed. A miss fails it whatever `min_pass` allows: the recording is out of date.
fn conclude(
    cx: &RequestContext,
    case: &Case,
    record: &str,
    attempts: &[Attempt],
    has_recording: bool,
    report: &mut CaseReport,
) {
    let missed = attempts.iter().find(|attempt| attempt.has_missed);
    let failed = missed.or_else(|| attempts.iter().find(|attempt| !attempt.failures.is_empty()));
    let telling = failed.or(attempts.last());
    report.debug_id = telling.and_then(|attempt| attempt.debug_id.clone());
    let Some(failed) = failed.filter(|_| missed.is_some() || report.passes < case.min_pass) else {
        if report.passes < case.min_pass {
            report.failures.push("It was cancelled.".to_owned());
        }
        return;
    };
    report.calls = failed.observed.call_lines();
    let failures = &mut report.failures;
    if missed.is_some() && !has_recording && cx.revision_id().is_some() {
        failures.push(format!(
            "The published files have no recording of it. If you have made one, publish it: tm sync\nOtherwise make one first: {record}"
        ));
    } else if missed.is_some() && !has_recording {
        failures.push(format!("It has no recording. Make one: {record}"));
    } else if missed.is_some() {
        let miss = failed.failures.concat();
        let then = cx
            .revision_id()
            .map_or("", |_| "\nThen publish the new recording: tm sync");
        failures.push(format!(
            "{miss}\nIf that is intended, record it again: {record}{then}"
        ));
    } else {
        if case.repeat > 1 {
            failures.push(format!(
                "{} of {} runs passed, and {} must. The first that failed:",
                report.passes, report.runs, case.min_pass
            ));
        }
        failures.extend_from_slice(&failed.failures);
    }
}
