//! What was said in a run, as the JSON that the GenAI conventions define.

use serde_json::{Value, json};
use toolmill_trace::{CallRequest, Compaction, Message, Role, Run, Stop, Turn};

/// The limit on one text. Collectors refuse large requests, and the stored trace has the rest.
const MAX_CHARACTERS: usize = 16_384;

pub(crate) fn bounded(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

pub(crate) fn json(value: &Value) -> String {
    bounded(&value.to_string())
}

pub(crate) fn instructions(run: &Run) -> Option<String> {
    let prompt = run.system_prompt.as_ref().filter(|text| !text.is_empty())?;
    Some(json!(parts(prompt, &[])).to_string())
}

pub(crate) fn question(text: &str) -> String {
    json!([{"role": "user", "parts": parts(text, &[])}]).to_string()
}

pub(crate) fn answer(text: &str) -> String {
    reply(parts(text, &[]), "stop")
}

pub(crate) fn output(turn: &Turn) -> Option<String> {
    finish_reason(turn).map(|reason| reply(parts(&turn.text, &turn.tool_calls), reason))
}

pub(crate) fn finish_reason(turn: &Turn) -> Option<&'static str> {
    Some(match turn.stop? {
        Stop::Complete if turn.tool_calls.is_empty() => "stop",
        Stop::Complete => "tool_call",
        Stop::Length => "length",
        Stop::Refusal | Stop::Safety => "content_filter",
    })
}

/// The conversation up to the answer of the run's turn `index`.
pub(crate) fn input(run: &Run, index: usize) -> Option<String> {
    if let Some(text) = &run.turns[index].question {
        return Some(question(text));
    }
    // Counted from the end, since the history may begin with earlier runs.
    let is_answered = |turn: &&Turn| turn.question.is_none() && turn.error.is_none();
    let answers_since = run.turns[index..].iter().filter(is_answered).count();
    let history = &run.history;
    let mut answers = (0..history.len()).filter(|&at| history[at].role == Role::Assistant);
    let end = match answers_since.checked_sub(1) {
        Some(later) => answers.nth_back(later)?,
        None => history.len(),
    };
    let sent = Compaction::applied(&history[..end]);
    (end > 0).then(|| Value::from_iter(sent.iter().map(message)).to_string())
}

fn message(message: &Message) -> Value {
    let parts = match message.role {
        Role::Tool => vec![json!({
            "type": "tool_call_response",
            "id": message.tool_call_id,
            "response": bounded(&message.content),
        })],
        Role::User | Role::Assistant => parts(&message.content, &message.tool_calls),
    };
    json!({"role": message.role, "parts": parts})
}

fn reply(parts: Vec<Value>, reason: &str) -> String {
    json!([{"role": "assistant", "parts": parts, "finish_reason": reason}]).to_string()
}

fn parts(text: &str, calls: &[CallRequest]) -> Vec<Value> {
    let text = (!text.is_empty()).then(|| json!({"type": "text", "content": bounded(text)}));
    let calls = calls.iter().map(|call| {
        let written = bounded(&call.arguments);
        let arguments = serde_json::from_str(&written).unwrap_or(Value::String(written));
        json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments})
    });
    text.into_iter().chain(calls).collect()
}
