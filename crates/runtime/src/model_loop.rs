//! Connects the loop of `toolmill_agent` to a run's model and tools.

use futures_util::future::BoxFuture;
use serde_json::Value;
use toolmill_agent::{AgentHost, Conversation, ToolOutput};
use toolmill_provider::ToolSpec;
use toolmill_tool::StageError;
use toolmill_trace::{Attachment, CallRequest, Message};

use crate::context::{ResolvedAgent, RunContext, Toolset};
use crate::model::{Audience, Question, ask_model};
use crate::presets::ResolvedModel;
use crate::tools::answer_call;

/// An agent with its model, prompt and tools, ready to answer a message.
pub(crate) struct ModelLoop<'a> {
    pub run: &'a RunContext,
    pub agent: &'a ResolvedAgent,
    pub model: &'a ResolvedModel,
    pub system: &'a str,
    pub input: &'a str,
    /// The files that come with `input`.
    pub files: &'a [Attachment],
    pub tools: &'a Toolset,
    /// The tools as the model is offered them.
    pub specs: Vec<ToolSpec>,
    pub output_schema: Option<&'a Value>,
}

impl ModelLoop<'_> {
    /// The question that asks for the turn after `history`.
    pub fn question<'a>(&'a self, history: &'a [Message]) -> Question<'a> {
        Question {
            system: self.system,
            messages: history,
            tools: &self.specs,
            output_schema: self.output_schema,
            audience: Audience::User,
        }
    }

    /// Takes turns until the model answers. `host` is this loop, or a CLI that wraps it.
    pub async fn answer(&self, host: &dyn AgentHost, max_turns: u32) -> Result<String, StageError> {
        let conversation = Conversation {
            host,
            tracer: &self.run.tracer,
            max_turns,
            calls_in_order: self.run.doubles.as_ref().is_some_and(|it| it.needs_order()),
            result_size: self.run.cx.settings().limits.tool_result_size,
            result_redactor: self.run.seam().redactor_for_models(),
        };
        conversation
            .answer(Message::user(self.input).with_files(self.files.to_vec()))
            .await
            .map_err(StageError::Failed)
    }
}

impl AgentHost for ModelLoop<'_> {
    fn model<'a>(&'a self, history: &'a [Message]) -> BoxFuture<'a, Result<Message, String>> {
        Box::pin(
            async move { ask_model(self.run, self.model, &self.question(history), None).await },
        )
    }

    fn tool<'a>(&'a self, call: &'a CallRequest) -> BoxFuture<'a, Result<ToolOutput, String>> {
        answer_call(self.run, call, self.tools.find(&call.name))
    }
}
