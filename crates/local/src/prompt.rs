//! What the model is told.
//!
//! Choosing tools and answering have a prompt each. A small model that has been shown the format
//! of calls keeps to it, so the prompt for an answer never shows it.

use serde_json::{Value, json};
use toolmill_provider::ToolSpec;
use toolmill_text::head;
use toolmill_trace::{CallRequest, Message, Role};

use crate::calls::OPENING;
use crate::examples::examples;

/// Chat models are trained with a system turn, and do worse without one.
const DEFAULT_SYSTEM: &str = "You are a helpful assistant.";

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
    /// How many of the first turns are the same in each of an agent's conversations.
    pub preamble_turns: usize,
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
            preamble_turns: 1,
            opening,
        }
    }
}

impl Conversation<'_> {
    /// Asks for a list of calls, which may be empty.
    pub fn for_calls(&self) -> Prompt {
        let mut prompt = Prompt::opening_with(OPENING);
        prompt.say(Speaker::System, self.system.trim());
        prompt.say(Speaker::System, &tool_instructions(self.tools));
        for example in examples(self.tools) {
            prompt.say(Speaker::User, &example.request);
            prompt.say(Speaker::Assistant, &markup(&example.calls));
        }
        prompt.preamble_turns = prompt.turns.len();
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
        let system = Some(self.system.trim()).filter(|system| !system.is_empty());
        prompt.say(Speaker::System, system.unwrap_or(DEFAULT_SYSTEM));
        if let Some(schema) = self.output_schema {
            let schema = spaced(schema);
            let rule = format!("Reply with only JSON that fits this schema: {schema}");
            prompt.say(Speaker::System, &rule);
        }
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
        let shown = head(&message.content, self.result_limit);
        let is_cut = shown.len() < message.content.len();
        let cut = if is_cut {
            "… (the rest is cut off)"
        } else {
            ""
        };
        if message.is_error {
            format!("The call to {tool} failed: {shown}{cut}")
        } else {
            format!("The result of {tool}: {shown}{cut}")
        }
    }
}

/// The tags and the shape of the JSON are those that SmolLM2 was trained on.
fn tool_instructions(tools: &[ToolSpec]) -> String {
    let described = tools.iter().map(|tool| {
        json!({"type": "function", "function": {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
        }})
    });
    format!(
        "You compose function calls. Given the user's message and a set of functions, make the \
         calls that serve it, with arguments taken from what the user wrote. If no function fits \
         the message, or it lacks a required parameter, make no call.\n\n\
         These are the tools:\n<tools>{}</tools>\n\n\
         Write nothing but a list of calls in the format below. When no function call is needed, \
         the list must be empty: '[]'.\n\
         <tool_call>[{{\"name\": \"function_name\", \"arguments\": {{\"parameter\": \"value\"}}}}]</tool_call>",
        spaced(&described.collect())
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
fn spaced(value: &Value) -> String {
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
