//! Reads the JSON text that a script produced.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;
use toolmill_payload::Payload;

use crate::ScriptError;
use crate::limits::{MAX_VALUE_BYTES, MAX_VALUE_DEPTH, MIB};

pub(crate) fn too_large() -> String {
    let most = MAX_VALUE_BYTES / MIB;
    format!("the value is larger than {most} MiB as JSON: pass on less data")
}

pub(crate) fn too_deep() -> String {
    format!("the value is nested more than {MAX_VALUE_DEPTH} levels deep")
}

pub(crate) fn parse(text: &str) -> Result<Value, ScriptError> {
    let text = make_readable(text)?;
    let mut reader = serde_json::Deserializer::from_str(&text);
    reader.disable_recursion_limit();
    Value::deserialize(&mut reader)
        .map_err(|error| ScriptError::failed(format!("the value is not JSON: {error}")))
}

/// As [`parse`], for a result that may be large.
pub(crate) fn parse_payload(text: &str) -> Result<Payload, ScriptError> {
    // A payload cannot be quite as deep as a value.
    Payload::parse(&make_readable(text)?).or_else(|_| parse(text).map(Payload::from))
}

/// Checks the depth, and replaces halves of surrogate pairs, which a Rust string cannot hold.
/// `JSON.stringify` escapes a surrogate only when it stands alone.
fn make_readable(text: &str) -> Result<Cow<'_, str>, ScriptError> {
    let bytes = text.as_bytes();
    let mut readable = Cow::Borrowed(text);
    let mut at = 0;
    let mut depth = 0usize;
    let mut in_string = false;
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => {
                at += 1;
                if text.get(at..at + 5).is_some_and(is_surrogate_escape) {
                    readable.to_mut().replace_range(at..at + 5, "ufffd");
                }
            }
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_VALUE_DEPTH {
            return Err(ScriptError::failed(too_deep()));
        }
        at += 1;
    }
    Ok(readable)
}

fn is_surrogate_escape(escape: &str) -> bool {
    let digits = escape.strip_prefix('u').unwrap_or_default();
    matches!(u16::from_str_radix(digits, 16), Ok(0xd800..=0xdfff))
}
