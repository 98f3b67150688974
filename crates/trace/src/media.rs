//! Images and other bytes in the result of a tool.

use serde_json::Value;
use toolmill_payload::Payload;
use toolmill_text::plain_text;

pub struct Media {
    pub content_type: String,
    pub base64: String,
}

/// Takes the bytes out of `value`, and leaves a note: as text they cost a model much and tell it nothing.
pub fn take_media(value: &mut Value) -> Vec<Media> {
    take(value, true)
}

/// As [`take_media`], for a value of any size.
pub fn take_payload_media(payload: &mut Payload) -> Vec<Media> {
    let mut media = Vec::new();
    if payload.as_parsed().is_some() || payload.json().contains("\"base64\"") {
        payload.edit(|_, value| media.extend(take_media(value)));
    }
    media
}

/// As [`take_media`], but leaves the bodies of HTTP responses, as older recordings have them.
pub fn take_mcp_media(value: &mut Value) -> Vec<Media> {
    take(value, false)
}

fn take(value: &mut Value, takes_bodies: bool) -> Vec<Media> {
    let is_block = matches!(value["type"].as_str(), Some("image" | "audio" | "resource"));
    let is_media = (is_block || (takes_bodies && value["size"].is_number()))
        && value["contentType"].is_string()
        && value["base64"].is_string();
    let inside = |item| take(item, takes_bodies);
    match value {
        Value::Object(fields) if is_media => {
            let Some(Value::String(base64)) = fields.shift_remove("base64") else {
                return Vec::new();
            };
            fields.insert("note".to_owned(), "The bytes are not shown as text.".into());
            let content_type = plain_text(&fields["contentType"]).into_owned();
            vec![Media {
                content_type,
                base64,
            }]
        }
        Value::Object(fields) => fields.values_mut().flat_map(inside).collect(),
        Value::Array(items) => items.iter_mut().flat_map(inside).collect(),
        _ => Vec::new(),
    }
}
