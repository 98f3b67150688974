//! What a model is asked.

use serde_json::Value;
use toolmill_provider::ToolSpec;
use toolmill_trace::{Message, estimate_tokens};

/// The input of one model call.
pub(crate) struct Question<'a> {
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [ToolSpec],
    pub output_schema: Option<&'a Value>,
    pub audience: Audience,
}

impl Question<'_> {
    pub fn estimated_tokens(&self) -> u64 {
        let tools = self.tools.iter().map(|tool| {
            estimate_tokens(&tool.description) + estimate_tokens(&tool.parameters.to_string())
        });
        let calls = self.messages.iter().flat_map(|message| &message.tool_calls);
        let arguments = calls.map(|call| call.arguments.as_str());
        let contents = self.messages.iter().map(|message| message.content.as_str());
        let texts = contents.chain(arguments).chain([self.system]);
        let files = self.messages.iter().flat_map(|message| &message.files);
        let files = files.map(|file| file.estimated_tokens());
        texts.map(estimate_tokens).chain(tools).chain(files).sum()
    }
}

/// The reader of a model's reply.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Audience {
    /// The user. The text is shown as it comes, unless it must first be checked against a schema.
    User,
    /// The hook of this tool call, or the agent's handler.
    Hook(Option<usize>),
    /// The same model later, in the place of the conversation's start.
    Summary,
}
