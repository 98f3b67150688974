//! A response's bytes as a JSON value.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderMap;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use toolmill_payload::Payload;
use toolmill_text::{DecodedText, decode, is_charset};

/// A response's body as a JSON value.
pub struct DecodedBody {
    pub value: Payload,
    /// Why a body that calls itself JSON is given as text.
    pub note: Option<String>,
}

fn content_type(headers: &HeaderMap) -> Cow<'_, str> {
    let value = headers.get(http::header::CONTENT_TYPE);
    String::from_utf8_lossy(value.map_or(&[], |value| value.as_bytes()))
}

pub(crate) fn is_json_lines(headers: &HeaderMap) -> bool {
    const ENDINGS: &str = "ndjson jsonl jsonlines json-seq ldjson stream+json";
    let lowered = content_type(headers).to_ascii_lowercase();
    let media_type = lowered.split(';').next().unwrap_or_default().trim();
    let mut endings = ENDINGS.split(' ');
    endings.any(|ending| media_type.ends_with(ending))
}

/// JSON is parsed, JSON lines are a list, other text is a string, nothing is null, and anything
/// else is described with its bytes in base64. Servers often mislabel JSON, so an object or a list
/// counts under any type.
pub fn decode_body(headers: &HeaderMap, bytes: &[u8]) -> DecodedBody {
    let plain = |value: Value| DecodedBody {
        value: value.into(),
        note: None,
    };
    let content_type = content_type(headers);
    let lowered = content_type.to_ascii_lowercase();
    let mut parameters = lowered.split(';').map(str::trim);
    let media_type = parameters.next().unwrap_or_default();
    let declared = parameters
        .find_map(|parameter| parameter.strip_prefix("charset="))
        .map(|label| label.trim_matches(['"', '\'']))
        .filter(|label| is_charset(label));
    let says_lines = is_json_lines(headers);
    if bytes.is_empty() && !says_lines {
        return plain(Value::Null);
    }
    let says_json = media_type.ends_with("/json") || media_type.ends_with("+json");
    let says_text = says_json || says_lines || is_textual(media_type);

    let DecodedText { text, is_certain } = decode(bytes, declared);
    let mut problem = None;
    if says_lines {
        // RFC 7464 puts a record separator before each value.
        let lines = text.replace('\u{1e}', "");
        let values = serde_json::Deserializer::from_str(&lines).into_iter::<&RawValue>();
        let list = values.collect::<Result<Vec<_>, _>>();
        match list.and_then(|list| Payload::parse(&serde_json::to_string(&list)?)) {
            Ok(value) => return DecodedBody { value, note: None },
            Err(error) => problem = Some(format!("a line is not valid JSON ({error})")),
        }
    } else if says_json || text.trim_start().starts_with(['{', '[']) {
        match Payload::parse(&text) {
            Ok(value) => return DecodedBody { value, note: None },
            Err(_) if text.trim().is_empty() => return plain(Value::Null),
            Err(error) => problem = says_json.then(|| format!("it is not valid JSON ({error})")),
        }
    }
    let reads_as_text = is_certain && !text.contains('\0');
    // Servers also send files under a type for text.
    let is_file = bytes.starts_with(b"%PDF-") || (!is_certain && text.contains('\0'));
    let is_text = says_text || (reads_as_text && (declared.is_some() || media_type.is_empty()));
    if is_text && !is_file {
        return DecodedBody {
            value: Value::from(text.into_owned()).into(),
            note: problem.map(|problem| format!("the body is kept as text: {problem}")),
        };
    }
    plain(json!({
        "contentType": if content_type.is_empty() { "application/octet-stream" } else { &content_type },
        "size": bytes.len(),
        "base64": STANDARD.encode(bytes),
    }))
}

fn is_textual(media_type: &str) -> bool {
    const SUBTYPES: &str = "xml yaml javascript csv graphql toml urlencoded";
    let last_word = media_type.rsplit(['/', '+', '-']).next();
    media_type.starts_with("text/") || SUBTYPES.split(' ').any(|word| Some(word) == last_word)
}
