//! Helpers for JSON values and schemas.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde_json::Value;

/// A value as text: a string without its quotes, anything else as JSON.
pub fn plain_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.as_str().into(),
        other => other.to_string().into(),
    }
}

/// The schema that the `$ref` `reference` names in `root`. It is a URL's fragment, though not always escaped.
pub fn referred_schema<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let fragment = reference.strip_prefix('#')?;
    let decoded = percent_decode_str(fragment).decode_utf8_lossy();
    root.pointer(&decoded).or_else(|| root.pointer(fragment))
}
