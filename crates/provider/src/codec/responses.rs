//! OpenAI Responses, with nothing stored at the provider.

use serde_json::{Map, Value, json};
use toolmill_trace::{Attachment, Message, Role, Stop};

use super::{
    Decoder, PartialTurn, Prompt, arguments_text, compact, list, non_empty, number, set, text,
};
use crate::failure::Failure;
use crate::family::{Version, version};
use crate::files::{RequestFiles, pdf_name};
use crate::schema;

/// The first GPT that caches a prefix only up to a breakpoint, which `instructions` cannot hold.
const FIRST_WITH_BREAKPOINTS: Version = (5, 6);

pub(super) fn encode(prompt: &Prompt<'_>) -> Value {
    let request = prompt.request;
    let sampling = request.sampling;
    let content = |message: &Message| prompt.content(message, text_part, file_part);
    let items = |message: &Message| match message.role {
        Role::User => vec![json!({"role": "user", "content": content(message)})],
        Role::Assistant => assistant(prompt, message),
        Role::Tool => vec![json!({
            "type": "function_call_output",
            "call_id": message.tool_call_id,
            "output": content(message),
        })],
    };
    let input = request.messages.iter().flat_map(items);
    let system = prompt.system();
    // A name with no number, such as gpt-oss, is an open model on some other server.
    let has_breakpoints = version(request.model, "gpt-")
        .is_some_and(|version| version >= FIRST_WITH_BREAKPOINTS && version.0 < 20);
    let leading = non_empty(&system).filter(|_| has_breakpoints).map(|system| {
        let breakpoint = (!sampling.skips_cache).then(|| json!({"mode": "explicit"}));
        let part = json!({"type": "input_text", "text": system, "prompt_cache_breakpoint": breakpoint});
        json!({"role": "system", "content": [compact(part)]})
    });
    compact(json!({
        "model": request.model,
        "instructions": non_empty(&system).filter(|_| !has_breakpoints),
        "input": leading.into_iter().chain(input).collect::<Value>(),
        "tools": prompt.tools(|tool| json!({
            "type": "function",
            "name": tool.name,
            "description": tool.spec.description,
            "parameters": tool.schema,
            // Left out, the server may make every optional argument required.
            "strict": false,
        })),
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "max_output_tokens": sampling.max_output_tokens,
        "reasoning": compact(json!({"effort": sampling.reasoning_effort})),
        "text": prompt.output_schema().map(|schema| json!({"format": {
            "type": "json_schema",
            "name": "answer",
            "schema": schema,
            "strict": schema::is_strict(schema),
        }})),
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "stream": prompt.stream,
    }))
}

fn text_part(text: String) -> Value {
    json!({"type": "input_text", "text": text})
}

fn file_part(files: &RequestFiles<'_>, file: &Attachment) -> Value {
    let url = files.data_url(file);
    if file.is_pdf() {
        json!({"type": "input_file", "filename": pdf_name(file), "file_data": url})
    } else {
        json!({"type": "input_image", "image_url": url, "detail": "auto"})
    }
}

pub(super) fn work_around(body: &mut Map<String, Value>, complaint: &str) -> Option<&'static str> {
    let complaint = complaint.to_lowercase();
    let names_it = complaint.contains("encrypted content is not supported")
        || complaint.contains("reasoning.encrypted_content");
    if names_it && body.shift_remove("include").is_some() {
        return Some("sent again without asking for encrypted reasoning, which this model lacks");
    }
    // Only the organisation that reasoning was encrypted for can send it back.
    let items = body.get_mut("input")?.as_array_mut()?;
    let is_reasoning = |item: &Value| item["type"] == "reasoning";
    if !complaint.contains("encrypted content") || !items.iter().any(is_reasoning) {
        return None;
    }
    items.retain(|item| !is_reasoning(item));
    // An item's id would tie it to the reasoning that is gone.
    for item in items.iter_mut().filter_map(Value::as_object_mut) {
        item.shift_remove("id");
    }
    Some("sent again without the earlier reasoning, which the provider could not decrypt")
}

fn assistant(prompt: &Prompt<'_>, message: &Message) -> Vec<Value> {
    let mut items = match (prompt.native(message), non_empty(&message.content)) {
        (Some(native), _) => list(native).to_vec(),
        (None, Some(text)) => {
            vec![json!({"type": "message", "role": "assistant", "content": text})]
        }
        (None, None) => Vec::new(),
    };
    let is_call = |item: &Value| item["type"] == "function_call";
    prompt.write_calls(message, &mut items, is_call, |item, call| {
        set(item, "type", "function_call");
        set(item, "call_id", call.id);
        set(item, "name", call.name);
        set(item, "arguments", call.arguments_text);
    });
    // Reasoning is refused without the item that it led to.
    while items.pop_if(|item| item["type"] == "reasoning").is_some() {}
    items
}

#[derive(Default)]
pub(super) struct ResponsesDecoder {
    /// Finished items with their positions, since they may finish out of order.
    items: Vec<(u64, Value)>,
    /// Whether the message that is being streamed is commentary.
    is_commenting: bool,
}

impl Decoder for ResponsesDecoder {
    fn event(&mut self, event: &Value, turn: &mut PartialTurn) -> Result<(), Failure> {
        match text(&event["type"]) {
            "response.output_item.added" => self.is_commenting = is_commentary(&event["item"]),
            "response.output_text.delta" if !self.is_commenting => {
                turn.write(text(&event["delta"]))
            }
            "response.output_item.done" => {
                self.items
                    .push((number(&event["output_index"]), event["item"].clone()));
            }
            kind @ ("response.completed" | "response.incomplete" | "response.failed") => {
                let response = &event["response"];
                let status = response["status"].as_str();
                let status = status.or(kind.strip_prefix("response."));
                turn.is_closed = true;
                return self.end(response, status.unwrap_or_default(), turn);
            }
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, reply: &Value, turn: &mut PartialTurn) -> Result<(), Failure> {
        if !reply["output"].is_array() {
            return Ok(());
        }
        let status = reply["status"].as_str().unwrap_or("completed");
        self.end(reply, status, turn)
    }

    fn finish(&mut self, turn: &mut PartialTurn) {
        self.items.sort_by_key(|(position, _)| *position);
        let items: Vec<Value> = self.items.drain(..).map(|(_, item)| item).collect();
        let mut answer = String::new();
        let mut is_plain = true;
        // Commentary says what the model is about to do, so it is the text only of a turn with no answer.
        let is_answer = |item: &Value| item["type"] == "message" && !is_commentary(item);
        let has_answer = items.iter().any(is_answer);
        for item in &items {
            match text(&item["type"]) {
                "message" => {
                    is_plain &= item["phase"].is_null();
                    for part in list(&item["content"]) {
                        if !(has_answer && is_commentary(item)) {
                            answer.push_str(text(&part["text"]));
                        }
                        turn.refuse(text(&part["refusal"]));
                    }
                }
                "function_call" => {
                    let arguments = arguments_text(&item["arguments"]);
                    turn.call(&item["call_id"], &item["name"], arguments);
                }
                _ => is_plain = false,
            }
        }
        // Some servers send only deltas, and some only items.
        match answer.strip_prefix(&turn.text) {
            Some(rest) => turn.write(rest),
            None if answer.is_empty() => {}
            None => turn.text = answer,
        }
        turn.native = (!is_plain).then(|| items.into());
    }
}

fn is_commentary(item: &Value) -> bool {
    item["phase"] == "commentary"
}

impl ResponsesDecoder {
    fn end(
        &mut self,
        response: &Value,
        status: &str,
        turn: &mut PartialTurn,
    ) -> Result<(), Failure> {
        let usage = &response["usage"];
        let cache = &usage["input_tokens_details"];
        let prompt = number(&usage["input_tokens"]);
        let completion = number(&usage["output_tokens"]);
        let cached = number(&cache["cached_tokens"]);
        let written = number(&cache["cache_write_tokens"]);
        let thinking = number(&usage["output_tokens_details"]["reasoning_tokens"]);
        turn.count(prompt, completion, [cached, written, thinking]);
        let output = list(&response["output"]);
        if output.len() > self.items.len() {
            self.items = (0..).zip(output.iter().cloned()).collect();
        }
        match (status, text(&response["incomplete_details"]["reason"])) {
            _ if response["error"].is_object() => return Err(Failure::reported(response)),
            ("completed", _) => turn.stop = Some(Stop::Complete),
            ("incomplete", "content_filter") => turn.stop = Some(Stop::Safety),
            ("incomplete", "max_output_tokens" | "") => turn.stop = Some(Stop::Length),
            ("incomplete", reason) => turn.stop_because(Stop::Length, reason, &Value::Null),
            _ => return Err(Failure::abandoned(format!("the status is `{status}`"))),
        }
        Ok(())
    }
}
