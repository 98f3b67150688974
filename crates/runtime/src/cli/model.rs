//! A running CLI as a model: each call that it makes is one turn, and its exit is the last.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use toolmill_api::Result;
use toolmill_coding::{BuiltinCall, CliOutcome};
use toolmill_provider::{Listener, ModelError, ModelReply, ModelRequest};
use toolmill_trace::{CallRequest, Message, OWN_TOOL, Stop, Usage};
use toolmill_workspace::Parameters;

use crate::context::Tool;
use crate::model::{Completing, Completion, Model, OpenTurn, encode_request};
use crate::tools::{NativeOrigin, NativeTool};

/// The next thing that a CLI does.
pub(super) enum CliEvent {
    /// A call to one of our tools, which waits for its result.
    Call(CallRequest, oneshot::Sender<Message>),
    BuiltinCall(BuiltinCall),
    End(CliOutcome),
}

/// A CLI at work, or nothing in a replay.
pub(super) struct CliModel {
    pub provider: String,
    /// What a recording must match besides the conversation. `None` if the run is not recorded.
    pub settings: Option<Value>,
    pub events: tokio::sync::Mutex<mpsc::UnboundedReceiver<CliEvent>>,
    /// Who waits for the result of the CLI's current call.
    pub caller: Mutex<Option<oneshot::Sender<Message>>>,
    /// The result of that call, if the CLI made it itself.
    pub own_result: Mutex<Option<Result<Value, String>>>,
}

impl CliModel {
    /// Gives the CLI the result that it waits for, and waits for what it does next.
    async fn step(&self, history: &[Message]) -> Completion {
        if let Some((caller, result)) = self.caller.lock().take().zip(history.last()) {
            let _ = caller.send(result.clone());
        }
        let reply = |text: String, calls, usage| ModelReply {
            message: Message::assistant(text, calls),
            stop: Stop::Complete,
            usage,
        };
        let call = match self.events.lock().await.recv().await {
            Some(CliEvent::Call(call, caller)) => {
                *self.caller.lock() = Some(caller);
                call
            }
            Some(CliEvent::BuiltinCall(call)) => {
                *self.own_result.lock() = Some(call.result);
                CallRequest {
                    id: String::new(),
                    name: format!("{}{OWN_TOOL}{}", self.provider, call.name),
                    arguments: Value::Object(call.args).to_string(),
                }
            }
            Some(CliEvent::End(end)) => {
                let usage = end.usage;
                let reply = match end.answer {
                    Ok(text) => Ok(reply(text, Vec::new(), usage)),
                    Err(text) => Err(ModelError {
                        usage,
                        ..ModelError::new(text)
                    }),
                };
                let cli = json!({"model": end.model, "cost": end.cost});
                return Completion { reply, cli };
            }
            None => return Err(ModelError::new("The CLI was stopped.")).into(),
        };
        Ok(reply(String::new(), vec![call], Usage::default())).into()
    }

    /// A tool that only tells what came of a call that the CLI has made already.
    pub fn own_tool(&self) -> Result<Arc<dyn Tool>, String> {
        let result = self.own_result.lock().take();
        let result = result.unwrap_or(Ok(Value::Null));
        Ok(Arc::new(NativeTool {
            description: String::new(),
            parameters: Parameters::new(json!({"additionalProperties": true}))?.into(),
            read_only: true,
            origin: NativeOrigin::Program,
            run: Box::new(move |_, _| Box::pin(std::future::ready(result.clone()))),
        }))
    }
}

impl Model for CliModel {
    fn complete<'a>(&'a self, request: ModelRequest<'a>, turn: &'a OpenTurn) -> Completing<'a> {
        turn.progress(0);
        Box::pin(self.step(request.messages))
    }

    fn recorded_request(&self, provider: &str, request: ModelRequest<'_>) -> Option<Value> {
        let settings = self.settings.clone()?;
        let mut recorded = encode_request(provider, request);
        recorded["cli"] = settings;
        Some(recorded)
    }

    fn is_interactive(&self) -> bool {
        self.settings.is_none()
    }

    fn annotate(&self, turn: &mut OpenTurn<'_>, completion: &Completion) {
        if let Some(name) = completion.cli["model"].as_str() {
            turn.learn_model(name);
        }
        turn.stated_cost = completion.cli["cost"].as_f64();
        if let Ok(reply) = &completion.reply {
            turn.is_step = !reply.message.tool_calls.is_empty();
            turn.text(&reply.message.content);
        }
    }
}
