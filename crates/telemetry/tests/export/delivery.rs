use std::sync::OnceLock;

use opentelemetry_proto::tonic::collector::trace::v1::*;
use prost::Message;
use serde_json::json;
use toolmill_testkit::{Response, Server, assert_has, wait_until};
use toolmill_trace::{Run, RunKind};

use crate::support::*;

const JSON: (&str, &str) = ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");

#[tokio::test]
async fn a_request_has_the_headers_and_the_resource() {
    let collector = collector();
    let exporter = exporter(
        &collector,
        &[
            (
                "OTEL_EXPORTER_OTLP_HEADERS",
                "authorization=Basic%20a2V5==, x-team = a%2Cb",
            ),
            (
                "OTEL_RESOURCE_ATTRIBUTES",
                "service.name=loses,service.version=7,region=eu",
            ),
            ("OTEL_SERVICE_NAME", "desk"),
        ],
    );
    exporter.export(&conversation(), "root");
    exporter.flush().await.unwrap();
    let request = &collector.requests()[0];
    assert_eq!((&*request.method, &*request.target), ("POST", "/v1/traces"));
    assert_eq!(
        ["content-type", "authorization", "x-team"].map(|name| request.header(name).unwrap()),
        ["application/x-protobuf", "Basic a2V5==", "a,b"]
    );
    let message = ExportTraceServiceRequest::decode(&request.body[..]).unwrap();
    assert_eq!(
        object(
            &message.resource_spans[0]
                .resource
                .as_ref()
                .unwrap()
                .attributes
        ),
        json!({"service.name": "desk", "service.version": "7", "region": "eu"})
    );
}

#[tokio::test]
async fn json_is_spelt_as_otlp_asks() {
    let collector = collector();
    let exporter = exporter(&collector, &[JSON]);
    exporter.export(&conversation(), "root");
    exporter.flush().await.unwrap();
    let request = &collector.requests()[0];
    assert_eq!(request.header("content-type"), Some("application/json"));
    let chat = &request.json()["resourceSpans"][0]["scopeSpans"][0]["spans"][1];
    assert_eq!(chat["traceId"], "4813494d137e1631bba301d5acab6e7b");
    assert_eq!(
        (&chat["kind"], &chat["endTimeUnixNano"]),
        (&json!(3), &json!("1010000000"))
    );
    let tokens = json!({"key": "gen_ai.usage.input_tokens", "value": {"intValue": "10"}});
    assert!(
        chat["attributes"].as_array().unwrap().contains(&tokens),
        "{chat}"
    );
}

#[tokio::test]
async fn runs_travel_in_batches() {
    let collector = collector();
    let exporter = exporter(&collector, &[]);
    (0..1100)
        .for_each(|id| exporter.export(&run(&id.to_string(), RunKind::Tool, "get", 1.0), "root"));
    exporter.flush().await.unwrap();
    assert_eq!(
        (collector.requests().len(), received(&collector).len()),
        (3, 1100)
    );
}

#[test]
fn with_no_runtime_and_no_flush_a_batch_is_sent_and_retried() {
    let collector = Server::replying([Response::new(503, ""), Response::new(200, "")]);
    let exporter = exporter(&collector, &[("OTEL_BSP_SCHEDULE_DELAY", "1")]);
    exporter.export(&conversation(), "root");
    wait_until("a second attempt", || collector.requests().len() == 2);
}

#[tokio::test]
async fn a_flush_tells_once_what_was_lost() {
    let elsewhere = collector();
    let partial = ExportTracePartialSuccess {
        rejected_spans: 2,
        error_message: "too old".to_owned(),
    };
    let partial = ExportTraceServiceResponse {
        partial_success: Some(partial),
    }
    .encode_to_vec();
    let partial_json = json!({"partialSuccess": {"rejectedSpans": "1", "errorMessage": "too old"}});
    for (answer, variables, expected) in [
        (Response::new(401, ""), &[][..], ["7 spans", "401"]),
        (Response::new(200, partial), &[], ["2 spans", "too old"]),
        (
            Response::json(200, partial_json),
            &[JSON],
            ["1 span ", "too old"],
        ),
        (
            Response::new(307, "").header("location", &elsewhere.url),
            &[],
            ["7 spans", "redirect"],
        ),
    ] {
        let collector = Server::replying([answer]);
        let exporter = exporter(&collector, variables);
        exporter.export(&conversation(), "root");
        assert_has(&exporter.flush().await.unwrap_err(), &expected);
        exporter.flush().await.unwrap();
    }
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn a_flush_gives_up_on_a_stalled_collector() {
    let collector = Server::start(|_| Response::new(200, "").then_stall());
    let exporter = exporter(&collector, &[("OTEL_EXPORTER_OTLP_TIMEOUT", "200")]);
    exporter.export(&conversation(), "root");
    assert_has(
        &exporter.flush().await.unwrap_err(),
        &[&collector.url, "200ms"],
    );
}

#[tokio::test]
async fn a_slow_collector_costs_spans_and_holds_up_nothing() {
    static IS_AWAKE: OnceLock<()> = OnceLock::new();
    let collector = Server::start(|_| {
        IS_AWAKE.wait();
        Response::new(200, "")
    });
    let exporter = exporter(&collector, &[("OTEL_EXPORTER_OTLP_TIMEOUT", "0")]);
    let large = Run {
        user_id: Some("x".repeat(1 << 20)),
        ..run("root", RunKind::Tool, "get", 1.0)
    };
    (0..40).for_each(|_| exporter.export(&large, "root"));
    IS_AWAKE.set(()).unwrap();
    assert_has(
        &exporter.flush().await.unwrap_err(),
        &["9 spans", "queue was full"],
    );
    exporter.export(&large, "root");
    exporter.flush().await.unwrap();
    assert_eq!(received(&collector).len(), 32);
}
