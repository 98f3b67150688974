//! The reply to a program's model call, as a step has it. It keeps all that the provider sent.

use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};
use tokio_util::sync::DropGuard;
use toolmill_gateway::Responder;
use toolmill_provider::{ModelError, ModelReply};
use toolmill_replay::Answered;
use toolmill_text::plain_text;
use toolmill_trace::Step;

use crate::model::{decode_reply, encode_reply};

/// The headers of a reply that a replay gives too.
const RECORDED_HEADERS: [&str; 2] = ["content-type", "x-should-retry"];

/// A reply that has gone to the program.
pub(super) struct Passed {
    pub reply: Result<ModelReply, ModelError>,
    /// The response as a step has it. Null if there was none.
    pub wire: Value,
    /// Held until the reply's tool calls are open.
    pub _stream: Option<DropGuard>,
}

/// A response in the form of a step. A stream is a list of its events, each as it was sent.
pub(super) fn encode_wire(
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
    is_stream: bool,
) -> Value {
    let header = |name: &&'static str| Some((*name, headers.get(*name)?.to_str().ok()?));
    let headers: Value = RECORDED_HEADERS.iter().filter_map(header).collect();
    let mut wire = json!({"status": status.as_u16(), "headers": headers});
    let text = String::from_utf8_lossy(body);
    if is_stream {
        let separator = if text.contains("\r\n\r\n") {
            "\r\n\r\n"
        } else {
            "\n\n"
        };
        wire["events"] = text.split_inclusive(separator).collect();
    } else {
        let parsed = serde_json::from_str::<Value>(&text)
            .ok()
            .filter(|it| !it.is_string());
        wire["body"] = parsed.unwrap_or_else(|| text.into());
    }
    wire
}

/// Gives the program the response that `encode_wire` recorded.
pub(super) fn replay_wire(wire: &Value, responder: Responder) {
    let header = |name: &&'static str| {
        let value = HeaderValue::try_from(wire["headers"][name].as_str()?).ok()?;
        Some((http::HeaderName::from_static(name), value))
    };
    let headers = RECORDED_HEADERS.iter().filter_map(header).collect();
    let status = wire["status"]
        .as_u64()
        .and_then(|it| StatusCode::from_u16(it as u16).ok());
    let body: String = match wire["events"].as_array() {
        Some(events) => events.iter().map(plain_text).collect(),
        None => plain_text(&wire["body"]).into_owned(),
    };
    responder.send(status.unwrap_or(StatusCode::OK), headers, body.into());
}

pub(super) fn decode(Answered { mut response, .. }: Answered) -> Passed {
    let mut reply = decode_reply(&response);
    let calls = reply.iter_mut().flat_map(|it| &mut it.message.tool_calls);
    for (index, call) in calls.enumerate() {
        call.id = response["calls"][index]["id"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
    }
    let wire = response
        .get_mut("wire")
        .map(Value::take)
        .unwrap_or_default();
    Passed {
        reply,
        wire,
        _stream: None,
    }
}

pub(super) fn encode(passed: &Passed, step: &mut Step) {
    step.response = encode_reply(&passed.reply);
    let calls = passed.reply.iter().flat_map(|it| &it.message.tool_calls);
    for (index, call) in calls.enumerate() {
        step.response["calls"][index]["id"] = call.id.as_str().into();
    }
    if !passed.wire.is_null() {
        step.response["wire"] = passed.wire.clone();
    }
}
