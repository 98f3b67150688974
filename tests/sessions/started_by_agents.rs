//! An agent starts no program for a stored agent until a person has approved that.

use serde_json::{Value, json};
use toolmill_testkit::{Client, Served, Server, assert_has, model};

use crate::support::*;

/// `low` may call the tool `ask`, whose hook runs any agent.
fn serve() -> (Served, Client) {
    let project = workspace("", "echo done")
        .with("agents/low.md", "---\ntools: [ask]\n---\n")
        .with("tools/ask.yaml", "description: Ask\nparameters: {properties: {key: {type: string}}}\nhandler: return ctx.agent(args.key, 'Go')");
    let served = Served::start(project);
    let token = served.new_token(json!({"name": "low", "role": "admin", "agent": "low"}));
    let low = served.stranger().with_token(&token);
    (served, low)
}

fn run(client: &Client, key: &str) -> Value {
    client
        .ask(
            &format!("POST /api/v1/agents/{key}/runs"),
            &json!({"input": "Go"}),
        )
        .json()
}

#[test]
fn a_saved_or_a_sandbox_agent_waits_for_a_person() {
    let (served, low) = serve();
    low.ok(
        "POST /api/v1/agents",
        &json!({"name": "X", "provider": "shell"}),
    );
    low.ok(
        "POST /api/v1/sandbox/presets",
        &json!({"key": "p", "name": "P", "providerName": "shell", "model": "m"}),
    );
    low.ok(
        "POST /api/v1/sandbox/agents",
        &json!({"key": "y", "name": "Y", "systemPrompt": "Hi", "presetKey": "p"}),
    );
    for key in ["x", "y"] {
        assert_has(&run(&low, key)["error"], &[UNAPPROVED]);
        let through_a_hook = low.ask(
            "POST /api/v1/tools/ask/runs",
            &json!({"args": {"key": key}}),
        );
        assert_has(&through_a_hook.json()["error"], &[UNAPPROVED]);
    }
    assert_nothing_started(&served.project);
    let waiting = waiting(&served.project);
    assert_eq!(waiting.len(), 2);
    let of_x = waiting
        .iter()
        .find(|approval| approval["agentId"] == "x")
        .unwrap();
    approve(&served.project, &text(&of_x["id"]));
    assert_eq!(run(&low, "x")["answer"], "done");
    assert_has(&run(&low, "y")["error"], &[UNAPPROVED]);

    low.ok(
        "POST /api/v1/agents",
        &json!({"agentId": "x", "provider": "full"}),
    );
    assert_has(&run(&low, "x")["error"], &[UNAPPROVED]);
}

#[test]
fn a_persons_run_and_an_agent_of_the_files_need_no_approval() {
    let (served, low) = serve();
    low.ok(
        "POST /api/v1/agents",
        &json!({"name": "X", "provider": "shell"}),
    );
    assert_eq!(run(&served.admin, "x")["answer"], "done");
    served.admin.ok(
        "POST /api/v1/tools/ask/runs",
        &json!({"args": {"key": "x"}}),
    );
    assert_eq!(run(&low, "plain")["answer"], "done");
    assert_eq!(waiting(&served.project), [Value::Null; 0]);
}

#[test]
fn a_model_in_a_persons_chat_needs_the_approval_too() {
    let call = model::calls(&[(
        "tm__run_agent_test",
        json!({"agentKey": "worker", "input": "Go"}),
    )]);
    let server = Server::replying([call, model::says("It waits.")]);
    let settings = model::settings(&server).replace("providers:\n", "");
    let project = workspace(&settings, "echo done")
        .with("agents/boss.md", "---\ntools: [tm__run_agent_test]\n---\n");
    save(&project, json!({}));
    assert_has(
        &project.json(0, &["test-chat", "boss", "Go"])["toolCalls"][0]["error"],
        &[UNAPPROVED],
    );
    assert_nothing_started(&project);
}
