//! A program's bodies between bytes and the values that steps hold.
//!
//! A program often shows a model a response's very text, so a replay must give it the same bytes. A
//! recorded body that is a string is therefore the exact text, even if that is JSON.

use std::str::Utf8Chunk;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::{Map, Value, json};
use toolmill_payload::Payload;
use toolmill_secrets::Redactor;
use toolmill_text::plain_text;
use toolmill_trace::ShownResponse;
use toolmill_transport::decode_body;
use toolmill_workspace::Body;

use super::ProgramResponse;
use crate::body::{FORM_TYPE, JSON_TYPE, TEXT_TYPE, add_repeatable};

/// The only field of a recorded body that is text in another charset than UTF-8.
const BYTES_AS_LETTERS: &str = "bytesAsLatin1";

fn content_type(headers: &HeaderMap) -> &str {
    let value = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    value.unwrap_or_default()
}

/// A request's body as a tool's would show, so that expectations and fakes read both alike.
pub(super) fn request_body(headers: &HeaderMap, bytes: &[u8]) -> Option<Body<Value>> {
    if bytes.is_empty() {
        return None;
    }
    let content_type = content_type(headers);
    let is_json = || serde_json::from_slice::<serde_json::Map<_, _>>(bytes).is_ok();
    // curl and urllib call any body a form.
    if content_type.starts_with(FORM_TYPE) && !is_json() {
        let mut fields = Map::new();
        for (name, value) in url::form_urlencoded::parse(bytes) {
            add_repeatable(&mut fields, &name, value.into());
        }
        return Some(Body::Form(fields.into()));
    }
    // Its boundary is new in every request.
    if let Some(parts) = multipart_fields(content_type, bytes)
        .now_or_never()
        .flatten()
    {
        return Some(Body::Multipart(parts.into()));
    }
    // Other kinds of multipart stay one text, in which bytes that are no text are spelt as escapes.
    let boundary = content_type
        .split_once("boundary=")
        .and_then(|(_, rest)| rest.split(';').next());
    if let Some(boundary) = boundary
        .map(|it| it.trim_matches('"'))
        .filter(|it| !it.is_empty())
    {
        let piece = |it: Utf8Chunk<'_>| format!("{}{}", it.valid(), it.invalid().escape_ascii());
        let text: String = bytes.utf8_chunks().map(piece).collect();
        return Some(Body::Text(text.replace(boundary, "boundary").into()));
    }
    Some(match decode_body(headers, bytes).value.into_value() {
        text @ Value::String(_) => Body::Text(text),
        file if file_bytes(&file).is_some() => Body::Base64(file["base64"].clone()),
        json => Body::Json(json),
    })
}

/// The parts of a form, as a tool's `multipart` has them. All its bytes are here, so this never waits.
async fn multipart_fields(content_type: &str, bytes: &[u8]) -> Option<Map<String, Value>> {
    let boundary = multer::parse_boundary(content_type).ok()?;
    let whole = futures_util::stream::iter([Ok::<_, std::io::Error>(bytes.to_vec())]);
    let mut form = multer::Multipart::new(whole, boundary);
    let mut fields = Map::new();
    while let Some(part) = form.next_field().await.ok()? {
        let name = part.name().unwrap_or_default().to_owned();
        let mut file = json!({"filename": part.file_name(), "content_type": part.content_type().map(ToString::to_string)});
        let bytes = part.bytes().await.ok()?;
        match std::str::from_utf8(&bytes) {
            Ok(text) if file["filename"].is_null() => file = text.into(),
            Ok(text) => file["text"] = text.into(),
            Err(_) => file["base64"] = STANDARD.encode(&bytes).into(),
        }
        add_repeatable(&mut fields, &name, file);
    }
    Some(fields)
}

/// The cookies of a `Set-Cookie` that was joined from several. The comma in a date starts none.
fn each_cookie(joined: &str) -> Vec<String> {
    let mut cookies: Vec<String> = Vec::new();
    for piece in joined.split(", ") {
        let is_new = piece
            .split(';')
            .next()
            .is_some_and(|first| first.contains('='));
        match cookies.last_mut().filter(|_| !is_new) {
            Some(last) => last.extend([", ", piece]),
            None => cookies.push(piece.to_owned()),
        }
    }
    cookies
}

/// The bytes of what `decode_body` found to be a file.
fn file_bytes(body: &Value) -> Option<Vec<u8>> {
    let fields = body
        .as_object()
        .filter(|it| it.len() == 3 && it.contains_key("contentType"))?;
    let bytes = STANDARD.decode(fields.get("base64")?.as_str()?).ok()?;
    (body["size"] == bytes.len()).then_some(bytes)
}

/// What a step keeps of a response whose `bytes` were read as `body`.
pub(super) fn recorded_body(bytes: &[u8], body: &Payload, redactor: &Redactor) -> Payload {
    let Ok(text) = std::str::from_utf8(bytes) else {
        // Text in another charset is kept with a letter for each byte, in which a secret that is learned
        // later can still be found. One that is known already may not be ASCII.
        if redactor.redacted(&body.json()) != body.json() || file_bytes(&body.value()).is_some() {
            return body.clone();
        }
        return json!({BYTES_AS_LETTERS: String::from_iter(bytes.iter().copied().map(char::from))})
            .into();
    };
    if body.json() == text && text.starts_with(['{', '[']) {
        return body.clone();
    }
    // Some secrets are found only by their field, or are numbers, and cannot be hidden in mere text.
    let mut hidden = body.clone();
    redactor.payload(&mut hidden);
    let is_text_enough =
        || Payload::parse(&redactor.redacted(text)).is_ok_and(|it| it.value() == hidden.value());
    if body.json().starts_with('"') || hidden.json() == body.json() || is_text_enough() {
        Value::from(text).into()
    } else {
        body.clone()
    }
}

/// Says in `headers` that a text which came as `bytes` in another charset is recorded in UTF-8.
pub(super) fn restate_charset(bytes: &[u8], headers: &mut Map<String, Value>) {
    if let Some(Value::String(content_type)) = headers.get_mut("content-type")
        && let Some(at) = content_type.to_ascii_lowercase().find("charset=")
        && std::str::from_utf8(bytes).is_err()
    {
        content_type.replace_range(at.., "charset=utf-8");
    }
}

/// The response of a recording, a mock, a fake or a stub, as the program gets it.
pub(super) fn to_bytes(response: ShownResponse) -> ProgramResponse {
    let mut headers = HeaderMap::new();
    for (name, value) in &response.headers {
        let text = plain_text(value);
        let texts = if name == "set-cookie" {
            each_cookie(&text)
        } else {
            vec![text.into_owned()]
        };
        for text in texts {
            if let (Ok(name), Ok(value)) = (
                HeaderName::try_from(name),
                HeaderValue::try_from(text.into_bytes()),
            ) {
                headers.append(name, value);
            }
        }
    }
    headers.remove(CONTENT_ENCODING);
    let (usual_type, body) = match response.body.into_value() {
        Value::Null => (None, Bytes::new()),
        Value::String(text) => (Some(TEXT_TYPE), text.into()),
        ref body if let Some(letters) = body[BYTES_AS_LETTERS].as_str() => {
            (None, letters.chars().map(|letter| letter as u8).collect())
        }
        body => match file_bytes(&body) {
            Some(bytes) => (None, bytes.into()),
            None => (Some(JSON_TYPE), body.to_string().into()),
        },
    };
    if let Some(usual) = usual_type {
        headers
            .entry(CONTENT_TYPE)
            .or_insert(HeaderValue::from_static(usual));
    }
    ProgramResponse {
        status: StatusCode::from_u16(response.status).unwrap_or(StatusCode::OK),
        headers,
        body,
    }
}
