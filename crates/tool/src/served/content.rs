//! The protocol's result of a call, as a tool's result.

use serde_json::{Value, json};

/// The structured content, else the text. With images or resources, the list of all the parts.
pub(super) fn result_of(mut answer: Value) -> Value {
    let blocks = answer["content"].as_array().into_iter().flatten();
    let parts: Vec<_> = blocks.map(part).collect();
    // Structured content may repeat an image's bytes, in a shape that nothing could recognise.
    let Some(texts) = parts.iter().map(Value::as_str).collect::<Option<Vec<_>>>() else {
        return parts.into();
    };
    let has_failed = answer["isError"] == true;
    match answer["structuredContent"].take() {
        Value::Null if texts.is_empty() => Value::Null,
        structured if structured.is_null() || (has_failed && !texts.is_empty()) => {
            texts.join("\n").into()
        }
        structured => structured,
    }
}

fn part(block: &Value) -> Value {
    let resource = &block["resource"];
    match block["type"].as_str() {
        Some("text") => block["text"].as_str().unwrap_or_default().into(),
        Some(kind @ ("image" | "audio")) => media(kind, block, "data"),
        Some("resource") if resource["blob"].is_string() => {
            let mut part = media("resource", resource, "blob");
            part["uri"] = resource["uri"].clone();
            part
        }
        Some("resource") => {
            json!({"type": "resource", "uri": resource["uri"], "text": resource["text"]})
        }
        _ => block.clone(),
    }
}

/// In the shape that `take_media` knows.
fn media(kind: &str, holder: &Value, field: &str) -> Value {
    let base64 = holder[field].as_str().unwrap_or_default();
    json!({
        "type": kind,
        "contentType": holder["mimeType"].as_str().unwrap_or("application/octet-stream"),
        "size": base64.trim_end_matches('=').len() * 3 / 4,
        "base64": base64,
    })
}
