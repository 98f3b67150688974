//! The names and attributes of the GenAI conventions. They are not stable yet, so they stand only here.

use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::{
    self as otlp, Span, span::SpanKind, status::StatusCode,
};
use serde_json::{Value, json};
use toolmill_trace::{Run, RunKind, Status, ToolCall, Turn};

use crate::content;

/// Makes spans that have no ids and no times yet.
pub(crate) struct SpanBuilder<'a> {
    pub run: &'a Run,
    pub captures_content: bool,
}

pub(crate) fn attribute(key: &str, value: impl Into<Value>) -> KeyValue {
    KeyValue {
        key: key.to_owned(),
        value: any_value(value.into()),
        ..KeyValue::default()
    }
}

fn any_value(value: Value) -> Option<AnyValue> {
    let value = match value {
        Value::Null => return None,
        Value::Bool(flag) => any_value::Value::BoolValue(flag),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => any_value::Value::IntValue(whole),
            None => any_value::Value::DoubleValue(number.as_f64()?),
        },
        Value::String(text) => any_value::Value::StringValue(text),
        Value::Array(items) => {
            let values = items.into_iter().filter_map(any_value).collect();
            any_value::Value::ArrayValue(ArrayValue { values })
        }
        object => any_value::Value::StringValue(object.to_string()),
    };
    Some(AnyValue { value: Some(value) })
}

trait SetAttribute {
    /// Adds an attribute, unless its value is null.
    fn set(&mut self, key: &str, value: impl Into<Value>);
}

impl SetAttribute for Span {
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        let attribute = attribute(key, value);
        if attribute.value.is_some() {
            self.attributes.push(attribute);
        }
    }
}

fn operation(name: &str, target: &str, kind: SpanKind) -> Span {
    let mut span = Span {
        name: format!("{name} {target}"),
        kind: kind.into(),
        ..Span::default()
    };
    span.set("gen_ai.operation.name", name);
    span
}

fn tool(name: &str) -> Span {
    let mut span = operation("execute_tool", name, SpanKind::Internal);
    span.set("gen_ai.tool.name", name);
    span.set("gen_ai.tool.type", "function");
    span
}

impl SpanBuilder<'_> {
    pub fn run(&self) -> Span {
        let run = self.run;
        let mut span = match (run.kind, run.tool_calls.first()) {
            (RunKind::Agent, _) => self.agent(),
            (RunKind::Task, _) => operation("invoke_workflow", &run.name, SpanKind::Internal),
            (RunKind::Tool, Some(call)) => self.call(call),
            (RunKind::Tool, None) => tool(&run.name),
        };
        span.set("toolmill.debug_id", run.debug_id.as_str());
        span.set("toolmill.dry_run", run.dry_run);
        span.set("user.id", run.user_id.as_deref());
        if span.status.is_none() {
            self.end(&mut span, run.run_status, None, run.error.as_deref());
        }
        span
    }

    fn agent(&self) -> Span {
        let run = self.run;
        let mut span = operation("invoke_agent", &run.name, SpanKind::Internal);
        span.set("gen_ai.agent.id", run.name.as_str());
        span.set("gen_ai.agent.name", run.name.as_str());
        if self.captures_content {
            let question = run.input.as_deref().map(content::question);
            let answer = run.answer.as_deref().map(content::answer);
            span.set("gen_ai.system_instructions", content::instructions(run));
            span.set("gen_ai.input.messages", question);
            span.set("gen_ai.output.messages", answer);
        }
        span
    }

    pub fn turn(&self, index: usize) -> Span {
        let turn = &self.run.turns[index];
        let mut span = operation("chat", &turn.model, SpanKind::Client);
        let provider = match turn.provider.as_str() {
            "gemini" => "gcp.gemini",
            other => other,
        };
        span.set("gen_ai.provider.name", provider);
        span.set("gen_ai.request.model", turn.model.as_str());
        if let Some(preset) = self.preset_of(turn) {
            let max_tokens = preset["maxOutputTokens"].as_i64();
            span.set("gen_ai.request.max_tokens", max_tokens);
            span.set("gen_ai.request.temperature", preset["temperature"].as_f64());
            span.set("gen_ai.request.top_p", preset["topP"].as_f64());
        }
        let reasons = content::finish_reason(turn).map(|reason| json!([reason]));
        span.set("gen_ai.response.finish_reasons", reasons);
        let usage = turn.usage;
        for (name, count) in [
            ("input_tokens", usage.prompt_tokens),
            ("output_tokens", usage.completion_tokens),
            ("cache_read.input_tokens", usage.cached_tokens),
            ("cache_write.input_tokens", usage.cache_write_tokens),
            ("reasoning.output_tokens", usage.thinking_tokens),
        ] {
            // A provider that reports nothing leaves 0.
            let count = i64::try_from(count).ok().filter(|count| *count > 0);
            span.set(&format!("gen_ai.usage.{name}"), count);
        }
        span.set("toolmill.cost_usd", turn.cost);
        if self.captures_content {
            span.set("gen_ai.input.messages", content::input(self.run, index));
            span.set("gen_ai.output.messages", content::output(turn));
        }
        if turn.error.is_some() {
            self.end(&mut span, Status::Error, None, turn.error.as_deref());
        }
        span
    }

    /// Returns a turn's settings. A run records those of its own model, not of a fallback's or a
    /// hook's.
    fn preset_of(&self, turn: &Turn) -> Option<&Value> {
        self.run.preset_config.as_ref().filter(|preset| {
            turn.question.is_none()
                && preset["provider"] == turn.provider
                && preset["model"] == turn.model
        })
    }

    pub fn call(&self, call: &ToolCall) -> Span {
        let mut span = tool(&call.tool);
        span.set("gen_ai.tool.call.id", call.call_id.as_deref());
        if self.captures_content {
            span.set("gen_ai.tool.call.arguments", content::json(&call.args));
            let result =
                (call.status == Status::Success).then(|| content::json(&call.result.value()));
            span.set("gen_ai.tool.call.result", result);
        }
        let stage = call.stage.map(|stage| stage.as_str());
        self.end(&mut span, call.status, stage, call.error.as_deref());
        span
    }

    fn end(&self, span: &mut Span, status: Status, stage: Option<&str>, error: Option<&str>) {
        let kind = match status {
            Status::Success => return,
            Status::Cancelled | Status::Running | Status::Waiting | Status::Interrupted => {
                "cancelled"
            }
            Status::Error => stage.unwrap_or("_OTHER"),
        };
        span.set("error.type", kind);
        // An error may quote arguments and responses.
        let message = error.filter(|_| self.captures_content);
        span.status = Some(otlp::Status {
            code: StatusCode::Error.into(),
            message: message.map(content::bounded).unwrap_or_default(),
        });
    }
}
