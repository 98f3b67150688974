//! Where two JSON values differ.

use serde_json::Value;
use toolmill_replay::is_same_number;
use toolmill_text::head;

const MOST_SHOWN: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rule {
    Equal,
    /// Objects may have more fields. Lists still match by position and length.
    Subset,
    /// As `Subset`, where a number or a boolean also matches its text.
    TextualSubset,
}

pub(crate) struct Difference<'a> {
    /// As jq writes it; empty for the whole value.
    pub path: String,
    /// The innermost field's name.
    field: Option<&'a str>,
    expected: Option<&'a Value>,
    seen: Option<&'a Value>,
}

pub(crate) fn differences<'a>(
    expected: &'a Value,
    seen: &'a Value,
    rule: Rule,
) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    let whole = Difference {
        path: String::new(),
        field: None,
        expected: Some(expected),
        seen: Some(seen),
    };
    compare(whole, rule, &mut found);
    found
}

fn compare<'a>(at: Difference<'a>, rule: Rule, found: &mut Vec<Difference<'a>>) {
    match (at.expected, at.seen) {
        (expected, seen) if expected == seen => {}
        (Some(Value::Object(expected)), Some(Value::Object(seen))) => {
            let added = seen
                .keys()
                .filter(|key| rule == Rule::Equal && !expected.contains_key(*key));
            for key in expected.keys().chain(added) {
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

fn is_same_scalar(a: &Value, b: &Value, rule: Rule) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => is_same_number(a, b),
        (Value::String(text), other @ (Value::Number(_) | Value::Bool(_)))
        | (other @ (Value::Number(_) | Value::Bool(_)), Value::String(text))
            if rule == Rule::TextualSubset =>
        {
            let parsed = serde_json::from_str::<Value>(&text.to_lowercase());
            parsed.is_ok_and(|it| it == *other || is_same_scalar(&it, other, Rule::Subset))
        }
        _ => false,
    }
}

/// A value on one line, from the byte `from` if it is text.
fn brief_from(value: Option<&Value>, from: usize) -> String {
    const LONGEST: usize = 200;
    let (lead, text) = match value {
        None => return "nothing".to_owned(),
        Some(Value::String(text)) if from > 0 => (
            "…",
            Value::from(&text[text.floor_char_boundary(from)..]).to_string(),
        ),
        Some(value) => ("", value.to_string()),
    };
    format!(
        "{lead}{}{}",
        head(&text, LONGEST),
        if text.len() > LONGEST { "…" } else { "" }
    )
}

pub(crate) fn brief(value: &Value) -> String {
    brief_from(Some(value), 0)
}

/// An indented line for each, in which `sides` names the two values.
pub(crate) fn describe(differences: &[Difference<'_>], sides: [&str; 2]) -> String {
    let line = |it: &Difference<'_>| {
        // Long texts are shown from just before where they part.
        let from = match (it.expected, it.seen) {
            (Some(Value::String(a)), Some(Value::String(b))) => a
                .bytes()
                .zip(b.bytes())
                .take_while(|(a, b)| a == b)
                .count()
                .saturating_sub(60),
            _ => 0,
        };
        let place = if it.path.is_empty() {
            String::new()
        } else {
            format!("{}: ", it.path)
        };
        format!(
            "\n  {place}{} {}, {} {}",
            sides[0],
            brief_from(it.expected, from),
            sides[1],
            brief_from(it.seen, from)
        )
    };
    let mut text: String = differences.iter().take(MOST_SHOWN).map(line).collect();
    if differences.len() > MOST_SHOWN {
        text += &format!("\n  and {} more", differences.len() - MOST_SHOWN);
    }
    text
}

/// `None` if they are equal.
pub fn describe_differences(expected: &Value, seen: &Value) -> Option<String> {
    let found = differences(expected, seen, Rule::Equal);
    (!found.is_empty()).then(|| describe(&found, ["expected", "saw"]))
}

/// The names of the fields in which two snapshots of the same case differ.
pub fn varying_fields(first: &Value, second: &Value) -> Vec<String> {
    const OUR_OWN: [&str; 6] = ["result", "answer", "error", "body", "response", "path"];
    let found = differences(first, second, Rule::Equal);
    let names = found
        .iter()
        .filter(|it| it.expected.is_some() && it.seen.is_some())
        .filter_map(|it| it.field);
    let names: std::collections::BTreeSet<_> =
        names.filter(|name| !OUR_OWN.contains(name)).collect();
    names.into_iter().map(str::to_owned).collect()
}
