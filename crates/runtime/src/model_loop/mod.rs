//! Connects the loop of `toolmill_agent` to a run's model and tools.

mod compaction;

use std::borrow::Cow;

use futures_util::future::BoxFuture;
use toolmill_agent::{AgentHost, Conversation, ToolOutput};
use toolmill_provider::ToolSpec;
use toolmill_replay::Behavior;
use toolmill_tool::StageError;
use toolmill_trace::{Attachment, CallRequest, Event, Message};
use toolmill_workspace::OutputSchema;

use crate::context::{ResolvedAgent, RunContext, Toolset};
use crate::model::{Audience, Question, try_model};
use crate::presets::ResolvedModel;
use crate::tool_search::inner_call;
use crate::tools::answer_call;
use compaction::{compact, prompt_size, size_limit};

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
    pub output_schema: Option<&'a OutputSchema>,
}

impl ModelLoop<'_> {
    /// The question that asks for the turn after `history`.
    pub fn question<'a>(&'a self, history: &'a [Message]) -> Question<'a> {
        Question {
            system: self.system,
            messages: history,
            tools: &self.specs,
            output_schema: self.output_schema.map(|output| &output.schema),
            audience: Audience::User,
        }
    }

    /// The turn after `history`, which is compacted first if it is too long for the model.
    async fn next_turn(&self, history: &[Message]) -> Result<Message, String> {
        const MOST_OVERFLOWS: usize = 5;
        let run = self.run;
        let may_compact = run.seam().has(Behavior::CompactConversations);
        let sent = || match run.tracer.compaction() {
            Some(compaction) => Cow::Owned(compaction.apply(history)),
            None => Cow::Borrowed(history),
        };
        let mut messages = sent();
        let limit = size_limit(self).filter(|_| may_compact);
        if let Some(limit) = limit.filter(|limit| prompt_size(self, &messages) > *limit) {
            self.compact(history, limit).await?;
            messages = sent();
        }
        let mut overflows = 0;
        loop {
            let question = self.question(&messages);
            let failure = match try_model(run, self.model, &question, None).await {
                Ok(message) => return Ok(message),
                Err(failure) => failure,
            };
            overflows += 1;
            // The window is smaller than this prompt, by nobody knows how much.
            let limit = prompt_size(self, &messages) * 4 / 5;
            let may_help = failure.is_overflow && may_compact && overflows <= MOST_OVERFLOWS;
            if !may_help || !self.compact(history, limit).await? {
                return Err(failure.noted(run));
            }
            messages = sent();
        }
    }

    /// Compacts the conversation for a prompt of `limit` tokens, and says whether that saved any.
    async fn compact(&self, history: &[Message], limit: u64) -> Result<bool, String> {
        let before = self.run.tracer.compaction().unwrap_or_default();
        let Some(after) = Box::pin(compact(self, history, before, limit)).await? else {
            return Ok(false);
        };
        self.run.notice(after.describe());
        self.run.tracer.emit(Event::Compacted(after));
        Ok(true)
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
        Box::pin(self.next_turn(history))
    }

    fn objection(&self, answer: &str) -> Option<String> {
        let objection = self.output_schema?.checked(answer).err();
        objection.filter(|_| self.run.seam().has(Behavior::CorrectAnswers))
    }

    fn tool<'a>(&'a self, call: &'a CallRequest) -> BoxFuture<'a, Result<ToolOutput, String>> {
        Box::pin(async move {
            let inner = inner_call(self.tools, call);
            let call = inner.as_ref().unwrap_or(call);
            answer_call(self.run, call, self.tools.find(&call.name)).await
        })
    }
}
