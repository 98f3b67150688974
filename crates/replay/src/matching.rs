//! Whether a request is the one that a recording has.

use serde_json::{Number, Value};
use toolmill_secrets::{Redactor, redacted_ranges};
use toolmill_text::plain_text;

/// A request and its headers with learned secrets as their values, and configured ones hidden.
pub(crate) fn comparable(parts: [&Value; 2], redactor: &Redactor) -> [Value; 2] {
    parts.map(|part| {
        let mut part = part.clone();
        redactor.restore(&mut part);
        redactor.configured().json(&mut part);
        part
    })
}

/// Equality in which 1.0 is 1, since formatters and JavaScript write one for the other.
///
/// With `through_redaction`, `[redacted]` or a reference in `recorded` stands for any text: the
/// recorded run may have known as a secret what a replay, which has none, takes for plain data.
pub fn is_same(recorded: &Value, asked: &Value, through_redaction: bool) -> bool {
    is_same_with(recorded, asked, &mut |_, _| through_redaction)
}

/// As [`is_same`], where `may_cover` says whether a mark of `recorded` can stand for a value.
pub(crate) fn is_same_with(
    recorded: &Value,
    asked: &Value,
    may_cover: &mut impl FnMut(&str, Value) -> bool,
) -> bool {
    match (recorded, asked) {
        (Value::Object(a), Value::Object(b)) => {
            // Keys are nearly always in the same order, which saves hashing them.
            let has_match = |((key, own), (beside, other)): ((&String, _), (&String, _))| {
                let other = if key == beside {
                    Some(other)
                } else {
                    b.get(key)
                };
                other.is_some_and(|other| is_same_with(own, other, may_cover))
            };
            a.len() == b.len() && a.iter().zip(b).all(has_match)
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same_with(a, b, may_cover))
        }
        (Value::Number(a), Value::Number(b)) => is_same_number(a, b),
        _ if recorded == asked => true,
        (Value::String(a), Value::Number(_) | Value::Bool(_))
            if redacted_ranges(a).next() == Some(0..a.len()) =>
        {
            may_cover(a, asked.clone())
        }
        (Value::String(a), Value::String(_) | Value::Number(_)) => {
            let text = plain_text(asked);
            covered_parts(a, &text).is_some_and(|parts| {
                parts
                    .into_iter()
                    .all(|(mark, part)| may_cover(mark, part.into()))
            })
        }
        _ => false,
    }
}

/// Each mark of `redacted` with the part of `text` that it stands for, if all else is equal.
fn covered_parts<'a>(redacted: &'a str, text: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
    let marks: Vec<_> = redacted_ranges(redacted).collect();
    let last = marks.last()?;
    let inner = text.strip_prefix(&redacted[..marks[0].start])?;
    let mut rest = inner.strip_suffix(&redacted[last.end..])?;
    let mut parts = Vec::new();
    for pair in marks.windows(2) {
        let part;
        (part, rest) = rest.split_once(&redacted[pair[0].end..pair[1].start])?;
        parts.push((&redacted[pair[0].clone()], part));
    }
    parts.push((&redacted[last.clone()], rest));
    (!rest.is_empty()).then_some(parts)
}

/// Equality of numbers. 1.0 is 1, but two long integers that round to one double are not each other.
pub fn is_same_number(a: &Number, b: &Number) -> bool {
    let is_decimal = |number: &Number| number.as_str().contains(['.', 'e', 'E']);
    a == b || ((is_decimal(a) || is_decimal(b)) && a.as_f64().is_some() && a.as_f64() == b.as_f64())
}

/// `text` without the scheme and host of its URLs, which differ from machine to machine.
pub fn without_origins(text: &str) -> String {
    let mut parts = text.split("://");
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        kept.truncate(
            kept.trim_end_matches(|c: char| c.is_ascii_alphabetic())
                .len(),
        );
        kept.push_str(
            part.trim_start_matches(|c: char| c.is_alphanumeric() || "-._:[]@%".contains(c)),
        );
    }
    // What is left of an origin that a secret, or a stand-in for one, supplied.
    kept.replace(" [redacted]/", " /")
}
