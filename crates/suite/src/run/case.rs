//! One case: its repeats, its recording and its snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use toolmill_api::Result;
use toolmill_api::testing::{CaseReport, CaseSource, Mode, SimulatedUser};
use toolmill_replay::Journal;
use toolmill_runtime::RequestContext;
use toolmill_text::{elapsed_ms, plain_text};
use toolmill_trace::{Run, add_costs};
use toolmill_workspace::Case;

use super::attempt::{Answers, Attempt, run_attempt};
use super::cases::{PlannedCase, TestOptions, snapshot_of, test_command, volatile_fields};
use super::conclusion::{Remedies, conclude};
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
    /// The replayed or held-out runs that its report links to, which the suite stores in batches.
    pub unstored: Vec<Run>,
    /// Whether a replay asked for something that its recording lacks.
    has_missed: bool,
}

/// How the runs of a case are answered.
struct Plan {
    dry_run: bool,
    /// Whether its recording can be renewed only by sending writes.
    has_writes: bool,
    /// One for each repeat.
    answers: Vec<Answers>,
    /// Without one a replay's journals are empty, which is enough for a case that needs nothing from outside.
    has_recording: bool,
}

impl Plan {
    fn new(
        case: &Case,
        recording: Option<Recording>,
        answers: impl Fn(Journal) -> Answers,
    ) -> Self {
        let dry_run = recording.as_ref().is_none_or(|it| it.dry_run);
        let has_writes = recording.as_ref().is_some_and(Recording::has_writes);
        let has_recording = recording.is_some();
        let mut journals = recording.map(Recording::into_journals).unwrap_or_default();
        journals.resize_with(case.repeat as usize, Journal::default);
        Self {
            dry_run,
            has_writes,
            answers: journals.into_iter().map(answers).collect(),
            has_recording,
        }
    }

    fn live(case: &Case, options: &TestOptions) -> Self {
        Self {
            dry_run: !may_write(case, options),
            ..Self::new(case, None, |_| Answers::Live)
        }
    }
}

/// A write is journaled where any run is listed, so a held-out case sends none.
fn may_write(case: &Case, options: &TestOptions) -> bool {
    options.allow_writes && case.holdout.is_none()
}

/// Runs a case as often as it asks, live or from its recording.
pub(super) async fn run_case(
    cx: &RequestContext,
    planned: &PlannedCase,
    options: &TestOptions,
) -> CaseResult {
    let case = &planned.case;
    let started = Instant::now();
    let mut result = run_in_mode(cx, planned, options)
        .await
        .unwrap_or_else(|reason| {
            let mut result = CaseResult::default();
            let again = test_command(cx, case, "--record");
            (result.report.source, result.report.cost) = (CaseSource::Replayed, Some(0.0));
            result.report.failures = vec![format!("{reason} Record it again: {again}")];
            result
        });
    let has_passed = result.report.has_passed();
    result.report = CaseReport {
        name: case.name.clone(),
        file: case.file.to_string(),
        line: case.line,
        status: if has_passed { "passed" } else { "failed" }.to_owned(),
        duration_ms: elapsed_ms(started),
        holdout: case.holdout.is_some(),
        public_name: case.holdout.clone(),
        ..result.report
    };
    if let Some(hidden) = result.report.for_agents().filter(|_| cx.hides_holdout()) {
        result.report = hidden;
    }
    result
}

/// The error says why the case's recording cannot be used.
async fn run_in_mode(
    cx: &RequestContext,
    planned: &PlannedCase,
    options: &TestOptions,
) -> Result<CaseResult, String> {
    let PlannedCase { case, key } = planned;
    let read = || Recording::read(&cx.workspace, key);
    let recording = match options.mode {
        Mode::Live | Mode::Record => None,
        Mode::Auto | Mode::Replay | Mode::Refresh => read()?,
    };
    if recording.is_none() && options.mode != Mode::Replay {
        return Ok(repeat(cx, planned, options, Plan::live(case, options)).await);
    }
    let wanted = case.repeat as usize;
    let recorded = recording.as_ref().map_or(wanted, Recording::repeats);
    let has_writes = recording.as_ref().is_some_and(Recording::has_writes);
    let may_refresh = options.mode == Mode::Refresh && (!has_writes || may_write(case, options));
    if recorded >= wanted {
        let result = repeat(
            cx,
            planned,
            options,
            Plan::new(case, recording, Answers::Replay),
        )
        .await;
        if !result.has_missed || !may_refresh || cx.cancel.is_cancelled() {
            return Ok(result);
        }
    } else if !may_refresh {
        return Err(format!(
            "The recording has {recorded} of the case's {wanted} repeats."
        ));
    }
    let mut plan = Plan::new(case, read()?, Answers::Refresh);
    plan.dry_run |= !may_write(case, options);
    Ok(repeat(cx, planned, options, plan).await)
}

async fn repeat(
    cx: &RequestContext,
    planned: &PlannedCase,
    options: &TestOptions,
    plan: Plan,
) -> CaseResult {
    let case = &planned.case;
    let dry_run = plan.dry_run;
    let is_replay = matches!(plan.answers.first(), Some(Answers::Replay(_)));
    let mut result = CaseResult::default();
    let report = &mut result.report;
    report.cost = Some(0.0);
    if is_replay {
        report.source = CaseSource::Replayed;
    }
    let mut attempts = Vec::new();
    let mut snapshot = SnapshotCheck::new(cx, planned, options, is_replay);
    for answers in plan.answers {
        let may_rerun = matches!(answers, Answers::Live) && dry_run && attempts.is_empty();
        let mut attempt = run_attempt(cx, case, None, answers, dry_run).await;
        let runs = std::mem::take(&mut attempt.runs);
        let calls = runs.iter().flat_map(|run| &run.tool_calls);
        let tools: BTreeSet<_> = calls.map(|call| call.tool.clone()).collect();
        if case.expect.snapshot && attempt.is_complete {
            snapshot.check(&mut attempt, &tools, may_rerun).await;
        }
        result.tools.extend(tools);
        if is_replay || case.holdout.is_some() {
            attempt.runs = runs;
        }
        count(&attempt, report);
        result.has_missed = attempt.has_missed;
        let is_hopeless = attempt.has_missed || attempt.has_fault;
        attempts.push(attempt);
        if is_hopeless || cx.cancel.is_cancelled() {
            break;
        }
    }
    let remedies = Remedies {
        cx,
        case,
        options,
        has_recording: plan.has_recording,
    };
    conclude(&remedies, &attempts, report);
    let is_linked = |attempt: &&mut Attempt| attempt.debug_id == report.debug_id;
    if let Some(linked) = attempts.iter_mut().find(is_linked) {
        result.unstored = std::mem::take(&mut linked.runs);
    }
    if result.has_missed && plan.has_writes {
        let note = "It was recorded with --allow-writes or saved from a run that wrote, so refreshing or recording it needs that flag too. Add it only if its writes may be sent.";
        report.notes.push(note.to_owned());
    }
    let volatile = || volatile_fields(cx, &result.tools);
    if attempts.iter().all(|attempt| attempt.is_complete) {
        let is_unused = |key: &&String| {
            !result.tools.contains(*key) && attempts.iter().all(|it| !it.used_mocks.contains(*key))
        };
        let note = |tool| format!("The mock of {tool} was not used, since nothing called it.");
        report
            .notes
            .extend(case.mocks.keys().filter(is_unused).map(note));
        let is_compared = options.baseline.is_some();
        report.call_counts = is_compared.then(|| call_counts(case, &attempts, &volatile()));
    }
    let is_recording = options.mode.writes_recordings() && !is_replay;
    if is_recording {
        write_recording(cx, planned, dry_run, attempts, &volatile(), report).await;
    }
    // A new snapshot beside an old recording would fail the next replay.
    snapshot.finish(
        report,
        !is_recording || report.source == CaseSource::Recorded,
    );
    result
}

/// Adds a run to the counts of its case.
fn count(attempt: &Attempt, report: &mut CaseReport) {
    let Observed { usage, cost, .. } = attempt.observed;
    report.runs += u32::from(!attempt.has_user_failed);
    report.passes += u32::from(attempt.failures.is_empty());
    report.tokens = report.tokens.saturating_add(usage.total_tokens);
    report.cost = add_costs(report.cost, cost);
    if attempt.user.is_some() || attempt.has_user_failed {
        let user = report.simulated_user.get_or_insert(SimulatedUser {
            cost: Some(0.0),
            ..SimulatedUser::default()
        });
        user.failures += u32::from(attempt.has_user_failed);
        if let Some(Observed { usage, cost, .. }) = attempt.user {
            user.tokens = user.tokens.saturating_add(usage.total_tokens);
            user.cost = add_costs(user.cost, cost);
        }
    }
}

/// For each call, the most times that one run made it.
fn call_counts(case: &Case, attempts: &[Attempt], volatile: &[String]) -> BTreeMap<String, usize> {
    let mut most = BTreeMap::new();
    for attempt in attempts {
        let mut counts = BTreeMap::new();
        let snapshot = snapshot_of(case, &attempt.observed, volatile);
        for call in snapshot["calls"].as_array().into_iter().flatten() {
            let mut args = call["args"].clone();
            args.sort_all_objects();
            *counts
                .entry(format!("{} {args}", plain_text(&call["tool"])))
                .or_default() += 1;
        }
        for mut write in attempt.observed.program_writes.iter().cloned() {
            case.masks.apply(&mut write);
            write.sort_all_objects();
            let [method, path] = ["method", "path"].map(|field| plain_text(&write[field]));
            let parts = ["query", "body", "service"].map(|field| write.get(field));
            let parts = parts.into_iter().flatten().map(|part| format!(" {part}"));
            *counts
                .entry(format!("{method} {path}{}", String::from_iter(parts)))
                .or_default() += 1;
        }
        for (call, count) in counts {
            let known: &mut usize = most.entry(call).or_default();
            *known = (*known).max(count);
        }
    }
    most
}
