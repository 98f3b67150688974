//! Where two JSON values differ.

use std::collections::BTreeSet;

use serde_json::Value;
use toolmill_replay::is_same_number;
use toolmill_secrets::{Redactor, blank_references};
use toolmill_text::{head, plain_text};
use toolmill_workspace::Matcher;

pub(crate) const MOST_SHOWN: usize = 8;

/// What counts as a match of two values.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rule {
    Equal,
    /// Objects may have more fields, and a value may be a matcher. Lists still match by position and length.
    Subset,
    /// As `Subset`, where a number or a boolean also matches its text.
    TextualSubset,
}

/// A place where two values differ, with what each has there.
pub(crate) struct Difference<'a> {
    /// The path as jq writes it; empty for the whole value.
    pub path: String,
    /// The innermost field's name.
    field: Option<&'a str>,
    pub expected: Option<&'a Value>,
    pub seen: Option<&'a Value>,
}

/// Every place where `seen` does not match `expected`.
pub(crate) fn differences<'a>(
    expected: &'a Value,
    seen: &'a Value,
    rule: Rule,
) -> Vec<Difference<'a>> {
    differences_at("", [Some(expected), Some(seen)], rule)
}

/// As [`differences`], for the values at `path`, either of which may be absent.
pub(crate) fn differences_at<'a>(
    path: &str,
    [expected, seen]: [Option<&'a Value>; 2],
    rule: Rule,
) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    let whole = Difference {
        path: path.to_owned(),
        field: None,
        expected,
        seen,
    };
    compare(whole, rule, &mut found);
    found
}

fn compare<'a>(at: Difference<'a>, rule: Rule, found: &mut Vec<Difference<'a>>) {
    let matcher = at
        .expected
        .filter(|_| rule != Rule::Equal)
        .and_then(Matcher::of);
    if let Some(matcher) = matcher {
        return found.extend((!is_accepted(&matcher, at.seen, rule)).then_some(at));
    }
    match (at.expected, at.seen) {
        (expected, seen) if expected == seen => {}
        (Some(Value::Object(expected)), Some(Value::Object(seen))) => {
            let is_added = |key: &&String| rule == Rule::Equal && !expected.contains_key(*key);
            for key in expected.keys().chain(seen.keys().filter(is_added)) {
                let inner = Difference {
                    path: format!("{}.{key}", at.path),
                    field: Some(key),
                    expected: expected.get(key),
                    seen: seen.get(key),
                };
                compare(inner, rule, found);
            }
        }
        (Some(Value::Array(expected)), Some(Value::Array(seen))) => {
            let [expected, seen] = without_shared_end([expected, seen], rule);
            for index in 0..expected.len().max(seen.len()) {
                let inner = Difference {
                    path: format!("{}[{index}]", at.path),
                    field: at.field,
                    expected: expected.get(index),
                    seen: seen.get(index),
                };
                compare(inner, rule, found);
            }
        }
        (Some(expected), Some(seen)) if is_same_scalar(expected, seen, rule) => {}
        _ => found.push(at),
    }
}

fn fits(expected: &Value, seen: Option<&Value>, rule: Rule) -> bool {
    differences_at("", [Some(expected), seen], rule).is_empty()
}

/// Lists of different lengths without the items in which they end alike, which would otherwise seem to
/// differ for having moved.
fn without_shared_end([expected, seen]: [&[Value]; 2], rule: Rule) -> [&[Value]; 2] {
    if expected.len() == seen.len() {
        return [expected, seen];
    }
    let is_alike = |(expected, seen): &(&Value, &Value)| fits(expected, Some(seen), rule);
    let start = expected.iter().zip(seen).take_while(is_alike).count();
    let ends = expected[start..]
        .iter()
        .rev()
        .zip(seen[start..].iter().rev());
    let end = ends.take_while(is_alike).count();
    [expected, seen].map(|list| &list[..list.len() - end])
}

fn is_accepted(matcher: &Matcher<'_>, seen: Option<&Value>, rule: Rule) -> bool {
    let scalar = seen.filter(|it| it.is_string() || it.is_number() || it.is_boolean());
    let text = scalar.map(plain_text);
    match matcher {
        Matcher::AnyOf(choices) => choices.iter().any(|choice| fits(choice, seen, rule)),
        Matcher::Matches(pattern) => text.is_some_and(|text| pattern.is_match(&text)),
        Matcher::Near { number, tolerance } => {
            let is_number = scalar.is_some_and(Value::is_number) || rule == Rule::TextualSubset;
            let seen = text
                .filter(|_| is_number)
                .and_then(|it| it.parse::<f64>().ok());
            // In binary, 1.1 less 1.0 is a little more than 0.1.
            let slack = f64::EPSILON * (number.abs() + tolerance) * 4.0;
            seen.is_some_and(|seen| (seen - number).abs() <= tolerance + slack)
        }
        Matcher::Absent => seen.is_none(),
    }
}

fn is_same_scalar(a: &Value, b: &Value, rule: Rule) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => is_same_number(a, b),
        (Value::String(text), other @ (Value::Number(_) | Value::Bool(_)))
        | (other @ (Value::Number(_) | Value::Bool(_)), Value::String(text))
            if rule == Rule::TextualSubset =>
        {
            let parsed = serde_json::from_str::<Value>(&text.to_lowercase());
            parsed.is_ok_and(|value| value == *other || is_same_scalar(&value, other, Rule::Subset))
        }
        _ => false,
    }
}

/// A value on one line, from the byte `from` if it is text.
fn brief_from(value: Option<&Value>, from: usize) -> String {
    const LONGEST: usize = 200;
    let (lead, text) = match value {
        None => return "nothing".to_owned(),
        Some(Value::String(text)) if from > 0 => {
            let rest = &text[text.floor_char_boundary(from)..];
            ("…", Value::from(rest).to_string())
        }
        Some(value) => ("", value.to_string()),
    };
    let end = if text.len() > LONGEST { "…" } else { "" };
    format!("{lead}{}{end}", head(&text, LONGEST))
}

/// The start of a value, on one line.
pub(crate) fn brief(value: &Value) -> String {
    brief_from(Some(value), 0)
}

/// An indented line for each difference. The two words name the sides.
pub(crate) fn describe(differences: &[Difference<'_>], [left, right]: [&str; 2]) -> String {
    let line = |at: &Difference<'_>| {
        // Long texts are shown from just before where they part.
        let [a, b] =
            [at.expected, at.seen].map(|value| value.and_then(Value::as_str).unwrap_or(""));
        let shared = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
        let expected = brief_from(at.expected, shared.saturating_sub(60));
        let seen = brief_from(at.seen, shared.saturating_sub(60));
        let colon = if at.path.is_empty() { "" } else { ": " };
        format!("\n  {}{colon}{left} {expected}, {right} {seen}", at.path)
    };
    let mut text: String = differences.iter().take(MOST_SHOWN).map(line).collect();
    if differences.len() > MOST_SHOWN {
        text += &format!("\n  and {} more", differences.len() - MOST_SHOWN);
    }
    text
}

/// The line of one difference between real values. They are hidden before they are cut, since half a
/// secret would not be recognised.
pub(crate) fn describe_real(at: &Difference<'_>, redactor: &Redactor) -> String {
    let [expected, seen] =
        [at.expected, at.seen].map(|value| Some(hidden(value?.clone(), redactor)));
    let shown = Difference {
        path: at.path.clone(),
        field: None,
        expected: expected.as_ref(),
        seen: seen.as_ref(),
    };
    describe(&[shown], ["expected", "saw"])
}

/// `value` with `[redacted]` for each secret.
pub(crate) fn hidden(mut value: Value, redactor: &Redactor) -> Value {
    redactor.json(&mut value);
    blank_references(&mut value);
    value
}

/// The lines that describe how two values differ, or `None` if they match.
pub(crate) fn describe_differences(expected: &Value, seen: &Value, rule: Rule) -> Option<String> {
    let found = differences(expected, seen, rule);
    (!found.is_empty()).then(|| describe(&found, ["expected", "saw"]))
}

/// The names of the fields in which two snapshots of the same case differ.
pub fn varying_fields(first: &Value, second: &Value) -> Vec<String> {
    const OUR_OWN: [&str; 6] = ["result", "answer", "error", "body", "response", "path"];
    let found = differences(first, second, Rule::Equal);
    let is_in_both = |at: &&Difference<'_>| at.expected.is_some() && at.seen.is_some();
    let names = found.iter().filter(is_in_both).filter_map(|at| at.field);
    let names: BTreeSet<_> = names.filter(|name| !OUR_OWN.contains(name)).collect();
    names.into_iter().map(str::to_owned).collect()
}
