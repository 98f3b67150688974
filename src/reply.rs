//! A finished run, in the library's own types.

use serde::Serialize;
use serde_json::Value;
use toolmill_runtime::FinishedRun;
use toolmill_trace::{Run, Status};

/// A finished run of a tool or an agent.
#[derive(Debug)]
pub struct Reply {
    json: Value,
    result: Option<Value>,
    run: Run,
}

/// The tokens that model calls used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// What was sent to models.
    pub prompt_tokens: u64,
    /// What models wrote, with their reasoning.
    pub completion_tokens: u64,
    /// Both together.
    pub total_tokens: u64,
}

/// A call to a tool.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolCall<'a> {
    /// The tool's name.
    pub tool: &'a str,
    /// Its arguments, with defaults filled in.
    pub args: &'a Value,
    /// Its result, which is null if it failed.
    pub result: &'a Value,
    /// Why it failed.
    pub error: Option<&'a str>,
}

impl Reply {
    pub(crate) fn new(
        fields: impl Serialize,
        result: Option<Value>,
        mut finished: FinishedRun,
    ) -> Self {
        // A program borrows these as values.
        for call in &mut finished.run.tool_calls {
            call.result = std::mem::take(&mut call.result).into_value().into();
        }
        Self {
            json: toolmill_api::Reply::new(finished.outcome, fields).body,
            result: result.filter(|_| finished.run.run_status == Status::Success),
            run: finished.run,
        }
    }

    /// Whether the run succeeded.
    pub fn is_success(&self) -> bool {
        self.run.run_status == Status::Success
    }

    /// The ids of the approvals that the run waits for. It has then neither succeeded nor failed, and
    /// `tm approvals` continues it.
    pub fn approvals(&self) -> &[String] {
        &self.run.approvals
    }

    /// An agent's answer.
    pub fn answer(&self) -> Option<&str> {
        self.run.answer.as_deref()
    }

    /// A tool's result, or the parsed answer of an agent that has an `output_schema`.
    pub fn result(&self) -> Option<&Value> {
        self.result.as_ref()
    }

    /// Why the run failed.
    pub fn error(&self) -> Option<&str> {
        self.run.error.as_deref()
    }

    /// The id under which `tm inspect` finds the trace.
    pub fn debug_id(&self) -> &str {
        &self.run.debug_id
    }

    /// The tokens of the run and of all that it started.
    pub fn usage(&self) -> Usage {
        Usage {
            prompt_tokens: self.run.usage.prompt_tokens,
            completion_tokens: self.run.usage.completion_tokens,
            total_tokens: self.run.usage.total_tokens,
        }
    }

    /// What those tokens cost in USD, unless a model has no price.
    pub fn cost(&self) -> Option<f64> {
        self.run.cost
    }

    /// The calls that the agent made, in order. A tool's run has that tool's own call.
    pub fn tool_calls(&self) -> impl Iterator<Item = ToolCall<'_>> {
        let calls = self.run.tool_calls.iter();
        calls
            .filter(|call| call.parent.is_none())
            .map(|call| ToolCall {
                tool: &call.tool,
                args: &call.args,
                result: call.result.as_parsed().unwrap_or(&Value::Null),
                error: call.error.as_deref(),
            })
    }

    /// The reply of the MCP tool `test_tool` or `run_agent_test`, with `result` or `answer`.
    pub fn json(&self) -> &Value {
        &self.json
    }
}
