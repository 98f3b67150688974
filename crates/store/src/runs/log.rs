//! What the log says of a run that has ended.

use serde_json::{Value, json};
use toolmill_text::excerpt;
use toolmill_trace::{Run, RunKind};

/// The most bytes of a value that are logged. The trace has the whole.
const LONGEST_VALUE: usize = 2000;

/// The text that stands for the value of one of an agent's variables.
pub const HIDDEN: &str = "[hidden]";

/// A call's arguments as the log has them.
pub fn logged_args(mut args: Value) -> Value {
    // An agent gives these to agents_save.
    let variables = args.get_mut("envVars").and_then(Value::as_object_mut);
    for (_, value) in variables.into_iter().flatten() {
        *value = HIDDEN.into();
    }
    match args.to_string() {
        text if text.len() > LONGEST_VALUE => excerpt(&text, LONGEST_VALUE).into(),
        _ => args,
    }
}

/// An error as the log has it.
pub fn logged_error(error: Option<&str>) -> Option<String> {
    error.map(|text| excerpt(text, LONGEST_VALUE))
}

/// The kind and the details of the event that tells how `run` ended.
pub fn event_of_run(run: &Run) -> (&'static str, Value) {
    let error = logged_error(run.error.as_deref());
    let name = match run.kind {
        RunKind::Agent => "agentKey",
        RunKind::Task => "task",
        RunKind::Tool => {
            let call = run.tool_calls.first();
            let details = json!({
                "tool": run.name,
                "status": run.run_status,
                "debugId": run.debug_id,
                "agentKey": null,
                "userId": run.user_id,
                "dryRun": run.dry_run,
                "durationMs": run.duration_ms,
                "args": call.map(|call| logged_args(call.args.clone())),
                "error": error,
            });
            return ("tool", details);
        }
    };
    let details = json!({
        name: run.name,
        "status": run.run_status,
        "debugId": run.debug_id,
        "parentId": run.parent_id,
        "userId": run.user_id,
        "dryRun": run.dry_run,
        "durationMs": run.duration_ms,
        "totalTokens": run.usage.total_tokens,
        "cost": run.cost,
        "error": error,
    });
    ("run", details)
}
