//! Stores a run, and puts it and its tool calls in the log.

use serde_json::{Value, json};
use toolmill_text::excerpt;
use toolmill_trace::{Run, RunKind, Status, ToolCall};

use super::durable::closing_write;
use crate::context::RunContext;
use crate::storage::{Needs, Ticket};

/// The most bytes of a value that are logged. The trace has the whole.
const LONGEST_VALUE: usize = 2000;

/// The text that stands for the value of one of an agent's variables.
pub const HIDDEN: &str = "[hidden]";

fn shortened(mut args: Value) -> Value {
    // As given to agents_save by an agent.
    let variables = args.get_mut("envVars").and_then(Value::as_object_mut);
    for (_, value) in variables.into_iter().flatten() {
        *value = HIDDEN.into();
    }
    match args.to_string() {
        text if text.len() > LONGEST_VALUE => excerpt(&text, LONGEST_VALUE).into(),
        _ => args,
    }
}

fn short_error(error: Option<&String>) -> Option<String> {
    error.map(|text| excerpt(text, LONGEST_VALUE))
}

/// Logs a tool call that has ended. An agent's run may be long, so its calls are logged as they
/// end. A tool's go with its run.
pub(crate) fn log_call(run: &RunContext, index: usize) {
    let resumption = run.root.resumption.as_ref();
    let is_logged_already = resumption.is_some_and(|journal| !journal.has_moved_on());
    if run.agent.is_none() || !run.is_listed() || is_logged_already {
        return;
    }
    let call = run.tracer.with_call(index, |call| call_details(run, call));
    let actor = run.cx.caller.name();
    let queue = &run.storage().queue;
    let errors = &run.root.write_errors;
    queue.enqueue(
        "A tool call was not logged.",
        errors,
        Needs::default(),
        move |store| {
            if store.is_repeat && store.has_recent_event("tool", &call)? {
                return Ok(());
            }
            store.add_event("tool", &actor, &call)
        },
    );
    queue.flush_soon();
}

/// Marks the events of a run that a hook started. The agent that is named as the actor of such a
/// run did not start it, and may not read it.
fn with_origin(run: &RunContext, mut details: Value) -> Value {
    let caller = &run.cx.caller;
    if !caller.agents().is_empty() && caller.asking_agent().is_none() {
        details["byHook"] = true.into();
    }
    details
}

fn call_details(run: &RunContext, call: &ToolCall) -> Value {
    // Its request may have shown an argument to be a credential.
    let mut args = call.args.clone();
    run.redactor().json(&mut args);
    let details = json!({
        "tool": excerpt(&call.tool, 200),
        "status": call.status,
        "debugId": run.run_id,
        "agentKey": run.agent.as_ref().map(|agent| &agent.key),
        "userId": run.user,
        "dryRun": run.transport.is_dry_run(),
        "durationMs": call.duration_ms,
        "args": shortened(args),
        "error": short_error(call.error.as_ref()),
    });
    with_origin(run, details)
}

/// Hands a run to the store, and if it has ended to its watcher and the exporter.
pub(crate) fn enqueue_run(run: &RunContext, trace: &Run) -> Ticket {
    let runtime = &run.cx.runtime;
    let has_ended = trace.run_status != Status::Waiting;
    if let Some(watcher) = runtime.run_watcher.as_ref().filter(|_| has_ended) {
        watcher(trace);
    }
    if let Some(exporter) = runtime.exporter.as_ref().filter(|_| has_ended) {
        exporter.export(trace, &run.root.id);
    }
    let actor = run.cx.caller.name();
    let events = run_events(run, trace);
    let (errors, closing) = (&run.root.write_errors, closing_write(run, trace));
    run.journal.close(trace.clone(), errors, move |store| {
        for (kind, details) in &events {
            store.add_event(kind, &actor, details)?;
        }
        closing.as_ref().map_or(Ok(()), |write| write(store))
    })
}

fn run_events(run: &RunContext, trace: &Run) -> Vec<(&'static str, Value)> {
    let is_new = |call: &&ToolCall| run.agent.is_none() || call.status == Status::Cancelled;
    let calls = trace.tool_calls.iter().filter(is_new);
    let calls = calls.filter(|_| trace.run_status != Status::Waiting);
    let mut events: Vec<_> = calls
        .map(|call| ("tool", call_details(run, call)))
        .collect();
    if trace.kind == RunKind::Tool {
        return events;
    }
    let name = if trace.kind == RunKind::Task {
        "task"
    } else {
        "agentKey"
    };
    let details = json!({
        name: trace.name,
        "status": trace.run_status,
        "debugId": trace.debug_id,
        "parentId": trace.parent_id,
        "userId": trace.user_id,
        "dryRun": trace.dry_run,
        "durationMs": trace.duration_ms,
        "totalTokens": trace.usage.total_tokens,
        "cost": trace.cost,
        "error": short_error(trace.error.as_ref()),
    });
    events.push(("run", with_origin(run, details)));
    events
}
