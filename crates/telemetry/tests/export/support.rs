//! Runs to export, and a collector on loopback.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message as _;
use serde_json::{Value, json};
use toolmill_telemetry::Exporter;
use toolmill_testkit::{Response, Server};
use toolmill_trace::*;
use toolmill_transport::Transport;

pub const CONTENT: (&str, &str) = ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");

pub fn collector() -> Server {
    Server::start(|_| Response::new(200, ""))
}

/// Only a full batch or a flush sends, unless `variables` shorten the delay.
pub fn exporter(collector: &Server, variables: &[(&str, &str)]) -> Exporter {
    let usual = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.as_str()),
        ("OTEL_BSP_SCHEDULE_DELAY", "600000"),
    ];
    let variable = |name: &str| {
        let found = variables
            .iter()
            .chain(&usual)
            .find(|(known, _)| *known == name);
        found.map(|(_, value)| value.to_string())
    };
    let transport = Transport::default()
        .with_loopback_unproxied()
        .with_dry_run(true);
    Exporter::from_variables(&variable, transport)
        .unwrap()
        .unwrap()
}

pub fn received(collector: &Server) -> Vec<Span> {
    (collector.requests().into_iter())
        .flat_map(|it| {
            ExportTraceServiceRequest::decode(&it.body[..])
                .unwrap()
                .resource_spans
        })
        .flat_map(|it| it.scope_spans)
        .flat_map(|it| it.spans)
        .collect()
}

pub async fn exported(runs: &[&Run], variables: &[(&str, &str)]) -> Vec<Span> {
    let collector = collector();
    let exporter = exporter(&collector, variables);
    runs.iter().for_each(|run| exporter.export(run, "root"));
    exporter.flush().await.unwrap();
    received(&collector)
}

pub fn object(attributes: &[KeyValue]) -> Value {
    fn plain(value: Option<any_value::Value>) -> Value {
        match value.unwrap() {
            any_value::Value::StringValue(text) => json!(text),
            any_value::Value::BoolValue(flag) => json!(flag),
            any_value::Value::IntValue(number) => json!(number),
            any_value::Value::DoubleValue(number) => json!(number),
            any_value::Value::ArrayValue(list) => {
                list.values.into_iter().map(|it| plain(it.value)).collect()
            }
            other => panic!("{other:?}"),
        }
    }
    (attributes
        .iter()
        .cloned()
        .map(|it| (it.key, plain(it.value.unwrap().value))))
    .collect()
}

pub fn run(id: &str, kind: RunKind, name: &str, duration_ms: f64) -> Run {
    Run {
        created_at: "1970-01-01T00:00:01Z".parse().unwrap(),
        run_status: Status::Success,
        duration_ms,
        ..Run::new(id.to_owned(), kind, name)
    }
}

pub fn call(tool: &str, duration_ms: f64) -> ToolCall {
    let call = json!({
        "tool": tool, "args": {"id": "private 7"}, "status": "success", "stages": [], "exchanges": [],
        "logs": [], "result": {"paid": "private yes"}, "durationMs": duration_ms,
    });
    serde_json::from_str(&call.to_string()).unwrap()
}

pub fn turn(text: &str, tool_calls: Vec<CallRequest>, duration_ms: f64) -> Turn {
    Turn {
        provider: "gemini".to_owned(),
        model: "small".to_owned(),
        text: text.to_owned(),
        tool_calls,
        stop: Some(Stop::Complete),
        usage: Usage {
            cached_tokens: 4,
            ..Usage::new(10, 2)
        },
        cost: Some(0.25),
        duration_ms,
        ..Turn::default()
    }
}

/// Two tools at once, of which one has hooks and one fails, and then the answer.
pub fn conversation() -> Run {
    let requests = ["get", "send"].map(|name| CallRequest {
        id: format!("call_{name}"),
        name: name.to_owned(),
        arguments: r#"{"id": "private 7"}"#.to_owned(),
    });
    let failed = ToolCall {
        call_id: Some("call_send".to_owned()),
        status: Status::Error,
        stage: Some(Stage::ApiCall),
        error: Some("private 404".to_owned()),
        ..call("send", 20.0)
    };
    let asked = Turn {
        asked_by: Some(0),
        question: Some("private ask".to_owned()),
        ..turn("private reply", vec![], 7.0)
    };
    Run {
        user_id: Some("42".to_owned()),
        input: Some("private question".to_owned()),
        answer: Some("private answer".to_owned()),
        system_prompt: Some("private prompt".to_owned()),
        preset_config: Some(json!({"provider": "gemini", "model": "small", "temperature": 0})),
        history: vec![
            Message::user("private earlier"),
            Message::assistant("private then", vec![]),
            Message::user("private question"),
            Message::assistant("", requests.to_vec()),
            Message::tool_result(&requests[0], "private result".to_owned(), false),
            Message::tool_result(&requests[1], "private 404".to_owned(), true),
            Message::assistant("private answer", vec![]),
        ],
        turns: vec![
            turn("", requests.to_vec(), 10.0),
            asked,
            turn("private answer", vec![], 40.0),
        ],
        tool_calls: vec![
            ToolCall {
                call_id: Some("call_get".to_owned()),
                ..call("get", 30.0)
            },
            failed,
            ToolCall {
                parent: Some(0),
                ..call("inner", 5.0)
            },
        ],
        ..run("root", RunKind::Agent, "support", 100.0)
    }
}
