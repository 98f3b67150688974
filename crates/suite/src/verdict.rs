//! The expectations that need nothing but what was observed.

use std::borrow::Cow;

use serde_json::Value;
use toolmill_text::plain_text;
use toolmill_workspace::Expect;

use crate::calls::Comparer;
use crate::diff::{Rule, brief, describe_differences};
use crate::observed::{Observed, Views};
use crate::phrase::has_phrase;

/// Why the run did not succeed or fail as `expect` says.
pub fn unmet_error(expect: &Expect, views: &Views) -> Option<String> {
    match (&expect.error, &views.shown.error) {
        (None, Some(error)) => Some(format!("The run failed: {error}")),
        (Some(_), None) => Some(format!(
            "error: expected the run to fail, and it gave {}",
            brief(&views.shown.text().into())
        )),
        (Some(part), Some(error)) if !is_expected_error(expect, views) => {
            Some(format!("error: expected {part:?} in: {error}"))
        }
        _ => None,
    }
}

/// A sentence for each expectation on calls, requests, the text and usage that the run misses.
pub fn unmet(expect: &Expect, views: &Views, rule: Rule) -> Vec<String> {
    let seen = &views.shown;
    // A case may have a secret's value or its mark.
    let in_both = |check: &dyn Fn(&Observed) -> Option<String>| {
        check(seen).filter(|_| check(&views.real).is_some())
    };
    let mut failures = Vec::new();
    let of_calls = Comparer(&|_| rule);
    if let Some(calls) = expect.calls.as_ref().map(|calls| calls.values()) {
        failures.extend(in_both(&|seen| {
            of_calls.in_order("calls", &calls, &seen.calls)
        }));
    }
    if let Some(calls) = expect.only_calls.as_ref().map(|calls| calls.values()) {
        failures.extend(in_both(&|seen| of_calls.only(&calls, &seen.calls)));
    }
    // A model may write 1 or "1", and either is the forbidden call.
    let loosely = Comparer(&|_| Rule::TextualSubset);
    for forbidden in expect.not_called.iter().flat_map(|calls| calls.values()) {
        let find = |seen: &Observed| loosely.find_forbidden(&forbidden, &seen.calls);
        if let Some(call) = find(seen)
            .or_else(|| find(&views.real))
            .map(|at| &seen.calls[at])
        {
            let (tool, args) = (plain_text(&call["tool"]), brief(&call["args"]));
            failures.push(format!("not_called: {tool} was called with {args}"));
        }
    }
    if let Some(requests) = expect.requests.as_ref().map(|requests| requests.values()) {
        // A query has only text, so `limit: 5` must match it.
        let of_requests = Comparer(&|field| match field {
            "query" => Rule::TextualSubset,
            _ => rule,
        });
        failures.extend(in_both(&|seen| {
            of_requests.in_order("requests", &requests, &seen.requests)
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

/// Whether the run failed as `expect` says.
pub fn is_expected_error(expect: &Expect, views: &Views) -> bool {
    let mut errors = views.shown.error.iter().chain(&views.real.error);
    let expected = expect.error.as_ref();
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
