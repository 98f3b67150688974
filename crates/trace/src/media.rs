//! Images and other bytes in the result of an MCP server's tool.

use serde_json::Value;

pub struct Media {
    pub content_type: String,
    pub base64: String,
}

/// Takes the bytes out of `value`, and leaves a note: as text they cost a model much and tell it nothing.
pub fn take_media(value: &mut Value) -> Vec<Media> {
    let is_media = matches!(value["type"].as_str(), Some("image" | "audio" | "resource"))
        && value["contentType"].is_string()
        && value["base64"].is_string();
    match value {
        Value::Object(fields) if is_media => {
            let Some(Value::String(base64)) = fields.shift_remove("base64") else {
                return Vec::new();
            };
            fields.insert("note".to_owned(), "The bytes are not shown as text.".into());
            let content_type = crate::plain_text(&fields["contentType"]).into_owned();
            vec![Media {
                content_type,
                base64,
            }]
        }
        Value::Object(fields) => fields.values_mut().flat_map(take_media).collect(),
        Value::Array(items) => items.iter_mut().flat_map(take_media).collect(),
        _ => Vec::new(),
    }
}
