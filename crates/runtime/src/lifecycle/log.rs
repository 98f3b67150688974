//! Stores a run, and puts it and its tool calls in the log.

use serde_json::{Value, json};
use toolmill_store::{event_of_run, logged_args, logged_error};
use toolmill_text::excerpt;
use toolmill_trace::{Run, RunKind, Status, ToolCall};

use super::durable::closing_write;
use crate::context::RunContext;
use crate::storage::{Needs, Ticket};

/// Logs a tool call that has ended. An agent's run may be long, so its calls are logged as they
/// end. A tool's go with its run.
pub(crate) fn log_call(run: &RunContext, index: usize) {
    let is_logged_already = run.journal_ahead().is_some();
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
        "args": logged_args(args),
        "error": logged_error(call.error.as_deref()),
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
    if trace.kind != RunKind::Tool {
        let (kind, details) = event_of_run(trace);
        events.push((kind, with_origin(run, details)));
    }
    events
}
