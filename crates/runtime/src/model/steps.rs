//! Model calls as steps.
//!
//! They are kept in no provider's format, and without ids or signatures. So a recording reads the
//! same for every provider, changes only when the conversation does, and outlives a codec's changes.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};
use toolmill_api::Result;
use toolmill_provider::{ModelError, ModelReply, ModelRequest};
use toolmill_replay::without_origins;
use toolmill_text::plain_text;
use toolmill_trace::{Attachment, CallRequest, Message, Role, Stop, Usage};

/// The field of a response that has the reply as its provider gave it. No recording has one.
pub(super) const WHOLE_MESSAGE: &str = "message";

fn without_blanks<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let is_blank = |value: &Value| match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        _ => false,
    };
    Value::from_iter(fields.into_iter().filter(|(_, value)| !is_blank(value)))
}

fn calls(message: &Message) -> Value {
    let call = |call: &CallRequest| {
        let args = call.parsed_arguments();
        let args = args.map_or_else(|_| json!(call.arguments), Value::Object);
        json!({"tool": call.name, "args": args})
    };
    message.tool_calls.iter().map(call).collect()
}

fn message(message: &Message) -> Value {
    if message.role != Role::Tool {
        // A tool's files are not listed. They follow from its own steps, and its result has their types and sizes.
        let file = |file: &Attachment| json!({"name": file.name, "hash": file.hash});
        return without_blanks([
            ("role", json!(message.role)),
            ("text", json!(message.content)),
            ("files", message.files.iter().map(file).collect()),
            ("calls", calls(message)),
        ]);
    }
    let text = if message.is_error {
        &without_origins(&message.content)
    } else {
        &message.content
    };
    // As JSON it is readable, and a difference in it can be pointed at.
    let parsed = serde_json::from_str::<Value>(text).ok();
    let result = parsed.filter(|value| value.is_object() || value.is_array());
    json!({"role": "tool", "tool": message.tool, "result": result.unwrap_or_else(|| json!(text))})
}

/// Encodes a conversation. Equal calls of one turn run together, and a replay cannot tell which of
/// them got which answer. So their results are sorted.
pub fn encode_messages(messages: &[Message]) -> Vec<Value> {
    let mut recorded: Vec<_> = messages.iter().map(message).collect();
    for (at, asking) in messages.iter().enumerate() {
        if asking.tool_calls.len() < 2 {
            continue;
        }
        let mut twins = HashMap::<_, Vec<_>>::new();
        let results =
            (at + 1..messages.len()).take_while(|place| messages[*place].role == Role::Tool);
        let calls = recorded[at]["calls"].as_array().into_iter().flatten();
        for (call, place) in calls.zip(results) {
            twins.entry(call.to_string()).or_default().push(place);
        }
        for places in twins.into_values().filter(|places| places.len() > 1) {
            let mut results: Vec<_> = places.iter().map(|place| recorded[*place].take()).collect();
            results.sort_by_cached_key(Value::to_string);
            for (place, result) in places.into_iter().zip(results) {
                recorded[place] = result;
            }
        }
    }
    recorded
}

pub(crate) fn encode_request(provider: &str, request: ModelRequest<'_>) -> Value {
    let sampling = request.sampling;
    let tools = request.tools.iter().map(|tool| {
json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters})
});
    without_blanks([
        ("provider", provider.into()),
        ("model", request.model.into()),
        ("temperature", json!(sampling.temperature)),
        ("topP", json!(sampling.top_p)),
        ("maxOutputTokens", json!(sampling.max_output_tokens)),
        ("reasoningEffort", json!(sampling.reasoning_effort)),
        ("outputSchema", json!(sampling.output_schema)),
        ("system", request.system.into()),
        ("tools", tools.collect()),
        ("messages", encode_messages(request.messages).into()),
    ])
}

pub(crate) fn encode_reply(reply: &Result<ModelReply, ModelError>) -> Value {
    match reply {
        Ok(reply) => without_blanks([
            ("text", json!(reply.message.content)),
            ("calls", calls(&reply.message)),
            (
                "stop",
                json!((reply.stop != Stop::Complete).then_some(reply.stop)),
            ),
            ("usage", json!(reply.usage)),
        ]),
        Err(error) => {
            let mut failure =
                json!({"error": error.message, "transient": error.transient, "usage": error.usage});
            if error.is_overflow {
                failure["overflow"] = true.into();
            }
            failure
        }
    }
}

pub(crate) fn decode_reply(recorded: &Value) -> Result<ModelReply, ModelError> {
    let usage = Usage::deserialize(&recorded["usage"]).unwrap_or_default();
    if let Some(message) = recorded["error"].as_str() {
        let transient = recorded["transient"] == true;
        return Err(ModelError {
            usage,
            transient,
            is_overflow: recorded["overflow"] == true,
            ..ModelError::new(message)
        });
    }
    let text = recorded["text"].as_str().unwrap_or_default();
    let calls = recorded["calls"].as_array().into_iter().flatten();
    let calls = calls.map(|call| CallRequest {
        id: String::new(),
        name: plain_text(&call["tool"]).into_owned(),
        arguments: plain_text(&call["args"]).into_owned(),
    });
    Ok(ModelReply {
        message: Message::deserialize(&recorded[WHOLE_MESSAGE])
            .unwrap_or_else(|_| Message::assistant(text, calls.collect())),
        stop: Stop::deserialize(&recorded["stop"]).unwrap_or(Stop::Complete),
        usage,
    })
}
