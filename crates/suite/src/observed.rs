//! What happened in one run of a case.

use crate::mask;
use serde::Serialize;
use serde_json::{Value, json};
use toolmill_replay::without_origins;
use toolmill_secrets::{Redactor, blank_references};
use toolmill_text::plain_text;
use toolmill_trace::{Run, RunKind, Step, Usage, add_costs, split_reasoning};

/// Its JSON is what an expectation's jq filter sees.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Observed {
    /// To the last message.
    pub answer: Option<String>,
    /// A tool's result, or an answer that is JSON.
    pub result: Value,
    pub error: Option<String>,
    /// Each as `{tool, args, status, result}`, those of hooks and nested agents included.
    pub calls: Vec<Value>,
    /// Each as `{tool, service, method, path, query, body, stubbed, response}`.
    pub requests: Vec<Value>,
    pub usage: Usage,
    pub cost: Option<f64>,
    #[serde(skip)]
    pub model_calls: usize,
    /// Whether a model answered without saying how many tokens that took.
    #[serde(skip)]
    pub has_uncounted_call: bool,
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
        let lists = self.calls.iter_mut().chain(&mut self.requests);
        lists.chain([&mut self.result]).for_each(change);
        self
    }

    /// `own` are the case's runs, one for each message, and `nested` those that they started.
    pub fn of(own: &[Run], nested: &[Run]) -> Self {
        let mut seen = Self {
            cost: Some(0.0),
            ..Self::default()
        };
        for run in own {
            seen.usage += run.usage;
            seen.cost = add_costs(seen.cost, run.cost);
            // A tool's own run is not one of its calls.
            seen.add_calls(run, usize::from(run.kind == RunKind::Tool), nested);
            let sent = run.steps.iter().filter(|step| step.kind.is_request());
            seen.requests.extend(sent.map(request));
        }
        for turn in own.iter().chain(nested).flat_map(|run| &run.turns) {
            seen.model_calls += 1;
            seen.has_uncounted_call |= turn.stop.is_some() && turn.usage.total_tokens == 0;
        }
        if let Some(last) = own.last() {
            (seen.answer, seen.error) = (last.answer.clone(), last.error.clone());
            seen.result = match (last.kind, &last.answer) {
                (RunKind::Tool, _) => last.tool_calls.first().map(|call| call.result.clone()),
                (RunKind::Agent, answer) => {
                    answer.as_ref().and_then(|it| serde_json::from_str(it).ok())
                }
            }
            .unwrap_or_default();
        }
        seen
    }

    fn add_calls(&mut self, run: &Run, skipped: usize, nested: &[Run]) {
        let calls = run.tool_calls.iter().skip(skipped);
        self.calls.extend(calls.map(|it| json!({"tool": it.tool, "args": it.args, "status": it.status, "result": it.result})));
        for inner in nested
            .iter()
            .filter(|it| it.parent_id.as_ref() == Some(&run.debug_id))
        {
            self.add_calls(inner, 0, nested);
        }
    }

    /// The answer, or else the result as a model would read it, or else the error.
    pub fn text(&self) -> String {
        (self.answer.clone().or_else(|| self.error.clone()))
            .unwrap_or_else(|| plain_text(&self.result).into_owned())
    }

    /// The parts that should stay the same, on any machine, with the fields `volatile` masked.
    pub fn snapshot(&self, kind: RunKind, volatile: &[String]) -> Value {
        let masked = |value: &Value| {
            let mut value = value.clone();
            mask(&mut value, volatile);
            value
        };
        let calls = self.calls.iter().map(
            |it| json!({"tool": it["tool"], "args": masked(&it["args"]), "status": it["status"]}),
        );
        let mut snapshot = json!({});
        if !self.calls.is_empty() {
            snapshot["calls"] = calls.collect();
        }
        if kind == RunKind::Tool && !self.requests.is_empty() {
            let request = |it: &Value| {
                let mut it = it.clone();
                for part in ["/query", "/body", "/response/body"] {
                    it.pointer_mut(part)
                        .into_iter()
                        .for_each(|value| mask(value, volatile));
                }
                it
            };
            let mut requests: Vec<_> = self.requests.iter().map(request).collect();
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

    /// The calls on one line each, for a report.
    pub fn call_lines(&self) -> Vec<String> {
        let line = |call: &Value| {
            let failed = if call["status"] == "success" {
                ""
            } else {
                " (failed)"
            };
            format!(
                "{} {}{failed}",
                plain_text(&call["tool"]),
                crate::diff::brief(&call["args"])
            )
        };
        self.calls.iter().map(line).collect()
    }
}

fn request(step: &Step) -> Value {
    let mut request = json!({"tool": step.by["tool"]});
    for (key, value) in step.request.as_object().into_iter().flatten() {
        request[key] = value.clone();
    }
    request["stubbed"] = step.is_made_up().into();
    if step.response.get("status").is_some() {
        request["response"] =
            json!({"status": step.response["status"], "body": step.response["body"]});
    }
    request
}
