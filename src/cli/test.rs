//! `tm test`.

use std::time::{Duration, Instant};

use serde_json::json;
use toolmill_api::testing::{CaseReport, CaseSource, Mode, SuiteReport};
use toolmill_api::{Outcome, Reply, Result};
use toolmill_suite::{
    DriftReport, TestOptions, check_drift, junit, prune_test_files, run_tests, save_test,
};
use toolmill_text::{elapsed_ms, excerpt, human_duration};
use toolmill_workbench::revisions::Gatherer;

use super::output::{Output, finish, hint, print, warn_all};
use super::style::{BAD, BOLD, DIM, GOOD, WARN, cell, indent, mark, or_else, paint, safe, when};
use super::test_arguments::Test;
use super::{CommandContext, init, interruption, live};

pub async fn run(cmd: &CommandContext, test: &Test) -> Result<Output> {
    if test.prune {
        let pruned = prune_test_files(&cmd.request()?)?;
        let lines = pruned.iter().map(|file| format!("Deleted {file}\n"));
        let none = "Every recording and snapshot belongs to a case.\n";
        let text = or_else(lines.collect(), none);
        let reply = Reply::success(json!({"pruned": pruned}));
        return Ok(Output::text(reply, safe(&text)));
    }
    if test.drift {
        let report = check_drift(&live::quiet(cmd)?, &options(test)).await?;
        let text = render_drift(&report);
        let outcome = Outcome::of(&report.error);
        return Ok(Output::text(Reply::new(outcome, report), text));
    }
    if !test.watch {
        return run_once(cmd, test).await;
    }
    let mut files = Gatherer::new(cmd.request()?.workspace.root());
    let stop = interruption();
    while !stop.is_cancelled() {
        files.look_again();
        let seen = files.test_stamp();
        finish(run_once(cmd, test).await, false);
        hint("Waiting for a change. Ctrl-C ends it.");
        stop.run_until_cancelled(next_change(&mut files, seen))
            .await;
    }
    Ok(Output::streamed())
}

/// Waits until the files' stamp is no longer the one `seen`.
async fn next_change(files: &mut Gatherer, seen: u64) {
    let mut next_look = Instant::now();
    while files.test_stamp() == seen {
        tokio::time::sleep(Duration::from_millis(300)).await;
        // A file that was missing may be there now. Finding out reads every definition, so it is rare.
        let now = Instant::now();
        if now >= next_look {
            files.look_again();
            next_look = now + now.elapsed() * 30;
        }
    }
}

fn options(test: &Test) -> TestOptions {
    TestOptions {
        filter: test.filter.clone(),
        mode: match test {
            Test { record: true, .. } => Mode::Record,
            Test { replay: true, .. } => Mode::Replay,
            Test { live: true, .. } => Mode::Live,
            _ => Mode::Auto,
        },
        update: test.update,
        allow_writes: test.allow_writes,
        fixtures: test.fixtures,
        jobs: test.jobs.map(|jobs| jobs.get().into()),
        shard: test.shard,
    }
}

async fn run_once(cmd: &CommandContext, test: &Test) -> Result<Output> {
    let started = Instant::now();
    let report = run_tests(&live::quiet(cmd)?, options(test)).await?;
    warn_all(&report.warnings);
    let text = render(&report, started);
    if let Some(path) = &test.junit {
        // The results are shown even if their file cannot be written.
        init::write(path, junit(&report.cases)).inspect_err(|_| print(when(!cmd.json, &text)))?;
    }
    // As JSON, a large suite's report takes more memory than its cases did.
    let fields = cmd.json.then_some(&report);
    Ok(Output::report(Reply::new(report.outcome(), fields), text))
}

/// The cases that passed, then those that failed, then the totals.
pub fn render(report: &SuiteReport, started: Instant) -> String {
    const MOST_LISTED: usize = 50;
    let cases = &report.cases;
    let (mut passed, failed): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.has_passed());
    passed.retain(|case| cases.len() <= MOST_LISTED || !case.notes.is_empty());
    let mut text: String = passed.into_iter().map(render_case).collect();
    text.extend(failed.iter().map(|case| format!("\n{}", render_case(case))));
    text += "\n";
    let unexercised = excerpt(&cell(&report.unexercised_tools), 400);
    if !unexercised.is_empty() {
        text += &(paint(WARN, &format!("No case calls: {unexercised}")) + "\n");
    }
    let mut facts = Vec::new();
    for source in [CaseSource::Replayed, CaseSource::Recorded, CaseSource::Live] {
        let count = cases.iter().filter(|case| case.source == source).count();
        facts.extend((count > 0).then(|| format!("{count} {}", cell(source))));
    }
    facts.extend(report.is_cancelled.then(|| "cancelled".to_owned()));
    facts.push(human_duration(elapsed_ms(started)));
    let is_good = report.outcome() == Outcome::Success;
    let verdict = format!("{} passed, {} failed", report.passed, report.failed);
    let verdict = paint(if is_good { GOOD } else { BAD }, &verdict);
    format!("{text}{verdict}  {}\n", paint(DIM, &facts.join(" · ")))
}

/// A line for a case or a read, with its details below.
fn entry(mark: String, name: &str, place: String, details: Vec<String>) -> String {
    let details: String = details.into_iter().map(|line| line + "\n").collect();
    format!(
        "{mark} {}  {place}\n{}",
        paint(BOLD, name),
        indent(&details, 4)
    )
}

fn render_case(case: &CaseReport) -> String {
    let mut place = format!("{}:{}", case.file, case.line);
    if case.runs > 1 {
        place += &format!(" · {} of {} runs", case.passes, case.runs);
    }
    let calls = case.calls.iter().map(|call| format!("called {call}"));
    let trace = case.debug_id.iter().filter(|_| !case.has_passed());
    let mut details: Vec<_> = case.failures.iter().map(|failure| safe(failure)).collect();
    details.extend(calls.map(|call| paint(DIM, &call)));
    details.extend(case.notes.iter().map(|note| paint(WARN, note)));
    details.extend(trace.map(|id| paint(DIM, &format!("tm inspect {id}"))));
    let mark = mark(case.has_passed());
    entry(mark, &case.name, paint(DIM, &place), details)
}

fn render_drift(report: &DriftReport) -> String {
    let mut text = String::new();
    for read in &report.reads {
        let mark = match read.status {
            "same" => mark(true),
            "changed" => mark(false),
            _ => paint(WARN, "?"),
        };
        let mut details: Vec<_> = read.changes.iter().map(|change| safe(change)).collect();
        details.extend(read.additions.iter().map(|addition| paint(DIM, addition)));
        text += &entry(mark, &read.tool, safe(&read.request), details);
    }
    for route in &report.skipped {
        let line = format!("- {route}  skipped: an agent's handler sends it");
        text += &(paint(DIM, &line) + "\n");
    }
    format!(
        "{text}\n{} the same, {} changed, {} not checked\n",
        report.same, report.changed, report.unchecked
    )
}

/// `tm inspect --save-test`.
pub async fn save(cmd: &CommandContext, debug_id: &str, name: Option<&str>) -> Result<Output> {
    let saved = save_test(&cmd.request()?, debug_id, name).await?;
    let file = &saved.file;
    let mut text = format!("Wrote {file} and {}.\n", saved.recording);
    if saved.replays {
        text += &format!(
            "It replays, and has its snapshot: `tm test {file}`. Read the recording before you commit it, as it holds what the user and the APIs said.\n"
        );
    } else {
        text += "With the files as they are now, it does not replay:\n";
        text.extend(saved.failures.iter().map(|failure| indent(failure, 4)));
    }
    Ok(Output::text(Reply::success(saved), safe(&text)))
}
