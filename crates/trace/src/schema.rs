//! References within a JSON Schema.

use percent_encoding::percent_decode_str;
use serde_json::Value;

/// What the `$ref` `reference` names in `root`. It is a URL's fragment, though not always escaped.
pub fn referred_schema<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let fragment = reference.strip_prefix('#')?;
    let decoded = percent_decode_str(fragment).decode_utf8_lossy();
    root.pointer(&decoded).or_else(|| root.pointer(fragment))
}
