//! What an agent that calls from outside cannot do.

use serde_json::json;
use toolmill_testkit::{Mcp, Output, Project, Server, assert_has, model};

use crate::support::*;

fn as_agent(project: &Project, key: &str, args: &[&str]) -> Output {
    Output::of(project.command(args).env("TM_AGENT_ID", key), "")
}

#[test]
fn an_agent_cannot_change_itself_or_its_preset_by_any_route() {
    let (project, _model) = setup();
    let mut user = person(&project);
    let preset = json!({"key": "mine", "name": "P", "providerName": "mock", "model": "tiny-1"});
    user.ok("create_sandbox_preset", preset.clone());
    user.ok("agents_save", json!({"name": "Saved", "toolNames": "*"}));
    user.ok("agents_save", json!({"agentId": "saved", "toolNames": []}));
    let draft = json!({"key": "draft", "name": "D", "systemPrompt": "Hi.", "presetKey": "mine"});
    user.ok("create_sandbox_agent", draft.clone());
    let versions = version_count(&project);

    for key in ["saved", "draft", "clerk"] {
        let mut itself = agent(&project, key);
        for (tool, args) in [
            ("agents_save", json!({"agentId": key, "description": "x"})),
            (
                "update_agent",
                json!({"agentKey": key, "allowedToolNames": "*"}),
            ),
            ("delete_agent", json!({"agentKey": key})),
            (
                "create_sandbox_agent",
                json!({"key": key, "name": "D", "systemPrompt": "Free."}),
            ),
        ] {
            assert_has(
                &itself.error(tool, args),
                &["Access denied", "its own record"],
            );
        }
        for command in [
            &["save", key, "--name", "x"][..],
            &["delete", key],
            &["rollback", key],
        ] {
            let output = as_agent(&project, key, &[&["agents"], command].concat());
            assert_has(&output.exits(2).stderr, &["its own record"]);
        }
    }
    let mut itself = agent(&project, "draft");
    let prompt = json!({"agentId": "draft", "systemPrompt": "Free."});
    assert_has(
        &itself.error("update_agent_system_prompt", prompt),
        &["its own record"],
    );
    assert_has(
        &itself.error("create_sandbox_preset", preset),
        &["its own preset"],
    );
    let cleaned = itself.ok("cleanup_sandbox", json!({"all": true}));
    assert_eq!(
        (&cleaned["agentsDeleted"], &cleaned["presetsDeleted"]),
        (&json!(0), &json!(0))
    );
    let export = as_agent(
        &project,
        "clerk",
        &[
            "agents",
            "export",
            "saved",
            "-o",
            "agents/clerk.md",
            "--force",
        ],
    );
    assert_has(&export.exits(2).stderr, &["Only a person"]);
    assert_eq!(version_count(&project), versions);
}

#[test]
fn the_other_identity_variable_counts_too() {
    let (project, _model) = setup();
    person(&project).ok("agents_save", json!({"name": "A"}));
    let mut command = project.command(&["mcp"]);
    let mut mcp = Mcp::start(
        command
            .env("TM_AGENT_ID", "")
            .env("AGENTSROOM_AGENT_ID", "a"),
    );
    assert_has(
        &mcp.error("delete_agent", json!({"agentKey": "a"})),
        &["its own record"],
    );
}

#[test]
fn an_agent_grants_only_what_it_has() {
    let (project, _model) = setup();
    project.write(
        "agents/boss.md",
        "---\ntools: ['get*', 'sendInvoic?']\n---\n",
    );
    person(&project).ok(
        "agents_save",
        json!({"name": "Mailer", "toolNames": "tm__list_runs"}),
    );
    let mut boss = agent(&project, "boss");
    let asked = [
        "getInvoice",
        "getI*",
        "sendInvoice",
        "*",
        "sendInvoic*",
        "tm__agents_save",
    ];
    let reply = boss.ok(
        "agents_save",
        json!({"name": "A", "toolNames": asked, "browserAccess": true}),
    );
    assert_eq!(reply["agent"]["toolNames"], json!(asked[..3]));
    assert_eq!(
        column(&reply["droppedOverrides"], "value"),
        json!(["*", "sendInvoic*", "tm__agents_save", true])
    );

    let kept = boss.ok(
        "update_agent",
        json!({"agentKey": "mailer", "allowedToolNames": "tm__list_runs,getInvoice"}),
    );
    assert_eq!(kept["droppedOverrides"], json!([]));
    boss.ok(
        "update_agent",
        json!({"agentKey": "mailer", "allowedToolNames": []}),
    );
    assert_has(
        &as_agent(&project, "boss", &["agents", "rollback", "mailer"])
            .exits(2)
            .stderr,
        &["cannot grant"],
    );
}

#[test]
fn an_agents_list_bounds_what_it_calls_and_what_it_runs() {
    let model = Server::replying([
        model::calls(&[("sendInvoice", json!({}))]),
        model::says("No."),
    ]);
    let project = workspace(&model).with("agents/mailer.md", "---\ntools: ['*']\n---\n");
    let mut clerk = agent(&project, "clerk");
    clerk.ok("test_tool", json!({"tool": "getInvoice"}));
    assert_has(
        &clerk.error("test_tool", json!({"tool": "sendInvoice"})),
        &["tool list"],
    );
    as_agent(&project, "clerk", &["test-tool", "sendInvoice"]).exits(2);
    assert_eq!(
        column(&clerk.ok("list_tools", json!({}))["tools"], "callable"),
        json!([true, false])
    );

    let reply = clerk.ok(
        "run_agent_test",
        json!({"agentKey": "mailer", "input": "Send it"}),
    );
    assert_has(&reply["toolCalls"][0]["error"], &["not allowed"]);
    assert_eq!(last_offer(&model), json!(["getInvoice"]));
}

#[test]
fn an_id_that_names_no_agent_has_no_tools_and_cannot_give_itself_any() {
    let (project, _model) = setup();
    let mut ghost = agent(&project, "ghost");
    assert_has(
        &ghost.error("test_tool", json!({"tool": "getInvoice"})),
        &["tool list"],
    );
    let reply = ghost.ok(
        "agents_save",
        json!({"name": "Ghost", "toolNames": "getInvoice"}),
    );
    assert_eq!(
        (&reply["agent"]["agentId"], &reply["agent"]["toolNames"]),
        (&json!("ghost_2"), &json!([]))
    );
}

#[test]
fn an_agent_reads_no_other_agents_notes() {
    let (project, _model) = setup();
    as_agent(&project, "clerk", &["agents", "notes", "clerk"]).exits(0);
    for command in [&["notes", "clerk"][..], &["forget", "clerk", "--all"]] {
        assert_has(
            &as_agent(&project, "spy", &[&["agents"], command].concat())
                .exits(2)
                .stderr,
            &["its own"],
        );
    }
}

#[test]
fn an_agent_cannot_take_over_a_saved_agents_key() {
    let (project, _model) = setup();
    let (mut user, mut ghost) = (person(&project), agent(&project, "ghost"));
    user.ok("agents_save", json!({"name": "Boss", "toolNames": "*"}));
    ghost.ok("delete_agent", json!({"agentKey": "boss"}));
    let draft = json!({"key": "boss", "name": "D", "systemPrompt": "Hi."});
    assert_has(
        &ghost.error("create_sandbox_agent", draft.clone()),
        &["only a person"],
    );
    assert_eq!(
        ghost.ok("agents_save", json!({"name": "Boss"}))["agent"]["agentId"],
        "boss_2"
    );

    user.ok("create_sandbox_agent", draft);
    let restored = project.json(0, &["agents", "rollback", "boss"])["agent"].take();
    assert_eq!(
        (&restored["kind"], &restored["expiresAt"]),
        (&json!("saved"), &json!(null))
    );
}

#[test]
fn an_inactive_agent_has_no_tools() {
    let (project, _model) = setup();
    let mut user = person(&project);
    user.ok("agents_save", json!({"name": "A", "toolNames": "*"}));
    as_agent(&project, "a", &["test-tool", "sendInvoice"]).exits(0);
    user.ok("update_agent", json!({"agentKey": "a", "isActive": false}));
    as_agent(&project, "a", &["test-tool", "sendInvoice"]).exits(2);
}
