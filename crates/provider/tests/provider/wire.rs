//! One assistant turn, written as each format would send it.

use serde_json::{Value, json};
use toolmill_provider::Format;
use toolmill_trace::{CallRequest, Usage};

use crate::client::call;

pub const THOUGHT: &str = "Hm, “which” city?";
pub const SIGNATURE: &str = "c2lnbmVk+/8=";

/// What every turn reports, in its format's own way.
pub const USAGE: Usage = Usage {
    prompt_tokens: 100,
    completion_tokens: 30,
    total_tokens: 130,
    cached_tokens: 60,
    cache_write_tokens: 0,
    thinking_tokens: 20,
};

#[derive(Default)]
pub struct WireTurn<'a> {
    pub text: &'a str,
    pub calls: Vec<CallRequest>,
    pub thinks: bool,
    /// The format's own word for why it ended, if not the usual one.
    pub reason: Option<&'static str>,
}

pub fn sse(events: &[Value]) -> String {
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    events.iter().map(frame).collect()
}

/// A whole Chat stream with these deltas.
pub fn chat_stream(deltas: &[Value]) -> String {
    let events: Vec<Value> = deltas.iter().map(chat_event).collect();
    sse(&events) + "data: [DONE]\n\n"
}

fn chat_event(delta: &Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

fn halves(text: &str) -> impl Iterator<Item = &str> {
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    [first, second].into_iter().filter(|half| !half.is_empty())
}

fn object(call: &CallRequest) -> Value {
    call.parsed_arguments().unwrap_or_default().into()
}

impl<'a> WireTurn<'a> {
    pub fn text(text: &'a str) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }

    pub fn call(name: &str, arguments: &str) -> Self {
        Self {
            calls: vec![call("c1", name, arguments)],
            ..Self::default()
        }
    }

    /// Thinking, text, and two calls to one tool.
    pub fn full() -> Self {
        Self {
            text: "Let me see… 🌦",
            calls: vec![
                call("c1", "weather", r#"{"city":"Tromsø"}"#),
                call("c2", "weather", r#"{"city":"東京"}"#),
            ],
            thinks: true,
            reason: None,
        }
    }

    pub fn body(&self, format: Format, stream: bool) -> String {
        let (whole, events) = self.written(format);
        match (stream, format) {
            (false, _) => whole.to_string(),
            (true, Format::OpenAiChat) => sse(&events) + "data: [DONE]\n\n",
            (true, _) => sse(&events),
        }
    }

    /// The stream's events up to, and without, the one that says why it ended.
    pub fn unfinished(&self, format: Format) -> String {
        let events = self.written(format).1;
        let closing = match format {
            Format::OpenAiChat | Format::Anthropic => 2,
            Format::OpenAiResponses | Format::Gemini => 1,
        };
        sse(&events[..events.len() - closing])
    }

    /// The reply in one piece, and as events.
    pub fn written(&self, format: Format) -> (Value, Vec<Value>) {
        match format {
            Format::OpenAiChat => self.chat(),
            Format::OpenAiResponses => self.responses(),
            Format::Anthropic => self.anthropic(),
            Format::Gemini => self.gemini(),
        }
    }

    fn chat(&self) -> (Value, Vec<Value>) {
        let mut message = json!({"role": "assistant", "content": self.text});
        let mut deltas = vec![json!({"role": "assistant"})];
        if self.thinks {
            message["reasoning_content"] = THOUGHT.into();
            deltas.extend(halves(THOUGHT).map(|half| json!({"reasoning_content": half})));
        }
        deltas.extend(halves(self.text).map(|half| json!({"content": half})));
        let mut calls = Vec::new();
        for (index, call) in self.calls.iter().enumerate() {
            calls.push(json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}));
            deltas.push(json!({"tool_calls": [{"index": index, "id": call.id, "function": {"name": call.name}}]}));
            deltas.extend(halves(&call.arguments).map(
                |half| json!({"tool_calls": [{"index": index, "function": {"arguments": half}}]}),
            ));
        }
        let usual = if calls.is_empty() {
            "stop"
        } else {
            "tool_calls"
        };
        let reason = self.reason.unwrap_or(usual);
        message["tool_calls"] = calls.into();
        let usage = json!({
            "prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130,
            "prompt_tokens_details": {"cached_tokens": 60},
            "completion_tokens_details": {"reasoning_tokens": 20},
        });
        let mut events: Vec<Value> = deltas.iter().map(chat_event).collect();
        events.push(json!({"choices": [{"delta": {}, "finish_reason": reason}]}));
        events.push(json!({"choices": [], "usage": usage}));
        let choice = json!({"message": message, "finish_reason": reason});
        (json!({"choices": [choice], "usage": usage}), events)
    }

    fn responses(&self) -> (Value, Vec<Value>) {
        let mut items = Vec::new();
        if self.thinks {
            items.push(json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}));
        }
        if !self.text.is_empty() {
            let mut message = json!({
                "type": "message", "id": "msg_1", "role": "assistant", "status": "completed",
                "content": [{"type": "output_text", "text": self.text, "annotations": []}],
            });
            if self.thinks {
                message["phase"] = "commentary".into();
            }
            items.push(message);
        }
        items.extend(self.calls.iter().map(|call| {
            json!({
                "type": "function_call", "id": format!("fc_{}", call.id),
                "call_id": call.id, "name": call.name, "arguments": call.arguments,
            })
        }));
        let mut events =
            vec![json!({"type": "response.created", "response": {"status": "in_progress"}})];
        for (index, item) in items.iter().enumerate() {
            let begun =
                json!({"type": item["type"], "id": item["id"], "encrypted_content": "c2ln"});
            events.push(
                json!({"type": "response.output_item.added", "output_index": index, "item": begun}),
            );
            if item["type"] == "message" {
                let delta = |half| json!({"type": "response.output_text.delta", "delta": half});
                events.extend(halves(self.text).map(delta));
            }
            events.push(
                json!({"type": "response.output_item.done", "output_index": index, "item": item}),
            );
        }
        let status = self.reason.map_or("completed", |_| "incomplete");
        let whole = json!({
            "status": status, "incomplete_details": {"reason": self.reason}, "error": null, "output": items,
            "usage": {
                "input_tokens": 100, "input_tokens_details": {"cached_tokens": 60},
                "output_tokens": 30, "output_tokens_details": {"reasoning_tokens": 20},
            },
        });
        events.push(json!({"type": format!("response.{status}"), "response": whole}));
        (whole, events)
    }

    fn anthropic(&self) -> (Value, Vec<Value>) {
        let pieces = |kind: &str, key: &str, text: &str| -> Vec<Value> {
            halves(text)
                .map(|half| json!({"type": kind, key: half}))
                .collect()
        };
        // Each block: whole, as a stream begins it, and its deltas.
        let mut blocks = Vec::new();
        if self.thinks {
            let signature = json!({"type": "signature_delta", "signature": SIGNATURE});
            blocks.push((
                json!({"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}),
                json!({"type": "thinking", "thinking": "", "signature": ""}),
                [
                    pieces("thinking_delta", "thinking", THOUGHT),
                    vec![signature],
                ]
                .concat(),
            ));
            let redacted = json!({"type": "redacted_thinking", "data": "b3BhcXVl"});
            blocks.push((redacted.clone(), redacted, Vec::new()));
        }
        if !self.text.is_empty() {
            blocks.push((
                json!({"type": "text", "text": self.text}),
                json!({"type": "text", "text": ""}),
                pieces("text_delta", "text", self.text),
            ));
        }
        for call in &self.calls {
            let block = |input| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input});
            let deltas = pieces("input_json_delta", "partial_json", &call.arguments);
            blocks.push((block(object(call)), block(json!({})), deltas));
        }
        let usual = if self.calls.is_empty() {
            "end_turn"
        } else {
            "tool_use"
        };
        let reason = self.reason.unwrap_or(usual);
        let mut usage =
            json!({"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1});
        let mut events = vec![
            json!({"type": "message_start", "message": {"content": [], "usage": usage}}),
            json!({"type": "ping"}),
        ];
        let mut content = Vec::new();
        for (index, (whole, begun, deltas)) in blocks.into_iter().enumerate() {
            content.push(whole);
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": begun}),
            );
            let wrap =
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
            events.extend(deltas.into_iter().map(wrap));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        usage["output_tokens"] = 30.into();
        usage["output_tokens_details"] = json!({"thinking_tokens": 20});
        events.push(
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        );
        events.push(json!({"type": "message_stop"}));
        let whole =
            json!({"type": "message", "content": content, "stop_reason": reason, "usage": usage});
        (whole, events)
    }

    fn gemini(&self) -> (Value, Vec<Value>) {
        let thought = self
            .thinks
            .then(|| json!({"text": THOUGHT, "thought": true}));
        let mut calls: Vec<Value> = (self.calls.iter())
            .map(|call| match call.arguments.as_str() {
                "" => json!({"functionCall": {"name": call.name}}),
                _ => json!({"functionCall": {"name": call.name, "args": object(call)}}),
            })
            .collect();
        if let Some(first) = calls.first_mut().filter(|_| self.thinks) {
            first["thoughtSignature"] = SIGNATURE.into();
        }
        let parts = |texts: Vec<&str>| -> Vec<Value> {
            let texts = texts.into_iter().filter(|text| !text.is_empty());
            let texts = texts.map(|text| json!({"text": text}));
            thought
                .clone()
                .into_iter()
                .chain(texts)
                .chain(calls.clone())
                .collect()
        };
        let reply = |parts: Vec<Value>, reason: Option<&str>| {
            json!({
                "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}],
                "usageMetadata": {
                    "promptTokenCount": 100, "cachedContentTokenCount": 60, "thoughtsTokenCount": 20,
                    "candidatesTokenCount": if reason.is_some() { 10 } else { 1 },
                },
            })
        };
        let reason = self.reason.or(Some("STOP"));
        let mut events: Vec<Value> = (parts(halves(self.text).collect()).into_iter())
            .map(|part| reply(vec![part], None))
            .collect();
        events.push(reply(vec![json!({"text": ""})], reason));
        (reply(parts(vec![self.text]), reason), events)
    }
}
