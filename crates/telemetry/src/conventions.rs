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
    run: &'a Run,
    captures_content: bool,
}

pub(crate) fn text(key: &str, value: &str) -> KeyValue {
    attribute(key, any_value(value.into()))
}

fn attribute(key: &str, value: Option<AnyValue>) -> KeyValue {
    KeyValue {
        key: key.to_owned(),
        value,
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

/// A null leaves the attribute out.
fn set(span: &mut Span, key: &str, value: impl Into<Value>) {
    let value = any_value(value.into());
    span.attributes
        .extend(value.map(|value| attribute(key, Some(value))));
}

fn operation(name: &str, target: &str, kind: SpanKind) -> Span {
    let mut span = Span {
        name: format!("{name} {target}"),
        kind: kind.into(),
        ..Span::default()
    };
    set(&mut span, "gen_ai.operation.name", name);
    span
}

fn tool(name: &str) -> Span {
    let mut span = operation("execute_tool", name, SpanKind::Internal);
    set(&mut span, "gen_ai.tool.name", name);
    set(&mut span, "gen_ai.tool.type", "function");
    span
}

impl<'a> SpanBuilder<'a> {
    pub fn new(run: &'a Run, captures_content: bool) -> Self {
        Self {
            run,
            captures_content,
        }
    }

    pub fn run(&self) -> Span {
        let run = self.run;
        let mut span = match (run.kind, run.tool_calls.first()) {
            (RunKind::Agent, _) => self.agent(),
            (RunKind::Tool, Some(call)) => self.call(call),
            (RunKind::Tool, None) => tool(&run.name),
        };
        set(&mut span, "toolmill.debug_id", run.debug_id.as_str());
        set(&mut span, "toolmill.dry_run", run.dry_run);
        set(&mut span, "user.id", run.user_id.as_deref());
        if span.status.is_none() {
            self.end(&mut span, run.run_status, None, run.error.as_deref());
        }
        span
    }

    fn agent(&self) -> Span {
        let run = self.run;
        let mut span = operation("invoke_agent", &run.name, SpanKind::Internal);
        set(&mut span, "gen_ai.agent.id", run.name.as_str());
        set(&mut span, "gen_ai.agent.name", run.name.as_str());
        if self.captures_content {
            set(
                &mut span,
                "gen_ai.system_instructions",
                content::instructions(run),
            );
            set(
                &mut span,
                "gen_ai.input.messages",
                run.input.as_deref().map(content::question),
            );
            set(
                &mut span,
                "gen_ai.output.messages",
                run.answer.as_deref().map(content::answer),
            );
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
        set(&mut span, "gen_ai.provider.name", provider);
        set(&mut span, "gen_ai.request.model", turn.model.as_str());
        if let Some(preset) = self.preset_of(turn) {
            set(
                &mut span,
                "gen_ai.request.max_tokens",
                preset["maxOutputTokens"].as_i64(),
            );
            set(
                &mut span,
                "gen_ai.request.temperature",
                preset["temperature"].as_f64(),
            );
            set(&mut span, "gen_ai.request.top_p", preset["topP"].as_f64());
        }
        let reasons = content::finish_reason(turn).map(|reason| json!([reason]));
        set(&mut span, "gen_ai.response.finish_reasons", reasons);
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
            set(&mut span, &format!("gen_ai.usage.{name}"), count);
        }
        set(&mut span, "toolmill.cost_usd", turn.cost);
        if self.captures_content {
            set(
                &mut span,
                "gen_ai.input.messages",
                content::input(self.run, index),
            );
            set(&mut span, "gen_ai.output.messages", content::output(turn));
        }
        if turn.error.is_some() {
            self.end(&mut span, Status::Error, None, turn.error.as_deref());
        }
        span
    }

    /// The run records the settings of its own model, not those of a fallback or of a hook's.
    fn preset_of(&self, turn: &Turn) -> Option<&Value> {
        (self.run.preset_config.as_ref()).filter(|preset| {
            turn.question.is_none()
                && preset["provider"] == turn.provider
                && preset["model"] == turn.model
        })
    }

    pub fn call(&self, call: &ToolCall) -> Span {
        let mut span = tool(&call.tool);
        set(&mut span, "gen_ai.tool.call.id", call.call_id.as_deref());
        if self.captures_content {
            set(
                &mut span,
                "gen_ai.tool.call.arguments",
                content::json(&call.args),
            );
            let result = (call.status == Status::Success).then(|| content::json(&call.result));
            set(&mut span, "gen_ai.tool.call.result", result);
        }
        let stage = call.stage.map(|stage| stage.as_str());
        self.end(&mut span, call.status, stage, call.error.as_deref());
        span
    }

    fn end(&self, span: &mut Span, status: Status, stage: Option<&str>, error: Option<&str>) {
        let kind = match status {
            Status::Success => return,
            Status::Cancelled => "cancelled",
            Status::Error => stage.unwrap_or("_OTHER"),
        };
        set(span, "error.type", kind);
        // An error may quote arguments and responses.
        let message = error
            .filter(|_| self.captures_content)
            .map(content::bounded);
        span.status = Some(otlp::Status {
            code: StatusCode::Error.into(),
            message: message.unwrap_or_default(),
        });
    }
}
