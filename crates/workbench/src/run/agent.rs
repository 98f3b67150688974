//! One run of an agent: the model loop, or its handler.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use serde_json::Value;
use toolmill_agent::{AgentHost, Conversation};
use toolmill_provider::ToolSpec;
use toolmill_replay::Behavior;
use toolmill_text::{elapsed_ms, excerpt, plain_text};
use toolmill_tool::{Call, StageError};
use toolmill_trace::{
    CallRequest, Event, Failure, HANDLER, Message, Run, RunKind, Stage, take_mcp_media, take_media,
};
use toolmill_workspace::{OutputSchema, ProviderKind};

use super::equipment::Toolset;
use super::model_call::{Audience, Question};
use super::tools::{ToolRequest, refusal};
use super::{AgentRun, Callable, Frame, Handle, Venue, new_run, stage_error};
use crate::models::Model;
use crate::profile::{Origin, Profile};
use crate::{Operation, Result, RunOptions, Session};

/// What an agent is told and given in one run.
pub(super) struct Briefing {
    pub system: String,
    pub tools: Toolset,
}

impl Session {
    /// `history` is that of the chat's last run, if there was one.
    pub async fn run_agent(
        &self,
        key: &str,
        input: &str,
        history: Vec<Message>,
        options: RunOptions,
    ) -> Result<AgentRun> {
        self.caller.allow(Operation::RunAgentTest)?;
        self.start_agent(key, input, history, options).await
    }

    pub(super) async fn start_agent(
        &self,
        key: &str,
        input: &str,
        history: Vec<Message>,
        options: RunOptions,
    ) -> Result<AgentRun> {
        let mut agent = self.read(|store| self.profile(store, key))?;
        if let Some(variant) = &self.variant {
            variant.apply(&mut agent.definition);
        }
        let agent = Arc::new(agent);
        agent.require_active()?;
        let mut run = new_run(RunKind::Agent, key);
        run.input = Some(input.to_owned());
        run.history.clone_from(&history);
        let (running, input) = (agent.clone(), input.to_owned());
        let finished = self.record(run, options, Some(agent.clone()), move |frame| {
            Box::pin(async move { frame.answer(&running, &input, history).await.map(Some) })
        });
        Ok(AgentRun {
            finished: finished.await?,
            name: agent.definition.name.clone(),
            source: agent.source(),
            withheld: agent
                .tool_patterns()
                .into_iter()
                .filter(|pattern| !self.caller.may_grant(pattern))
                .collect(),
            is_structured: output_schema(&agent).is_some(),
        })
    }

    /// One question to a preset's model, as a run named `name`.
    pub(crate) async fn consult(
        &self,
        name: &str,
        preset: &str,
        system: &'static str,
        text: String,
        options: RunOptions,
    ) -> Result<Run> {
        let model = self.read(|store| self.model_of_preset(store, preset))?;
        let mut run = new_run(RunKind::Agent, name);
        run.input = Some(text.clone());
        let finished = self.record(run, options, None, move |frame| {
            Box::pin(async move {
                frame.tracer.set_agent(system, model.describe());
                let question = Question {
                    system,
                    messages: &[Message::user(frame.tracer.redactor().redacted(&text))],
                    tools: &[],
                    output_schema: None,
                    audience: Audience::User,
                };
                let reply = frame.ask_model(&model, &question).await;
                Ok(Some(reply.map_err(StageError::Failed)?.content))
            })
        });
        Ok(finished.await?.run)
    }
}

fn output_schema(agent: &Profile) -> Option<&OutputSchema> {
    agent.file()?.output_schema.as_deref()
}

impl Frame {
    async fn answer(
        &self,
        agent: &Profile,
        input: &str,
        history: Vec<Message>,
    ) -> Result<String, StageError> {
        let session = &self.session;
        let model = session.read(|store| session.model_of(store, &agent.definition));
        if let Some(model) = model.as_ref().ok().filter(|_| !self.seam().is_replay()) {
            // This makes its key a known secret before anything is traced. A call reports any error.
            let _ = session.endpoint(model, self.user.as_deref(), self.tracer.redactor());
        }
        self.tracer.redactor().learn(&input.into(), &self.fields);
        let briefing = Arc::new(Briefing {
            tools: self.toolset(agent).await.map_err(stage_error)?,
            system: self.system_prompt(agent).map_err(stage_error)?,
        });
        let described = model.as_ref().map(Model::describe).unwrap_or_default();
        self.tracer.set_agent(&briefing.system, described);
        let handle = Handle::of_agent(self.clone(), briefing.clone());
        let work = handler(self, agent, &handle, input);
        let is_streamed = work.is_none() && output_schema(agent).is_none();
        let answer = match work {
            Some(work) => self
                .handled(agent, input, work)
                .await
                .map_err(StageError::Failed)?,
            None => {
                let model = model.map_err(stage_error)?;
                self.converse(agent, &model, &briefing, input, history)
                    .await?
            }
        };
        let answer = match output_schema(agent) {
            Some(schema) => structured(&answer, schema).map_err(StageError::Failed)?,
            None => answer,
        };
        if !is_streamed {
            let line = answer.strip_suffix('\n').unwrap_or(&answer);
            self.tracer.emit(Event::Text(format!("{line}\n")));
        }
        Ok(answer)
    }

    async fn converse(
        &self,
        agent: &Profile,
        model: &Model,
        briefing: &Briefing,
        input: &str,
        history: Vec<Message>,
    ) -> Result<String, StageError> {
        let is_cli = model.provider.kind == ProviderKind::Cli;
        let is_interactive = is_cli && !matches!(self.session.venue, Venue::Headless);
        if input.trim().is_empty() && !is_interactive {
            return Err(StageError::Input(
                "The message is empty. Pass some text for the agent to answer.".to_owned(),
            ));
        }
        if is_cli {
            return Box::pin(self.converse_with_cli(agent, model, briefing, input, history)).await;
        }
        // What would keep every call from starting is found first, so that it is told as that.
        self.prepare_call(model)
            .inspect_err(|error| self.note_outage(&error.to_string()))
            .map_err(stage_error)?;
        let limits = self.session.workspace.settings().limits;
        let tools = briefing.tools.0.iter();
        let surroundings = Surroundings {
            frame: self,
            model,
            briefing,
            specs: tools.map(|(name, tool)| tool.spec(name)).collect(),
            output_schema: output_schema(agent).map(|it| &it.schema),
        };
        let conversation = Conversation {
            host: &surroundings,
            tracer: &self.tracer,
            history,
            max_turns: agent.definition.max_turns.unwrap_or(limits.max_turns),
            result_size: limits.tool_result_size,
            result_redactor: self.seam().redactor_for_models(),
        };
        conversation.answer(input).await.map_err(StageError::Failed)
    }

    async fn handled(
        &self,
        agent: &Profile,
        input: &str,
        work: BoxFuture<'_, Result<String, String>>,
    ) -> Result<String, String> {
        self.tracer.emit(Event::Message(Message::user(input)));
        let started = Instant::now();
        let mut answer = work.await;
        if let Err(error) = &mut answer {
            self.tell_of_writes(&self.tracer.writes(), error);
        }
        self.tracer.emit(Event::ToolFinished {
            call: HANDLER,
            tool: agent.key.clone(),
            outcome: answer.clone().map(Value::from).map_err(|message| Failure {
                stage: Stage::Handler,
                message,
            }),
            duration_ms: elapsed_ms(started),
        });
        let answer = answer?;
        (self.tracer).emit(Event::Message(Message::assistant(&answer, Vec::new())));
        Ok(answer)
    }
}

/// The agent's own logic, if it has any.
fn handler<'a>(
    frame: &'a Frame,
    agent: &'a Profile,
    handle: &'a Handle,
    input: &'a str,
) -> Option<BoxFuture<'a, Result<String, String>>> {
    let hook = match &agent.origin {
        Origin::Stored(_) => return None,
        Origin::Native(native) => {
            return Some(native.handler.as_ref()?(input.to_owned(), handle.clone()));
        }
        Origin::File(file) => file.handler.as_ref()?,
    };
    let call = Call {
        context: frame.context(),
        index: HANDLER,
        nested: handle,
    };
    Some(Box::pin(async move {
        match call.agent_handler(hook, input).await? {
            Some(answer) => Ok(plain_text(&answer).into_owned()),
            None => Err(format!(
                "`handler` at {} returned nothing. Return the answer.",
                hook.place(None)
            )),
        }
    }))
}

/// The JSON in `answer`, if it fits. Servers that cannot enforce a schema often put a fence around it.
fn structured(answer: &str, schema: &OutputSchema) -> Result<String, String> {
    let answer = answer.trim();
    let fenced = (answer.strip_prefix("```")).and_then(|rest| rest.strip_suffix("```"));
    let text = fenced.map_or(answer, |inner| inner.trim_start_matches("json").trim());
    let objection = match serde_json::from_str(text) {
        Ok(value) => schema.objection(&value),
        Err(error) => Some(format!("it is not JSON ({error})")),
    };
    match objection {
        None => Ok(text.to_owned()),
        Some(objection) => Err(format!(
            "The answer does not fit the agent's `output_schema`: {objection}. The trace has the answer; say in the prompt what is wanted, or use a model that enforces schemas."
        )),
    }
}

struct Surroundings<'a> {
    frame: &'a Frame,
    model: &'a Model,
    briefing: &'a Briefing,
    specs: Vec<ToolSpec>,
    output_schema: Option<&'a Value>,
}

impl AgentHost for Surroundings<'_> {
    fn model<'a>(&'a self, history: &'a [Message]) -> BoxFuture<'a, Result<Message, String>> {
        Box::pin(async move {
            let question = Question {
                system: &self.briefing.system,
                messages: history,
                tools: &self.specs,
                output_schema: self.output_schema,
                audience: Audience::User,
            };
            self.frame.ask_model(self.model, &question).await
        })
    }

    fn tool<'a>(&'a self, call: &'a CallRequest) -> BoxFuture<'a, Result<Value, String>> {
        let tool = self.briefing.tools.find(&call.name);
        self.frame.answer_call(call, tool)
    }
}

impl Frame {
    /// Runs a model's call, and gives what the model is shown of it.
    pub(super) fn answer_call<'a>(
        &'a self,
        call: &'a CallRequest,
        tool: Result<Callable, String>,
    ) -> BoxFuture<'a, Result<Value, String>> {
        let (tool, args) = match call.parsed_arguments() {
            Ok(args) => (tool, Value::Object(args)),
            Err(reason) => {
                let advice = format!("{reason}. Call the tool again with one JSON object.");
                self.tracer
                    .redactor()
                    .learn(&call.arguments.as_str().into(), &self.fields);
                let written = self.tracer.redactor().redacted(&call.arguments);
                (tool.and(Err(advice)), excerpt(&written, 2000).into())
            }
        };
        let running = self.run_tool(ToolRequest {
            name: &call.name,
            tool: tool.map_err(refusal),
            args,
            call_id: Some(&call.id),
            parent: None,
        });
        Box::pin(async move {
            let mut result = running.await.map_err(|error| error.failure.message)?;
            if self.seam().has(Behavior::HideBinaryBodiesFromModels) {
                take_media(&mut result);
            } else {
                take_mcp_media(&mut result);
            }
            Ok(self.tracer.with_notices(&call.id, result))
        })
    }
}
