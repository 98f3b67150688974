//! Finds a tool by its name and runs it, for tests, chats, hooks and MCP alike.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value, json};
use toolmill_provider::ToolSpec;
use toolmill_replay::{Behavior, Effect, Origin};
use toolmill_secrets::FieldRules;
use toolmill_text::elapsed_ms;
use toolmill_tool::{Call, McpTool, StageError, ToolError, dry_run_stub, protect_tool};
use toolmill_trace::{Event, Failure, Remark, RunKind, Stage, Step, StepKind};
use toolmill_workspace::{DeclaredEffect, Parameters, Tool};

use super::coding::OWN_TOOL;
use super::equipment::BuiltIn;
use super::{Frame, Handle, ToolRun, new_run};
use crate::catalogue::PREFIX;
use crate::{Error, NativeTool, Operation, Result, RunOptions, Session, ToolOffer};

/// The field of an agent that holds variables for its CLI.
const ENV_VARS: &str = "envVars";

const WENT_OUT: &str = "The write went out before this failure, and may have taken effect";

#[derive(Clone)]
pub(crate) enum Callable {
    File(Arc<Tool>),
    Native(Arc<NativeTool>),
    BuiltIn(Arc<BuiltIn>),
    Served(Arc<McpTool>),
}

impl Callable {
    pub fn parameters(&self) -> &Parameters {
        match self {
            Self::File(tool) => &tool.parameters,
            Self::Native(tool) => &tool.parameters,
            Self::BuiltIn(tool) => &tool.parameters,
            Self::Served(tool) => &tool.parameters,
        }
    }

    pub fn file(&self) -> Option<&Tool> {
        match self {
            Self::File(tool) => Some(tool),
            Self::Native(_) | Self::BuiltIn(_) | Self::Served(_) => None,
        }
    }

    pub fn fixture(&self) -> Option<Map<String, Value>> {
        self.file()?.args_fixture.clone()
    }

    fn is_read_only(&self) -> bool {
        match self {
            Self::File(tool) => tool.is_read_only(),
            Self::Native(tool) => tool.read_only,
            Self::BuiltIn(tool) => tool.read_only,
            Self::Served(tool) => tool.is_read_only(),
        }
    }

    pub fn spec(&self, name: &str) -> ToolSpec {
        let description = match self {
            Self::File(tool) => &tool.description,
            Self::Native(tool) => &tool.description,
            Self::BuiltIn(tool) => &tool.description,
            Self::Served(tool) => &tool.description,
        };
        ToolSpec {
            name: name.to_owned(),
            description: description.clone(),
            parameters: self.parameters().schema().clone(),
            example: self.fixture().map(Value::Object),
        }
    }

    pub fn offer(&self, name: &str) -> ToolOffer {
        let (spec, read_only) = (self.spec(name), self.is_read_only());
        let request = self.file().and_then(|tool| tool.request.as_ref());
        let repeatable = request.is_some_and(|it| matches!(it.method.as_str(), "PUT" | "DELETE"));
        let hint = |name| match self {
            Self::Served(tool) => tool.hint(name),
            _ => None,
        };
        ToolOffer {
            name: spec.name,
            description: spec.description,
            parameters: spec.parameters,
            read_only,
            // Even a POST may cancel or overwrite, and no definition says that it does not.
            destructive: !read_only && hint("destructiveHint") != Some(false),
            idempotent: read_only
                || repeatable
                || hint("idempotentHint") == Some(true)
                || self.file().is_some_and(|it| it.idempotent),
            open_world: hint("openWorldHint") != Some(false),
        }
    }
}

/// A call as someone asked for it.
pub(super) struct ToolRequest<'a> {
    pub name: &'a str,
    /// Or why it may not be called.
    pub tool: Result<Callable, ToolError>,
    /// An object, or else the text that should have been one.
    pub args: Value,
    pub call_id: Option<&'a str>,
    pub parent: Option<usize>,
}

/// For a call that may not be made as it was asked for.
pub(super) fn refusal(message: String) -> ToolError {
    tool_error(Stage::Arguments, message, true)
}

/// For a tool that could not be looked up. Only a server fails, or lacks a variable, that early.
pub(super) fn unfound(error: Error) -> ToolError {
    match error {
        Error::Failed(message) => tool_error(Stage::ApiCall, message, false),
        Error::Refused(message) => tool_error(Stage::Placeholders, message, true),
        other => refusal(other.to_string()),
    }
}

fn tool_error(stage: Stage, message: String, unstarted: bool) -> ToolError {
    ToolError {
        failure: Failure { stage, message },
        unstarted,
    }
}

fn decode_result(response: Value, _: Origin) -> Result<Value, String> {
    match response["error"].as_str() {
        Some(error) => Err(error.to_owned()),
        None => Ok(response["result"].clone()),
    }
}

fn encode_result(result: &Result<Value, String>, step: &mut Step) {
    step.response = match result {
        Ok(result) => json!({"result": result}),
        Err(error) => json!({"error": error}),
    };
}

impl Frame {
    /// The result is real, so it may hold secrets.
    pub(super) fn run_tool<'a>(
        &'a self,
        request: ToolRequest<'a>,
    ) -> BoxFuture<'a, Result<Value, ToolError>> {
        let work = Box::pin(async move {
            let frame = self.for_call(&request);
            let ToolRequest {
                name,
                mut tool,
                mut args,
                ..
            } = request;
            let started = Instant::now();
            if let Some(reference) = frame.admit(name, tool.as_ref().ok(), &mut args) {
                tool = tool.and(Err(refusal(format!(
                    "The value behind {reference} is not known here: it is kept only in memory, for the caller and the user that got it. Call the tool that gave it again."
                ))));
            }
            let index =
                (self.tracer).start_tool(name, args.clone(), request.call_id, request.parent);
            let mut outcome = match (tool, args) {
                (Ok(tool), Value::Object(args)) => frame.run_stages(index, name, &tool, args).await,
                (Ok(_), _) => Err(refusal("Pass the arguments as an object.".into())),
                (Err(error), _) => Err(error),
            };
            if let Err(error) = &mut outcome {
                let writes = self.tracer.with_call(index, |call| call.writes.clone());
                self.tell_of_writes(&writes, &mut error.failure.message);
            }
            self.tracer.emit(Event::ToolFinished {
                call: index,
                tool: name.to_owned(),
                outcome: (outcome.as_ref().cloned()).map_err(|error| error.failure.clone()),
                duration_ms: elapsed_ms(started),
            });
            self.log_call(index);
            outcome
        });
        super::with_room(self.depth, work)
    }

    fn for_call(&self, request: &ToolRequest<'_>) -> Self {
        let own = match &request.tool {
            Ok(Callable::File(tool)) => tool.fields.clone(),
            _ if request.name.starts_with(PREFIX) => FieldRules::redacting(&[ENV_VARS]),
            _ => FieldRules::default(),
        };
        Self {
            fields: Arc::new(own.over(&self.fields)),
            is_led_by_agent: self.is_led_by_agent || request.call_id.is_some(),
            ..self.clone()
        }
    }

    /// Gives `args` the values behind their references, and learns their secrets. Returns a
    /// reference that stands for nothing.
    fn admit(&self, name: &str, tool: Option<&Callable>, args: &mut Value) -> Option<String> {
        let redactor = self.tracer.redactor();
        if let Some(file) = tool.and_then(Callable::file) {
            protect_tool(&self.session.workspace, file, redactor);
        }
        let unknown = match tool {
            // What these are given is stored as it is, or goes on to a run that knows the references.
            Some(Callable::BuiltIn(_)) => args
                .get_mut(ENV_VARS)
                .and_then(|values| redactor.restore(values)),
            // A CLI has made this call already.
            _ if name.contains(OWN_TOOL) => None,
            _ => redactor.restore(args),
        };
        self.context()
            .learn_arguments(args, tool.map(Callable::parameters));
        unknown.filter(|_| !self.seam().is_replay())
    }

    /// Adds to an error that `writes` went out before it. Its reader would otherwise repeat them.
    pub(super) fn tell_of_writes(&self, writes: &[String], error: &mut String) {
        const MOST_NAMED: usize = 5;
        let is_told = error.contains(WENT_OUT) && writes.iter().all(|write| error.contains(write));
        if writes.is_empty() || is_told || !self.seam().has(Behavior::ReportWritesInErrors) {
            return;
        }
        let mut named = writes[..writes.len().min(MOST_NAMED)].join("; ");
        if writes.len() > MOST_NAMED {
            named += &format!("; and {} more", writes.len() - MOST_NAMED);
        }
        let stop = if error.ends_with('.') { "" } else { "." };
        *error += &format!("{stop} {WENT_OUT}: {named}. Do not repeat it without checking.");
    }

    async fn run_stages<'a>(
        &'a self,
        index: usize,
        name: &str,
        tool: &'a Callable,
        args: Map<String, Value>,
    ) -> Result<Value, ToolError> {
        let handle = Handle::of_tool(self.clone(), index);
        let call = Call {
            context: self.context(),
            index,
            nested: &handle,
        };
        let logic: &(dyn Fn(Value) -> BoxFuture<'a, Result<Value, String>> + Sync) = match tool {
            Callable::File(tool) => return call.run(tool, args).await,
            Callable::Served(tool) => return call.run_mcp(tool, args).await,
            Callable::Native(tool) => &|args| (tool.run)(args, handle.clone()),
            Callable::BuiltIn(tool) => &|args| Box::pin(tool.run(self, args)),
        };
        let args = call.arguments(tool.parameters(), args)?;
        let work = async {
            if matches!(tool, Callable::BuiltIn(built_in) if built_in.reads_only_files()) {
                return logic(args).await.map_err(StageError::Failed);
            }
            // Only a file's requests pass through the transport, which holds back single writes.
            let is_held_back = self.transport.is_dry_run() && !tool.is_read_only();
            let effect = Effect {
                tool: Some(name),
                args: &args,
                stub: is_held_back.then(|| json!({"result": dry_run_stub()})),
                ..Effect::new(StepKind::Tool, json!({"tool": name, "args": args}))
            };
            let live = || logic(args.clone());
            let (result, origin) = self
                .seam()
                .answer(effect, live, decode_result, encode_result)
                .await;
            if result.is_ok() && !tool.is_read_only() && origin != Origin::Stub {
                self.tracer
                    .remark(index, Remark::Write, format!("{name} succeeded"));
            }
            result.map_err(StageError::Failed)
        };
        call.stage(Stage::Handler, work).await
    }
}

impl Session {
    /// Those of the files, broken ones included, and those that a program registered.
    pub(crate) fn tool_names(&self) -> impl Iterator<Item = &str> {
        let native = &self.bench.native_tools;
        let in_files = self.workspace.tool_names();
        (in_files.filter(|name| !native.contains_key(*name)))
            .chain(native.keys().map(String::as_str))
    }

    /// Whether [`Self::tool_names`] has it.
    pub(crate) fn has_tool(&self, name: &str) -> bool {
        self.bench.native_tools.contains_key(name) || self.workspace.has_tool(name)
    }

    /// False for a tool of a server that is not running, since only that can tell.
    pub fn lacks_tool(&self, name: &str) -> bool {
        match self.server_for(name) {
            Some(_) => self.unserved(name).is_some(),
            None => !self.has_tool(name),
        }
    }

    pub(crate) fn tool(&self, name: &str) -> Result<Callable> {
        match self.bench.native_tools.get(name) {
            Some(tool) => Ok(Callable::Native(tool.clone())),
            None => Ok(Callable::File(self.workspace.tool(name)?)),
        }
    }

    /// Lets a door read its own syntax for arguments by the tool's schema.
    pub async fn with_parameters<T>(
        &self,
        name: &str,
        user: Option<&str>,
        read: impl FnOnce(&Parameters) -> Result<T>,
    ) -> Result<T> {
        self.caller.allow(Operation::TestTool)?;
        if self.server_for(name).is_some() {
            self.caller.may_call(name)?;
        }
        match self.find_tool(name, user.filter(|id| !id.is_empty())).await {
            Ok(tool) => read(tool.parameters()),
            // A server that does not start is for the run to report, and to log.
            Err(Error::Failed(_) | Error::Refused(_)) => read(&Parameters::default()),
            Err(error) => Err(error),
        }
    }

    /// With no `args`, the tool's `args_fixture` is used.
    pub async fn test_tool(
        &self,
        name: &str,
        args: Option<Map<String, Value>>,
        options: RunOptions,
    ) -> Result<ToolRun> {
        self.caller.allow(Operation::TestTool)?;
        // A server's tool is looked up within the run, whose steps must have the server's list.
        let own = match self.server_for(name) {
            Some(server) => self.workspace.settings().mcp_server(server).map(|_| None)?,
            None => Some(self.tool(name)?),
        };
        self.caller.may_call(name)?;
        let file = own.as_ref().and_then(Callable::file);
        let volatile = file.map(|tool| tool.volatile.clone()).unwrap_or_default();
        let declares_read = file.is_some_and(|tool| tool.effect == Some(DeclaredEffect::Read));
        let args = Value::Object(args.or_else(|| own?.fixture()).unwrap_or_default());
        let run = new_run(RunKind::Tool, name);
        let name = name.to_owned();
        let finished = self.record(run, options, None, move |frame| {
            Box::pin(async move {
                let request = ToolRequest {
                    name: &name,
                    tool: frame.find_tool(&name).await.map_err(unfound),
                    args,
                    call_id: None,
                    parent: None,
                };
                match frame.run_tool(request).await {
                    Ok(_) => Ok(None),
                    Err(error) if error.unstarted => Err(StageError::Input(error.failure.message)),
                    Err(error) => Err(StageError::Failed(error.failure.message)),
                }
            })
        });
        Ok(ToolRun {
            finished: finished.await?,
            volatile,
            declares_read,
        })
    }
}
