//! A response's bytes as a JSON value.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use http::HeaderMap;
use serde_json::{Value, json};

pub struct Decoded {
    pub value: Value,
    /// Why a body that calls itself JSON is given as text.
    pub note: Option<String>,
}

/// JSON is parsed, other text is a string, nothing is null, and anything else is described with
/// its bytes in base64. Servers often mislabel JSON, so an object or a list counts under any type.
pub fn decode_body(headers: &HeaderMap, bytes: &[u8]) -> Decoded {
    let plain = |value| Decoded { value, note: None };
    if bytes.is_empty() {
        return plain(Value::Null);
    }
    let content_type = (headers.get(http::header::CONTENT_TYPE))
        .map(|value| String::from_utf8_lossy(value.as_bytes()))
        .unwrap_or_default();
    let lowered = content_type.to_ascii_lowercase();
    let mut parameters = lowered.split(';').map(str::trim);
    let media_type = parameters.next().unwrap_or_default();
    let declared = parameters
        .find_map(|parameter| parameter.strip_prefix("charset="))
        .and_then(|label| Encoding::for_label(label.trim_matches(['"', '\'']).as_bytes()));
    let says_json = media_type.ends_with("/json") || media_type.ends_with("+json");
    let says_text = says_json || is_textual(media_type);

    let (mut text, _, malformed) = declared.unwrap_or(UTF_8).decode(bytes);
    if malformed && declared.is_none() && says_text {
        // What browsers assume of text that is not UTF-8 and names no charset.
        text = WINDOWS_1252.decode(bytes).0;
    }
    let mut note = None;
    if says_json || text.trim_start().starts_with(['{', '[']) {
        match serde_json::from_str(&text) {
            Ok(value) => return plain(value),
            Err(_) if text.trim().is_empty() => return plain(Value::Null),
            Err(error) if says_json => {
                note = Some(format!(
                    "the body is kept as text: it is not valid JSON ({error})"
                ));
            }
            Err(_) => {}
        }
    }
    let reads_as_text = !malformed && !text.contains('\0');
    if says_text || (reads_as_text && (declared.is_some() || media_type.is_empty())) {
        return Decoded {
            value: text.into_owned().into(),
            note,
        };
    }
    plain(json!({
        "contentType": if content_type.is_empty() { "application/octet-stream" } else { &content_type },
        "size": bytes.len(),
        "base64": STANDARD.encode(bytes),
    }))
}

fn is_textual(media_type: &str) -> bool {
    const SUBTYPES: [&str; 9] = [
        "xml",
        "yaml",
        "ndjson",
        "jsonl",
        "javascript",
        "csv",
        "graphql",
        "toml",
        "urlencoded",
    ];
    let last_word = media_type
        .rsplit(['/', '+', '-'])
        .next()
        .unwrap_or_default();
    media_type.starts_with("text/") || SUBTYPES.contains(&last_word)
}
