//! Reads what a headless run prints.

use std::collections::HashMap;

use serde_json::{Map, Value};
use toolmill_trace::Usage;
use toolmill_workspace::Provider;
use toolmill_workspace::json::text;

/// A finished call of one of the CLI's own tools.
#[derive(Clone, Debug, PartialEq)]
pub struct BuiltinCall {
    pub name: String,
    pub args: Map<String, Value>,
    pub result: Result<Value, String>,
}

/// How a run of a CLI ended.
#[derive(Clone, Debug, PartialEq)]
pub struct CliOutcome {
    /// The answer, or an error that says what happened and what to do.
    pub answer: Result<String, String>,
    pub usage: Usage,
    pub model: Option<String>,
    /// The cost in USD, where the CLI reports it.
    pub cost: Option<f64>,
}

/// What the events have said so far.
#[derive(Default)]
pub(crate) struct Transcript {
    pub answer: String,
    pub error: Option<String>,
    /// One of our tools that the CLI would not call, and why.
    pub withheld: Option<(String, String)>,
    pub usage: Usage,
    pub model: Option<String>,
    pub cost: Option<f64>,
    calls: Vec<BuiltinCall>,
    /// The name and arguments of each call that awaits its result, by id.
    pub started: HashMap<String, (String, Value)>,
}

impl Transcript {
    /// Notes a call whose result is yet to come.
    pub fn start_call(&mut self, id: &Value, name: &Value, args: &Value) {
        let call = (text(name).to_owned(), args.clone());
        self.started.insert(text(id).to_owned(), call);
    }
    pub fn call(&mut self, name: &str, args: &Value, result: Result<Value, String>) {
        self.calls.push(BuiltinCall {
            name: name.to_owned(),
            args: args.as_object().cloned().unwrap_or_default(),
            result,
        });
    }
}

pub(crate) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

pub(crate) fn sum<const N: usize>(values: [&Value; N]) -> u64 {
    values.into_iter().map(count).fold(0, u64::saturating_add)
}

/// Reads a headless run's stdout, line by line.
pub struct OutputParser {
    provider: String,
    /// The adapter's reader of events, or `None` if the output is the answer itself.
    read: Option<fn(&mut Transcript, &Value)>,
    transcript: Transcript,
}

impl OutputParser {
    pub fn new(provider: &Provider) -> Self {
        Self {
            provider: provider.name.clone(),
            read: crate::adapter(provider).map(|adapter| adapter.read),
            transcript: Transcript::default(),
        }
    }

    /// Takes a line, with or without its end. Gives the calls that it reports as finished.
    pub fn line(&mut self, line: &str) -> Vec<BuiltinCall> {
        match self.read {
            Some(read) => {
                if let Ok(event) = serde_json::from_str(line) {
                    read(&mut self.transcript, &event);
                }
            }
            None => {
                let line = line.trim_end_matches(['\r', '\n']);
                self.transcript.answer.extend([line, "\n"]);
            }
        }
        std::mem::take(&mut self.transcript.calls)
    }

    /// Returns the outcome, once the program has exited. `exit_code` is `None` after a signal.
    pub fn finish(self, exit_code: Option<i32>, stderr_tail: &str) -> CliOutcome {
        let stderr = anstream::adapter::strip_str(stderr_tail).to_string();
        let failure = self.failure(exit_code, stderr.trim());
        let transcript = self.transcript;
        CliOutcome {
            answer: failure.map_or_else(|| Ok(transcript.answer.trim_end().to_owned()), Err),
            usage: transcript.usage,
            model: transcript.model,
            cost: transcript.cost,
        }
    }

    fn failure(&self, exit_code: Option<i32>, stderr: &str) -> Option<String> {
        let transcript = &self.transcript;
        let answer = transcript.answer.trim_end();
        let name = &self.provider;
        let what = match (exit_code, &transcript.error, &transcript.withheld) {
            (None, ..) => "was ended by a signal".to_owned(),
            (Some(code), ..) if code != 0 => format!("exited with code {code}"),
            (_, Some(_), _) => "reported an error".to_owned(),
            (.., Some((tool, why))) => {
                return Some(format!(
                    "The coding CLI '{name}' would not call the tool '{tool}': {}. Remove the rule or option of the CLI that blocks the MCP server `tm`.",
                    why.trim_end_matches('.')
                ));
            }
            _ if answer.is_empty() => "ended without an answer".to_owned(),
            _ => return None,
        };
        // Some programs tell of a failure on stdout.
        let may_be_on_stdout = self.read.is_none() && stderr.is_empty();
        let stdout = answer.lines().last().filter(|_| may_be_on_stdout);
        let stdout = stdout.map(|line| anstream::adapter::strip_str(line).to_string());
        let stdout = stdout.filter(|line| line.len() <= 2000);
        let said = transcript.error.as_deref().or(stdout.as_deref());
        let said = match said.unwrap_or(stderr).trim_end_matches('.') {
            "" => String::new(),
            said => format!(": {said}"),
        };
        Some(format!(
            "The coding CLI '{name}' {what}{said}. Check its login, model and options; `tm spawn` with the agent's key opens it in a terminal."
        ))
    }
}
