//! How the state of a fake differs from what a case expects, and which call made it so.

use serde_json::{Map, Value};
use toolmill_replay::FakeState;
use toolmill_script::{DifferingPart, State};
use toolmill_secrets::Redactor;

use crate::diff::{Difference, MOST_SHOWN, Rule, describe_real, differences, differences_at};

/// A failure for each fake whose state does not have its subset of `expected`.
pub fn unmet_state(
    expected: &Map<String, Value>,
    states: &[FakeState],
    rule: Rule,
    redactor: &Redactor,
) -> Vec<String> {
    let unmet = |seen: &FakeState| {
        let subset = expected.get(&seen.name)?;
        let selected = seen.state.select(subset);
        let lines = explain(&differences(subset, &selected, rule), seen, None, redactor)?;
        Some(format!("state: that of {} differs{lines}", seen.name))
    };
    states.iter().filter_map(unmet).collect()
}

/// A failure for each fake whose whole state is not as in `expected`.
pub fn unlike_states(
    expected: &[FakeState],
    states: &[FakeState],
    redactor: &Redactor,
) -> Vec<String> {
    let unlike = |(expected, seen): (&FakeState, &FakeState)| {
        let parts = expected.state.differing_parts(&seen.state);
        let values = Vec::from_iter(parts.iter().map(values_of));
        let each = parts.iter().zip(&values);
        let found = each.flat_map(|(part, values)| differences_in(part, values));
        let lines = explain(&Vec::from_iter(found), seen, Some(expected), redactor)?;
        let name = &seen.name;
        Some(format!("same_state_as: the state of {name} differs{lines}"))
    };
    expected.iter().zip(states).filter_map(unlike).collect()
}

fn values_of(part: &DifferingPart) -> [Option<Value>; 2] {
    let sides = part.sides.each_ref();
    sides.map(|side| side.as_ref().map(State::to_value))
}

fn differences_in<'a>(part: &DifferingPart, values: &'a [Option<Value>; 2]) -> Vec<Difference<'a>> {
    let sides = values.each_ref().map(Option::as_ref);
    differences_at(&part.path, sides, Rule::Equal)
}

/// The lines that describe `found`. The call behind a run of differences follows the last of them.
fn explain(
    found: &[Difference<'_>],
    seen: &FakeState,
    expected: Option<&FakeState>,
    redactor: &Redactor,
) -> Option<String> {
    let cause = |at: &Difference<'_>| {
        let wanted = expected.and_then(|expected| last_change(expected, &at.path));
        match (last_change(seen, &at.path), wanted) {
            (Some(call), Some(wanted)) if call != wanted => {
                format!("changed by {call}, and not as {wanted} would")
            }
            (Some(call), _) => format!("changed by {call}"),
            (None, Some(call)) => format!("no call changed it, as {call} would"),
            (None, None) => "no call changed it".to_owned(),
        }
    };
    let shown = &found[..found.len().min(MOST_SHOWN)];
    let causes = Vec::from_iter(shown.iter().map(cause));
    let mut lines = String::new();
    for (index, cause) in causes.iter().enumerate() {
        lines += &describe_real(&shown[index], redactor);
        if causes.get(index + 1) != Some(cause) {
            lines += &format!("\n    {cause}");
        }
    }
    if found.len() > shown.len() {
        lines += &format!("\n  and {} more", found.len() - shown.len());
    }
    (!found.is_empty()).then_some(lines)
}

fn is_within(path: &str, outer: &str) -> bool {
    let rest = path.strip_prefix(outer);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// The last call that set the value at `path`, or else the last that changed something in it.
fn last_change<'a>(state: &'a FakeState, path: &str) -> Option<&'a str> {
    let last = |is_cause: &dyn Fn(&str) -> bool| {
        let has_cause = |part: &DifferingPart| {
            (is_within(path, &part.path) || is_within(&part.path, path)) && {
                let values = values_of(part);
                let changed = differences_in(part, &values);
                changed.iter().any(|at| is_cause(&at.path))
            }
        };
        let mut changes = state.changes.iter();
        changes.rfind(|change| change.parts.iter().any(has_cause))
    };
    let change = last(&|changed| is_within(path, changed));
    let change = change.or_else(|| last(&|changed| is_within(changed, path)))?;
    Some(&change.cause)
}
