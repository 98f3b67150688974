//! The results of `tm test`, for people.

use std::collections::HashSet;
use std::time::Instant;

use toolmill_api::Outcome;
use toolmill_api::testing::{Baseline, CaseReport, CaseSource, SuiteReport};
use toolmill_suite::{DriftReport, failure_groups, reliability};
use toolmill_text::{elapsed_ms, excerpt, human_duration};

use super::style::{BAD, BOLD, DIM, GOOD, WARN, cell, indent, mark, paint, safe};

/// The cases that passed, then those that failed, then the totals.
pub fn render(report: &SuiteReport, started: Instant) -> String {
    const MOST_LISTED: usize = 50;
    let cases = &report.cases;
    let is_listed = |case: &&CaseReport| {
        case.has_passed() && (cases.len() <= MOST_LISTED || case.flaky || !case.notes.is_empty())
    };
    let mut text: String = cases.iter().filter(is_listed).map(render_case).collect();
    let failed = failure_groups(cases);
    text.extend(
        failed
            .iter()
            .map(|group| format!("\n{}", render_group(group))),
    );
    text.extend(report.baseline.as_ref().map(render_baseline));
    text += "\n";
    let unexercised = excerpt(&cell(&report.unexercised_tools), 400);
    if !unexercised.is_empty() {
        text += &(paint(WARN, &format!("No case calls: {unexercised}")) + "\n");
    }
    text.extend(reliability(&report.pass_k).map(|line| line + "\n"));
    let users = Vec::from_iter(cases.iter().flat_map(|case| &case.simulated_user));
    if !users.is_empty() {
        let of_agents: u64 = cases.iter().map(|case| case.tokens).sum();
        let of_users: u64 = users.iter().map(|user| user.tokens).sum();
        let line = format!("Tokens: {of_agents} for agents, {of_users} for simulated users");
        text += &(paint(DIM, &line) + "\n");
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
    let mut verdict = paint(if is_good { GOOD } else { BAD }, &verdict);
    let flaky = cases.iter().filter(|case| case.flaky).count();
    verdict.extend((flaky > 0).then(|| paint(WARN, &format!(", {flaky} flaky"))));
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
    let mut place = paint(DIM, &place);
    place.extend(case.flaky.then(|| paint(WARN, " · flaky")));
    entry(mark(case.has_passed()), &case.name, place, details)
}

/// One case that failed, or several with their one cause.
fn render_group(group: &[&CaseReport]) -> String {
    const MOST_NAMED: usize = 5;
    let (Some(cause), 2..) = (&group[0].cause, group.len()) else {
        return render_case(group[0]);
    };
    let mut details = vec![safe(&cause.to_string())];
    let named = |case: &&CaseReport| format!("{}  {}:{}", case.name, case.file, case.line);
    let mut names = Vec::from_iter(group.iter().take(MOST_NAMED).map(named));
    let more = group.len() - names.len();
    names.extend((more > 0).then(|| format!("and {more} more")));
    details.extend(names.iter().map(|name| paint(DIM, name)));
    let mut seen = HashSet::new();
    let notes = group.iter().flat_map(|case| &case.notes);
    details.extend(
        notes
            .filter(|note| seen.insert(*note))
            .take(MOST_NAMED)
            .map(|note| paint(WARN, note)),
    );
    details.extend(
        group[0]
            .debug_id
            .iter()
            .map(|id| paint(DIM, &format!("tm inspect {id}"))),
    );
    let title = format!("{} cases", group.len());
    entry(
        mark(false),
        &title,
        paint(DIM, "failed for one reason"),
        details,
    )
}

fn render_baseline(baseline: &Baseline) -> String {
    const MOST_NAMED: usize = 20;
    let title = paint(BOLD, &format!("Against {}:", baseline.r#ref));
    let mut text = format!("\n{title} {}\n", baseline.summary());
    for (word, style) in [("broke", BAD), ("fixed", GOOD), ("changed", WARN)] {
        let mut cases = baseline.differences.iter().filter(|it| it.change == word);
        let word = paint(style, &format!("{word:<7}"));
        for case in cases.by_ref().take(MOST_NAMED) {
            text += &format!("  {word}  {}\n", safe(&case.name));
            let details = case.details.iter();
            text.extend(details.map(|line| indent(&(paint(DIM, line) + "\n"), 13)));
        }
        let more = cases.count();
        text.extend((more > 0).then(|| format!("  {word}  and {more} more\n")));
    }
    text
}

pub fn render_drift(report: &DriftReport) -> String {
    let mut text = String::new();
    for read in &report.reads {
        let mark = match read.status {
            "same" => mark(true),
            "changed" => mark(false),
            _ => paint(WARN, "?"),
        };
        let mut details: Vec<_> = read.changes.iter().map(|change| safe(change)).collect();
        details.extend(
            read.additions
                .iter()
                .map(|addition| paint(DIM, &safe(addition))),
        );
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
