//! How the cases' results differ from those at another commit.

use std::collections::{BTreeMap, HashMap};

use toolmill_api::testing::{Baseline, CaseChange, CaseReport};
use toolmill_text::excerpt;

use crate::diff::MOST_SHOWN;

/// Fills in `baseline` from the results `before` and `now`.
pub(crate) fn compare_results(baseline: &mut Baseline, before: &[CaseReport], now: &[CaseReport]) {
    // A case that had no recording has no result to compare with.
    let known = before.iter().filter(|case| !case.lacks_recording);
    let known: HashMap<_, _> = known.map(|it| ((&it.file, &it.name), it)).collect();
    for case in now {
        let name = || case.name.clone();
        let Some(earlier) = known.get(&(&case.file, &case.name)) else {
            baseline.added.push(name());
            continue;
        };
        let details = details(earlier, case);
        let (change, names) = match (earlier.has_passed(), case.has_passed()) {
            (true, false) => ("broke", &mut baseline.broke),
            (false, true) => ("fixed", &mut baseline.fixed),
            _ if !details.is_empty() => ("changed", &mut baseline.changed),
            _ => continue,
        };
        names.push(name());
        baseline.differences.push(CaseChange {
            name: name(),
            file: case.file.clone(),
            change: change.to_owned(),
            details,
        });
    }
}

/// Which calls came and went, and what grew. A run that broke off tells neither.
fn details(before: &CaseReport, now: &CaseReport) -> Vec<String> {
    let (Some(old_calls), Some(new_calls)) = (&before.call_counts, &now.call_counts) else {
        return Vec::new();
    };
    let mut lines = more_calls(new_calls, old_calls, ["now calls", "more often"]);
    lines.extend(more_calls(
        old_calls,
        new_calls,
        ["no longer calls", "less often"],
    ));
    if lines.len() > MOST_SHOWN {
        let more = lines.split_off(MOST_SHOWN).len();
        lines.push(format!("and {more} more calls differ"));
    }
    let for_a_run = |case: &CaseReport, total: f64| total / f64::from(case.runs.max(1));
    let [was, is] = [before, now].map(|case| for_a_run(case, case.tokens as f64).round());
    if is > was {
        lines.push(format!("uses {is} tokens, from {was}"));
    }
    let [was, is] =
        [before, now].map(|case| Some((for_a_run(case, case.cost?) * 1e6).round() / 1e6));
    if let Some((was, is)) = was.zip(is).filter(|(was, is)| is > was) {
        lines.push(format!("costs ${is}, from ${was}"));
    }
    let rate = |case: &CaseReport| for_a_run(case, case.passes.into());
    if before.has_passed() == now.has_passed() && rate(now) < rate(before) {
        let [was, is] = [before, now].map(|case| format!("{} of {}", case.passes, case.runs));
        lines.push(format!("passes {is} runs, from {was}"));
    }
    lines
}

/// A line for each call that `own` has more often than `other`.
fn more_calls(
    own: &BTreeMap<String, usize>,
    other: &BTreeMap<String, usize>,
    [if_alone, if_shared]: [&str; 2],
) -> Vec<String> {
    let line = |(call, count): (&String, &usize)| match other.get(call) {
        None => Some(format!("{if_alone} {}", excerpt(call, 200))),
        Some(fewer) => (fewer < count).then(|| format!("calls {} {if_shared}", excerpt(call, 200))),
    };
    own.iter().filter_map(line).collect()
}
