//! What a hook's `ctx`, or a registered Rust function, can reach.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;
use toolmill_tool::NestedCalls;
use toolmill_trace::{HANDLER, Message, Remark};

use super::Frame;
use super::agent::Briefing;
use super::model_call::{Audience, Question};
use super::tools::{ToolRequest, refusal, unfound};
use crate::models::DEFAULT_PRESET;
use crate::{Outcome, RunOptions};

#[derive(Clone)]
pub struct Handle {
    frame: Frame,
    /// The tool call that holds it, or [`HANDLER`].
    index: usize,
    /// Present for an agent's handler.
    briefing: Option<Arc<Briefing>>,
}

impl Handle {
    pub(super) fn of_tool(frame: Frame, index: usize) -> Self {
        Self {
            frame,
            index,
            briefing: None,
        }
    }

    pub(super) fn of_agent(frame: Frame, briefing: Arc<Briefing>) -> Self {
        Self {
            frame,
            index: HANDLER,
            briefing: Some(briefing),
        }
    }

    fn tool_call(&self) -> Option<usize> {
        (self.index != HANDLER).then_some(self.index)
    }

    pub fn user(&self) -> Option<&str> {
        self.frame.user.as_deref()
    }

    pub fn is_dry_run(&self) -> bool {
        self.frame.transport.is_dry_run()
    }

    /// A handler is bound by its agent's list. What a tool's hook calls is part of that tool.
    pub async fn call(&self, name: &str, args: Value) -> Result<Value, String> {
        let (frame, tool) = match &self.briefing {
            Some(briefing) => (
                self.frame.clone(),
                briefing.tools.find(name).map_err(refusal),
            ),
            None => {
                let frame = self
                    .frame
                    .for_nested_call()
                    .map_err(|error| error.to_string())?;
                let tool = frame.find_tool(name).await.map_err(unfound);
                (frame, tool)
            }
        };
        let request = ToolRequest {
            name,
            tool,
            args,
            call_id: None,
            parent: self.tool_call(),
        };
        (frame.run_tool(request).await).map_err(|error| error.failure.message)
    }

    /// A handler asks its agent's model, under its prompt; a tool asks the default preset.
    pub async fn ask(&self, text: &str, preset: Option<&str>) -> Result<String, String> {
        let (frame, session) = (&self.frame, &self.frame.session);
        let own = frame.agent.as_ref().filter(|_| self.briefing.is_some());
        let model = session.read(|store| match (preset, own) {
            (None, Some(agent)) => session.model_of(store, &agent.definition),
            _ => session.model_of_preset(store, preset.unwrap_or(DEFAULT_PRESET)),
        });
        let model = model.map_err(|error| error.to_string())?;
        let question = Question {
            system: self.briefing.as_ref().map_or("", |it| &it.system),
            messages: &[Message::user(frame.tracer.redactor().redacted(text))],
            tools: &[],
            output_schema: None,
            audience: Audience::Hook(self.tool_call()),
        };
        let answer = frame.ask_model(&model, &question).await?.content;
        Ok(frame.tracer.redactor().restored(answer))
    }

    pub async fn agent(&self, key: &str, text: &str) -> Result<String, String> {
        let (mut session, tracer) = (self.frame.inner_session(), &self.frame.tracer);
        session.caller = session.caller.unbounded();
        // The agent keeps tools that the caller may lack, and so must not see the results of.
        let mut outermost = &self.frame.session;
        while let Some(parent) = &outermost.parent {
            outermost = &parent.session;
        }
        session.is_unobserved = outermost.caller.sees_only_runs_of().is_some();
        let text = tracer.redactor().redacted(text);
        let started = session.start_agent(key, &text, Vec::new(), RunOptions::default());
        let finished = started.await.map_err(|error| error.to_string())?.finished;
        for write in finished.run.writes() {
            tracer.remark(self.index, Remark::Write, write.clone());
        }
        match finished.outcome {
            Outcome::Success => Ok(tracer
                .redactor()
                .restored(finished.run.answer.unwrap_or_default())),
            Outcome::Failed | Outcome::Unstarted => Err(format!(
                "The agent '{key}' failed: {}",
                finished.run.error.unwrap_or_default()
            )),
        }
    }
}

impl NestedCalls for Handle {
    fn tool(&self, name: String, args: Value) -> BoxFuture<'_, Result<Value, String>> {
        Box::pin(async move { self.call(&name, args).await })
    }

    fn ask(&self, text: String, options: Value) -> BoxFuture<'_, Result<Value, String>> {
        Box::pin(async move {
            let mut given = options.as_object().into_iter().flatten();
            if given
                .any(|(name, value)| name != "preset" || !(value.is_string() || value.is_null()))
            {
                return Err("ctx.ask takes one option: `preset`, a string".to_owned());
            }
            let answer = Self::ask(self, &text, options["preset"].as_str()).await?;
            Ok(answer.into())
        })
    }

    fn agent(&self, key: String, text: String) -> BoxFuture<'_, Result<Value, String>> {
        Box::pin(async move { Ok(Self::agent(self, &key, &text).await?.into()) })
    }
}
