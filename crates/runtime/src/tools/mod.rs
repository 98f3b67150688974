//! The one way to run a tool, whatever its kind and whoever calls it.

mod file;
mod guard;
mod mcp;
mod native;

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value};
use toolmill_agent::ToolOutput;
use toolmill_api::runs::TestTool;
use toolmill_api::{Error, Result, TOOL_PREFIX};
use toolmill_payload::Payload;
use toolmill_replay::Behavior;
use toolmill_secrets::FieldRules;
use toolmill_text::{elapsed_ms, excerpt};
use toolmill_tool::{StageError, ToolError, protect_tool};
use toolmill_trace::{
    Attachment, CallRequest, Event, Failure, OWN_TOOL, RunKind, Stage, take_mcp_media,
    take_payload_media,
};
use toolmill_workspace::{DeclaredEffect, fill_arguments};

use crate::context::{HookContext, RequestContext, RunContext, RunSpec, Tool};
use crate::lifecycle::{log_call, new_run, record, tell_of_writes, with_room};
use crate::report::ToolRun;

pub(crate) use mcp::{find_in_run, list_server};
pub use mcp::{find_tool, lacks_tool, served_tools, server_tool_list, unserved};
pub(crate) use native::logic;
pub use native::{NativeOrigin, NativeTool};

/// The field of an agent that holds variables for its CLI.
const ENV_VARS: &str = "envVars";

/// How many files of the largest size one call can be given.
const FILES_IN_A_CALL: u64 = 4;

/// A call as someone asked for it.
pub(crate) struct ToolRequest<'a> {
    pub name: &'a str,
    /// The tool, or why it may not be called.
    pub tool: Result<Arc<dyn Tool>, ToolError>,
    /// An object, or else the text that should have been one.
    pub args: Value,
    pub call_id: Option<&'a str>,
    pub parent: Option<usize>,
}

/// The error for a call that may not be made as it was asked for.
pub(crate) fn refusal(message: String) -> ToolError {
    tool_error(Stage::Arguments, message, true)
}

/// The error for a tool that could not be looked up. Only a server fails, or lacks a variable, that
/// early.
pub(crate) fn lookup_error(error: Error) -> ToolError {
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

/// Runs one call of a tool, for tests, chats, hooks and MCP alike. The result is real, so it may hold secrets.
pub(crate) fn run_tool<'a>(
    run: &'a RunContext,
    request: ToolRequest<'a>,
) -> BoxFuture<'a, Result<Payload, ToolError>> {
    let work = Box::pin(async move {
        let run = &for_call(run, &request);
        let name = request.name;
        let mut tool = request.tool;
        let mut args = request.args;
        let started = Instant::now();
        if let Some(reference) = restore_references(run, name, tool.as_deref().ok(), &mut args) {
            // The advice below could lead a model to repeat a write.
            if let Some(resumption) = run.root.resumption.as_ref().filter(|it| !it.is_empty()) {
                resumption.halt_for_lost_value().await;
            }
            tool = tool.and(Err(refusal(format!(
                "The value behind {reference} is not known here: it is kept only in memory, for the caller and the user that got it. Call the tool that gave it again."
            ))));
        }
        let index = run
            .tracer
            .start_tool(name, args.clone(), request.call_id, request.parent);
        let tool = tool.and_then(|tool| {
            fill_in_files(run, name, &*tool, &mut args).map_err(refusal)?;
            Ok(tool)
        });
        let mut outcome = match (tool, args) {
            (Ok(tool), Value::Object(args)) => run_stages(run, (index, name), &*tool, args).await,
            (Ok(_), _) => Err(refusal("Pass the arguments as an object.".into())),
            (Err(error), _) => Err(error),
        };
        if let Err(error) = &mut outcome {
            let writes = run.tracer.with_call(index, |call| call.writes.clone());
            tell_of_writes(run, &writes, &mut error.failure.message);
        }
        run.tracer.emit(Event::ToolFinished {
            call: index,
            tool: name.to_owned(),
            outcome: outcome
                .as_ref()
                .cloned()
                .map_err(|error| error.failure.clone()),
            duration_ms: elapsed_ms(started),
        });
        log_call(run, index);
        outcome
    });
    with_room(run.depth, work)
}

/// Runs the stages of `tool` as the call `index`, behind its guard if it needs an approval.
async fn run_stages(
    run: &RunContext,
    (index, name): (usize, &str),
    tool: &dyn Tool,
    args: Map<String, Value>,
) -> Result<Payload, ToolError> {
    let guard = Box::pin(guard::guard_of(run, (index, name), tool, &args)).await;
    let guard = guard.map_err(|error| refusal(error.to_string()))?;
    let mut hook = HookContext {
        run: run.clone(),
        index,
        setup: None,
    };
    hook.run.guard = guard.or(hook.run.guard);
    match run.doubles.as_ref().and_then(|it| it.mocked_result(name)) {
        Some(result) => Box::pin(run_mock(&hook, tool, args, result)).await,
        None => tool.run(name, &hook, args).await,
    }
}

/// Checks the arguments of `tool`, and gives a test's `result` in the place of its other stages.
async fn run_mock(
    hook: &HookContext,
    tool: &dyn Tool,
    args: Map<String, Value>,
    result: Value,
) -> Result<Payload, ToolError> {
    let call = hook.pipeline();
    let args = call.arguments(tool.parameters(), args)?;
    call.is_held_for_approval(false).await?;
    let filled = fill_arguments(&result, &args).map(Payload::from);
    let work = async { filled.map_err(StageError::Failed) };
    call.stage(Stage::Handler, work).await
}

/// The run's context with the tool's own rules on which fields to hide.
fn for_call(run: &RunContext, request: &ToolRequest<'_>) -> RunContext {
    let own = match request.tool.as_deref().ok().and_then(Tool::file) {
        Some(file) => file.fields.clone(),
        _ if request.name.starts_with(TOOL_PREFIX) => FieldRules::redacting(&[ENV_VARS]),
        _ => FieldRules::default(),
    };
    RunContext {
        fields: Arc::new(own.over(&run.fields)),
        is_led_by_agent: run.is_led_by_agent || request.call_id.is_some(),
        ..run.clone()
    }
}

/// Gives `args` the values behind their references, and learns their secrets. Returns a
/// reference that stands for nothing.
fn restore_references(
    run: &RunContext,
    name: &str,
    tool: Option<&dyn Tool>,
    args: &mut Value,
) -> Option<String> {
    let redactor = run.redactor();
    if let Some(file) = tool.and_then(Tool::file) {
        protect_tool(&run.cx.workspace, file, redactor);
    }
    let unknown = match tool {
        Some(tool) if tool.is_built_in() => args
            .get_mut(ENV_VARS)
            .and_then(|values| redactor.restore(values)),
        // A CLI has made this call already.
        _ if name.contains(OWN_TOOL) => None,
        _ => redactor.restore(args),
    };
    run.context()
        .learn_arguments(args, tool.map(Tool::parameters));
    unknown.filter(|_| !run.is_replay())
}

/// Gives `args` the base64 of the files that they refer to.
fn fill_in_files(
    run: &RunContext,
    name: &str,
    tool: &dyn Tool,
    args: &mut Value,
) -> Result<(), String> {
    let is_in_conversation = run.agent.is_some() || run.parent.is_some();
    // A built-in tool stores a reference, or passes it to a run that knows it.
    if !is_in_conversation || tool.is_built_in() || name.contains(OWN_TOOL) {
        return Ok(());
    }
    let limits = run.cx.settings().limits;
    let most = limits.attachment_size.max(limits.response_size);
    run.tracer
        .files()
        .fill_in(args, most.saturating_mul(FILES_IN_A_CALL))
}

/// Takes the files out of the `result` of the tool `name`.
fn take_files(run: &RunContext, name: &str, result: &mut Payload) -> Vec<Attachment> {
    let mut found = Vec::new();
    if run.seam().has(Behavior::HideBinaryBodiesFromModels) {
        found = take_payload_media(result);
    } else {
        result.edit(|_, value| found.extend(take_mcp_media(value)));
    }
    let largest = run.cx.settings().limits.attachment_size;
    let is_only = found.len() == 1;
    let files = found
        .into_iter()
        .zip(1..)
        .filter_map(|(mut media, number)| {
            // This breaks the base64 of a file that holds a secret, so that no model and no store gets it.
            run.redactor().text(&mut media.base64);
            let stem = if is_only {
                name.to_owned()
            } else {
                format!("{name}-{number}")
            };
            let file = Attachment::from_result(media, &stem, largest, run.tracer.spool());
            if file.is_none() {
                run.tracer.emit(Event::Notice(format!(
                    "The model does not get the file from {stem}, which is empty, is not base64, or holds a secret."
                )));
            }
            file
        });
    files.collect()
}

/// Runs a model's call, and gives what the model is shown of it.
pub(crate) fn answer_call<'a>(
    run: &'a RunContext,
    call: &'a CallRequest,
    tool: Result<Arc<dyn Tool>, String>,
) -> BoxFuture<'a, Result<ToolOutput, String>> {
    let (tool, args) = match call.parsed_arguments() {
        Ok(args) => (tool, Value::Object(args)),
        Err(reason) => {
            let advice = format!("{reason}. Call the tool again with one JSON object.");
            let redactor = run.redactor();
            redactor.learn(&call.arguments.as_str().into(), &run.fields);
            let written = redactor.redacted(&call.arguments);
            (tool.and(Err(advice)), excerpt(&written, 2000).into())
        }
    };
    let request = ToolRequest {
        name: &call.name,
        tool: tool.map_err(refusal),
        args,
        call_id: Some(&call.id),
        parent: None,
    };
    let running = run_tool(run, request);
    Box::pin(async move {
        let mut result = running.await.map_err(|error| error.failure.message)?;
        let files = take_files(run, &call.name, &mut result);
        let result = run.tracer.with_notices(&call.id, result);
        Ok(ToolOutput { result, files })
    })
}

/// Runs a tool as a run of its own. With no `args`, the tool's `args_fixture` is used.
pub async fn test_tool(
    cx: &RequestContext,
    name: &str,
    args: Option<Map<String, Value>>,
    spec: RunSpec,
) -> Result<ToolRun> {
    cx.caller.allow::<TestTool>()?;
    // A server's tool is looked up within the run, whose steps must have the server's list.
    let own = match cx.server_for(name) {
        Some(server) => cx.settings().mcp_server(server).map(|_| None)?,
        None => Some(cx.tool(name)?),
    };
    cx.caller.may_call(name)?;
    let file = own.as_deref().and_then(Tool::file);
    let volatile = file.map(|tool| tool.volatile.clone()).unwrap_or_default();
    let declares_read = file.is_some_and(|tool| tool.effect == Some(DeclaredEffect::Read));
    let args = Value::Object(args.or_else(|| own?.fixture()).unwrap_or_default());
    let trace = new_run(RunKind::Tool, name);
    let finished = record(cx, trace, spec, None, |run| async move {
        run.note_input(args.to_string());
        let request = ToolRequest {
            name,
            tool: find_in_run(&run, name).await.map_err(lookup_error),
            args,
            call_id: None,
            parent: None,
        };
        match run_tool(&run, request).await {
            Ok(_) => Ok(None),
            Err(error) if error.unstarted => Err(StageError::Input(error.failure.message)),
            Err(error) => Err(StageError::Failed(error.failure.message)),
        }
    });
    Ok(ToolRun {
        finished: finished.await?,
        volatile,
        declares_read,
    })
}
