//! What a request passes on its way in, and what the server says of itself.

use serde_json::json;
use toolmill_testkit::{Output, Project, Served, assert_has};

use crate::support::{NOTHING, Outside, call, echo, result, serve};

#[test]
fn only_the_servers_own_names_and_pages_get_in() {
    let served = Served::start_with(Project::new(""), |it| {
        it.env("TM_ALLOW_HOSTS", "tm.example.com, other.example.com");
    });
    for (host, origin, status) in [
        ("localhost:7420", None, 200),
        ("[::1]:7420", None, 200),
        ("TM.example.com", None, 200),
        ("other.example.com:8443", None, 200),
        ("evil.example", None, 403),
        ("tm.example.com.evil.example", None, 403),
        ("evil.example@localhost", None, 403),
        ("", None, 403),
        ("localhost:7420", Some("http://localhost:7420"), 200),
        ("127.0.0.1:7420", Some("https://tm.example.com"), 200),
        ("localhost:7420", Some("http://localhost:3000"), 403),
        ("localhost:7420", Some("https://evil.example"), 403),
        ("localhost:7420", Some("null"), 403),
    ] {
        let client = served.admin.with("host", host);
        let client = origin.map_or(client.clone(), |it| client.with("origin", it));
        let over_mcp = client.mcp("/mcp", "tools/list", json!({})).answer();
        for answer in [client.get("/api/v1/me"), client.get("/metrics"), over_mcp] {
            assert_eq!(answer.status, status, "{host} {origin:?}");
            assert_eq!(answer.header("access-control-allow-origin"), None);
        }
    }
    for name in ["*", "https://tm.example.com", "tm.example.com:443"] {
        served.project.json(2, &["serve", "--allow-host", name]);
    }
}

#[test]
fn a_body_may_reach_its_limit_and_not_pass_it() {
    let (served, _outside) = serve("limits: {server_request_size: 1KiB, sync_size: 8KiB}\n");
    let ping = json!({"jsonrpc": "2.0", "id": 1, "method": "ping"});
    let files = json!({"files": {"tm.yaml": ""}, "dryRun": true});
    for (route, body, most, setting) in [
        (
            "POST /api/v1/tools/echo/runs",
            json!({}),
            1024,
            "server_request_size",
        ),
        ("POST /mcp", ping, 1024, "server_request_size"),
        ("POST /api/v1/revisions", files, 8192, "sync_size"),
    ] {
        let body = body.to_string();
        let padded = |size: usize| body.clone() + &" ".repeat(size - body.len());
        served
            .admin
            .send_bytes(route, padded(most))
            .answer()
            .is(200);
        for size in [most + 1, 8 << 20] {
            let refusal = served
                .admin
                .send_bytes(route, padded(size))
                .answer()
                .is(413);
            assert_has(&refusal.json()["error"], &[setting]);
        }
        let chunks = format!("{:x}\r\n{}\r\n0\r\n\r\n", most + 1, padded(most + 1));
        let chunked = served.admin.with("transfer-encoding", "chunked");
        chunked.begin(route).write(chunks).answer().is(413);
    }
}

#[test]
fn a_status_tells_a_bad_request_from_a_failed_run() {
    let (served, _outside) = serve("");
    for (route, body, status, part) in [
        ("POST /api/v1/tools/echo/runs", "{", 400, "not JSON"),
        ("POST /api/v1/tools/echo/runs", "[]", 400, "not an object"),
        (
            "POST /api/v1/tools/echo/runs",
            r#"{"dryrun": true}"#,
            400,
            "dryRun",
        ),
        (
            "POST /api/v1/tools/echo/runs",
            r#"{"tool": "send"}"#,
            400,
            "twice",
        ),
        (
            "POST /api/v1/tools/echo/runs",
            r#"{"args": {"n": "x"}}"#,
            400,
            "`n`",
        ),
        ("POST /api/v1/tools/missing/runs", "", 422, "404"),
        ("POST /api/v1/tools/nope/runs", "", 404, "nope"),
        (
            "GET /api/v1/agents/nope",
            "",
            404,
            "Agent not found: 'nope'.",
        ),
        ("GET /api/v1/runs/%00%ff", "", 404, "Run not found"),
        ("GET /api/v1/events?kinds=nope", "", 400, "revision"),
        ("GET /api/v1/events/stream?after=x", "", 400, "after"),
    ] {
        let refusal = served.admin.send_bytes(route, body).answer().is(status);
        assert_eq!(refusal.header("cache-control"), Some("no-store"));
        assert_has(&refusal.json()["error"], &[part]);
    }
}

#[test]
fn runs_past_the_limit_are_told_to_come_back() {
    let (served, outside) = serve("limits: {concurrent_runs: 2}\n");
    let admin = &served.admin;
    let held = [
        admin.send("POST /api/v1/tools/held/runs", NOTHING),
        admin.mcp("/mcp/tools", "tools/call", call("held", json!({}))),
    ];
    outside.wait_for_held(2);
    for refused in [
        admin.send("POST /api/v1/tools/echo/runs", NOTHING),
        admin.send("POST /api/v1/agents/clerk/runs", &json!({"input": "Hi"})),
        admin.send("POST /api/v1/test-runs", NOTHING),
        admin.mcp(
            "/mcp",
            "tools/call",
            call("test_tool", json!({"tool": "echo"})),
        ),
        admin.newest_mcp("/mcp/tools", "tools/call", call("echo", json!({}))),
    ] {
        let refusal = refused.answer().is(429);
        assert_eq!(refusal.header("retry-after"), Some("1"));
        assert_has(&refusal.json()["error"], &["limits.concurrent_runs"]);
    }
    served
        .tm(&served.project, &["test-tool", "echo", "--remote"])
        .exits(1);
    admin.get("/api/v1/agents").is(200);
    assert_has(&admin.get("/metrics").text, &["tm_runs_in_flight 2\n"]);
    outside.release();
    for pending in held {
        pending.answer().is(200);
    }
    admin
        .ask("POST /api/v1/tools/missing/runs", NOTHING)
        .is(422);
    admin.ask("POST /api/v1/tools/nope/runs", NOTHING).is(404);
    assert_has(&admin.get("/metrics").text, &["tm_runs_in_flight 0\n"]);
    assert_eq!(result(admin, "version"), 1);
}

#[test]
fn health_is_open_under_any_name() {
    let served = Served::start(Project::new(""));
    let health = served
        .stranger()
        .with("host", "balancer.internal")
        .get("/healthz");
    assert_eq!(health.is(200).json()["status"], "success");
}

#[test]
fn metrics_count_requests_runs_tokens_and_cost() {
    let (served, _outside) = serve("prices: {small-1: {input: 100000, output: 0}}\n");
    echo(&served.admin, "one");
    (served.admin).ok("POST /api/v1/agents/clerk/runs", &json!({"input": "look"}));
    served
        .admin
        .ask("POST /api/v1/tools/missing/runs", NOTHING)
        .is(422);
    served.stranger().get("/made-up").is(401);
    let metrics = served.admin.get("/metrics").is(200).text;
    assert_has(
        &metrics,
        &[
            "tm_http_requests_total{route=\"/api/v1/tools/{id}/runs\",method=\"POST\",status=\"422\"} 1\n",
            "tm_http_requests_total{route=\"other\",method=\"GET\",status=\"401\"} 1\n",
            "tm_runs_total{kind=\"agent\",status=\"success\"} 1\n",
            "tm_run_duration_seconds_count{kind=\"tool\"} 2\n",
            "tm_tool_calls_total{tool=\"echo\",status=\"success\"} 2\n",
            "tm_model_tokens_total{model=\"small-1\",type=\"input\"} 20\n",
            "tm_model_cost_usd_total{model=\"small-1\"} 2.0\n",
            "# EOF",
        ],
    );
}

#[test]
fn traces_are_sent_only_when_asked_for() {
    let outside = Outside::start();
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", outside.server.url.as_str());
    let as_json = ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
    let project = outside.workspace("");
    for (variables, sent) in [
        (&[as_json][..], 0),
        (&[endpoint, ("OTEL_SDK_DISABLED", "true")], 0),
        (&[endpoint, ("OTEL_TRACES_EXPORTER", "none")], 0),
        (&[endpoint], 1),
    ] {
        let mut command = project.command(&["test-tool", "echo"]);
        let ran = Output::of(command.envs(variables.iter().copied()), "").exits(0);
        assert_eq!(
            (outside.count("/v1/traces"), ran.stderr.as_str()),
            (sent, "")
        );
    }
    let mut served = Served::start_with(project, |it| {
        it.envs([endpoint, as_json]);
    });
    (served.admin).ok("POST /api/v1/agents/clerk/runs", &json!({"input": "look"}));
    served.process.stop().exits(0);
    let spans = outside.server.requests().pop().unwrap().text();
    assert_has(
        &spans,
        &["invoke_agent clerk", "chat small-1", "execute_tool echo"],
    );
    assert!(!spans.contains("looked"), "{spans}");
}
