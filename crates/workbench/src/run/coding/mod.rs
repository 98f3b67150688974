//! A coding CLI in the place of a model.
//!
//! Each call that it makes to our MCP server is one turn of the usual loop, and its exit is the last.
//! So its calls run in this process, through the one pipeline, and are traced, mocked, recorded and
//! replayed like any model's.

mod consent;
mod plan;
mod program;
mod socket;
mod watch;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use toolmill_agent::{AgentHost, Conversation};
use toolmill_coding::{BuiltinCall, CliOutcome};
use toolmill_provider::{ModelError, ModelReply, ToolSpec};
use toolmill_tool::StageError;
use toolmill_trace::{CallRequest, Message, Role, Stop, Usage};
use toolmill_workspace::Parameters;

pub(crate) use consent::{digest, fingerprint};
pub(crate) use plan::Occasion;
pub(crate) use program::{Hosted, Venue};
pub use socket::{AGENT_SOCKET, ask_host};

use super::agent::Briefing;
use super::equipment::Toolset;
use super::model_call::{Audience, Question};
use super::open_turn::OpenTurn;
use super::{Callable, Frame, stage_error};
use crate::NativeTool;
use crate::catalogue::{self, PREFIX};
use crate::models::Model;
use crate::profile::Profile;

/// A CLI works in many small steps, so the usual limit on turns would end most of its runs.
const USUAL_STEPS: u32 = 200;

/// Between a provider's name and that of a CLI's own tool. No tool of ours can have it.
pub(super) const OWN_TOOL: char = ':';

enum Happening {
    /// A call to one of our tools, which waits for its result.
    Call(CallRequest, oneshot::Sender<Message>),
    BuiltinCall(BuiltinCall),
    End(CliOutcome),
}

/// A CLI at work, or nothing in a replay.
pub(super) struct Coding {
    provider: String,
    /// What a recording must match besides the conversation. `None` if the run is not recorded.
    pub settings: Option<Value>,
    happenings: tokio::sync::Mutex<mpsc::UnboundedReceiver<Happening>>,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    caller: Option<oneshot::Sender<Message>>,
    own_result: Option<Result<Value, String>>,
}

impl Coding {
    fn open(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the CLI the result that it waits for, and waits for what it does next. The second
    /// value is what it said of its model and cost.
    pub async fn step(&self, history: &[Message]) -> (Result<ModelReply, ModelError>, Value) {
        if let Some((caller, result)) = self.open().caller.take().zip(history.last()) {
            let _ = caller.send(result.clone());
        }
        let reply = |text: String, calls, usage| ModelReply {
            message: Message::assistant(text, calls),
            stop: Stop::Complete,
            usage,
        };
        let call = match self.happenings.lock().await.recv().await {
            Some(Happening::Call(call, caller)) => {
                self.open().caller = Some(caller);
                call
            }
            Some(Happening::BuiltinCall(call)) => {
                self.open().own_result = Some(call.result);
                CallRequest {
                    id: String::new(),
                    name: format!("{}{OWN_TOOL}{}", self.provider, call.name),
                    arguments: Value::Object(call.args).to_string(),
                }
            }
            Some(Happening::End(CliOutcome {
                answer,
                usage,
                model,
                cost,
            })) => {
                let outcome = answer.map(|text| reply(text, Vec::new(), usage));
                let outcome = outcome.map_err(|text| ModelError {
                    usage,
                    ..ModelError::new(text)
                });
                return (outcome, json!({"model": model, "cost": cost}));
            }
            None => return (Err(ModelError::new("The CLI was stopped.")), Value::Null),
        };
        (
            Ok(reply(String::new(), vec![call], Usage::default())),
            Value::Null,
        )
    }

    /// A tool that only tells what came of a call that the CLI has made already.
    fn own_tool(&self) -> Result<Callable, String> {
        let result = self.open().own_result.take().unwrap_or(Ok(Value::Null));
        Ok(Callable::Native(Arc::new(NativeTool {
            description: String::new(),
            parameters: Parameters::new(json!({"additionalProperties": true}))?,
            read_only: true,
            run: Box::new(move |_, _| Box::pin(std::future::ready(result.clone()))),
        })))
    }
}

impl Frame {
    pub(super) async fn converse_with_cli(
        &self,
        agent: &Profile,
        model: &Model,
        briefing: &Briefing,
        input: &str,
        history: Vec<Message>,
    ) -> Result<String, StageError> {
        let (session, definition) = (&self.session, &agent.definition);
        let is_headless = matches!(session.venue, Venue::Headless);
        let (sender, happenings) = mpsc::unbounded_channel();
        let settings = json!({
            "options": definition.cli_options,
            "variables": definition.env_vars.iter().flat_map(|it| it.keys()).collect::<Vec<_>>(),
            "account": model.account,
        });
        let coding = Arc::new(Coding {
            provider: model.provider.name.clone(),
            settings: is_headless.then_some(settings),
            happenings: happenings.into(),
            open: Mutex::default(),
        });
        let frame = &Self {
            coding: Some(coding.clone()),
            ..self.clone()
        };
        frame.prepare_call(model).map_err(stage_error)?;
        let tools = self.tools_for_cli(&briefing.tools).map_err(stage_error)?;
        let prompt = self
            .tracer
            .redactor()
            .configured()
            .redacted(&with_transcript(&history, input));
        let _started = match self.seam().is_replay() {
            true => None,
            false => Some(
                (self.start_cli(agent, model, &briefing.system, &prompt, &tools, sender))
                    .map_err(stage_error)?,
            ),
        };
        // The workbench's tools are left out, so that a newer tm does not outdate a recording.
        let recorded = (tools.0.iter()).filter(|(name, _)| !name.starts_with(PREFIX));
        let world = CliWorld {
            frame,
            coding: &coding,
            model,
            system: &briefing.system,
            specs: recorded.map(|(name, tool)| tool.spec(name)).collect(),
            tools: &tools,
            unreported: Mutex::default(),
        };
        let conversation = Conversation {
            host: &world,
            tracer: &self.tracer,
            history,
            max_turns: match is_headless {
                true => definition.max_turns.unwrap_or(USUAL_STEPS),
                false => u32::MAX,
            },
            result_size: session.workspace.settings().limits.tool_result_size,
            result_redactor: self.seam().redactor_for_models(),
        };
        conversation.answer(input).await.map_err(StageError::Failed)
    }

    /// Its own, and those that `tm mcp` would give it.
    fn tools_for_cli(&self, own: &Toolset) -> crate::Result<Toolset> {
        let mut tools = own.0.clone();
        for name in catalogue::prefixed_names() {
            if own.find(&name).is_err() && self.session.caller.may_pass_on(&name) {
                tools.push((name.clone(), self.listed_tool(&name)?));
            }
        }
        Ok(Toolset(tools))
    }
}

/// Each tool under the name that the CLI is offered, with the name that the trace has.
fn offered_names(tools: &Toolset) -> HashMap<String, String> {
    let offered = |name: &String| match name.strip_prefix(PREFIX) {
        Some(plain) if tools.find(plain).is_err() => plain.to_owned(),
        _ => name.clone(),
    };
    (tools
        .0
        .iter()
        .map(|(name, _)| (offered(name), name.clone())))
    .collect()
}

/// Each message of a chat starts the CLI anew.
fn with_transcript(history: &[Message], input: &str) -> String {
    let said = history.iter().filter(|it| !it.content.is_empty());
    let lines: Vec<_> = said
        .filter_map(|message| match message.role {
            Role::User => Some(format!("User: {}", message.content)),
            Role::Assistant => Some(format!("You: {}", message.content)),
            Role::Tool => None,
        })
        .collect();
    match lines.is_empty() {
        true => input.to_owned(),
        false => format!(
            "The conversation so far:\n\n{}\n\nThe user now says:\n\n{input}",
            lines.join("\n\n")
        ),
    }
}

struct CliWorld<'a> {
    frame: &'a Frame,
    coding: &'a Coding,
    model: &'a Model,
    system: &'a str,
    specs: Vec<ToolSpec>,
    tools: &'a Toolset,
    /// The conversation, while the CLI waits for a tool. It reports its tokens only with its answer.
    unreported: Mutex<Option<Vec<Message>>>,
}

impl Drop for CliWorld<'_> {
    /// Books a run that ends during a tool call as a call that was cut short.
    fn drop(&mut self) {
        let Some(history) = self.set_unreported(None) else {
            return;
        };
        let (session, model) = (&self.frame.session, self.model);
        let price = session.price(Some(&model.provider.name), &model.name);
        let price = price.ok().flatten().map(|price| price.at(0));
        drop(OpenTurn::new(
            self.frame,
            model,
            price,
            &self.question(&history),
        ));
    }
}

impl CliWorld<'_> {
    fn question<'a>(&'a self, history: &'a [Message]) -> Question<'a> {
        Question {
            system: self.system,
            messages: history,
            tools: &self.specs,
            output_schema: None,
            audience: Audience::User,
        }
    }

    fn set_unreported(&self, history: Option<Vec<Message>>) -> Option<Vec<Message>> {
        let mut unreported = self
            .unreported
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut unreported, history)
    }

    /// A session may last for days, and deleting or deactivating its agent must hold within it.
    fn still_active(&self) -> Result<(), String> {
        let frame = self.frame;
        let Some(was) = frame
            .agent
            .as_ref()
            .and_then(|it| it.stored())
            .filter(|_| !frame.seam().is_replay())
        else {
            return Ok(());
        };
        match frame.session.read(|store| Ok(store.agent(&was.key)?)) {
            Ok(Some(now)) if now.created_at == was.created_at && now.definition.is_active => Ok(()),
            Ok(_) => Err(format!(
                "The agent '{}' was deleted or made inactive, so it has no tools any more. Tell the user.",
                was.key
            )),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl AgentHost for CliWorld<'_> {
    fn model<'a>(&'a self, history: &'a [Message]) -> BoxFuture<'a, Result<Message, String>> {
        Box::pin(async move {
            self.set_unreported(None);
            let reply = self
                .frame
                .ask_model(self.model, &self.question(history))
                .await?;
            self.set_unreported((!reply.tool_calls.is_empty()).then(|| history.to_vec()));
            Ok(reply)
        })
    }

    fn tool<'a>(&'a self, call: &'a CallRequest) -> BoxFuture<'a, Result<Value, String>> {
        let tool = match call.name.contains(OWN_TOOL) {
            true => self.coding.own_tool(),
            false => self
                .still_active()
                .and_then(|()| self.tools.find(&call.name)),
        };
        self.frame.answer_call(call, tool)
    }
}
