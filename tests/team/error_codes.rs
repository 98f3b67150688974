//! The `code` of a REST error, and what a command makes of it.

use serde_json::{Value, json};
use toolmill_testkit::{Answer, Output, Project, Response, Server, assert_fits, assert_has};

use crate::support::{NOTHING, call, serve};

#[test]
fn each_error_has_its_code_and_fits_the_document() {
    let (served, outside) = serve("limits: {concurrent_runs: 1, server_request_size: 1KiB}\n");
    let admin = &served.admin;
    let document = admin.ok("GET /api/v1/openapi.json", NOTHING);
    let schema =
        json!({"$ref": "#/components/schemas/Error", "components": document["components"]});
    let check = |answer: Answer, status, code: &str| {
        let reply = answer.is(status).json();
        assert_eq!(reply["code"], code, "{reply}");
        assert_fits(&reply, &schema, code);
    };
    let broken = json!({"files": {"tools/a.yaml": "description: ["}});
    for (route, body, status, code) in [
        (
            "GET /api/v1/runs?limit=x",
            Value::Null,
            400,
            "invalid_request",
        ),
        ("POST /api/v1/agents", json!([]), 400, "invalid_request"),
        (
            "POST /api/v1/tools/echo/runs",
            json!({"args": {"n": "x"}}),
            400,
            "invalid_request",
        ),
        ("POST /api/v1/revisions", broken, 400, "invalid_files"),
        (
            "GET /api/v1/agents/nope",
            Value::Null,
            404,
            "agent_not_found",
        ),
        ("GET /api/v1/runs/nope", Value::Null, 404, "not_found"),
        (
            "POST /api/v1/comparisons",
            json!({"a": "nope", "b": "nope"}),
            404,
            "not_found",
        ),
        ("GET /api/v1/nothing", Value::Null, 404, "not_found"),
        ("PUT /api/v1/agents", Value::Null, 405, "method_not_allowed"),
        (
            "POST /api/v1/agents",
            json!("x".repeat(2000)),
            413,
            "request_too_large",
        ),
        (
            "POST /api/v1/tools/missing/runs",
            Value::Null,
            422,
            "failed",
        ),
    ] {
        check(admin.ask(route, &body), status, code);
    }
    let usage = "/api/v1/usage";
    check(served.stranger().get(usage), 401, "unauthenticated");
    check(served.client("viewer").get(usage), 403, "access_denied");
    check(
        admin.with("host", "other.example").get(usage),
        403,
        "untrusted_origin",
    );
    let held = admin.send("POST /api/v1/tools/held/runs", NOTHING);
    outside.wait_for_held(1);
    check(
        admin.ask("POST /api/v1/tools/echo/runs", NOTHING),
        429,
        "too_many_runs",
    );
    outside.release();
    assert_eq!(held.answer().is(200).json().get("code"), None);
}

#[test]
fn mcp_and_commands_give_no_code() {
    let (served, _outside) = serve("");
    let params = call("get_agent", json!({"agentKey": "nope"}));
    let answer = served.admin.mcp("/mcp", "tools/call", params).answer();
    let command = |args| served.tm(&served.project, args).json();
    for reply in [
        answer.json()["result"]["structuredContent"].take(),
        command(&["agents", "show", "nope", "--json"][..]),
        command(&["test-tool", "missing", "--remote", "--json"]),
    ] {
        assert_eq!(
            (&reply["status"], reply.get("code")),
            (&json!("error"), None)
        );
    }
}

#[test]
fn a_command_goes_by_the_code_and_else_by_the_status() {
    for (status, code, exit) in [
        (400, json!("failed"), 1),
        (500, json!("not_found"), 2),
        (503, Value::Null, 1),
        (403, Value::Null, 2),
        (429, json!("of_a_later_version"), 1),
    ] {
        let body = json!({"status": "error", "error": "Nein.", "code": code});
        let server = Server::replying([Response::json(status, body)]);
        let folder = Project::empty();
        let mut command = folder.command(&["runs"]);
        command.envs([("TM_SERVER", &*server.url), ("TM_TOKEN", "tm_0123456789")]);
        assert_has(&Output::of(&mut command, "").exits(exit).stderr, &["Nein."]);
    }
}

#[test]
fn an_agent_cannot_ask_for_a_long_comparison() {
    let (served, outside) = serve("");
    let token = served.new_token(json!({"name": "bot", "role": "admin", "agent": "clerk"}));
    let body = json!({"a": "clerk", "b": "preset:default", "repeat": 11});
    let answer = served
        .stranger()
        .with_token(&token)
        .ask("POST /api/v1/comparisons", &body);
    assert_has(&answer.is(400).json()["error"], &["`repeat`", "at most 10"]);
    assert_eq!(outside.count("/v1/chat/completions"), 0);
}
