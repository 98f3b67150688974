//! A conversation, and what a ChatML model is told of it.
//!
//! Such a model has a prompt for choosing tools, and another for answering. A small model that has
//! been shown the format of calls keeps to it, so the prompt for an answer never shows it.

use serde_json::{Value, json};
use toolmill_provider::ToolSpec;
use toolmill_text::head;
use toolmill_trace::{CallRequest, Message, Role};

use crate::calls::OPENING;
use crate::examples::examples;

pub const TURN_START: &str = "<|im_start|>";
pub const TURN_END: &str = "<|im_end|>";

/// Chat models are trained with a system turn, and do worse without one.
const DEFAULT_SYSTEM: &str = "You are a helpful assistant.";

/// A part of a prompt, as the tokenizer gets it.
pub enum Piece {
    Text(String),
    /// The spelling of a control token.
    Control(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speaker {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PromptTurn {
    pub speaker: Speaker,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Prompt {
    pub turns: Vec<PromptTurn>,
    /// How the model's turn is begun for it.
    pub opening: &'static str,
}

#[derive(Clone, Copy)]
pub struct Conversation<'a> {
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [ToolSpec],
    /// A JSON Schema for the answer.
    pub output_schema: Option<&'a Value>,
    /// The most bytes that are shown of one tool result.
    pub result_limit: usize,
}

impl Prompt {
    pub fn in_chatml(&self) -> Vec<Piece> {
        let open = |speaker, text: &str| {
            let role = match speaker {
                Speaker::System => "system",
                Speaker::User => "user",
                Speaker::Assistant => "assistant",
            };
            let start = Piece::Control(TURN_START.to_owned());
            [start, Piece::Text(format!("{role}\n{text}"))]
        };
        let mut pieces = Vec::new();
        for turn in &self.turns {
            pieces.extend(open(turn.speaker, &turn.text));
            pieces.push(Piece::Control(TURN_END.to_owned()));
            pieces.push(Piece::Text("\n".to_owned()));
        }
        pieces.extend(open(Speaker::Assistant, self.opening));
        pieces
    }

    /// Adds to the last turn if it has the same speaker, as the model expects turns to alternate.
    fn say(&mut self, speaker: Speaker, text: &str) {
        match self.turns.last_mut() {
            _ if text.is_empty() => {}
            Some(last) if last.speaker == speaker => last.text.extend(["\n\n", text]),
            _ => self.turns.push(PromptTurn {
                speaker,
                text: text.to_owned(),
            }),
        }
    }

    fn opening_with(opening: &'static str) -> Self {
        Self {
            turns: Vec::new(),
            opening,
        }
    }
}

impl Conversation<'_> {
    /// The system prompt, with the rule for an output schema.
    pub fn instructions(&self) -> String {
        let rule = self.output_schema.map(|schema| {
            format!(
                "\n\nReply with only JSON that fits this schema: {}",
                spaced(schema)
            )
        });
        let text = self.system.trim().to_owned() + &rule.unwrap_or_default();
        text.trim_start().to_owned()
    }

    /// A tool's result, cut to the limit.
    pub fn shown(&self, result: &Message) -> String {
        let shown = head(&result.content, self.result_limit);
        if shown.len() < result.content.len() {
            format!("{shown}… (the rest is cut off)")
        } else {
            shown.to_owned()
        }
    }

    /// Asks for a list of calls, which may be empty.
    pub fn for_calls(&self) -> Prompt {
        let mut prompt = Prompt::opening_with(OPENING);
        prompt.say(Speaker::System, self.system.trim());
        prompt.say(Speaker::System, &tool_instructions(self.tools));
        for example in examples(self.tools) {
            prompt.say(Speaker::User, &example.request);
            prompt.say(Speaker::Assistant, &markup(&example.calls));
        }
        for message in self.messages {
            match message.role {
                Role::User => prompt.say(Speaker::User, &message.content),
                Role::Tool => prompt.say(Speaker::User, &self.result(message)),
                Role::Assistant if message.tool_calls.is_empty() => {
                    prompt.say(Speaker::Assistant, &message.content);
                }
                Role::Assistant => prompt.say(Speaker::Assistant, &markup(&message.tool_calls)),
            }
        }
        prompt
    }

    /// Asks for an answer in words.
    pub fn for_words(&self) -> Prompt {
        let mut prompt = Prompt::opening_with("");
        if self.system.trim().is_empty() {
            prompt.say(Speaker::System, DEFAULT_SYSTEM);
        }
        prompt.say(Speaker::System, &self.instructions());
        for exchange in self.messages.chunk_by(|_, next| next.role != Role::User) {
            let in_role = |role| exchange.iter().filter(move |message| message.role == role);
            let results: Vec<_> = in_role(Role::Tool).collect();
            for Message { content, .. } in in_role(Role::User) {
                if results.is_empty() {
                    prompt.say(Speaker::User, content);
                } else {
                    prompt.say(Speaker::User, &format!("I asked: \"{content}\""));
                }
            }
            for result in &results {
                prompt.say(Speaker::User, &self.result(result));
            }
            prompt.say(Speaker::User, self.closing(&results));
            for answer in in_role(Role::Assistant).filter(|turn| turn.tool_calls.is_empty()) {
                prompt.say(Speaker::Assistant, &answer.content);
            }
        }
        prompt
    }

    /// What follows tool results. Given the request again, a small model repeats an order, and
    /// says yes to a question whatever the results hold.
    fn closing(&self, results: &[&Message]) -> &'static str {
        if results.is_empty() {
            ""
        } else if self.output_schema.is_some() {
            "Using this result, answer me in JSON."
        } else if results.iter().all(|result| result.is_error) {
            "Tell me in one plain sentence what went wrong."
        } else {
            "Tell me in one plain sentence what you found out."
        }
    }

    fn result(&self, message: &Message) -> String {
        let tool = message.tool.as_deref().unwrap_or("a tool");
        let shown = self.shown(message);
        if message.is_error {
            format!("The call to {tool} failed: {shown}")
        } else {
            format!("The result of {tool}: {shown}")
        }
    }
}

pub fn definition(tool: &ToolSpec) -> Value {
    json!({"type": "function", "function": {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
    }})
}

/// The tags and the shape of the JSON are those that SmolLM2 was trained on.
fn tool_instructions(tools: &[ToolSpec]) -> String {
    format!(
        "You compose function calls. Given the user's message and a set of functions, make the \
         calls that serve it, with arguments taken from what the user wrote. If no function fits \
         the message, or it lacks a required parameter, make no call.\n\n\
         These are the tools:\n<tools>{}</tools>\n\n\
         Write nothing but a list of calls in the format below. When no function call is needed, \
         the list must be empty: '[]'.\n\
         <tool_call>[{{\"name\": \"function_name\", \"arguments\": {{\"parameter\": \"value\"}}}}]</tool_call>",
        spaced(&tools.iter().map(definition).collect())
    )
}

fn markup(calls: &[CallRequest]) -> String {
    let listed = calls.iter().map(|call| {
        let arguments = call.parsed_arguments().unwrap_or_default();
        json!({"name": call.name, "arguments": arguments})
    });
    format!("{OPENING}>{}</tool_call>", spaced(&listed.collect()))
}

/// JSON with a space after each comma and colon, as in the model's training.
pub fn spaced(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(spaced).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(members) => {
            let member = |(key, item)| format!("{}: {}", json!(key), spaced(item));
            let members: Vec<_> = members.iter().map(member).collect();
            format!("{{{}}}", members.join(", "))
        }
        scalar => scalar.to_string(),
    }
}
