use serde_json::{Value, json};
use toolmill_testkit::{Response, Server, assert_has, model};

use crate::support::*;

fn looks_up() -> Response {
    model::calls(&[("getInvoice", json!({"id": "INV-7"}))])
}

#[test]
fn a_run_reports_every_field_and_its_trace_can_be_read() {
    let server = Server::replying([looks_up(), paid(), model::says("It is paid.")]);
    let project = workspace(&server);
    let prices = "prices:\n  small-1: {input: 100000, output: 200000}\n";
    project.write("tm.yaml", project.read("tm.yaml") + prices);
    let mut mcp = serve(&project, &[]);

    let run = mcp.ok(
        "run_agent_test",
        json!({"agentKey": "clerk", "input": "Paid?"}),
    );
    let usage = json!({"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30});
    assert_fields(
        &run,
        json!({
            "agentKey": "clerk", "agentName": "Clerk", "source": "code", "input": "Paid?",
            "answer": "It is paid.", "model": "small-1", "usage": usage, "cost": 4.0,
            "toolCalls": [{"tool": "getInvoice", "args": {"id": "INV-7"}, "status": "success"}],
        }),
    );
    run["timestamp"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap();

    let trace = mcp.ok("inspect_agent_debug", json!({"debugId": run["debugId"]}));
    assert_fields(
        &trace,
        json!({
            "debugId": run["debugId"], "systemPrompt": "You are the clerk.", "usage": usage, "error": null,
        }),
    );
    assert!(trace["createdAt"].is_string());
    assert_eq!(trace["presetConfig"]["model"], "small-1");
    assert_eq!(
        column(&trace["history"], "role"),
        json!(["user", "assistant", "tool", "assistant"])
    );
    assert_eq!(column(&trace["turns"], "text"), json!(["", "It is paid."]));
    assert_has(
        &column(&trace["toolCalls"][0]["stages"], "stage"),
        &["arguments", "api_call"],
    );
    assert!(!trace.to_string().contains("secret-token-123"));
    assert_has(
        &mcp.error("inspect_agent_debug", json!({"debugId": "x"})),
        &["'x'", "list_runs"],
    );
}

#[test]
fn a_user_id_is_an_integer_of_any_size_or_a_string() {
    let model = Server::replying([model::says("Hello.")]);
    let project = workspace(&model);
    let mut mcp = serve(&project, &[]);
    let question = |user: Value| json!({"agentKey": "clerk", "input": "Hi", "userId": user});
    for (given, booked) in [
        ("42", json!("42")),
        ("\"007\"", json!("007")),
        (
            "123456789012345678901234567890",
            json!("123456789012345678901234567890"),
        ),
        ("null", Value::Null),
    ] {
        let run = mcp.ok("run_agent_test", question(given.parse().unwrap()));
        let trace = mcp.ok("inspect_agent_debug", json!({"debugId": run["debugId"]}));
        assert_eq!(trace["userId"], booked);
    }
    assert_eq!(mcp.ok("list_runs", json!({"userId": "42"}))["count"], 1);
    for wrong in [json!(1.5), json!(true), json!([1])] {
        assert_has(&mcp.error("run_agent_test", question(wrong)), &["userId"]);
    }
}

#[test]
fn a_failed_run_still_reports_what_it_did() {
    let refusal = Response::json(400, json!({"error": {"message": "No such model"}}));
    let server = Server::replying([looks_up(), paid(), refusal]);
    let project = workspace(&server);
    let mut mcp = serve(&project, &[]);

    let run = mcp.call(
        "run_agent_test",
        json!({"agentKey": "clerk", "input": "Paid?"}),
    );
    assert_fields(
        &run,
        json!({"status": "error", "answer": null, "cost": null}),
    );
    assert_has(&run["error"], &["No such model"]);
    assert_eq!(run["usage"]["total_tokens"], 15);
    assert_eq!(column(&run["toolCalls"], "status"), json!(["success"]));
    let trace = mcp.ok("inspect_agent_debug", json!({"debugId": run["debugId"]}));
    assert_fields(&trace, json!({"runStatus": "error", "error": run["error"]}));
}

#[test]
fn two_errors_are_fixed_word_for_word() {
    let (project, _api) = setup();
    let refusal = |flags: &[&str]| {
        let question = json!({"agentKey": "nope", "input": "Hi"});
        let mut reply = serve(&project, flags).call("run_agent_test", question);
        reply["timestamp"] = json!("...");
        reply
    };
    assert_eq!(
        refusal(&[]),
        json!({"status": "error", "agentKey": "nope", "error": "Agent not found: 'nope'. Use list_agents to get available keys.", "timestamp": "..."})
    );
    assert_eq!(
        refusal(&["--role", "member"]),
        json!({"status": "error", "error": "Access denied. Admin role required.", "timestamp": "..."})
    );
}

#[test]
fn a_viewer_lists_and_a_member_also_calls_tools() {
    let (project, api) = setup();
    let (invoice, trace) = (json!({"tool": "getInvoice"}), json!({"debugId": "x"}));
    let mut viewer = serve(&project, &["--role", "viewer"]);
    assert_eq!(viewer.ok("list_tools", json!({}))["count"], 2);
    assert_eq!(
        viewer.error("test_tool", invoice.clone()),
        "Access denied. Member role required."
    );
    assert_eq!(api.requests().len(), 0);

    let mut member = serve(&project, &["--role", "member"]);
    assert_eq!(
        member.ok("test_tool", invoice)["result"],
        json!({"paid": true})
    );
    assert_eq!(
        member.error("inspect_agent_debug", trace),
        "Access denied. Admin role required."
    );
}

#[test]
fn agents_and_tools_are_listed_in_pages() {
    let (project, _api) = setup();
    let mut mcp = serve(&project, &[]);
    assert_fields(
        &mcp.ok("list_agents", json!({}))["agents"][0],
        json!({
            "key": "clerk", "name": "Clerk", "description": "Finds invoices", "source": "code", "kind": null,
            "model": "small-1", "allowedTools": ["getInvoice"], "isActive": true, "isSandbox": false,
        }),
    );

    let first = mcp.ok("list_tools", json!({"limit": 1}));
    assert_fields(&first, json!({"count": 1, "total": 2, "nextOffset": 1}));
    assert_fields(
        &first["tools"][0],
        json!({"name": "getInvoice", "effect": "read"}),
    );
    assert_eq!(first["tools"][0]["parameters"]["required"], json!(["id"]));
    let rest = mcp.ok("list_tools", json!({"offset": first["nextOffset"]}));
    assert_fields(&rest, json!({"count": 1, "nextOffset": null}));
    assert_fields(
        &rest["tools"][0],
        json!({"name": "sendInvoice", "effect": "write"}),
    );
    assert_eq!(
        mcp.ok("list_tools", json!({"search": "SEND"}))["tools"],
        rest["tools"]
    );
    assert_eq!(
        mcp.ok("list_tools", json!({"offset": u64::MAX, "limit": u64::MAX}))["count"],
        0
    );
}

#[test]
fn test_tool_gives_the_object_of_the_command_with_a_debug_id() {
    let (project, api) = setup();
    let mut mcp = serve(&project, &[]);
    let run = mcp.ok("test_tool", json!({"tool": "getInvoice"}));
    assert_fields(&run, project.json(0, &["test-tool", "getInvoice"]));
    assert_eq!(
        mcp.ok("inspect_agent_debug", json!({"debugId": run["debugId"]}))["kind"],
        "tool"
    );

    let dry = mcp.ok(
        "test_tool",
        json!({"tool": "sendInvoice", "args": {"data": 1}, "dryRun": true}),
    );
    assert_eq!(dry["response"]["stubbed"], true);
    let wrong = mcp.call("test_tool", json!({"tool": "getInvoice", "args": {}}));
    assert_fields(
        &wrong,
        json!({"status": "error", "stage": "arguments", "request": null}),
    );
    assert_has(
        &mcp.error("test_tool", json!({"tool": "getInvoise"})),
        &["getInvoice"],
    );
    assert_eq!(api.requests().len(), 2);
}

#[test]
fn tm_call_prints_the_same_reply() {
    let (project, _api) = setup();
    let mut served = serve(&project, &[]).ok("list_tools", json!({"limit": 1}));
    let printed = project
        .tm(&["call", "list_tools", "limit=1"])
        .exits(0)
        .json();
    served["timestamp"] = printed["timestamp"].clone();
    assert_eq!(printed, served);
}

#[test]
fn an_unknown_tool_is_a_protocol_error() {
    let (project, _api) = setup();
    for (flags, name) in [
        (&[][..], "getInvoice"),
        (&[], "decide_approval"),
        (&["--tools"], "list_tools"),
    ] {
        let response = serve(&project, flags).request("tools/call", json!({"name": name}));
        assert_eq!(response["error"]["code"], -32602);
        assert_has(&response["error"]["message"], &[name, "tools/list"]);
    }
}
