//! Stores a run, and puts it and its tool calls in the log.

use std::sync::Arc;

use serde_json::{Value, json};
use toolmill_text::excerpt;
use toolmill_trace::{Run, RunKind, Status, ToolCall};

use super::Frame;
use crate::agents::HIDDEN;
use crate::backlog::Ticket;

/// The log is for watching; the trace has the whole.
const LONGEST_VALUE: usize = 2000;

fn shortened(mut args: Value) -> Value {
    // As given to agents_save by an agent.
    let variables = args.get_mut("envVars").and_then(Value::as_object_mut);
    (variables.into_iter().flatten()).for_each(|(_, value)| *value = HIDDEN.into());
    match args.to_string() {
        text if text.len() > LONGEST_VALUE => excerpt(&text, LONGEST_VALUE).into(),
        _ => args,
    }
}

fn short_error(error: Option<&String>) -> Option<String> {
    error.map(|text| excerpt(text, LONGEST_VALUE))
}

impl Frame {
    /// An agent's run may be long, so its calls are logged as they end. A tool's go with its run.
    pub(super) fn log_call(&self, index: usize) {
        if self.agent.is_none() || self.seam().is_replay() {
            return;
        }
        let call = self.tracer.with_call(index, |call| self.call_details(call));
        let actor = self.session.caller.name();
        let bench = &self.session.bench;
        bench.keep("A tool call was not logged.", &self.losses, move |store| {
            if store.is_repeat && store.has_recent_event("tool", &call)? {
                return Ok(());
            }
            store.add_event("tool", &actor, &call)
        });
        bench.settle_soon();
    }

    /// The agent that is named as the actor of such a run did not start it, and may not read it.
    fn with_origin(&self, mut details: Value) -> Value {
        let caller = &self.session.caller;
        if !caller.agents().is_empty() && caller.asking_agent().is_none() {
            details["byHook"] = true.into();
        }
        details
    }

    fn call_details(&self, call: &ToolCall) -> Value {
        // Its request may have shown an argument to be a credential.
        let mut args = call.args.clone();
        self.tracer.redactor().json(&mut args);
        self.with_origin(json!({
            "tool": excerpt(&call.tool, 200),
            "status": call.status,
            "debugId": self.run_id,
            "agentKey": self.agent.as_ref().map(|agent| &agent.key),
            "userId": self.user,
            "dryRun": self.transport.is_dry_run(),
            "durationMs": call.duration_ms,
            "args": shortened(args),
            "error": short_error(call.error.as_ref()),
        }))
    }

    pub(super) fn keep_run(&self, run: Arc<Run>) -> Ticket {
        let bench = &self.session.bench;
        if let Some(watcher) = &bench.run_watcher {
            watcher(&run);
        }
        if let Some(exporter) = &bench.exporter {
            exporter.export(&run, &self.root_id);
        }
        let (actor, events) = (self.session.caller.name(), self.run_events(&run));
        bench.keep("The run was not stored.", &self.losses, move |store| {
            if store.is_repeat && store.has_run(&run.debug_id)? {
                return Ok(());
            }
            store.add_run(&run)?;
            (events.iter()).try_for_each(|(kind, details)| store.add_event(kind, &actor, details))
        })
    }

    fn run_events(&self, run: &Run) -> Vec<(&'static str, Value)> {
        let is_new = |call: &&ToolCall| self.agent.is_none() || call.status == Status::Cancelled;
        let calls = run.tool_calls.iter().filter(is_new);
        let mut events: Vec<_> = calls.map(|it| ("tool", self.call_details(it))).collect();
        if run.kind == RunKind::Tool {
            return events;
        }
        let details = json!({
            "agentKey": run.name,
            "status": run.run_status,
            "debugId": run.debug_id,
            "parentId": run.parent_id,
            "userId": run.user_id,
            "dryRun": run.dry_run,
            "durationMs": run.duration_ms,
            "totalTokens": run.usage.total_tokens,
            "cost": run.cost,
            "error": short_error(run.error.as_ref()),
        });
        events.push(("run", self.with_origin(details)));
        events
    }
}
