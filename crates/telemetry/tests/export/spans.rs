use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::{Value, json};
use toolmill_trace::*;

use crate::support::*;

/// Each span's name, its times in milliseconds from the runs' start, and its parent's name.
fn outline(spans: &[Span]) -> Vec<String> {
    let line = |span: &Span| {
        let parent = spans.iter().find(|it| it.span_id == span.parent_span_id);
        assert_eq!(parent.is_none(), span.parent_span_id.is_empty());
        assert_eq!(
            spans.iter().filter(|it| it.span_id == span.span_id).count(),
            1
        );
        assert_eq!(
            (&span.trace_id, span.trace_id.len(), span.span_id.len()),
            (&spans[0].trace_id, 16, 8)
        );
        let [start, end] =
            [span.start_time_unix_nano, span.end_time_unix_nano].map(|it| it / 1_000_000 - 1000);
        format!(
            "{} {start}-{end} in {}",
            span.name,
            parent.map_or("nothing", |it| &it.name)
        )
    };
    spans.iter().map(line).collect()
}

#[tokio::test]
async fn runs_become_one_tree_in_the_order_of_their_work() {
    let mut child = run("child", RunKind::Agent, "helper", 9.0);
    child.parent_id = Some("root".to_owned());
    let mut grandchild = run("grandchild", RunKind::Tool, "lookup", 3.0);
    grandchild.parent_id = Some("child".to_owned());
    grandchild.tool_calls = vec![
        call("lookup", 3.0),
        ToolCall {
            parent: Some(0),
            ..call("deep", 1.0)
        },
    ];
    assert_eq!(
        outline(&exported(&[&grandchild, &child, &conversation()], &[]).await),
        [
            "execute_tool lookup 0-3 in invoke_agent helper",
            "execute_tool deep 0-1 in execute_tool lookup",
            "invoke_agent helper 0-9 in invoke_agent support",
            "invoke_agent support 0-100 in nothing",
            "chat small 0-10 in invoke_agent support",
            "execute_tool get 10-40 in invoke_agent support",
            "execute_tool inner 10-15 in execute_tool get",
            "chat small 15-22 in execute_tool get",
            "execute_tool send 10-30 in invoke_agent support",
            "chat small 40-80 in invoke_agent support",
        ]
    );
}

#[tokio::test]
async fn a_handlers_calls_stay_within_a_cancelled_run() {
    let mut run = run("root", RunKind::Agent, "coded", 10.0);
    run.run_status = Status::Cancelled;
    run.turns = vec![Turn {
        asked_by: Some(HANDLER),
        ..turn("", vec![], 2.0)
    }];
    let unfinished = ToolCall {
        status: Status::Cancelled,
        ..call("cut", 0.0)
    };
    run.tool_calls = vec![call("a", 6.0), call("b", 6.0), unfinished];
    let spans = exported(&[&run], &[]).await;
    assert_eq!(
        outline(&spans)[1..],
        [
            "chat small 0-2 in invoke_agent coded",
            "execute_tool a 2-8 in invoke_agent coded",
            "execute_tool b 4-10 in invoke_agent coded",
            "execute_tool cut 10-10 in invoke_agent coded",
        ]
    );
    assert_eq!(object(&spans[0].attributes)["error.type"], "cancelled");
}

#[tokio::test]
async fn spans_follow_the_conventions_and_hold_no_content() {
    let spans = exported(&[&conversation()], &[]).await;
    assert!(!format!("{spans:?}").contains("private"));
    let shown = |at: usize| {
        (
            spans[at].kind,
            spans[at].status.as_ref().map(|it| it.code),
            object(&spans[at].attributes),
        )
    };
    let agent = json!({
        "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.id": "support", "gen_ai.agent.name": "support",
        "toolmill.debug_id": "root", "toolmill.dry_run": false, "user.id": "42",
    });
    let chat = json!({
        "gen_ai.operation.name": "chat", "gen_ai.provider.name": "gcp.gemini", "gen_ai.request.model": "small",
        "gen_ai.request.temperature": 0.0, "gen_ai.response.finish_reasons": ["tool_call"],
        "gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 2,
        "gen_ai.usage.cache_read.input_tokens": 4, "toolmill.cost_usd": 0.25,
    });
    let tool = json!({
        "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "send", "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "call_send", "error.type": "api_call",
    });
    assert_eq!(
        [shown(0), shown(1), shown(5)],
        [(1, None, agent), (3, None, chat), (1, Some(2), tool)]
    );
}

#[tokio::test]
async fn content_is_sent_when_asked_for() {
    let mut run = conversation();
    run.system_prompt = Some("é".repeat(20_000));
    let spans = exported(&[&run], &[CONTENT]).await;
    let content = |at: usize, name: &str| -> Value {
        let attributes = object(&spans[at].attributes);
        serde_json::from_str(attributes[format!("gen_ai.{name}")].as_str().unwrap()).unwrap()
    };
    assert_eq!(
        content(0, "system_instructions")[0]["content"],
        "é".repeat(16_384) + "…"
    );
    let answer = json!([{"role": "assistant", "parts": [{"type": "text", "content": "private answer"}], "finish_reason": "stop"}]);
    assert_eq!(
        [content(0, "output.messages"), content(6, "output.messages")],
        [answer.clone(), answer]
    );
    let lengths = [0, 1, 4, 6].map(|at| content(at, "input.messages").as_array().unwrap().len());
    assert_eq!(lengths, [1, 3, 1, 6]);
    assert_eq!(
        content(1, "output.messages")[0]["parts"][0],
        json!({"type": "tool_call", "id": "call_get", "name": "get", "arguments": {"id": "private 7"}})
    );
    assert_eq!(
        content(6, "input.messages")[4],
        json!({"role": "tool", "parts": [{"type": "tool_call_response", "id": "call_get", "response": "private result"}]})
    );
    assert_eq!(
        content(2, "tool.call.arguments"),
        json!({"id": "private 7"})
    );
    assert_eq!(
        content(2, "tool.call.result"),
        json!({"paid": "private yes"})
    );
    assert_eq!(spans[5].status.as_ref().unwrap().message, "private 404");
}

#[tokio::test]
async fn replays_and_unsampled_traces_are_left_out() {
    assert_eq!(
        exported(
            &[&Run {
                replayed: true,
                ..conversation()
            }],
            &[]
        )
        .await,
        []
    );
    let collector = collector();
    let quarter = [
        ("OTEL_TRACES_SAMPLER", "traceidratio"),
        ("OTEL_TRACES_SAMPLER_ARG", "0.25"),
    ];
    let exporter = exporter(&collector, &quarter);
    for id in (0..1000).map(|id| id.to_string()) {
        exporter.export(&run(&id, RunKind::Tool, "get", 1.0), &id);
    }
    exporter.flush().await.unwrap();
    assert!((200..300).contains(&received(&collector).len()));
}
