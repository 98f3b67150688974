use serde_json::{Value, json};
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

fn draft(key: &str) -> Value {
    json!({"key": key, "name": "Draft", "systemPrompt": "Hi."})
}

fn preset(key: &str) -> Value {
    json!({"key": key, "name": "P", "providerName": "mock", "model": "tiny-1"})
}

#[test]
fn cleanup_takes_the_callers_own_unless_all_is_set() {
    let (project, _model) = setup();
    let (mut user, mut clerk) = (person(&project), agent(&project, "clerk"));
    user.ok("create_sandbox_agent", draft("users"));
    user.ok("agents_save", json!({"name": "Kept"}));
    clerk.ok("create_sandbox_agent", draft("clerks"));
    assert_has(
        &clerk.error("create_sandbox_agent", draft("users")),
        &["another owner, user"],
    );
    assert_eq!(
        clerk.ok("create_sandbox_agent", draft("clerks"))["replaced"],
        true
    );

    assert_eq!(clerk.ok("cleanup_sandbox", json!({}))["agentsDeleted"], 1);
    assert_eq!(shown(&project, "users")["kind"], "sandbox");
    assert_eq!(
        clerk.ok("cleanup_sandbox", json!({"all": true}))["agentsDeleted"],
        1
    );
    assert_eq!(shown(&project, "kept")["kind"], "saved");
}

#[test]
fn cleanup_keeps_a_preset_that_a_remaining_agent_uses() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    mcp.ok("create_sandbox_preset", preset("cheap"));
    let saved = mcp.ok(
        "agents_save",
        json!({"name": "Kept", "modelPresetKey": "cheap"}),
    );
    assert_has(&saved["warnings"], &["sandbox preset 'cheap'", "expires"]);
    assert_eq!(
        mcp.ok("cleanup_sandbox", json!({}))["presetsStillInUse"],
        json!(["cheap"])
    );
    assert_eq!(
        mcp.ok("run_agent_test", json!({"agentKey": "kept", "input": "Hi"}))["model"],
        "tiny-1"
    );
}

#[test]
fn a_sandbox_is_gone_after_seven_days_and_its_traces_stay() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    mcp.ok("create_sandbox_preset", preset("cheap"));
    mcp.ok("create_sandbox_agent", draft("draft"));
    let run = mcp.ok(
        "run_agent_test",
        json!({"agentKey": "draft", "input": "Hi"}),
    );
    let age_by_hours = |hours: i64| {
        let shift = format!("SET expires_at = expires_at - {}", hours * 3_600_000_000);
        let sql = format!("UPDATE agents {shift}; UPDATE presets {shift}");
        database(&project).execute_batch(&sql).unwrap();
    };
    age_by_hours(7 * 24 - 1);
    mcp.ok("get_agent", json!({"agentKey": "draft"}));
    assert_eq!(mcp.ok("list_presets", json!({}))["count"], 3);

    age_by_hours(1);
    assert_has(
        &mcp.error(
            "run_agent_test",
            json!({"agentKey": "draft", "input": "Hi"}),
        ),
        &["Agent not found"],
    );
    assert_eq!(mcp.ok("list_presets", json!({}))["count"], 2);
    assert_eq!(
        mcp.ok("inspect_agent_debug", json!({"debugId": run["debugId"]}))["answer"],
        "Done."
    );
    assert_eq!(
        mcp.ok("create_sandbox_agent", draft("draft"))["replaced"],
        false
    );
}

#[test]
fn bad_sandbox_requests_make_nothing() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    mcp.ok("agents_save", json!({"name": "Kept"}));
    let with = |mut args: Value, field: &str, value: Value| {
        args[field] = value;
        args
    };
    for (tool, args, expected) in [
        (
            "create_sandbox_agent",
            draft("Not A Key"),
            "cannot be a key",
        ),
        ("create_sandbox_agent", draft("../up"), "cannot be a key"),
        ("create_sandbox_agent", draft("kept"), "saved agent"),
        (
            "create_sandbox_agent",
            with(draft("a"), "presetKey", json!("larg")),
            "Did you mean `large`?",
        ),
        (
            "create_sandbox_agent",
            with(draft("a"), "name", json!(" ")),
            "`name`",
        ),
        ("create_sandbox_preset", preset("default"), "cannot hide"),
        ("create_sandbox_preset", preset("large"), "cannot hide"),
        (
            "create_sandbox_preset",
            with(preset("p"), "providerName", json!("nope")),
            "list_models",
        ),
        (
            "create_sandbox_preset",
            with(preset("p"), "temperature", json!(3)),
            "`temperature`",
        ),
        (
            "create_sandbox_preset",
            with(preset("p"), "baseUrl", json!("http://x")),
            "Unknown argument `baseUrl`",
        ),
    ] {
        assert_has(&mcp.error(tool, args), &[expected]);
    }
    assert_eq!(version_count(&project), 1);
    assert_eq!(mcp.ok("list_presets", json!({}))["count"], 2);
}

#[test]
fn only_a_persons_explicit_key_hides_a_code_agent() {
    let (project, model) = setup();
    assert_has(
        &agent(&project, "someone").error("create_sandbox_agent", draft("clerk")),
        &["cannot hide"],
    );
    let mut mcp = person(&project);
    assert_eq!(
        mcp.ok("agents_save", json!({"name": "Clerk"}))["agent"]["agentId"],
        "clerk_2"
    );

    assert_has(
        &mcp.ok("create_sandbox_agent", draft("clerk"))["warnings"],
        &["hides the code agent"],
    );
    assert_eq!(
        mcp.ok("list_agents", json!({"includeSandbox": true}))["agents"][0]["shadows"],
        true
    );
    assert_eq!(
        mcp.ok("list_agents", json!({}))["agents"][0]["shadowed"],
        true
    );
    let question = json!({"agentKey": "clerk", "input": "Hi"});
    assert_eq!(mcp.ok("run_agent_test", question.clone())["source"], "db");
    mcp.ok("delete_agent", json!({"agentKey": "clerk"}));
    assert_eq!(mcp.ok("run_agent_test", question)["source"], "code");
    assert_eq!(last_prompt(&model), "You are the clerk.");
}
