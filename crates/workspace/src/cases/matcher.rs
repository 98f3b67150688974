//! The values of a subset that stand for more than one: `{$any_of: [...]}` and the like.

use regex::Regex;
use serde_json::Value;

use crate::did_you_mean;
use crate::json::{child, entries};
use crate::reader::Reader;

const NAMES: [&str; 4] = ["$any_of", "$matches", "$near", "$absent"];

/// A rule in the place of an expected value.
pub enum Matcher<'a> {
    /// Subsets, of which one must match.
    AnyOf(&'a [Value]),
    Matches(Regex),
    Near {
        number: f64,
        tolerance: f64,
    },
    Absent,
}

impl<'a> Matcher<'a> {
    /// The matcher that `value` is, if it is a sound one.
    pub fn of(value: &'a Value) -> Option<Self> {
        Self::read(value)?.ok()
    }

    /// `None` for plain data. Other keys that start with `$`, as in a query or a schema, are data.
    fn read(value: &'a Value) -> Option<Result<Self, String>> {
        let fields = value.as_object()?;
        let (name, given) = NAMES.iter().find_map(|it| fields.get_key_value(*it))?;
        // A cell of a CSV file is always text.
        let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
        let wrong = |example: &str| Err(format!("`{name}` is written {{{name}: {example}}}"));
        Some(match (name.as_str(), given) {
            _ if fields.len() > 1 => Err(format!("`{name}` stands alone, with no other key")),
            ("$any_of", Value::Array(choices)) if !choices.is_empty() => Ok(Self::AnyOf(choices)),
            ("$any_of", _) => wrong("[VALUE, ...]"),
            ("$matches", Value::String(pattern)) if !pattern.is_empty() => {
                compile(pattern).map(Self::Matches)
            }
            ("$matches", _) => wrong("'REGEX'"),
            ("$near", _) => match (number(&given[0]), number(&given[1]), given.get(2)) {
                (Some(number), Some(tolerance), None) if tolerance >= 0.0 => {
                    Ok(Self::Near { number, tolerance })
                }
                _ => wrong("[NUMBER, TOLERANCE]"),
            },
            (_, Value::Bool(true)) => Ok(Self::Absent),
            _ => wrong("true"),
        })
    }
}

/// Compiles a regular expression. The error has no full stop.
pub(super) fn compile(pattern: &str) -> Result<Regex, String> {
    Regex::new(pattern).map_err(|error| {
        let text = error.to_string();
        let last_line = text.lines().last().unwrap_or_default();
        let reason = last_line.trim_start_matches("error: ");
        format!("bad regular expression: {reason}")
    })
}

/// Reports each matcher within `subset` that is not sound, or seems misspelt. The latter is an error in a
/// call that `is_forbidden`, where it would let the case pass.
pub(super) fn check_matchers(reader: &mut Reader, at: &str, subset: &Value, is_forbidden: bool) {
    if let Some(Err(message)) = Matcher::read(subset) {
        let help = "The matchers are {$any_of: [...]}, {$matches: REGEX}, {$near: [NUMBER, TOLERANCE]} and {$absent: true}.";
        return reader.error(at, message, help);
    }
    for (key, field) in entries(subset) {
        let at = child(at, key);
        if key.starts_with('$')
            && !NAMES.contains(&key.as_str())
            && let Some(help) = did_you_mean(key, NAMES)
        {
            let message = format!("`{key}` is no matcher, so it is compared as a key");
            if is_forbidden {
                reader.key_error(&at, message, help);
            } else {
                reader.warn(&at, message, help);
            }
        }
        check_matchers(reader, &at, field, is_forbidden);
    }
    for (index, item) in subset.as_array().into_iter().flatten().enumerate() {
        check_matchers(reader, &format!("{at}/{index}"), item, is_forbidden);
    }
}
