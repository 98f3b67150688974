//! Gemini generateContent.

use serde_json::{Value, json};
use toolmill_trace::{Attachment, Message, Role, Stop};

use super::{
    Decoder, PartialTurn, Prompt, add_turn, append, arguments_text, compact, list, non_empty,
    number, set, text, with_explanation,
};
use crate::failure::Failure;
use crate::family::{Version, version};
use crate::files::caption;

/// What Gemini accepts in place of a signature, on a call that another model made.
const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";

/// The first Gemini that takes files within a function's response. Earlier ones get them after it.
const FIRST_WITH_FILES_IN_RESULTS: Version = (3, 0);

pub(super) fn encode(prompt: &Prompt<'_>) -> Value {
    let request = prompt.request;
    let sampling = request.sampling;
    let declarations = prompt.tools(|tool| {
        json!({
            "name": tool.name,
            "description": tool.spec.description,
            // `parameters` takes only a subset of OpenAPI's schemas.
            "parametersJsonSchema": tool.schema,
        })
    });
    compact(json!({
        "systemInstruction": non_empty(&prompt.system()).map(|system| json!({"parts": [{"text": system}]})),
        "contents": contents(prompt),
        "tools": declarations.map(|all| json!([{"functionDeclarations": all}])),
        "generationConfig": compact(json!({
            "temperature": sampling.temperature,
            "topP": sampling.top_p,
            "maxOutputTokens": sampling.max_output_tokens,
            "thinkingConfig": sampling.reasoning_effort.as_deref().map(|effort| thinking(request.model, effort)),
            "responseMimeType": prompt.output_schema().map(|_| "application/json"),
            "responseJsonSchema": prompt.output_schema(),
        })),
    }))
}

/// The `thinkingConfig` for an effort. Gemini 2 takes a number of tokens, and later models a level.
fn thinking(model: &str, effort: &str) -> Value {
    if !model.contains("gemini-2") {
        return json!({"thinkingLevel": effort.to_uppercase()});
    }
    let budget = match effort {
        "minimal" => 512,
        "low" => 1024,
        "medium" => 8192,
        _ => 24_576,
    };
    json!({"thinkingBudget": budget})
}

fn contents(prompt: &Prompt<'_>) -> Value {
    let mut turns = Vec::new();
    // A result carries an id only if Gemini gave its call one; the others pair by their order.
    let mut given_ids = Vec::new();
    let files = &prompt.files;
    let inline = |file: &Attachment| json!({"inlineData": {"mimeType": file.content_type, "data": files.base64(file)}});
    let nests_files = version(prompt.request.model, "gemini-") >= Some(FIRST_WITH_FILES_IN_RESULTS);
    for message in prompt.request.messages {
        match message.role {
            Role::User => {
                let text = json!({"text": files.text(message)});
                let parts = files.of(message).map(inline).chain([text]);
                add_turn(&mut turns, "user", parts.collect());
            }
            Role::Assistant => {
                let parts = model_parts(prompt, message);
                let ids = parts.iter().map(|part| &part["functionCall"]["id"]);
                given_ids = ids.cloned().collect();
                add_turn(&mut turns, "model", parts);
            }
            Role::Tool => {
                let outcome = if message.is_error { "error" } else { "output" };
                let nested = Vec::from_iter(files.of(message).filter(|_| nests_files).map(inline));
                let response = compact(json!({
                    "id": message.tool_call_id.as_ref().filter(|id| given_ids.iter().any(|given| given == *id)),
                    "name": prompt.toolbox.name_of(message.tool.as_deref().unwrap_or_default()),
                    // As text, because Gemini reads every JSON number as a double.
                    "response": {outcome: files.text(message)},
                    "parts": (!nested.is_empty()).then_some(nested),
                }));
                let mut parts = vec![json!({"functionResponse": response})];
                for file in files.of(message).filter(|_| !nests_files) {
                    parts.extend([json!({"text": caption(file)}), inline(file)]);
                }
                add_turn(&mut turns, "user", parts);
            }
        }
    }
    let content = |(role, mut parts): (_, Vec<Value>)| {
        parts.sort_by_key(|part| part["functionResponse"].is_null());
        json!({"role": role, "parts": parts})
    };
    turns.into_iter().map(content).collect()
}

fn model_parts(prompt: &Prompt<'_>, message: &Message) -> Vec<Value> {
    let mut parts = match prompt.native(message) {
        Some(native) => list(native).to_vec(),
        None => {
            let answer = non_empty(&message.content).map(|text| json!({"text": text}));
            let first_call = json!({"thoughtSignature": FOREIGN_SIGNATURE, "functionCall": {}});
            answer.into_iter().chain([first_call]).collect()
        }
    };
    let is_call = |part: &Value| part["functionCall"].is_object();
    prompt.write_calls(message, &mut parts, is_call, |part, call| {
        let mut function = json!({"name": call.name, "args": call.arguments});
        if !text(&part["functionCall"]["id"]).is_empty() {
            set(&mut function, "id", call.id);
        }
        set(part, "functionCall", function);
    });
    parts
}

#[derive(Default)]
pub(super) struct GeminiDecoder {
    parts: Vec<Value>,
}

impl Decoder for GeminiDecoder {
    fn event(&mut self, event: &Value, turn: &mut PartialTurn) -> Result<(), Failure> {
        count(&event["usageMetadata"], turn);
        let feedback = &event["promptFeedback"];
        if let Some(reason) = feedback["blockReason"].as_str() {
            turn.stop_because(Stop::Safety, reason, &feedback["blockReasonMessage"]);
        }
        let candidate = &event["candidates"][0];
        for part in list(&candidate["content"]["parts"]) {
            if part["thought"] != true {
                turn.write(text(&part["text"]));
            }
            self.keep(part);
        }
        let explanation = &candidate["finishMessage"];
        match text(&candidate["finishReason"]) {
            "" | "FINISH_REASON_UNSPECIFIED" => {}
            "STOP" => turn.stop = Some(Stop::Complete),
            "MAX_TOKENS" | "CONTINUATION" => turn.stop = Some(Stop::Length),
            reason @ ("SAFETY" | "RECITATION" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII"
            | "MODEL_ARMOR" | "IMAGE_SAFETY") => {
                turn.stop_because(Stop::Safety, reason, explanation)
            }
            reason => {
                let reason = with_explanation(reason, explanation);
                return Err(Failure::abandoned(format!("the finish reason is {reason}")));
            }
        }
        Ok(())
    }

    fn whole(&mut self, reply: &Value, turn: &mut PartialTurn) -> Result<(), Failure> {
        self.event(reply, turn)?;
        if reply["candidates"][0]["content"].is_object() {
            turn.stop.get_or_insert(Stop::Complete);
        }
        Ok(())
    }

    fn finish(&mut self, turn: &mut PartialTurn) {
        let calls = self.parts.iter().map(|part| &part["functionCall"]);
        for call in calls.filter(|call| call.is_object()) {
            turn.call(&call["id"], &call["name"], arguments_text(&call["args"]));
        }
        if !self.parts.iter().all(is_unsigned_text) {
            turn.native = Some(std::mem::take(&mut self.parts).into());
        }
    }
}

impl GeminiDecoder {
    /// Joins a stream's pieces of text. A signature must go back on the very part that it came with.
    fn keep(&mut self, part: &Value) {
        match self.parts.last_mut() {
            _ if !is_unsigned_text(part) => self.parts.push(part.clone()),
            _ if text(&part["text"]).is_empty() => {}
            Some(last) if is_unsigned_text(last) && last["thought"] == part["thought"] => {
                append(last, "text", text(&part["text"]));
            }
            _ => self.parts.push(part.clone()),
        }
    }
}

fn is_unsigned_text(part: &Value) -> bool {
    part["text"].is_string() && part["thoughtSignature"].is_null()
}

/// Reads the token counts. Every event restates the totals, and the prompt's may shrink, so the
/// last one counts.
fn count(usage: &Value, turn: &mut PartialTurn) {
    let field = |key: &str| number(&usage[key]);
    let prompt = field("promptTokenCount").saturating_add(field("toolUsePromptTokenCount"));
    let thinking = field("thoughtsTokenCount");
    let completion = field("candidatesTokenCount").saturating_add(thinking);
    if prompt > 0 || completion > 0 {
        let cached = field("cachedContentTokenCount");
        turn.count(prompt, completion, [cached, 0, thinking]);
    }
}
