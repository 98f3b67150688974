//! Answers the plainest tool calls without the SDK, which would start a service and its tasks for
//! each. Nothing is refused here: a message with anything unusual is left to the SDK and its rules.

use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use rmcp::model::{
    ProtocolVersion, RequestId, RequestMetaObject, ServerJsonRpcMessage, ServerResult,
};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{SESSION, VERSION};
use crate::mcp::McpServer;

const JSON: &str = "application/json";
const ACCEPTS_BOTH: [&str; 2] = [
    "application/json, text/event-stream",
    "text/event-stream, application/json",
];

/// A well-formed `tools/call` whose whole answer is one message.
pub(super) struct PlainCall {
    id: RequestId,
    name: String,
    args: Map<String, Value>,
    /// Whether its revision is one of those before 2026-07-28.
    is_older: bool,
}

impl PlainCall {
    /// Takes the call out of `message`, or else leaves that as it is.
    pub fn take(message: &mut Value, headers: &HeaderMap) -> Option<Self> {
        let params = &message["params"];
        let is_plain = has_only(message, &["jsonrpc", "id", "method", "params"])
            && message["jsonrpc"] == "2.0"
            && message["method"] == "tools/call"
            && has_only(params, &["name", "arguments", "_meta"])
            && params.get("arguments").is_none_or(Value::is_object)
            && sole(headers, CONTENT_TYPE.as_str()) == Some(JSON)
            && sole(headers, ACCEPT.as_str()).is_some_and(|types| ACCEPTS_BOTH.contains(&types))
            && headers.get_all(SESSION).iter().count() <= 1;
        if !is_plain {
            return None;
        }
        let id = RequestId::deserialize(&message["id"]).ok()?;
        let name = params["name"].as_str()?.to_owned();
        let is_older = agreed_version(headers, params, &name)? != &ProtocolVersion::V_2026_07_28;
        let args = message["params"].get_mut("arguments");
        let args = args.and_then(Value::as_object_mut).map(std::mem::take);
        Some(Self {
            id,
            name,
            args: args.unwrap_or_default(),
            is_older,
        })
    }

    /// Runs the call. Dropping the future cancels it, as it does a run over REST.
    pub async fn answer(self, server: &McpServer) -> ServerJsonRpcMessage {
        let call = server.call(&self.name, self.args, server.stop.clone());
        match call.await {
            Ok((result, _)) => {
                let mut result = ServerResult::CallToolResult(result);
                if self.is_older {
                    result.strip_result_type_for_legacy_peer();
                    result.strip_non_object_output_for_legacy_peer();
                }
                ServerJsonRpcMessage::response(result, self.id)
            }
            Err(error) => ServerJsonRpcMessage::error(error, Some(self.id)),
        }
    }
}

/// The call's revision, if the headers and `_meta` have all that it asks for, and leave no room for progress
/// or for a question.
fn agreed_version(
    headers: &HeaderMap,
    params: &Value,
    name: &str,
) -> Option<&'static ProtocolVersion> {
    let written = sole(headers, VERSION)?;
    let mut known = ProtocolVersion::KNOWN_VERSIONS.iter();
    let version = known.find(|version| version.as_str() == written)?;
    let meta = match params.get("_meta") {
        Some(meta) => RequestMetaObject::from(meta.as_object()?.clone()),
        None => RequestMetaObject::default(),
    };
    let agrees = if *version == ProtocolVersion::V_2026_07_28 {
        meta.protocol_version().as_ref() == Some(version)
            && meta.missing_required_keys(version).is_empty()
            && sole(headers, "mcp-method") == Some("tools/call")
            // A header that starts so is in base64.
            && sole(headers, "mcp-name").is_some_and(|text| text == name && !text.starts_with("=?"))
    } else {
        written < ProtocolVersion::V_2026_07_28.as_str() && meta.protocol_version().is_none()
    };
    let may_be_asked = meta
        .client_capabilities()
        .is_some_and(|it| it.elicitation.is_some());
    (agrees && meta.get_progress_token().is_none() && !may_be_asked).then_some(version)
}

fn has_only(object: &Value, keys: &[&str]) -> bool {
    let fields = object.as_object();
    fields.is_some_and(|fields| fields.keys().all(|key| keys.contains(&key.as_str())))
}

/// The header `name`, if it is given once.
fn sole<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    let first = values.next()?.to_str().ok();
    first.filter(|_| values.next().is_none())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The tests of the answers would also pass if every call went to the SDK.
    #[test]
    fn the_usual_calls_are_plain_unless_they_ask_for_progress() {
        let newest = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        for (version, meta, is_plain) in [
            ("2025-11-25", json!({}), true),
            ("2025-11-25", json!({"progressToken": 1}), false),
            ("2026-07-28", newest, true),
        ] {
            let headers = [
                ("content-type", JSON),
                ("accept", "application/json, text/event-stream"),
                (VERSION, version),
                ("mcp-method", "tools/call"),
                ("mcp-name", "echo"),
            ];
            let parse =
                |(name, value): (&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
            let params = json!({"name": "echo", "arguments": {"n": 1}, "_meta": meta});
            let mut message =
                json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
            let call = PlainCall::take(&mut message, &HeaderMap::from_iter(headers.map(parse)));
            assert_eq!(call.is_some(), is_plain, "{version} {meta}");
        }
    }
}
