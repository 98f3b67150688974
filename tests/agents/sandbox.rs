use serde_json::json;
use toolmill_testkit::{Server, assert_has, model};

use crate::support::*;

#[test]
fn an_agent_is_drafted_run_inspected_mended_kept_and_cleaned_up() {
    let model = Server::replying([
        model::says("I cannot look it up."),
        model::calls(&[("getInvoice", json!({}))]),
        model::says("It is paid."),
    ]);
    let project = workspace(&model);
    let mut mcp = agent(&project, "clerk");

    let preset = json!({"key": "cold", "name": "Cold", "providerName": "mock", "model": "tiny-1", "temperature": 0});
    assert_eq!(mcp.ok("create_sandbox_preset", preset)["presetKey"], "cold");
    let draft =
        json!({"key": "draft", "name": "Draft", "systemPrompt": "Guess.", "presetKey": "cold"});
    let made = mcp.ok("create_sandbox_agent", draft);
    assert_eq!(
        (&made["presetUsed"], &made["model"]),
        (&json!("cold"), &json!("tiny-1"))
    );
    assert_eq!(
        column(&mcp.ok("list_agents", json!({}))["agents"], "key"),
        json!(["clerk"])
    );
    let all = mcp.ok("list_agents", json!({"includeSandbox": true}));
    assert_eq!(column(&all["agents"], "isSandbox"), json!([false, true]));

    let question = json!({"agentKey": "draft", "input": "Is it paid?"});
    let first = mcp.ok("run_agent_test", question.clone());
    let trace = mcp.ok("inspect_agent_debug", json!({"debugId": first["debugId"]}));
    assert_eq!(trace["systemPrompt"], "Guess.");
    assert_eq!(trace["toolCalls"], json!([]));
    assert_eq!(trace["presetConfig"]["temperature"], 0.0);

    let changed = mcp.ok(
        "update_agent",
        json!({"agentKey": "draft", "allowedToolNames": "getInvoice"}),
    );
    assert_eq!(changed["changed"], json!(["allowedToolNames"]));
    let prompt = json!({"agentId": "draft", "systemPrompt": "Look it up."});
    assert_eq!(mcp.ok("update_agent_system_prompt", prompt)["mode"], "live");
    let second = mcp.ok("run_agent_test", question);
    assert_eq!(second["answer"], "It is paid.");
    assert_eq!(
        second["toolCalls"],
        json!([{"tool": "getInvoice", "args": {}, "status": "success"}])
    );
    assert_eq!(last_prompt(&model), "Look it up.");

    let kept = json!({"name": "Invoice Checker", "customSystemPrompt": "Look it up.", "toolNames": ["getInvoice"]});
    assert_eq!(
        mcp.ok("agents_save", kept)["agent"]["agentId"],
        "invoice_checker"
    );
    let patch =
        json!({"agentId": "invoice_checker", "description": "Checks", "expectedVersion": 1});
    assert_eq!(
        mcp.ok("agents_save", patch)["changed"],
        json!(["description"])
    );

    let cleaned = mcp.ok("cleanup_sandbox", json!({}));
    assert_eq!(
        (&cleaned["agentsDeleted"], &cleaned["presetsDeleted"]),
        (&json!(1), &json!(1))
    );
    let left = mcp.ok("list_agents", json!({"includeSandbox": true}));
    assert_eq!(
        column(&left["agents"], "key"),
        json!(["clerk", "invoice_checker"])
    );
    let trace = mcp.ok("inspect_agent_debug", json!({"debugId": second["debugId"]}));
    assert_eq!(trace["toolCalls"][0]["result"], json!({"paid": true}));
    assert_has(
        &mcp.error("get_agent", json!({"agentKey": "draft"})),
        &["Agent not found: 'draft'"],
    );
}
