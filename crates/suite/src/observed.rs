//! What happened in one run of a case.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use toolmill_replay::without_origins;
use toolmill_runtime::mask;
use toolmill_secrets::{Redactor, blank_references, is_redacted};
use toolmill_text::{method_reads, plain_text};
use toolmill_trace::{Run, RunKind, Step, Usage, add_costs, split_reasoning};

use crate::diff::brief;

/// What happened in one run of a case. Its JSON is what an expectation's jq filter sees.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Observed {
    /// The answer to the last message.
    pub answer: Option<String>,
    /// A tool's result, or an answer that is JSON.
    pub result: Value,
    pub error: Option<String>,
    /// The calls as `{tool, args, status, result}`, those of hooks and nested agents included.
    pub calls: Arc<Vec<Value>>,
    /// The requests as `{tool, service, method, path, query, body, stubbed, response}`.
    pub requests: Arc<Vec<Value>>,
    pub usage: Usage,
    pub cost: Option<f64>,
    #[serde(skip)]
    pub model_calls: usize,
    /// Whether a model answered without saying how many tokens that took.
    #[serde(skip)]
    pub has_uncounted_call: bool,
    /// Whether its calls may come in any order, as those of a program may.
    #[serde(skip)]
    pub is_unordered: bool,
    /// A program's requests that may write. Its code can change those while its calls stay the same.
    #[serde(skip)]
    pub program_writes: Vec<Value>,
}

/// What happened, as expectations see it.
pub struct Views {
    /// With `[redacted]` for each secret. Only this is quoted in a failure.
    pub shown: Observed,
    /// With the learned secrets that the run knows, which a case may spell out.
    pub real: Observed,
}

impl Observed {
    pub fn views(&self, redactor: &Redactor) -> Views {
        let mut seen = self.clone();
        // An old recording has the answer as the model wrote it.
        if let Some(answer) = &mut seen.answer {
            *answer = split_reasoning(answer).1.to_owned();
            seen.result = serde_json::from_str(answer).unwrap_or_default();
        }
        Views {
            shown: seen.clone().blanked(),
            real: seen.restored(redactor),
        }
    }

    pub fn blanked(self) -> Self {
        self.changed(blank_references)
    }

    pub fn restored(self, redactor: &Redactor) -> Self {
        self.changed(|value| drop(redactor.restore(value)))
    }

    fn changed(mut self, change: impl Fn(&mut Value)) -> Self {
        for text in self.answer.iter_mut().chain(&mut self.error) {
            let mut value = Value::from(std::mem::take(text));
            change(&mut value);
            *text = plain_text(&value).into_owned();
        }
        change(&mut self.result);
        self.program_writes.iter_mut().for_each(&change);
        // Most lists hold no secret, and stay shared among the views.
        for list in [&mut self.calls, &mut self.requests] {
            if list.iter().any(is_redacted) {
                Arc::make_mut(list).iter_mut().for_each(&change);
            }
        }
        self
    }

    /// Gathers the case's `own` runs, one for each message, and the `nested` ones that they started.
    pub fn of(own: &[Run], nested: &[Run]) -> Self {
        let mut seen = Self {
            cost: Some(0.0),
            ..Self::default()
        };
        for run in own {
            seen.is_unordered |= run.is_of_program();
            seen.usage += run.usage;
            seen.cost = add_costs(seen.cost, run.cost);
            // A tool's own run is not one of its calls.
            seen.add_calls(run, usize::from(run.kind == RunKind::Tool), nested);
            let sent = run.steps.iter().filter(|step| step.kind.is_request());
            let writes = sent.clone().filter(|step| {
                step.is_of_program() && !method_reads(&plain_text(&step.request["method"]))
            });
            seen.program_writes
                .extend(writes.map(|step| step.request.clone()));
            Arc::make_mut(&mut seen.requests).extend(sent.map(request));
        }
        for turn in own.iter().chain(nested).flat_map(|run| &run.turns) {
            seen.model_calls += 1;
            seen.has_uncounted_call |= turn.stop.is_some() && turn.usage.total_tokens == 0;
        }
        if let Some(last) = own.last() {
            (seen.answer, seen.error) = (last.answer.clone(), last.error.clone());
            let result = match last.kind {
                RunKind::Tool => last
                    .tool_calls
                    .first()
                    .map(|call| call.result.value().into_owned()),
                RunKind::Agent | RunKind::Task => {
                    serde_json::from_str(last.answer.as_deref().unwrap_or("")).ok()
                }
            };
            seen.result = result.unwrap_or_default();
        }
        seen
    }

    fn add_calls(&mut self, run: &Run, skipped: usize, nested: &[Run]) {
        for call in run.tool_calls.iter().skip(skipped) {
            let call = json!({"tool": call.tool, "args": call.args, "status": call.status, "result": call.result});
            Arc::make_mut(&mut self.calls).push(call);
        }
        let is_child = |inner: &&Run| inner.parent_id.as_ref() == Some(&run.debug_id);
        for inner in nested.iter().filter(is_child) {
            self.add_calls(inner, 0, nested);
        }
    }

    /// The answer, or else the result as a model would read it, or else the error.
    pub fn text(&self) -> String {
        let text = self.answer.clone().or_else(|| self.error.clone());
        text.unwrap_or_else(|| plain_text(&self.result).into_owned())
    }

    /// The parts that should stay the same, on any machine, with the fields `volatile` masked.
    pub fn snapshot(&self, kind: RunKind, volatile: &[String]) -> Value {
        let masked = |value: &Value| {
            let mut value = value.clone();
            mask(&mut value, volatile);
            value
        };
        let calls = self.calls.iter().map(
            |call| json!({"tool": call["tool"], "args": masked(&call["args"]), "status": call["status"]}),
        );
        let mut snapshot = json!({});
        if !self.calls.is_empty() {
            let mut calls = Vec::from_iter(calls);
            if self.is_unordered {
                calls.sort_by_cached_key(Value::to_string);
            }
            snapshot["calls"] = calls.into();
        }
        if kind == RunKind::Tool && !self.requests.is_empty() {
            let mut requests = self.requests.to_vec();
            for request in &mut requests {
                for part in ["/query", "/body", "/response/body"] {
                    if let Some(value) = request.pointer_mut(part) {
                        mask(value, volatile);
                    }
                }
            }
            // Parallel requests end in any order.
            requests.sort_by_cached_key(Value::to_string);
            snapshot["requests"] = requests.into();
        }
        match (&self.error, &self.answer) {
            (Some(error), _) => snapshot["error"] = without_origins(error).into(),
            (None, Some(answer)) => snapshot["answer"] = json!(answer),
            (None, None) => snapshot["result"] = masked(&self.result),
        }
        snapshot
    }

    /// Frees what only expectations read: the results of calls, and unless a snapshot has them, the requests.
    pub fn drop_bodies(&mut self, keeps_requests: bool) {
        for call in Arc::make_mut(&mut self.calls) {
            call["result"] = Value::Null;
        }
        if !keeps_requests {
            self.requests = Arc::default();
        }
    }

    /// The calls on one line each, for a report.
    pub fn call_lines(&self) -> Vec<String> {
        let line = |call: &Value| {
            let has_failed = call["status"] != "success";
            let mark = if has_failed { " (failed)" } else { "" };
            let tool = plain_text(&call["tool"]);
            format!("{tool} {}{mark}", brief(&call["args"]))
        };
        self.calls.iter().map(line).collect()
    }
}

fn request(step: &Step) -> Value {
    let mut request = json!({"tool": step.by["tool"]});
    for (key, value) in step.request.as_object().into_iter().flatten() {
        request[key] = value.clone();
    }
    request["stubbed"] = (step.is_made_up() || step.is_held_back()).into();
    if step.response.get("status").is_some() {
        request["response"] =
            json!({"status": step.response["status"], "body": step.parsed_body()});
    }
    request
}
