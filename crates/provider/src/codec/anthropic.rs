//! Anthropic Messages.

mod thinking;

use serde_json::{Map, Value, json};
use toolmill_secrets::has_reference;
use toolmill_trace::{Attachment, Message, Role, Stop};

use super::{
    Decoder, PartialTurn, Prompt, add_turn, append, arguments_text, compact, list, mark_for_cache,
    non_empty, number, set, text, text_block,
};
use crate::failure::Failure;
use crate::files::RequestFiles;
use crate::names::NameRules;
use crate::schema;
use thinking::Thinking;

pub(super) fn encode(prompt: &Prompt<'_>) -> Value {
    let request = prompt.request;
    let sampling = request.sampling;
    let mut turns = Vec::new();
    for message in request.messages {
        let (role, blocks) = match message.role {
            Role::User => ("user", user(prompt, message)),
            Role::Assistant => ("assistant", assistant(prompt, message)),
            Role::Tool => ("user", vec![result(prompt, message)]),
        };
        add_turn(&mut turns, role, blocks);
    }
    let messages = turns.into_iter().map(|(role, mut blocks)| {
        if role == "user" {
            blocks.sort_by_key(|block| block["type"] != "tool_result");
        }
        json!({"role": role, "content": blocks})
    });
    let thinking = Thinking::of(request);
    let mut body = compact(json!({
        "model": request.model,
        "max_tokens": thinking.max_tokens,
        "system": non_empty(&prompt.system()),
        "messages": messages.collect::<Value>(),
        "tools": prompt.tools(|tool| json!({
            "name": tool.name,
            "description": tool.spec.description,
            "input_schema": tool.schema,
        })),
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "thinking": thinking.setting,
        "output_config": compact(json!({
            "effort": thinking.effort,
            "format": prompt.output_schema().map(|schema| json!({
                "type": "json_schema",
                "schema": schema::for_anthropic_answer(schema),
            })),
        })),
        "stream": prompt.stream,
    }));
    if !sampling.skips_cache {
        // The tools come before the system prompt, so one mark covers both.
        let has_system = !body["system"].is_null();
        let shared = if has_system { "system" } else { "tools" };
        body.get_mut(shared).into_iter().for_each(mark_for_cache);
        prompt.mark_conversation(&mut body);
    }
    body
}

/// Changes a refused request, and says how. A thinking block's signature covers the system prompt
/// and the tools, so editing an agent would otherwise end its chats.
pub(super) fn work_around(body: &mut Map<String, Value>, complaint: &str) -> Option<&'static str> {
    if !complaint.contains("signature") || !complaint.contains("thinking") {
        return thinking::work_around(body, complaint);
    }
    let is_thinking =
        |block: &Value| matches!(text(&block["type"]), "thinking" | "redacted_thinking");
    let messages = body.get_mut("messages")?.as_array_mut()?;
    let mut had_thinking = false;
    messages.retain_mut(|message| {
        if let Some(Value::Array(blocks)) = message.get_mut("content") {
            had_thinking |= blocks.iter().any(is_thinking);
            blocks.retain(|block| !is_thinking(block));
        }
        !list(&message["content"]).is_empty()
    });
    had_thinking.then_some("sent again without the earlier thinking, whose signature was refused")
}

fn user(prompt: &Prompt<'_>, message: &Message) -> Vec<Value> {
    let files = &prompt.files;
    let blocks = files.of(message).map(|file| file_block(files, file));
    blocks.chain([text_block(files.text(message))]).collect()
}

fn file_block(files: &RequestFiles<'_>, file: &Attachment) -> Value {
    json!({
        "type": if file.is_pdf() { "document" } else { "image" },
        "source": {"type": "base64", "media_type": file.content_type, "data": files.base64(file)},
    })
}

fn assistant(prompt: &Prompt<'_>, message: &Message) -> Vec<Value> {
    let mut blocks = match prompt.native(message) {
        Some(native) => list(native).to_vec(),
        None => vec![text_block(message.content.clone())],
    };
    let is_call = |block: &Value| block["type"] == "tool_use";
    prompt.write_calls(message, &mut blocks, is_call, |block, call| {
        set(block, "type", "tool_use");
        // Other providers' ids may hold characters that are refused here.
        set(block, "id", NameRules::PLAIN.fit(call.id));
        set(block, "name", call.name);
        set(block, "input", call.arguments);
    });
    // Models write blank text blocks that the API then refuses to take back.
    blocks.retain(|block| block["type"] != "text" || !text(&block["text"]).trim().is_empty());
    // A thought that a secret was taken out of no longer fits its signature.
    blocks.retain(|block| !has_reference(&block["thinking"]));
    blocks
}

fn result(prompt: &Prompt<'_>, message: &Message) -> Value {
    compact(json!({
        "type": "tool_result",
        "tool_use_id": NameRules::PLAIN.fit(message.tool_call_id.as_deref().unwrap_or_default()),
        "content": prompt.content(message, text_block, file_block),
        "is_error": message.is_error.then_some(true),
    }))
}

#[derive(Default)]
pub(super) struct AnthropicDecoder {
    blocks: Vec<Block>,
    /// The token counts so far. Each event restates some of them as running totals.
    usage: Map<String, Value>,
}

struct Block {
    index: Option<u64>,
    value: Value,
    streamed_input: String,
}

impl Decoder for AnthropicDecoder {
    fn event(&mut self, event: &Value, turn: &mut PartialTurn) -> Result<(), Failure> {
        let index = event["index"].as_u64();
        match text(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"], turn),
            "content_block_start" => self.begin(index, &event["content_block"], turn),
            "content_block_delta" => self.extend(index, &event["delta"], turn),
            "message_delta" => {
                self.count(&event["usage"], turn);
                read_stop(&event["delta"], turn)?;
            }
            "message_stop" => {
                turn.stop.get_or_insert(Stop::Complete);
                turn.is_closed = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, reply: &Value, turn: &mut PartialTurn) -> Result<(), Failure> {
        self.count(&reply["usage"], turn);
        if let Some(blocks) = reply["content"].as_array() {
            blocks
                .iter()
                .for_each(|block| self.begin(None, block, turn));
            turn.stop = Some(Stop::Complete);
        }
        read_stop(reply, turn)
    }

    fn finish(&mut self, turn: &mut PartialTurn) {
        let mut blocks = Vec::new();
        for block in self.blocks.drain(..) {
            let mut value = block.value;
            let streamed_input = block.streamed_input;
            if value["type"] == "tool_use" {
                let arguments = match streamed_input.trim() {
                    "" => arguments_text(&value["input"]),
                    _ => streamed_input,
                };
                turn.call(&value["id"], &value["name"], arguments);
            } else if let Ok(input) = serde_json::from_str::<Value>(&streamed_input) {
                set(&mut value, "input", input);
            }
            blocks.push(value);
        }
        let is_plain = |block: &Value| matches!(text(&block["type"]), "text" | "tool_use");
        turn.native = (!blocks.iter().all(is_plain)).then(|| blocks.into());
    }
}

impl AnthropicDecoder {
    fn begin(&mut self, index: Option<u64>, block: &Value, turn: &mut PartialTurn) {
        if block["type"] == "text" {
            turn.write(text(&block["text"]));
        }
        self.blocks.push(Block {
            index,
            value: block.clone(),
            streamed_input: String::new(),
        });
    }

    fn extend(&mut self, index: Option<u64>, delta: &Value, turn: &mut PartialTurn) {
        turn.write(text(&delta["text"]));
        let Some(block) = self.blocks.iter_mut().rfind(|block| block.index == index) else {
            return;
        };
        block.streamed_input.push_str(text(&delta["partial_json"]));
        for key in ["text", "thinking", "signature"] {
            if let Some(piece) = delta[key].as_str() {
                append(&mut block.value, key, piece);
            }
        }
    }

    fn count(&mut self, usage: &Value, turn: &mut PartialTurn) {
        let mut stated = usage.as_object().cloned().unwrap_or_default();
        stated.retain(|_, count| !count.is_null());
        self.usage.extend(stated);
        let field = |key: &str| self.usage.get(key).unwrap_or(&Value::Null);
        let cached = number(field("cache_read_input_tokens"));
        let written = number(field("cache_creation_input_tokens"));
        let uncached = number(field("input_tokens"));
        let prompt = uncached.saturating_add(cached).saturating_add(written);
        let completion = number(field("output_tokens"));
        let thinking = number(&field("output_tokens_details")["thinking_tokens"]);
        turn.count(prompt, completion, [cached, written, thinking]);
    }
}

fn read_stop(message: &Value, turn: &mut PartialTurn) -> Result<(), Failure> {
    let explanation = &message["stop_details"]["explanation"];
    match text(&message["stop_reason"]) {
        "" => {}
        "end_turn" | "tool_use" | "stop_sequence" => turn.stop = Some(Stop::Complete),
        "max_tokens" => turn.stop = Some(Stop::Length),
        reason @ ("model_context_window_exceeded" | "pause_turn") => {
            turn.stop_because(Stop::Length, reason, explanation);
        }
        reason @ "refusal" => turn.stop_because(Stop::Refusal, reason, explanation),
        "schema_enforcement_failed" => {
            let reason = "the answer could not be held to its schema";
            return Err(Failure::abandoned(reason));
        }
        reason => turn.stop_because(Stop::Complete, reason, explanation),
    }
    Ok(())
}
