//! Replies of a stand-in for a hosted model, in the `openai-chat` format.

use serde_json::{Value, json};

use crate::{Request, Response, Server};

/// A tm.yaml whose default preset is the model `small-1` of the provider `mock`, not streamed.
/// `presets` comes last, so that a test can append more of them.
pub fn settings(model: &Server) -> String {
    format!(
        "providers:\n  mock: {{kind: openai-chat, base_url: '{}/v1', retries: 0}}\npresets:\n  default: {{provider: mock, model: small-1, stream: false}}\n",
        model.url
    )
}

/// Each reply uses 10 prompt tokens and 5 completion tokens.
pub fn reply(message: Value, finish_reason: &str) -> Response {
    let choice = json!({"index": 0, "message": message, "finish_reason": finish_reason});
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15});
    Response::json(200, json!({"choices": [choice], "usage": usage}))
}

pub fn says(text: &str) -> Response {
    reply(json!({"role": "assistant", "content": text}), "stop")
}

/// Each tool with its arguments; a string is sent as it is. The ids are `c0`, `c1` and so on.
pub fn calls(calls: &[(&str, Value)]) -> Response {
    let calls = calls.iter().enumerate().map(|(index, (name, args))| {
        let function = json!({"name": name, "arguments": crate::Text::text(args)});
        json!({"id": format!("c{index}"), "type": "function", "function": function})
    });
    let message =
        json!({"role": "assistant", "content": null, "tool_calls": calls.collect::<Value>()});
    reply(message, "tool_calls")
}

/// A conversation from the user's last message on.
pub struct LastExchange {
    pub message: String,
    /// How often the model has replied to it.
    pub turns: usize,
    /// The results of the calls in those replies.
    pub results: Vec<String>,
}

pub fn last_exchange(request: &Request) -> LastExchange {
    let body = request.json();
    let messages = body["messages"].as_array().unwrap();
    let asked = messages.iter().rposition(|it| it["role"] == "user");
    let messages = &messages[asked.unwrap()..];
    let text = |message: &Value| message["content"].as_str().unwrap().to_owned();
    let with_role = |role: &'static str| messages.iter().filter(move |it| it["role"] == role);
    LastExchange {
        message: text(&messages[0]),
        turns: with_role("assistant").count(),
        results: with_role("tool").map(text).collect(),
    }
}
