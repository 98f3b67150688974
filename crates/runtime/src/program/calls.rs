//! A program's tool calls, read from its model traffic.
//!
//! A call begins when a model asks for it, and ends when the program gives a model its result.

use std::time::Instant;

use parking_lot::Mutex;
use serde_json::{Value, json};
use toolmill_provider::ToolResult;
use toolmill_text::{elapsed_ms, excerpt, plain_text};
use toolmill_trace::{CallRequest, Event, Failure, HANDLER, Stage, StageRecord, Status};

use crate::context::RunContext;
use crate::lifecycle::log_call;

/// The start of an id that only the trace has.
const MADE_UP: &str = "tm_call_";

/// Gives the calls that lack an id one, by which a trace places each under its turn.
pub(super) fn name_calls(calls: &mut [CallRequest]) {
    for call in calls.iter_mut().filter(|call| call.id.is_empty()) {
        call.id = format!("{MADE_UP}{}", ulid::Ulid::generate());
    }
}

struct OpenCall {
    index: usize,
    /// Empty where the provider gave none.
    id: String,
    tool: String,
    args: Value,
    started: Instant,
}

/// The calls that a model has asked for, and whose results have not been seen.
#[derive(Default)]
pub(super) struct OpenCalls(Mutex<Vec<OpenCall>>);

/// Which call sent a request, as far as that can be told.
pub(super) struct Sender {
    /// The index of the call, or [`HANDLER`] for the program as a whole.
    pub index: usize,
    pub args: Value,
    /// The tools that may have sent it, each once.
    pub tools: Vec<String>,
}

impl Sender {
    /// The `by` of the request's step.
    pub fn by(&self) -> Value {
        match &self.tools[..] {
            [] => json!({"program": true}),
            [tool] => json!({"program": true, "tool": tool, "args": self.args}),
            several => json!({"program": true, "oneOf": several}),
        }
    }
}

/// The texts and numbers in `value`.
fn leaves(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values().flat_map(leaves).collect(),
        Value::String(text) if text.is_empty() => Vec::new(),
        Value::String(_) | Value::Number(_) => vec![plain_text(value).into_owned()],
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}

/// Whether `word` stands in `text`, and not just inside a longer word.
fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + word.len()..].starts_with(char::is_alphanumeric)
    })
}

/// The values in a request's path and body, without their escapes.
fn plain_values(path: &str, body: &[u8]) -> String {
    let decoded = |bytes| url::form_urlencoded::parse(bytes).flat_map(|(name, it)| [name, it]);
    let mut values = Vec::from_iter(decoded(path.as_bytes()).map(String::from));
    match serde_json::from_slice(body) {
        Ok(json) => values.extend(leaves(&json)),
        Err(_) => values.extend(decoded(body).map(String::from)),
    }
    values.join("\n")
}

impl OpenCalls {
    /// Starts the `calls` of a reply. `offered` names the tools that the model was given.
    pub fn open(&self, run: &RunContext, calls: &[CallRequest], offered: &[String]) {
        for call in calls {
            let parsed = call.parsed_arguments().map(Value::Object);
            let is_sound = parsed.is_ok() && offered.contains(&call.name);
            let args = parsed.unwrap_or_else(|_| call.arguments.as_str().into());
            run.redactor().learn(&args, &run.fields);
            let index = run
                .tracer
                .start_tool(&call.name, args.clone(), Some(&call.id), None);
            if is_sound {
                let record = StageRecord {
                    stage: Stage::Arguments,
                    status: Status::Success,
                    output: args.clone().into(),
                    note: None,
                    duration_ms: 0.0,
                };
                run.tracer.emit(Event::StageFinished {
                    call: index,
                    record,
                });
            }
            self.0.lock().push(OpenCall {
                index,
                id: Some(&call.id)
                    .filter(|id| !id.starts_with(MADE_UP))
                    .cloned()
                    .unwrap_or_default(),
                tool: call.name.clone(),
                args,
                started: Instant::now(),
            });
        }
    }

    /// Ends the calls that `results` answer.
    pub fn close(&self, run: &RunContext, mut results: Vec<ToolResult<'_>>) {
        self.0.lock().retain(|call| {
            let by_id = results
                .iter()
                .rposition(|it| !it.id.is_empty() && it.id == call.id);
            // Gemini pairs them by their order, and a framework may make ids up.
            let by_name = || {
                results.iter().position(|it| {
                    it.is_new
                        && (call.id.is_empty() || it.id.is_empty())
                        && (it.tool == call.tool || it.tool.is_empty())
                })
            };
            let Some(result) = by_id.or_else(by_name).map(|at| results.remove(at)) else {
                return true;
            };
            let value = result.value();
            run.redactor().learn(&value, &run.fields);
            let outcome = if result.is_error {
                let message = excerpt(&run.redactor().redacted(&plain_text(&value)), 2000);
                Err(Failure {
                    stage: Stage::Handler,
                    message,
                })
            } else {
                Ok(value.into())
            };
            run.tracer.emit(Event::ToolFinished {
                call: call.index,
                tool: call.tool.clone(),
                outcome,
                duration_ms: elapsed_ms(call.started),
            });
            log_call(run, call.index);
            false
        });
    }

    /// Says of each call that is still open why it has no result.
    pub fn end(&self, run: &RunContext) {
        for call in self.0.lock().drain(..) {
            let line =
                "The program gave no model a result of this call, so whether it ran is not known.";
            run.tracer.emit(Event::Log {
                call: call.index,
                line: line.to_owned(),
            });
        }
    }

    /// Which call sent a request. Of several, it is the only one with an argument of its own in the request.
    pub fn sender_of(&self, path: &str, body: &[u8]) -> Sender {
        let open = &*self.0.lock();
        let known = match &open[..] {
            [] => None,
            [only] => Some(only),
            several => {
                let text = plain_values(path, body);
                let values = Vec::from_iter(several.iter().map(|call| leaves(&call.args)));
                let is_own =
                    |value: &&String| values.iter().filter(|it| it.contains(value)).count() == 1;
                let is_named = |at: &usize| {
                    values[*at]
                        .iter()
                        .filter(is_own)
                        .any(|it| has_word(&text, it))
                };
                // A call with no arguments could have sent anything.
                let can_tell = values.iter().all(|it| !it.is_empty());
                match Vec::from_iter((0..several.len()).filter(is_named))[..] {
                    [at] if can_tell => several.get(at),
                    _ => None,
                }
            }
        };
        let candidates = known.map_or(&open[..], std::slice::from_ref);
        let mut tools = Vec::from_iter(candidates.iter().map(|call| call.tool.clone()));
        tools.sort();
        tools.dedup();
        Sender {
            index: known.map_or(HANDLER, |call| call.index),
            args: known.map(|call| call.args.clone()).unwrap_or_default(),
            tools,
        }
    }
}
