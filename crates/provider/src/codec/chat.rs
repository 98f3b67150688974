//! OpenAI Chat Completions, as the many compatible servers speak it.

use serde_json::{Map, Value, json};
use toolmill_trace::{Attachment, Message, Role, Stop};

use super::{
    Decoder, PartialTurn, Prompt, append, arguments_text, compact, list, mark_for_cache, non_empty,
    number, set, text, text_block,
};
use crate::failure::Failure;
use crate::family::version;
use crate::files::{RequestFiles, caption, pdf_name};
use crate::schema;

pub(super) fn encode(prompt: &Prompt<'_>) -> Value {
    let request = prompt.request;
    let sampling = request.sampling;
    let system =
        non_empty(&prompt.system()).map(|system| json!({"role": "system", "content": system}));
    let mut body = compact(json!({
        "model": request.model,
        "messages": system.into_iter().chain(conversation(prompt)).collect::<Value>(),
        "tools": prompt.tools(|tool| json!({
            "type": "function",
            "function": {"name": tool.name, "description": tool.spec.description, "parameters": tool.schema},
        })),
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        // Some compatible servers ignore the newer name in silence; OpenAI refuses this one aloud.
        "max_tokens": sampling.max_output_tokens,
        "reasoning_effort": sampling.reasoning_effort,
        "response_format": prompt.output_schema().map(|schema| json!({
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": schema, "strict": schema::is_strict(schema)},
        })),
        "stream": prompt.stream,
        "stream_options": prompt.stream.then(|| json!({"include_usage": true})),
    }));
    // Other models cache unasked. OpenRouter and other gateways pass these marks on to Anthropic.
    if !sampling.skips_cache && version(request.model, "claude-").is_some() {
        if let Some(first) = body.pointer_mut("/messages/0")
            && first["role"] == "system"
        {
            mark_for_cache(&mut first["content"]);
        }
        prompt.mark_conversation(&mut body);
    }
    body
}

fn conversation(prompt: &Prompt<'_>) -> Vec<Value> {
    let mut sent = Vec::new();
    let files = &prompt.files;
    for group in prompt.request.messages.chunk_by(|a, b| a.role == b.role) {
        sent.extend(group.iter().map(|message| match message.role {
            Role::User => json!({"role": "user", "content": prompt.content(message, text_block, file_part)}),
            Role::Assistant => assistant(prompt, message),
            Role::Tool => json!({"role": "tool", "tool_call_id": message.tool_call_id, "content": files.text(message)}),
        }));
        // A tool's message holds only text, and nothing may come between the results of one turn.
        let results = group.iter().filter(|message| message.role == Role::Tool);
        let of_results = results.flat_map(|message| files.of(message));
        let parts = Vec::from_iter(
            of_results.flat_map(|file| [text_block(caption(file)), file_part(files, file)]),
        );
        if !parts.is_empty() {
            sent.push(json!({"role": "user", "content": parts}));
        }
    }
    sent
}

fn file_part(files: &RequestFiles<'_>, file: &Attachment) -> Value {
    let url = files.data_url(file);
    if file.is_pdf() {
        json!({"type": "file", "file": {"filename": pdf_name(file), "file_data": url}})
    } else {
        json!({"type": "image_url", "image_url": {"url": url}})
    }
}

pub(super) fn work_around(body: &mut Map<String, Value>, complaint: &str) -> Option<&'static str> {
    if complaint.contains("max_completion_tokens")
        && let Some(limit) = body.shift_remove("max_tokens")
    {
        body.insert("max_completion_tokens".to_owned(), limit);
        return Some(
            "sent again with `max_completion_tokens`, which this server wants for `max_tokens`",
        );
    }
    (complaint.contains("stream_options") && body.shift_remove("stream_options").is_some())
        .then_some("sent again without `stream_options`, which this server refuses")
}

fn assistant(prompt: &Prompt<'_>, message: &Message) -> Value {
    let native = prompt.native(message).unwrap_or(&Value::Null);
    let mut calls = Vec::new();
    for (index, call) in prompt.calls(message).enumerate() {
        calls.push(compact(json!({
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments_text},
            "extra_content": native["calls"][index],
        })));
    }
    let content = match (list(&native["parts"]), non_empty(&message.content)) {
        ([], None) if !calls.is_empty() => Value::Null,
        ([], _) => message.content.as_str().into(),
        (parts, answer) => {
            let answer = answer.map(|text| json!({"type": "text", "text": text}));
            parts.iter().cloned().chain(answer).collect()
        }
    };
    let mut sent = json!({"role": "assistant", "content": content});
    for (key, value) in native["fields"].as_object().into_iter().flatten() {
        set(&mut sent, key, value.clone());
    }
    if !calls.is_empty() {
        set(&mut sent, "tool_calls", calls);
    }
    sent
}

#[derive(Default)]
pub(super) struct ChatDecoder {
    has_choice: bool,
    calls: Vec<PartialCall>,
    refusal: String,
    // Reasoning goes back under the name that it came with, which differs from server to server.
    reasoning: Option<String>,
    reasoning_content: Option<String>,
    reasoning_details: Vec<Value>,
    /// Where Gemini puts its signatures.
    extra_content: Value,
    /// The parts of a `content` list that are not the answer, such as Mistral's thinking.
    parts: Vec<Value>,
}

#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    id: Value,
    name: Value,
    arguments: String,
    extra_content: Value,
}

impl Decoder for ChatDecoder {
    fn event(&mut self, event: &Value, turn: &mut PartialTurn) -> Result<(), Failure> {
        let choice = &event["choices"][0];
        if choice["message"].is_object() && choice["delta"].is_null() {
            return self.whole(event, turn);
        }
        for fragment in list(&choice["delta"]["tool_calls"]) {
            match self.continued_by(fragment) {
                Some(call) => call.extend(fragment),
                None => self.begin_call(fragment),
            }
        }
        self.read(event, &choice["delta"], turn)
    }

    fn whole(&mut self, reply: &Value, turn: &mut PartialTurn) -> Result<(), Failure> {
        let message = &reply["choices"][0]["message"];
        for call in list(&message["tool_calls"]) {
            self.begin_call(call);
        }
        self.read(reply, message, turn)?;
        self.done(turn);
        Ok(())
    }

    /// Completes the turn, since some servers never give a finish reason.
    fn done(&mut self, turn: &mut PartialTurn) {
        if self.has_choice {
            turn.stop.get_or_insert(Stop::Complete);
        }
    }

    fn finish(&mut self, turn: &mut PartialTurn) {
        turn.refuse(&self.refusal);
        let mut extras = Vec::new();
        for call in self.calls.drain(..) {
            turn.call(&call.id, &call.name, call.arguments);
            extras.push(call.extra_content);
        }
        let has_details = !self.reasoning_details.is_empty();
        let native = compact(json!({
            "fields": compact(json!({
                "reasoning": self.reasoning.as_deref().and_then(non_empty).filter(|_| !has_details),
                "reasoning_content": self.reasoning_content,
                "reasoning_details": has_details.then_some(&self.reasoning_details),
                "extra_content": self.extra_content,
            })),
            "parts": (!self.parts.is_empty()).then_some(&self.parts),
            "calls": extras.iter().any(|extra| !extra.is_null()).then_some(&extras),
        }));
        turn.native = (native != json!({})).then_some(native);
    }
}

impl ChatDecoder {
    /// Reads all but the calls. `message` is a whole one, or a stream's next piece of one.
    fn read(
        &mut self,
        reply: &Value,
        message: &Value,
        turn: &mut PartialTurn,
    ) -> Result<(), Failure> {
        let places = [&reply["usage"], &reply["x_groq"]["usage"]];
        if let Some(usage) = places.into_iter().find(|usage| usage.is_object()) {
            count(usage, turn);
        }
        self.has_choice |= message.is_object();
        turn.is_from_ollama |= reply["system_fingerprint"] == "fp_ollama";
        turn.write(text(&message["content"]));
        for part in list(&message["content"]) {
            self.read_part(part, turn);
        }
        self.refusal.push_str(text(&message["refusal"]));
        for (key, kept) in [
            ("reasoning", &mut self.reasoning),
            ("reasoning_content", &mut self.reasoning_content),
        ] {
            if let Some(piece) = message[key].as_str() {
                kept.get_or_insert_default().push_str(piece);
            }
        }
        for detail in list(&message["reasoning_details"]) {
            self.read_detail(detail);
        }
        if message["extra_content"].is_object() {
            self.extra_content = message["extra_content"].clone();
        }

        let choice = &reply["choices"][0];
        if choice["error"].is_object() {
            return Err(Failure::reported(choice));
        }
        match text(&choice["finish_reason"]) {
            "" => {}
            "stop" | "tool_calls" | "function_call" => turn.stop = Some(Stop::Complete),
            "length" | "model_length" | "max_tokens" => turn.stop = Some(Stop::Length),
            "content_filter" => turn.stop = Some(Stop::Safety),
            reason @ ("error" | "abort" | "insufficient_system_resource") => {
                let reason = format!("the finish reason is `{reason}`");
                return Err(Failure::abandoned(reason));
            }
            reason => turn.stop_because(Stop::Complete, reason, &Value::Null),
        }
        Ok(())
    }

    fn read_part(&mut self, part: &Value, turn: &mut PartialTurn) {
        let last = self.parts.last_mut();
        let earlier = last.and_then(|last| last.get_mut("thinking"));
        match (text(&part["type"]), earlier) {
            ("text", _) => turn.write(text(&part["text"])),
            ("refusal", _) => self.refusal.push_str(text(&part["refusal"])),
            ("thinking", Some(Value::Array(thoughts))) => {
                thoughts.extend_from_slice(list(&part["thinking"]))
            }
            _ => self.parts.push(part.clone()),
        }
    }

    /// Reads one entry of `reasoning_details`. OpenRouter streams a block's text in pieces under
    /// one index, with its signature on the last.
    fn read_detail(&mut self, detail: &Value) {
        let continues = |last: &&mut Value| {
            ["type", "index"].iter().all(|key| last[key] == detail[key])
                && detail["data"].is_null()
                && text(&last["signature"]).is_empty()
        };
        let Some(last) = self.reasoning_details.last_mut().filter(continues) else {
            return self.reasoning_details.push(detail.clone());
        };
        for (key, value) in detail.as_object().into_iter().flatten() {
            match key.as_str() {
                "text" | "summary" => append(last, key, text(value)),
                _ if value.is_null() => {}
                _ => set(last, key, value.clone()),
            }
        }
    }

    fn begin_call(&mut self, fragment: &Value) {
        let mut call = PartialCall {
            index: fragment["index"].as_u64(),
            ..PartialCall::default()
        };
        call.extend(fragment);
        self.calls.push(call);
    }

    /// The call that `fragment` continues. The index alone does not tell: some servers leave it
    /// out, or give every call index 0.
    fn continued_by(&mut self, fragment: &Value) -> Option<&mut PartialCall> {
        let index = fragment["index"].as_u64();
        let id = non_empty(text(&fragment["id"]));
        let at_index = |call: &PartialCall| index.is_none() || call.index == index;
        let has_id = |call: &PartialCall| at_index(call) && id.is_some_and(|id| call.id == id);
        let position = self.calls.iter().rposition(has_id);
        let position = position.or_else(|| self.calls.iter().rposition(at_index))?;
        let call = self.calls.get_mut(position)?;
        let function = &fragment["function"];
        let is_another = match (text(&fragment["id"]), text(&call.id)) {
            _ if text(&function["name"]).is_empty() => false,
            ("", _) | (_, "") => {
                !arguments_text(&function["arguments"]).is_empty()
                    && serde_json::from_str::<Map<String, Value>>(&call.arguments).is_ok()
            }
            (new, known) => new != known,
        };
        (!is_another).then_some(call)
    }
}

impl PartialCall {
    fn extend(&mut self, fragment: &Value) {
        let function = &fragment["function"];
        if text(&self.id).is_empty() {
            self.id = fragment["id"].clone();
        }
        if text(&self.name).is_empty() {
            self.name = function["name"].clone();
        }
        self.arguments
            .push_str(&arguments_text(&function["arguments"]));
        if fragment["extra_content"].is_object() {
            self.extra_content = fragment["extra_content"].clone();
        }
    }
}

fn count(usage: &Value, turn: &mut PartialTurn) {
    let prompt = number(&usage["prompt_tokens"]);
    let stated = number(&usage["completion_tokens"]);
    // Gemini and xAI count reasoning in the total only.
    let completion = stated.max(number(&usage["total_tokens"]).saturating_sub(prompt));
    let thinking =
        number(&usage["completion_tokens_details"]["reasoning_tokens"]).max(completion - stated);
    let cache = &usage["prompt_tokens_details"];
    let cached = number(&cache["cached_tokens"]).max(number(&usage["prompt_cache_hit_tokens"]));
    let written = number(&cache["cache_write_tokens"]);
    turn.count(prompt, completion, [cached, written, thinking]);
}
