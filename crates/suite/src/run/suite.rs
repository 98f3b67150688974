//! `tm test`: runs the chosen cases side by side, and stores their results.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use tokio::task::JoinSet;
use toolmill_api::testing::{Baseline, CaseReport, Mode, RunTests, SuiteReport, SuiteSummary};
use toolmill_api::{Error, Result};
use toolmill_runtime::RequestContext;
use toolmill_store::{Durability, EncodedRun, StoredAgent, Transaction};
use toolmill_text::elapsed_ms;
use toolmill_trace::Run;
use toolmill_workspace::Subject;

use super::attempt::conversation_of;
use super::case::run_case;
use super::cases::{
    PlannedCase, TestOptions, all_cases, chosen_cases, public_filter, tell_progress,
};
use crate::baseline::compare_results;
use crate::files::ArtifactDir;
use crate::git::at_ref;
use crate::report::reliability;
use crate::shared;
use crate::statistics::pass_k;

/// The size of a batch. Replays take so little time that a transaction for each would be most of it.
const CASES_STORED_AT_ONCE: usize = 100;

fn warn_of_loss(error: &toolmill_store::Error, warnings: &mut Vec<String>) {
    let warning = format!("The runs were not stored. {error}");
    if !warnings.contains(&warning) {
        warnings.push(warning);
    }
}

/// Runs the cases that `options` choose, and stores the results.
pub async fn run_tests(cx: &RequestContext, options: TestOptions) -> Result<SuiteReport> {
    cx.caller.allow::<RunTests>()?;
    if options.mode.writes_recordings() || options.update {
        cx.may_write_files()?;
    }
    let mut cases = chosen_cases(cx, options.filter.as_deref(), options.fixtures)?;
    if let Some((part, parts)) = options.shard {
        if !(1..=parts).contains(&part) {
            return Err(Error::Refused(format!(
                "There is no shard {part} of {parts}. Count from 1."
            )));
        }
        cases = cases.into_iter().skip(part - 1).step_by(parts).collect();
    }
    let is_whole = options.filter.is_none() && options.shard.is_none();
    let mut warnings = shadow_warnings(cx, &cases)?;
    let shard = options.shard.map(|(part, parts)| format!("{part}/{parts}"));
    let filter = public_filter(options.filter.as_deref(), &cases);
    let started = Instant::now();

    let report_id = ulid::Ulid::generate().to_string();
    let is_recording = options.mode.writes_recordings();
    let before = match &options.baseline {
        Some(name) => Some(replay_at(cx, name, &cases, &options).await?),
        None => None,
    };
    let mut store = |runs: &mut _| store_replays(cx, &report_id, runs, &mut warnings);
    let (cases, exercised) = run_cases(cx, cases, options, &mut store).await?;
    let baseline = before.map(|(mut baseline, before)| {
        compare_results(&mut baseline, &before, &cases);
        baseline
    });
    if is_recording {
        shared::prune(cx.workspace.root());
    }
    let is_cancelled = cx.cancel.is_cancelled();
    let unexercised = cx.tool_names().filter(|name| !exercised.contains(*name));
    let failed = cases.iter().filter(|case| !case.has_passed()).count();
    let all = cases.len();
    let error = if is_cancelled {
        Some("The tests were cancelled before all of them ran.".to_owned())
    } else if failed > 0 {
        Some(format!(
            "{failed} of {all} cases failed. Read their `failures`, and inspect their debugIds."
        ))
    } else {
        None
    };
    let mut report = SuiteReport {
        passed: all - failed,
        failed,
        pass_k: pass_k(cases.iter().map(|case| (case.runs, case.passes))),
        baseline: baseline.filter(|_| !is_cancelled),
        cases,
        unexercised_tools: (is_whole && !is_cancelled)
            .then(|| unexercised.map(str::to_owned).collect()),
        warnings,
        is_cancelled,
        error,
    };
    let summary = SuiteSummary {
        report_id,
        created_at: Timestamp::now(),
        author: cx.caller.name(),
        passed: report.passed,
        failed,
        flaky: report.cases.iter().filter(|case| case.flaky).count(),
        reliability: reliability(&report.pass_k),
        tokens: report.cases.iter().map(|case| case.tokens).sum(),
        is_cancelled,
        warnings: report.warnings.clone(),
        filter,
        shard,
        duration_ms: elapsed_ms(started),
    };
    // An agent may read what is stored.
    let as_stored = |case| CaseReport::for_agents(case).map_or(Cow::Borrowed(case), Cow::Owned);
    let mut failed_first = Vec::from_iter(report.cases.iter().map(as_stored));
    failed_first.sort_by_key(|case| (case.has_passed(), !case.flaky));
    let add = |store: &Transaction<'_>| {
        store.add_test_report(&summary.report_id, &summary, &failed_first)
    };
    if let Err(error) = cx.runtime.storage.write(Durability::Crash, add) {
        warn_of_loss(&error, &mut report.warnings);
    }

    Ok(report)
}

/// Replays `cases` as they are at the git ref `name`. Nothing of it is stored.
async fn replay_at(
    cx: &RequestContext,
    name: &str,
    cases: &[PlannedCase],
    options: &TestOptions,
) -> Result<(Baseline, Vec<CaseReport>)> {
    let (cx, commit) = at_ref(cx, name)?;
    let earlier = all_cases(&cx, options.fixtures).map_err(|error| {
        Error::Refused(format!("The cases at '{name}' cannot be read. {error}"))
    })?;
    let chosen = HashSet::<_>::from_iter(cases.iter().map(|planned| &planned.key));
    let (earlier, others): (Vec<_>, Vec<_>) =
        earlier.into_iter().partition(|it| chosen.contains(&it.key));
    let is_whole = options.filter.is_none() && options.shard.is_none();
    let removed = others.into_iter().filter(|_| is_whole);
    let baseline = Baseline {
        r#ref: name.to_owned(),
        commit,
        removed: removed.map(|planned| planned.case.name).collect(),
        ..Baseline::default()
    };
    let options = TestOptions {
        mode: Mode::Replay,
        update: false,
        allow_writes: false,
        ..options.clone()
    };
    let (reports, _) = run_cases(&cx, earlier, options, &mut Vec::clear).await?;
    Ok((baseline, reports))
}

/// A warning for each code agent that a stored one hides, if any case runs an agent.
fn shadow_warnings(cx: &RequestContext, cases: &[PlannedCase]) -> Result<Vec<String>> {
    let runs_agent = |planned: &PlannedCase| matches!(planned.case.subject, Subject::Agent { .. });
    let mut warnings = Vec::new();
    for StoredAgent { key, .. } in cx.read(|store| Ok(store.agents()?))? {
        if cx.has_code_agent(&key) && cases.iter().any(runs_agent) {
            warnings.push(format!(
                "A stored agent shadows the code agent '{key}', so that file is not what is tested. `tm agents delete {key}` removes it."
            ));
        }
    }
    Ok(warnings)
}

/// Runs `cases`, and gives their reports in the same order, and the tools that were called. `store`
/// takes batches of replayed runs.
async fn run_cases(
    cx: &RequestContext,
    cases: Vec<PlannedCase>,
    options: TestOptions,
    store: &mut (impl FnMut(&mut Vec<(Vec<Run>, bool)>) + Send),
) -> Result<(Vec<CaseReport>, BTreeSet<String>)> {
    // Real writes may depend on one another's order.
    let usual_jobs = if options.allow_writes { 1 } else { 8 };
    let jobs = options.jobs.unwrap_or(usual_jobs).max(1);
    let total = cases.len();
    let options = Arc::new(options);
    let mut waiting = cases.into_iter().enumerate();
    let mut running = JoinSet::new();
    let mut reports = Vec::with_capacity(total);
    let mut exercised = BTreeSet::new();
    let mut unstored = Vec::new();
    loop {
        while running.len() < jobs
            && !cx.cancel.is_cancelled()
            && let Some((index, planned)) = waiting.next()
        {
            let (cx, options) = (cx.clone(), options.clone());
            running.spawn(async move { (index, run_case(&cx, &planned, &options).await) });
        }
        tell_progress(cx, reports.len(), total);
        let Some(ended) = running.join_next().await else {
            break;
        };
        let (index, ended) =
            ended.map_err(|error| Error::Failed(format!("A case broke off: {error}.")))?;
        if !ended.unstored.is_empty() {
            unstored.push((
                ended.unstored,
                !ended.report.has_passed() || ended.report.flaky,
            ));
        }
        reports.push((index, ended.report));
        exercised.extend(ended.tools);
        if unstored.len() >= CASES_STORED_AT_ONCE {
            store(&mut unstored);
        }
    }
    store(&mut unstored);
    tell_progress(cx, total, total);
    reports.sort_unstable_by_key(|(index, _)| *index);
    Ok((
        reports.into_iter().map(|(_, report)| report).collect(),
        exercised,
    ))
}

/// Stores the runs of each of `cases`, which come with whether the case failed.
fn store_replays(
    cx: &RequestContext,
    report_id: &str,
    cases: &mut Vec<(Vec<Run>, bool)>,
    warnings: &mut Vec<String>,
) {
    if cases.is_empty() {
        return;
    }
    let cases = std::mem::take(cases);
    let stored = cx.runtime.storage.write(Durability::Crash, |store| {
        store.lock_files()?;
        for (runs, has_failed) in cases {
            let conversation = conversation_of(&runs).to_vec();
            let mut runs = runs.into_iter().peekable();
            while let Some(mut run) = runs.next() {
                if let Some(next) = runs.peek().filter(|next| next.previous_id.is_some()) {
                    let own = conversation.iter().take(next.earlier_messages);
                    run.history = own.cloned().collect();
                }
                store.add_replay(&EncodedRun::of(run)?, report_id, has_failed)?;
            }
        }
        Ok(())
    });
    if let Err(error) = stored {
        warn_of_loss(&error, warnings);
    }
}

/// Deletes the recordings and snapshots that belong to no case.
pub fn prune_test_files(cx: &RequestContext) -> Result<Vec<String>> {
    cx.may_write_files()?;
    if !cx.workspace.root().join("tests").is_dir() {
        return Err(Error::Refused("There is no tests/ folder, so every recording would go. If that is meant, delete the folders yourself.".to_owned()));
    }
    let cases = all_cases(cx, true)?;
    let keys = cases.iter().map(|planned| &planned.key);
    let mut pruned = ArtifactDir::recordings(&cx.workspace).prune(keys)?;
    pruned.extend(shared::prune(cx.workspace.root()));
    let with_snapshot = cases.iter().filter(|planned| planned.case.expect.snapshot);
    let keys = with_snapshot.map(|planned| &planned.key);
    pruned.extend(ArtifactDir::snapshots(&cx.workspace).prune(keys)?);
    Ok(pruned)
}
