//! The expectations that need nothing but what was observed.

use std::borrow::Cow;

use serde_json::Value;
use toolmill_text::plain_text;
use toolmill_workspace::{Case, Expect, matches_tool};

use crate::diff::{Rule, brief, describe, describe_differences, differences};
use crate::observed::{Observed, Views};
use crate::phrase::has_phrase;

/// A sentence for each expectation that the run misses, leaving out `jq`, `judge` and `snapshot`.
pub fn unmet(case: &Case, views: &Views) -> Vec<String> {
    let (expect, seen) = (&case.expect, &views.shown);
    let rule = if case.is_textual {
        Rule::TextualSubset
    } else {
        Rule::Subset
    };
    // A case may have a secret's value or its mark.
    let in_both = |check: &dyn Fn(&Observed) -> Option<String>| {
        check(seen).filter(|_| check(&views.real).is_some())
    };
    let mut failures = Vec::new();
    match (&expect.error, &seen.error) {
        // Whatever else is missed follows from this.
        (None, Some(error)) => return vec![format!("The run failed: {error}")],
        (Some(_), None) => failures.push(format!(
            "error: expected the run to fail, and it gave {}",
            brief(&seen.text().into())
        )),
        (Some(part), Some(error)) if !is_expected_error(case, views) => {
            failures.push(format!("error: expected {part:?} in: {error}"))
        }
        _ => {}
    }
    if let Some(calls) = expect.calls.as_ref().map(|calls| calls.values()) {
        failures.extend(in_both(&|seen| {
            in_order("calls", &calls, &seen.calls, |_| rule)
        }));
    }
    for pattern in &expect.not_called {
        let is_forbidden = |call: &&Value| matches_tool(pattern, &plain_text(&call["tool"]));
        if let Some(call) = seen.calls.iter().find(is_forbidden) {
            let (tool, args) = (plain_text(&call["tool"]), brief(&call["args"]));
            failures.push(format!("not_called: {tool} was called with {args}"));
        }
    }
    if let Some(requests) = expect.requests.as_ref().map(|requests| requests.values()) {
        // A query has only text, so `limit: 5` must match it.
        let by_field = |field: &str| match field {
            "query" => Rule::TextualSubset,
            _ => rule,
        };
        failures.extend(in_both(&|seen| {
            in_order("requests", &requests, &seen.requests, by_field)
        }));
    }
    failures.extend(unmet_by_text(expect, views));
    failures.extend(in_both(&|seen| {
        let lines = describe_differences(expect.result.as_ref()?, &result_of(seen), rule)?;
        Some(format!("result: it differs{lines}"))
    }));
    failures.extend(in_both(&|seen| {
        let reason = expect.schema.as_ref()?.objection(&result_of(seen))?;
        Some(format!("schema: {reason}"))
    }));
    failures.extend(unmet_ceilings(expect, seen));
    failures
}

/// Whether the run failed as `case` expects it to.
pub fn is_expected_error(case: &Case, views: &Views) -> bool {
    let mut errors = views.shown.error.iter().chain(&views.real.error);
    let expected = case.expect.error.as_ref();
    expected.is_some_and(|part| errors.any(|error| has_phrase(error, part)))
}

/// Whether a string inside `value` has the phrase. JSON's text would escape its quotes and line breaks.
fn has_inside(value: &Value, part: &str) -> bool {
    match value {
        Value::String(text) => has_phrase(text, part),
        Value::Array(items) => items.iter().any(|item| has_inside(item, part)),
        Value::Object(fields) => fields.values().any(|field| has_inside(field, part)),
        _ => false,
    }
}

fn unmet_by_text(expect: &Expect, views: &Views) -> Vec<String> {
    let both = [&views.shown, &views.real].map(|seen| (seen.text(), &seen.result));
    let is_found = |part: &&String| {
        both.iter()
            .any(|(text, result)| has_phrase(text, part) || has_inside(result, part))
    };
    let shown = || brief(&both[0].0.as_str().into());
    let missing = expect.contains.iter().filter(|part| !is_found(part));
    let present = expect.not_contains.iter().filter(is_found);
    let mut failures = Vec::new();
    failures.extend(missing.map(|part| format!("contains: expected {part:?} in {}", shown())));
    failures.extend(present.map(|part| format!("not_contains: found {part:?} in {}", shown())));
    for pattern in &expect.matches {
        if !both.iter().any(|(text, _)| pattern.is_match(text)) {
            failures.push(format!("matches: /{pattern}/ is not found in {}", shown()));
        }
    }
    failures
}

/// The result, or else an answer that is not JSON.
fn result_of(seen: &Observed) -> Cow<'_, Value> {
    match &seen.answer {
        Some(answer) if seen.result.is_null() => Cow::Owned(answer.as_str().into()),
        _ => Cow::Borrowed(&seen.result),
    }
}

fn unmet_ceilings(expect: &Expect, seen: &Observed) -> Vec<String> {
    if seen.has_uncounted_call && (expect.max_tokens.is_some() || expect.max_cost.is_some()) {
        return vec![
            "max_tokens and max_cost cannot be checked: the provider reported no token counts."
                .to_owned(),
        ];
    }
    let used = seen.usage.total_tokens;
    let tokens = expect.max_tokens.filter(|most| used > *most);
    let cost = expect.max_cost.and_then(|most| match seen.cost {
        None => Some("max_cost: a model has no price, so the cost is unknown. Add it under `prices` in tm.yaml.".to_owned()),
        Some(cost) => (cost > most).then(|| format!("max_cost: expected at most ${most}, and it cost ${cost}")),
    });
    let tokens =
        tokens.map(|most| format!("max_tokens: expected at most {most}, and it used {used}"));
    tokens.into_iter().chain(cost).collect()
}

/// Why `expected` are not among `seen` in that order. `rule` is by an item's field.
fn in_order(
    key: &str,
    expected: &[Value],
    seen: &[Value],
    rule: impl Fn(&str) -> Rule,
) -> Option<String> {
    if expected.is_empty() {
        let first = brief(seen.first()?);
        return Some(format!("{key}: expected none, and saw {first}"));
    }
    // How many fields of `wanted` an item misses, and the lines that describe them.
    let unlike = |wanted: &Value, item: &Value| {
        let mut count = 0;
        let mut lines = String::new();
        for (field, value) in wanted.as_object().into_iter().flatten() {
            let mut found = differences(value, &item[field], rule(field));
            for difference in &mut found {
                difference.path.insert_str(0, &format!(".{field}"));
            }
            count += found.len();
            lines += &describe(&found, ["expected", "saw"]);
        }
        (count, lines)
    };
    let mut rest = seen.iter();
    let wanted = expected
        .iter()
        .find(|wanted| !rest.any(|item| unlike(wanted, item).0 == 0))?;
    let same_tool = seen
        .iter()
        .filter(|item| wanted.get("tool").is_none_or(|tool| *tool == item["tool"]));
    let why = match same_tool.map(|item| unlike(wanted, item)).min() {
        None => "there was none".to_owned(),
        Some((0, _)) => "it did not come after the ones listed before it".to_owned(),
        Some((_, lines)) => format!("the nearest differs{lines}"),
    };
    Some(format!("{key}: expected {}, and {why}", brief(wanted)))
}
