//! Results as Markdown, for a pull request.

use toolmill_api::testing::{Baseline, CaseChange, CaseReport, SuiteReport};
use toolmill_text::{counted, head};

use crate::report::{failure_groups, reliability};

/// So many items of each kind keep the report within the 65,536 characters of a comment on GitHub.
const MOST_LISTED: usize = 15;
const LONGEST_FAILURE: usize = 1200;

/// `text` as code within a line, where nothing is a link, a mention or markup.
fn code(text: &str) -> String {
    let text = head(text, 150).replace(char::is_control, " ");
    let fence = "`".repeat(longest_backticks(&text) + 1);
    format!("{fence} {text} {fence}")
}

fn block(text: &str) -> String {
    let text = head(text, LONGEST_FAILURE);
    let fence = "`".repeat(longest_backticks(text).max(2) + 1);
    format!("{fence}text\n{text}\n{fence}\n")
}

fn longest_backticks(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

/// A section with the first of `items`, or nothing if there are none.
fn section(title: &str, items: impl Iterator<Item = String>) -> String {
    let items = Vec::from_iter(items);
    if items.is_empty() {
        return String::new();
    }
    let mut text = format!("\n### {title}\n\n");
    text.extend(items.iter().take(MOST_LISTED).map(|it| format!("{it}\n")));
    if items.len() > MOST_LISTED {
        text += &format!("\nAnd {} more.\n", items.len() - MOST_LISTED);
    }
    text
}

fn named(case: &CaseReport) -> String {
    let place = code(&format!("{}:{}", case.file, case.line));
    format!("{} in {place}", code(&case.name))
}

/// The report, with the comparison if there is a baseline.
pub fn markdown(report: &SuiteReport) -> String {
    let SuiteReport {
        passed,
        failed,
        cases,
        ..
    } = report;
    let flaky = || cases.iter().filter(|case| case.flaky);
    let mut text = format!("## tm test: {passed} passed, {failed} failed");
    text.extend((flaky().count() > 0).then(|| format!(", {} flaky", flaky().count())));
    text.extend(report.is_cancelled.then_some(", cancelled"));
    text += "\n";
    text.extend(reliability(&report.pass_k).map(|line| format!("\n{line}\n")));
    text.extend(report.baseline.as_ref().map(against));
    let runs = |case: &CaseReport| {
        format!(
            "- {}: {} of {} runs passed",
            named(case),
            case.passes,
            case.runs
        )
    };
    text += &section("Flaky", flaky().map(runs));
    let failure = |group: Vec<&CaseReport>| {
        let first = group[0];
        let (title, reason) = match (&first.cause, group.len() - 1) {
            (Some(cause), others @ 1..) => {
                let title = format!("{} and {}", named(first), counted(others, "other case"));
                (title, cause.to_string())
            }
            _ => (named(first), first.failures.join("\n")),
        };
        format!("{title}\n\n{}", block(&reason))
    };
    text + &section("Failures", failure_groups(cases).into_iter().map(failure))
}

fn against(baseline: &Baseline) -> String {
    let mut text = format!(
        "\nAgainst {}: {}.\n",
        code(&baseline.r#ref),
        baseline.summary()
    );
    let item = |case: &CaseChange| {
        let details = case.details.iter().take(4);
        let details = details.map(|line| format!("\n  - {}", code(line)));
        format!("- {}{}", code(&case.name), String::from_iter(details))
    };
    for title in ["Broke", "Fixed", "Changed"] {
        let cases = baseline.differences.iter();
        let cases = cases.filter(|case| case.change.eq_ignore_ascii_case(title));
        text += &section(title, cases.map(item));
    }
    text
}
