//! Internal to Toolmill: the model-and-tool loop.
//!
//! It knows no provider, tool or permission: an [`AgentHost`] supplies those.

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use serde_json::json;
use toolmill_payload::Payload;
use toolmill_secrets::{FieldRules, Redactor};
use toolmill_text::{head, human_bytes};
use toolmill_trace::{Attachment, CallRequest, Event, Message, Role, Tracer};

const CALLS_AT_ONCE: usize = 16;

/// What an agent can reach.
pub trait AgentHost: Sync {
    /// The model's next turn. One that was cut off or refused is an error.
    fn model<'a>(&'a self, history: &'a [Message]) -> BoxFuture<'a, Result<Message, String>>;
    /// Why `answer` does not fit its schema. The model then gets one more turn.
    fn objection(&self, _answer: &str) -> Option<String> {
        None
    }
    /// Runs a tool. An error goes back to the model.
    fn tool<'a>(&'a self, call: &'a CallRequest) -> BoxFuture<'a, Result<ToolOutput, String>>;
}

/// What a model is given of a tool's result.
pub struct ToolOutput {
    /// The result, without the bytes of its files.
    pub result: Payload,
    pub files: Vec<Attachment>,
}

/// One exchange of an agent with its user.
pub struct Conversation<'a> {
    pub host: &'a dyn AgentHost,
    pub tracer: &'a Tracer,
    pub max_turns: u32,
    /// Whether the calls of a turn run one after another, in the order in which the model wrote them.
    pub calls_in_order: bool,
    /// How many bytes of one tool result the model is shown.
    pub result_size: u64,
    /// Hides secrets in the tool results that the model is shown.
    pub result_redactor: Redactor,
}

impl Conversation<'_> {
    /// Lets the model call tools until it answers the user's `input` in words.
    pub async fn answer(self, input: Message) -> Result<String, String> {
        let mut history = self.tracer.history();
        for message in closing_messages(&history) {
            self.add(&mut history, message);
        }
        self.add(&mut history, input);
        let (mut turns_left, mut is_corrected) = (self.max_turns, false);
        while turns_left > 0 {
            let mut message = self.host.model(&history).await?;
            name_calls(&mut message.tool_calls, history.len());
            let text = message.content.clone();
            let calls = message.tool_calls.clone();
            self.add(&mut history, message);
            if calls.is_empty() {
                match self.host.objection(&text).filter(|_| !is_corrected) {
                    Some(objection) => self.add(&mut history, Message::correction(&objection)),
                    None => return Ok(text),
                }
                is_corrected = true;
                continue;
            }
            turns_left -= 1;
            // No model would read the results of the last turn's calls, so they do not run.
            if turns_left > 0 {
                let pending: Vec<_> = calls.iter().map(|call| self.result_of(call)).collect();
                let at_once = if self.calls_in_order {
                    1
                } else {
                    CALLS_AT_ONCE
                };
                let mut results = stream::iter(pending).buffered(at_once);
                while let Some(result) = results.next().await {
                    self.add(&mut history, result);
                }
            } else {
                let redactor = self.tracer.redactor();
                for call in calls {
                    redactor.learn(&call.arguments.into(), &FieldRules::default());
                }
            }
        }
        Err(format!(
            "The agent reached its turn limit of {} and was still calling tools. See why in the trace, or raise `max_turns`.",
            self.max_turns
        ))
    }

    async fn result_of(&self, call: &CallRequest) -> Message {
        let outcome = self.host.tool(call).await;
        let is_error = outcome.is_err();
        // Not every wire format can mark a result as an error, so the text says it too.
        let (mut result, files) = match outcome {
            Ok(ToolOutput { result, files }) => (result, files),
            Err(error) => (json!({"error": error}).into(), Vec::new()),
        };
        self.tracer.files().hide_payload(&mut result);
        self.result_redactor.payload(&mut result);
        let text = result.plain_text();
        let text = truncate_result(&text, self.result_size).unwrap_or_else(|| text.into_owned());
        Message::tool_result(call, text, is_error).with_files(files)
    }

    /// Adds `message` to the conversation and the trace.
    ///
    /// A model's own words are redacted too: its server may echo a key, and a fallback is another's.
    /// A credential that the user or the model wrote stays in the conversation, and is hidden in the trace.
    fn add(&self, history: &mut Vec<Message>, mut message: Message) {
        message.redact(&self.tracer.redactor().configured());
        self.tracer.emit(Event::Message(message.clone()));
        history.push(message);
    }
}

/// What ends an exchange that stopped among its tool calls. Providers refuse a call with no result.
pub fn closing_messages(history: &[Message]) -> Vec<Message> {
    let mut newest_first = history.iter().rev().enumerate();
    let last_turn = newest_first.find(|(_, message)| message.role == Role::Assistant);
    let Some((answered, turn)) = last_turn.filter(|(_, turn)| !turn.tool_calls.is_empty()) else {
        return Vec::new();
    };
    let unknown = json!({"error": "The run stopped without this call's result. It may or may not have taken effect."});
    let open = turn.tool_calls.iter().skip(answered);
    open.map(|call| Message::tool_result(call, unknown.to_string(), true))
        .chain([Message::assistant(
            "[Stopped before answering.]",
            Vec::new(),
        )])
        .collect()
}

/// The start of a tool's result with a notice, if the whole is more than a model is shown.
pub fn truncate_result(text: &str, max_bytes: u64) -> Option<String> {
    (text.len() as u64 > max_bytes).then(|| {
        format!(
            "{}\n[Cut: the result has {}, and only the first {} are shown. Ask for less, if the tool allows it.]",
            head(text, max_bytes as usize),
            human_bytes(text.len() as u64),
            human_bytes(max_bytes),
        )
    })
}

/// Gives each call an id of its own, since some servers leave ids out or repeat them.
fn name_calls(calls: &mut [CallRequest], position: usize) {
    for index in 0..calls.len() {
        let id = &calls[index].id;
        if id.is_empty() || calls[..index].iter().any(|earlier| earlier.id == *id) {
            calls[index].id = format!("call_{position}_{index}");
        }
    }
}
