//! What revision 2026-07-28 repeats from a request's body in its headers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use toolmill_text::plain_text;

/// Adds the headers for `message`. `schema` is that of the tool, if it calls one.
pub(super) fn mirror(message: &Value, schema: &Value, headers: &mut HeaderMap) {
    let params = &message["params"];
    add("mcp-method", &message["method"], headers);
    add(
        "mcp-name",
        params.get("name").unwrap_or(&params["uri"]),
        headers,
    );
    mirror_arguments(schema, &params["arguments"], headers);
}

fn mirror_arguments(schema: &Value, given: &Value, headers: &mut HeaderMap) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        if let Some(header) = property["x-mcp-header"].as_str() {
            add(&format!("mcp-param-{header}"), &given[name], headers);
        }
        mirror_arguments(property, &given[name], headers);
    }
}

fn add(name: &str, value: &Value, headers: &mut HeaderMap) {
    if matches!(value, Value::Null | Value::Array(_) | Value::Object(_)) {
        return;
    }
    let mut text = plain_text(value);
    let is_printable = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if !is_printable || text.trim() != text || text.starts_with("=?base64?") {
        text = format!("=?base64?{}?=", STANDARD.encode(text.as_bytes())).into();
    }
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::from_str(&text)) {
        headers.insert(name, value);
    }
}
