//! The protocol's result of a call, as a tool's result.

use serde_json::{Map, Value, json};
use toolmill_replay::is_same;
use toolmill_text::head;

/// The structured content, else the text. With images or resources, the list of all the parts.
///
/// The second value is text that says something else than the structured content beside it.
pub(super) fn result_of(mut answer: Value) -> (Value, Option<String>) {
    let blocks = answer["content"].as_array().into_iter().flatten();
    let mut parts: Vec<_> = blocks.map(part).collect();
    let structured = answer["structuredContent"].take();
    let Some(texts) = parts.iter().map(Value::as_str).collect::<Option<Vec<_>>>() else {
        // Structured content that repeats an image's bytes would give them to a model as text.
        let written = structured.to_string();
        let mut files = parts.iter().filter_map(|part| part["base64"].as_str());
        let has_bytes = files.any(|base64| written.contains(head(base64, 64)));
        let texts: Vec<_> = parts.iter().filter_map(Value::as_str).collect();
        if !structured.is_null() && !has_bytes && !repeats(&structured, &texts) {
            parts.push(structured);
        }
        return (parts.into(), None);
    };
    let text = texts.join("\n");
    if texts.is_empty() {
        (structured, None)
    } else if structured.is_null() || answer["isError"] == true {
        (text.into(), None)
    } else {
        let adds_something = !text.trim().is_empty() && !repeats(&structured, &texts);
        (structured, adds_something.then_some(text))
    }
}

/// Whether `texts` are `structured` written out, as the protocol advises. Some SDKs put a value
/// under one key to make an object of it, and give each item of a list a text of its own.
fn repeats(structured: &Value, texts: &[&str]) -> bool {
    let spells = |value: &Value, text: &str| {
        value == text || serde_json::from_str(text).is_ok_and(|read| is_same(value, &read, false))
    };
    let only = structured.as_object().filter(|fields| fields.len() == 1);
    let mut values = only.into_iter().flat_map(Map::values).chain([structured]);
    values.any(|value| {
        let items = value.as_array().filter(|items| items.len() == texts.len());
        spells(value, &texts.join("\n"))
            || items.is_some_and(|items| {
                items
                    .iter()
                    .zip(texts)
                    .all(|(item, text)| spells(item, text))
            })
    })
}

pub(super) fn part(block: &Value) -> Value {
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

/// An image or other bytes, in the shape that `take_media` knows.
fn media(kind: &str, holder: &Value, field: &str) -> Value {
    let base64 = holder[field].as_str().unwrap_or_default();
    json!({
        "type": kind,
        "contentType": holder["mimeType"].as_str().unwrap_or("application/octet-stream"),
        "size": base64.trim_end_matches('=').len() * 3 / 4,
        "base64": base64,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn structured_content_follows_an_image_unless_it_repeats_its_bytes() {
        let image = json!({"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="});
        let second = |structured: Value| {
            let answer = json!({"content": [image], "structuredContent": structured});
            result_of(answer).0[1].clone()
        };
        assert_eq!(second(json!({"width": 3})), json!({"width": 3}));
        assert_eq!(second(json!({"png": "iVBORw0KGgo="})), Value::Null);
    }
}
