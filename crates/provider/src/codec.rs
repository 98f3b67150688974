//! What the four codecs share. A codec knows no URL and no key.
//!
//! Replies are read as loose JSON, because every compatible server departs from its format a little
//! and each format keeps gaining fields.

mod anthropic;
mod chat;
mod fallbacks;
mod gemini;
mod responses;

use std::borrow::Cow;

use serde_json::{Map, Value, json};
use toolmill_trace::{Attachment, CallRequest, Message, Native, Stop, Usage};

use crate::failure::Failure;
use crate::files::RequestFiles;
use crate::toolbox::{OfferedTool, SentCall, Toolbox};
use crate::{Format, ModelRequest};
pub(crate) use fallbacks::work_around;

/// All that a request body is made from.
pub(crate) struct Prompt<'a> {
    pub request: ModelRequest<'a>,
    pub toolbox: Toolbox<'a>,
    pub files: RequestFiles<'a>,
    pub format: Format,
    pub provider: &'a str,
    pub stream: bool,
    /// Whether the answer's schema goes into the system prompt, since it cannot be enforced.
    pub describes_schema: bool,
}

/// Reads one reply into a [`PartialTurn`]. A reply that never sets `PartialTurn::stop` is unfinished.
pub(crate) trait Decoder: Send {
    fn event(&mut self, event: &Value, turn: &mut PartialTurn) -> Result<(), Failure>;

    /// Reads a reply that came in one piece.
    fn whole(&mut self, reply: &Value, turn: &mut PartialTurn) -> Result<(), Failure>;

    /// Notes that the stream said `[DONE]`.
    fn done(&mut self, _draft: &mut PartialTurn) {}

    /// Hands over the calls, and what must go back unchanged.
    fn finish(&mut self, turn: &mut PartialTurn);
}

/// The assistant's turn, as far as it has arrived.
#[derive(Default)]
pub(crate) struct PartialTurn {
    text: String,
    /// The text that the listener has not been given yet.
    pub unsent: String,
    calls: Vec<CallRequest>,
    native: Option<Value>,
    pub usage: Usage,
    pub stop: Option<Stop>,
    /// Whether the stream's last event has come.
    pub is_closed: bool,
    pub is_from_ollama: bool,
    pub notes: Vec<String>,
}

pub(crate) fn encode(prompt: &Prompt<'_>) -> Value {
    match prompt.format {
        Format::OpenAiChat => chat::encode(prompt),
        Format::OpenAiResponses => responses::encode(prompt),
        Format::Anthropic => anthropic::encode(prompt),
        Format::Gemini => gemini::encode(prompt),
    }
}

pub(crate) fn decoder(format: Format) -> Box<dyn Decoder> {
    match format {
        Format::OpenAiChat => Box::<chat::ChatDecoder>::default(),
        Format::OpenAiResponses => Box::<responses::ResponsesDecoder>::default(),
        Format::Anthropic => Box::<anthropic::AnthropicDecoder>::default(),
        Format::Gemini => Box::<gemini::GeminiDecoder>::default(),
    }
}

impl Prompt<'_> {
    fn system(&self) -> Cow<'_, str> {
        let system = self.request.system;
        match &self.request.sampling.output_schema {
            Some(schema) if self.describes_schema => {
                let rule = "Give your final answer as bare JSON that fits this JSON Schema";
                let both = format!("{system}\n\n{rule}: {schema}");
                both.trim_start().to_owned().into()
            }
            _ => system.into(),
        }
    }

    /// The schema that the provider is asked to enforce.
    fn output_schema(&self) -> Option<&Value> {
        let schema = self.request.sampling.output_schema.as_ref();
        schema.filter(|_| !self.describes_schema)
    }

    /// Asks Anthropic to cache the `messages` of `body`. It looks back only twenty blocks from a
    /// mark, so the place where the call before ended is marked too.
    fn mark_conversation(&self, body: &mut Value) {
        // Writing to the cache costs extra, and nothing follows a single question with no tools.
        if self.request.tools.is_empty() && self.request.messages.len() < 2 {
            return;
        }
        let Some(Value::Array(messages)) = body.get_mut("messages") else {
            return;
        };
        let between_replies = messages.rsplit_mut(|message| message["role"] == "assistant");
        for last in between_replies.filter_map(<[Value]>::last_mut).take(2) {
            mark_for_cache(&mut last["content"]);
        }
    }

    /// The content of a user's message or a tool's result: its text, or with files a list of parts.
    fn content(
        &self,
        message: &Message,
        text_part: fn(String) -> Value,
        file_part: fn(&RequestFiles<'_>, &Attachment) -> Value,
    ) -> Value {
        let text = self.files.text(message);
        let files = self.files.of(message);
        let mut parts = Vec::from_iter(files.map(|file| file_part(&self.files, file)));
        if parts.is_empty() {
            return text.into();
        }
        // Providers advise putting files before the words about them.
        parts.push(text_part(text));
        parts.into()
    }

    /// What `message` keeps for this provider. Another would refuse it, even in the same format.
    fn native<'m>(&self, message: &'m Message) -> Option<&'m Value> {
        let native = message.native.as_ref()?;
        (native.format == self.format.kind() && native.value["provider"] == self.provider)
            .then(|| &native.value["turn"])
    }

    fn calls<'m>(&self, message: &'m Message) -> impl Iterator<Item = SentCall<'m>> {
        let calls = message.tool_calls.iter();
        calls.map(|call| self.toolbox.send(call))
    }

    /// Writes the calls of `message` into `parts`, with `fill`. Each takes the next part that
    /// `is_call` accepts, or else a new one at the end.
    fn write_calls(
        &self,
        message: &Message,
        parts: &mut Vec<Value>,
        is_call: fn(&Value) -> bool,
        fill: fn(&mut Value, SentCall<'_>),
    ) {
        let mut calls = self.calls(message);
        parts.retain_mut(|part| {
            !is_call(part) || calls.next().map(|call| fill(part, call)).is_some()
        });
        for call in calls {
            let mut part = json!({});
            fill(&mut part, call);
            parts.push(part);
        }
    }

    fn tools(&self, declare: impl Fn(&OfferedTool<'_>) -> Value) -> Option<Vec<Value>> {
        let tools = &self.toolbox.tools;
        (!tools.is_empty()).then(|| tools.iter().map(declare).collect())
    }
}

impl PartialTurn {
    fn write(&mut self, text: &str) {
        self.text.push_str(text);
        self.unsent.push_str(text);
    }

    fn call(&mut self, id: &Value, name: &Value, arguments: String) {
        self.calls.push(CallRequest {
            id: text(id).to_owned(),
            name: text(name).to_owned(),
            arguments,
        });
    }

    /// Ends the turn for any but the usual reason, which `Stop` alone would not convey.
    fn stop_because(&mut self, stop: Stop, reason: &str, explanation: &Value) {
        self.stop = Some(stop);
        let reason = with_explanation(reason, explanation);
        self.notes.push(format!("the model stopped for {reason}"));
    }

    fn refuse(&mut self, refusal: &str) {
        if !refusal.is_empty() {
            self.stop = Some(Stop::Refusal);
            self.notes.push(format!("the model refused: {refusal}"));
        }
    }

    /// Sets the counts. `cached`, `written` and `thinking` are parts of the first two.
    fn count(&mut self, prompt: u64, completion: u64, [cached, written, thinking]: [u64; 3]) {
        self.usage = Usage {
            cached_tokens: cached.min(prompt),
            cache_write_tokens: written.min(prompt.saturating_sub(cached)),
            thinking_tokens: thinking.min(completion),
            ..Usage::new(prompt, completion)
        };
    }

    /// The turn as a program's SDK gets it, which may run a call however the turn ended.
    pub fn into_seen_turn(self) -> (Message, Stop) {
        let stop = self.stop.unwrap_or(Stop::Complete);
        (Message::assistant(self.text, self.calls), stop)
    }

    pub fn into_turn(self, prompt: &Prompt<'_>) -> (Message, Stop) {
        let limit = prompt.request.sampling.max_output_tokens.map(u64::from);
        let is_at_limit = limit == Some(self.usage.completion_tokens);
        let stop = match (self.stop, prompt.format) {
            // A turn that used all of its limit was cut off, though llama-server calls it `completed`.
            (Some(Stop::Complete), Format::OpenAiResponses) if is_at_limit => Stop::Length,
            (stop, _) => stop.unwrap_or(Stop::Complete),
        };
        let mut message = Message::assistant(self.text, Vec::new());
        // Half a call must not run, and half a thinking block has no signature to go back with.
        if stop == Stop::Complete {
            let calls = self.calls.into_iter();
            message.tool_calls = calls.map(|call| prompt.toolbox.receive(call)).collect();
            message.native = self.native.map(|turn| Native {
                format: prompt.format.kind().to_owned(),
                value: json!({"provider": prompt.provider, "turn": turn}),
            });
        }
        (message, stop)
    }
}

fn text_block(text: String) -> Value {
    json!({"type": "text", "text": text})
}

/// Puts Anthropic's cache mark on the last of `blocks`. Text becomes one block for that.
fn mark_for_cache(blocks: &mut Value) {
    if !text(blocks).is_empty() {
        *blocks = json!([{"type": "text", "text": blocks}]);
    }
    if let Some(last) = blocks.as_array_mut().and_then(|blocks| blocks.last_mut()) {
        set(last, "cache_control", json!({"type": "ephemeral"}));
    }
}

fn with_explanation(reason: &str, explanation: &Value) -> String {
    match text(explanation) {
        "" => format!("`{reason}`"),
        explanation => format!("`{reason}`: {explanation}"),
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

/// A call's arguments as text. Servers give them as text or as an object, whatever their format
/// says.
fn arguments_text(arguments: &Value) -> String {
    match arguments {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// An object without the fields that are null or empty objects: what is unset is not sent.
fn compact(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null() && !value.as_object().is_some_and(Map::is_empty));
    }
    object
}

/// Sets a field. Indexing would panic where a server sent something else than an object.
fn set(object: &mut Value, key: &str, value: impl Into<Value>) {
    if let Value::Object(fields) = object {
        fields.insert(key.to_owned(), value.into());
    }
}

/// Adds a streamed piece to a text field.
fn append(object: &mut Value, key: &str, piece: &str) {
    match object.get_mut(key) {
        Some(Value::String(text)) => text.push_str(piece),
        _ => set(object, key, piece),
    }
}

/// Adds `parts` to a conversation whose roles must alternate and whose turns cannot be empty.
fn add_turn(turns: &mut Vec<(&'static str, Vec<Value>)>, role: &'static str, parts: Vec<Value>) {
    match turns.last_mut() {
        _ if parts.is_empty() => {}
        Some((last, earlier)) if *last == role => earlier.extend(parts),
        _ => turns.push((role, parts)),
    }
}
