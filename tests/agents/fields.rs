//! Each field of a stored agent has its effect on a run.

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Server, assert_has, model};

use crate::support::*;

fn run(mcp: &mut Mcp, user: Value) -> Value {
    mcp.call(
        "run_agent_test",
        json!({"agentKey": "a", "input": "Hi", "userId": user}),
    )
}

#[test]
fn every_role_supplies_a_persona_before_the_agents_own() {
    let (project, model) = setup();
    let mut mcp = person(&project);
    let roles = mcp.ok("list_roles", json!({}))["roles"].take();
    let templates = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/runtime/templates");
    let files = ["roles", "experts"].map(|kind| {
        std::fs::read_dir(format!("{templates}/{kind}"))
            .unwrap()
            .count()
    });
    assert_eq!(roles.as_array().unwrap().len(), files.iter().sum::<usize>());
    mcp.ok(
        "agents_save",
        json!({"name": "A", "customSystemPrompt": "Mine."}),
    );
    for role in roles.as_array().unwrap() {
        mcp.ok("agents_save", json!({"agentId": "a", "role": role["id"]}));
        run(&mut mcp, Value::Null);
        let (kind, id) = (role["kind"].as_str().unwrap(), role["id"].as_str().unwrap());
        let file = std::fs::read_to_string(format!("{templates}/{kind}s/{id}.md")).unwrap();
        assert_eq!(
            last_prompt(&model),
            format!("{}\nMine.", file.rsplit("---\n").next().unwrap())
        );
    }
}

#[test]
fn a_stored_prompt_is_never_expanded() {
    let (project, model) = setup();
    project.write(".env", "KEY=very-secret-value");
    let mut mcp = person(&project);
    let prompt = "{{ secrets.KEY }} {{ user.id }} {{ broken";
    mcp.ok(
        "agents_save",
        json!({"name": "A", "customSystemPrompt": prompt}),
    );
    run(&mut mcp, json!(7));
    assert_eq!(last_prompt(&model), prompt);
}

#[test]
fn provider_model_effort_and_account_reach_the_wire() {
    let (project, model) = setup();
    let mut mcp = person(&project);
    let fields = json!({"name": "A", "provider": "other", "model": "big-2", "reasoningEffort": "low", "accountProfileId": "team"});
    mcp.ok("agents_save", fields);
    run(&mut mcp, Value::Null);
    let request = &model.requests()[0];
    assert_eq!(
        (&*request.target, request.header("x-api-key")),
        ("/messages", Some("team-key-456"))
    );
    assert_eq!(request.json()["model"], "big-2");
    assert_has(&request.text(), &[r#""effort":"low""#]);

    mcp.ok(
        "update_agent",
        json!({"agentKey": "a", "modelPresetKey": "large"}),
    );
    assert_eq!(run(&mut mcp, Value::Null)["model"], "large-1");
}

#[test]
fn an_inactive_agent_does_not_run() {
    let (project, model) = setup();
    let mut mcp = person(&project);
    mcp.ok("agents_save", json!({"name": "A", "provider": "codex"}));
    assert_has(
        &run(&mut mcp, Value::Null)["error"],
        &["`codex`", "not found"],
    );
    mcp.ok(
        "update_agent",
        json!({"agentKey": "a", "isActive": false, "modelPresetKey": "default"}),
    );
    assert_has(
        &run(&mut mcp, Value::Null)["error"],
        &["inactive", "update_agent"],
    );
    assert!(model.requests().is_empty());
}

#[test]
fn a_skill_is_described_in_the_prompt_and_loaded_when_asked_for() {
    let load = |args: Value| ("load_skill", args);
    let model = Server::replying([
        model::calls(&[
            load(json!({"name": "refunds"})),
            load(json!({"name": "refunds", "file": "rates.md"})),
            load(json!({"name": "refunds", "file": "../../tm.yaml"})),
            load(json!({"name": "private"})),
        ]),
        model::says("Done."),
    ]);
    let project = workspace(&model)
        .with("skills/refunds/rates.md", "Fee: {{ none }}")
        .with(
            "skills/private/SKILL.md",
            "---\nname: private\ndescription: Hidden\n---\nHidden.",
        );
    let mut mcp = person(&project);
    assert_eq!(
        column(&mcp.ok("list_skills", json!({}))["skills"], "id"),
        json!(["private", "refunds"])
    );
    mcp.ok("agents_save", json!({"name": "A", "skillIds": ["refunds"]}));
    let reply = run(&mut mcp, Value::Null);
    assert_eq!(
        column(&reply["toolCalls"], "status"),
        json!(["success", "success", "error", "error"])
    );
    let prompt = last_prompt(&model);
    assert!(prompt.ends_with("- refunds: How to refund"), "{prompt}");
    assert!(!prompt.contains("30 days") && !prompt.contains("Hidden"));
    let messages = &last_request(&model)["messages"];
    assert_has(
        &messages[3]["content"],
        &["Refund within 30 days.", "rates.md"],
    );
    assert_eq!(messages[4]["content"], "Fee: {{ none }}");
}

/// A model that remembers each `|`-separated part of the user's message.
fn note_taker() -> Server {
    Server::start(|request| {
        let last = request.json()["messages"]
            .as_array()
            .unwrap()
            .last()
            .cloned()
            .unwrap();
        let text = last["content"].as_str().unwrap();
        if last["role"] == "tool" || text == "Hi" {
            return model::says("Done.");
        }
        let calls = text
            .split('|')
            .map(|note| ("remember", json!({"note": note})));
        model::calls(&calls.collect::<Vec<_>>())
    })
}

fn tell(mcp: &mut Mcp, user: Value, notes: &str) -> Value {
    mcp.ok(
        "run_agent_test",
        json!({"agentKey": "a", "input": notes, "userId": user}),
    )
}

#[test]
fn notes_last_across_runs_and_never_pass_between_users() {
    let model = note_taker();
    let project = workspace(&model);
    let mut mcp = person(&project);
    mcp.ok("agents_save", json!({"name": "A", "alwaysMemorize": true}));
    tell(&mut mcp, json!(1), "likes\n## tea");
    tell(&mut mcp, Value::Null, "likes water");
    mcp.ok(
        "run_agent_test",
        json!({"agentKey": "a", "input": "only pretending", "userId": 1, "dryRun": true}),
    );
    let mut mcp = person(&project);
    for (user, notes) in [
        (json!("1"), vec!["likes ## tea"]),
        (json!(2), vec![]),
        (Value::Null, vec!["likes water"]),
    ] {
        run(&mut mcp, user);
        assert_eq!(
            last_prompt(&model)
                .split("\n- ")
                .skip(1)
                .collect::<Vec<_>>(),
            notes
        );
    }

    let notes = project.json(0, &["agents", "notes", "a"])["notes"].take();
    assert_eq!(column(&notes, "userId"), json!(["1", null]));
    project
        .tm(&["agents", "forget", "a", &notes[0]["id"].to_string()])
        .exits(0);
    run(&mut mcp, json!(1));
    assert!(!last_prompt(&model).contains("tea"));

    mcp.ok("delete_agent", json!({"agentKey": "a"}));
    assert_eq!(project.json(0, &["agents", "notes", "a"])["count"], 1);
    mcp.ok("agents_save", json!({"name": "A", "alwaysMemorize": true}));
    assert_eq!(project.json(0, &["agents", "notes", "a"])["count"], 0);
}

#[test]
fn notes_are_bounded_and_need_the_field() {
    let model = note_taker();
    let project = workspace(&model);
    let mut mcp = person(&project);
    mcp.ok("agents_save", json!({"name": "A"}));
    assert_has(
        &tell(&mut mcp, json!(1), "x")["toolCalls"][0]["error"],
        &["not allowed"],
    );

    mcp.ok(
        "agents_save",
        json!({"agentId": "a", "alwaysMemorize": true}),
    );
    assert_has(
        &tell(&mut mcp, json!(1), &"x".repeat(501))["toolCalls"][0]["error"],
        &["500"],
    );
    let many: Vec<_> = (1..=55)
        .chain([55])
        .map(|number| format!("note {number}"))
        .collect();
    tell(&mut mcp, json!(1), &many.join("|"));
    let notes = project.json(0, &["agents", "notes", "a", "--user", "1"]);
    assert_eq!(
        (&notes["count"], &notes["notes"][0]["text"]),
        (&json!(50), &json!("note 6"))
    );
    assert_eq!(
        project.json(0, &["agents", "forget", "a", "--all"])["deleted"],
        50
    );
}

#[test]
fn an_exported_agent_keeps_its_notes() {
    let model = note_taker();
    let project = workspace(&model);
    let mut mcp = person(&project);
    project.json(0, &["agents", "save", "--name", "A", "--memory"]);
    tell(&mut mcp, json!(1), "likes tea");
    project.json(0, &["agents", "export", "a"]);
    project.json(0, &["agents", "delete", "a"]);
    assert_eq!(run(&mut mcp, json!(1))["source"], "code");
    assert_has(&last_prompt(&model), &["- likes tea"]);
}
