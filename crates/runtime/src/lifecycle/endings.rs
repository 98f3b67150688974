//! What the trace is told when a call, or an agent's own logic, has ended.

use std::time::Instant;

use serde_json::Value;
use toolmill_replay::Behavior;
use toolmill_text::elapsed_ms;
use toolmill_trace::{Event, Failure, HANDLER, Message, Stage};

use crate::context::RunContext;

const WENT_OUT: &str = "The write went out before this failure, and may have taken effect";

/// Adds to an error that `writes` went out before it. Its reader would otherwise repeat them.
pub(crate) fn tell_of_writes(run: &RunContext, writes: &[String], error: &mut String) {
    const MOST_NAMED: usize = 5;
    let is_told = error.contains(WENT_OUT) && writes.iter().all(|write| error.contains(write));
    if writes.is_empty() || is_told || !run.seam().has(Behavior::ReportWritesInErrors) {
        return;
    }
    let mut named = writes[..writes.len().min(MOST_NAMED)].join("; ");
    if writes.len() > MOST_NAMED {
        named += &format!("; and {} more", writes.len() - MOST_NAMED);
    }
    let stop = if error.ends_with('.') { "" } else { "." };
    *error += &format!("{stop} {WENT_OUT}: {named}. Do not repeat it without checking.");
}

/// Traces the `answer` that the handler or the program of the agent `key` gave.
pub(crate) fn end_handler(
    run: &RunContext,
    key: &str,
    started: Instant,
    mut answer: Result<String, String>,
) -> Result<String, String> {
    if let Err(error) = &mut answer {
        tell_of_writes(run, &run.tracer.writes(), error);
    }
    run.tracer.emit(Event::ToolFinished {
        call: HANDLER,
        tool: key.to_owned(),
        outcome: answer
            .clone()
            .map(|text| Value::from(text).into())
            .map_err(|message| Failure {
                stage: Stage::Handler,
                message,
            }),
        duration_ms: elapsed_ms(started),
    });
    let answer = answer?;
    run.tracer
        .emit(Event::Message(Message::assistant(&answer, Vec::new())));
    Ok(answer)
}
