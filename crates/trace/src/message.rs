//! A conversation, in no provider's format.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Attachment, Compaction};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub role: Role,
    pub content: String,
    /// The images and documents that come with a user's message or a tool's result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Attachment>,
    /// What an assistant asks to run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<CallRequest>,
    /// The call that a tool message answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// The tool that a tool message comes from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Native>,
    /// Present if the conversation was compacted after this message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compaction: Option<Box<Compaction>>,
}

/// Parts of an assistant's turn that its provider wants back unchanged, such as signed reasoning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Native {
    /// The wire format that understands `value`.
    pub format: String,
    pub value: Value,
}

/// A model's request to run a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallRequest {
    /// Empty where the provider gave none; the agent loop then makes one up.
    pub id: String,
    pub name: String,
    /// The arguments as the model wrote them, which need not be valid JSON.
    pub arguments: String,
}

impl CallRequest {
    /// The arguments as an object, or why they are not one. No text at all means no arguments.
    pub fn parsed_arguments(&self) -> Result<serde_json::Map<String, Value>, String> {
        if self.arguments.trim().is_empty() {
            return Ok(serde_json::Map::new());
        }
        match serde_json::from_str(&self.arguments) {
            Ok(Value::Object(arguments)) => Ok(arguments),
            Ok(Value::Null) => Ok(serde_json::Map::new()),
            Ok(_) => Err("The arguments are not a JSON object".to_owned()),
            Err(error) => Err(format!("The arguments are not valid JSON ({error})")),
        }
    }
}

/// Why a model stopped writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// It finished, with an answer or with tool calls.
    Complete,
    Length,
    Refusal,
    Safety,
}

/// How a [`Message::correction`] starts. Recordings match on it.
const CORRECTION: &str = "Your answer does not fit the JSON Schema that it must follow:";

impl Message {
    /// What tm says in the user's place to an answer that does not fit its schema.
    pub fn correction(objection: &str) -> Self {
        Self::user(format!(
            "{CORRECTION} {objection}. Answer again, with only the corrected JSON."
        ))
    }

    /// Whether the user said it, so that it opens an exchange.
    pub fn is_request(&self) -> bool {
        self.role == Role::User && !self.content.starts_with(CORRECTION)
    }

    fn new(role: Role, content: String) -> Self {
        Self {
            role,
            content,
            ..Self::default()
        }
    }

    pub fn user(content: impl Into<String>) -> Self {
        Self::new(Role::User, content.into())
    }

    /// This message, with `files` attached.
    pub fn with_files(self, files: Vec<Attachment>) -> Self {
        Self { files, ..self }
    }

    /// Its text, and then a line for each file, which tells a model its reference and whether it is shown.
    pub fn labelled_text(&self, shows_files: bool) -> String {
        let labels = self.files.iter();
        let labels = labels.map(|file| file.label(shows_files && !file.withheld));
        let text = Some(self.content.clone()).filter(|text| !text.is_empty());
        Vec::from_iter(text.into_iter().chain(labels)).join("\n")
    }

    pub fn assistant(content: impl Into<String>, tool_calls: Vec<CallRequest>) -> Self {
        Self {
            tool_calls,
            ..Self::new(Role::Assistant, content.into())
        }
    }

    pub fn tool_result(call: &CallRequest, content: String, is_error: bool) -> Self {
        Self {
            tool_call_id: Some(call.id.clone()),
            tool: Some(call.name.clone()),
            is_error,
            ..Self::new(Role::Tool, content)
        }
    }
}
