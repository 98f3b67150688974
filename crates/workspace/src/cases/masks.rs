//! What a case's `mask` leaves out of a comparison with its recording and its snapshot.

use std::borrow::Cow;

use regex::{Captures, Regex};
use serde_json::Value;
use toolmill_secrets::redacted_ranges;

use super::format::Texts;
use super::matcher::compile;
use crate::reader::Reader;

const MASKED: &str = "[masked]";

/// Patterns of text that changes on every run.
#[derive(Clone, Debug, Default)]
pub struct Masks(Vec<Regex>);

impl Masks {
    /// Adds the patterns that are written at `at`.
    pub(super) fn add(&mut self, reader: &mut Reader, at: &str, written: Option<Texts>) {
        for pattern in Texts::list(written) {
            match compile(&pattern) {
                Ok(regex) if regex.is_match("") => {
                    let message = format!("/{pattern}/ matches any text, so no change would show");
                    reader.error(at, message, "Describe only the value that changes.");
                }
                Ok(regex) => self.0.push(regex),
                Err(message) => reader.error(at, message, "Correct it; there is no look-around."),
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Replaces each match in the texts and the numbers of `value`.
    pub fn apply(&self, value: &mut Value) {
        for pattern in &self.0 {
            replace(pattern, value);
        }
    }
}

fn replace(pattern: &Regex, value: &mut Value) {
    let text = match value {
        Value::Array(items) => return items.iter_mut().for_each(|it| replace(pattern, it)),
        Value::Object(fields) => return fields.values_mut().for_each(|it| replace(pattern, it)),
        Value::String(text) => text.as_str(),
        Value::Number(number) => number.as_str(),
        Value::Null | Value::Bool(_) => return,
    };
    // A match within the mark of a secret would break that mark.
    let masked = |found: &Captures<'_>| {
        let at = found.get_match().start();
        let is_in_mark = redacted_ranges(text).any(|mark| mark.contains(&at));
        if is_in_mark {
            found[0].to_owned()
        } else {
            MASKED.to_owned()
        }
    };
    if let Cow::Owned(masked) = pattern.replace_all(text, masked) {
        *value = masked.into();
    }
}
