//! `tm mcp --tools`.

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Response, Server, assert_has};

use crate::support::*;

fn call(mcp: &mut Mcp, name: &str, args: Value) -> Value {
    result(mcp, "tools/call", tool_call(name, args))
}

#[track_caller]
fn assert_fails(result: &Value, parts: &[&str]) {
    assert_eq!(result["isError"], true, "{result}");
    assert_has(&result["content"][0]["text"], parts);
}

#[test]
fn hints_follow_the_method_and_the_declared_effect() {
    let (project, _api) = setup();
    let request = |method| format!("request: {{service: api, path: /, method: {method}}}");
    for (definition, read_only, idempotent) in [
        (request("GET"), true, true),
        (request("DELETE"), false, true),
        (request("PUT"), false, true),
        (request("POST"), false, false),
        (request("POST") + "\neffect: read", true, true),
        (request("GET") + "\neffect: write", false, false),
        (
            request("GET") + "\npostprocess: return ctx.agent('a', 'Go')",
            false,
            false,
        ),
        (
            request("GET") + "\npostprocess: return result.agent",
            true,
            true,
        ),
        ("handler: return 1".to_owned(), false, false),
    ] {
        project.write(
            "tools/any.yaml",
            format!("description: Anything\n{definition}"),
        );
        let list = result(&mut serve(&project, &["--tools"]), "tools/list", json!({}));
        assert_eq!(list["tools"][0]["name"], "any");
        assert_eq!(list["tools"][0]["inputSchema"]["type"], "object");
        assert_eq!(
            list["tools"][0]["annotations"],
            json!({"readOnlyHint": read_only, "destructiveHint": !read_only, "idempotentHint": idempotent, "openWorldHint": true}),
            "{definition}"
        );
    }
}

#[test]
fn only_an_object_is_also_given_as_structure() {
    let bodies = [
        json!({"paid": true}),
        json!([1, 2]),
        json!("plain"),
        json!(7),
        Value::Null,
    ];
    let api = Server::replying(bodies.clone().map(|body| Response::json(200, body)));
    let project = workspace(&api);
    let mut mcp = serve(&project, &["--tools"]);
    for (body, text) in bodies
        .iter()
        .zip([r#"{"paid":true}"#, "[1,2]", "plain", "7", "null"])
    {
        let result = call(&mut mcp, "getInvoice", json!({"id": "7"}));
        assert_fields(
            &result,
            json!({"isError": false, "content": [{"type": "text", "text": text}]}),
        );
        assert_eq!(
            result.get("structuredContent"),
            body.is_object().then_some(body)
        );
    }
}

#[test]
fn a_long_result_is_cut_as_for_an_agent() {
    let api = Server::replying([Response::json(200, json!({"text": "é".repeat(100_000)}))]);
    let project = workspace(&api);
    let result = call(
        &mut serve(&project, &["--tools"]),
        "getInvoice",
        json!({"id": "7"}),
    );
    assert_eq!(result.get("structuredContent"), None);
    let text = result["content"][0]["text"].as_str().unwrap();
    assert!(text.starts_with(r#"{"text":"éé"#) && text.len() < 66_000);
}

#[test]
fn failures_are_results_that_a_model_can_read() {
    let api = Server::replying([Response::json(404, json!({"message": "No such invoice"}))]);
    let project = workspace(&api)
        .with(
            "tools/throws.yaml",
            "description: Throws\nhandler: throw new Error('Out of paper')",
        )
        .with("tools/broken.yaml", "description: [");
    let mut mcp = serve(&project, &["--tools"]);
    assert_eq!(
        tool_names(&mut mcp),
        json!(["getInvoice", "sendInvoice", "throws"])
    );
    assert_fails(
        &call(&mut mcp, "getInvoice", json!({"id": "7"})),
        &["404", "No such invoice"],
    );
    assert_fails(
        &call(&mut mcp, "getInvoice", json!({"id": 7})),
        &["`id`", "string"],
    );
    assert_fails(&call(&mut mcp, "throws", json!({})), &["Out of paper"]);
    assert_fails(&call(&mut mcp, "broken", json!({})), &["tools/broken.yaml"]);
    // The fixture is for tests: it never stands in for a client's arguments.
    assert_fails(
        &result(&mut mcp, "tools/call", json!({"name": "getInvoice"})),
        &["`id`"],
    );
    assert_eq!(api.requests().len(), 1);
}

#[test]
fn an_echoed_secret_reaches_no_client() {
    let api = Server::start(|request| {
        let status = request
            .target
            .trim_start_matches("/invoices/")
            .parse()
            .unwrap();
        Response::json(status, json!({"message": request.header("authorization")}))
    });
    let project = workspace(&api);
    let mut mcp = serve(&project, &["--tools"]);
    for status in ["200", "403"] {
        let result = call(&mut mcp, "getInvoice", json!({"id": status}));
        assert_has(&result, &["[redacted]"]);
        assert!(!result.to_string().contains("secret-token-123"), "{result}");
    }
}

#[test]
fn a_dry_run_sends_reads_only() {
    let (project, api) = setup();
    let mut mcp = serve(&project, &["--tools", "--dry-run"]);
    assert_eq!(
        call(&mut mcp, "sendInvoice", json!({"data": 1}))["structuredContent"],
        json!({"dry_run": true})
    );
    assert_eq!(
        call(&mut mcp, "getInvoice", json!({"id": "7"}))["structuredContent"],
        json!({"paid": true})
    );
    assert_eq!(
        api.requests()
            .iter()
            .map(|it| &it.method)
            .collect::<Vec<_>>(),
        ["GET"]
    );
}

#[test]
fn a_viewer_sees_the_tools_but_calls_none() {
    let (project, api) = setup();
    let mut mcp = serve(&project, &["--tools", "--role", "viewer"]);
    assert_eq!(tool_names(&mut mcp), json!(["getInvoice", "sendInvoice"]));
    assert_fails(
        &call(&mut mcp, "getInvoice", json!({"id": "7"})),
        &["Member role required"],
    );
    assert_eq!(api.requests().len(), 0);
}

#[test]
fn an_agent_is_bounded_by_its_list_as_that_is_now() {
    let (project, api) = setup();
    let as_agent = |key| Mcp::start(project.command(&["mcp", "--tools"]).env("TM_AGENT_ID", key));
    assert_eq!(tool_names(&mut as_agent("nobody")), json!([]));

    let mut clerk = as_agent("clerk");
    assert_eq!(tool_names(&mut clerk), json!(["getInvoice"]));
    assert_eq!(
        call(&mut clerk, "getInvoice", json!({"id": "7"}))["isError"],
        false
    );
    assert_fails(
        &call(&mut clerk, "sendInvoice", json!({"data": 1})),
        &["Access denied", "tool list"],
    );

    project.write("agents/clerk.md", "---\ntools: ['send*']\n---\nYou send.");
    assert_eq!(tool_names(&mut clerk), json!(["sendInvoice"]));
    assert_fails(
        &call(&mut clerk, "getInvoice", json!({"id": "7"})),
        &["Access denied"],
    );
    assert_eq!(api.requests().len(), 1);
}
