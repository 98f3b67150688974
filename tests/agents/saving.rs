use serde_json::{Value, json};
use toolmill_testkit::assert_has;

use crate::support::*;

fn every_field() -> Value {
    json!({
        "name": "Code Reviewer",
        "description": "Reviews",
        "role": "qa",
        "customSystemPrompt": "Be strict.",
        "provider": "codex",
        "model": "big-2",
        "reasoningEffort": "high",
        "accountProfileId": "work",
        "customColor": "#00aaFF",
        "avatarRole": "security",
        "browserAccess": true,
        "alwaysMemorize": true,
        "skillIds": ["refunds"],
        "toolNames": ["get*", "tm__list_agents"],
        "maxTurns": 3,
        "envVars": {"LEVEL": "2"},
        "cliOptions": ["--flag", "a,b"],
    })
}

#[test]
fn every_field_is_saved_and_seen_by_the_next_process() {
    let (project, _model) = setup();
    let reply = person(&project).ok("agents_save", every_field());
    assert_eq!(
        (&reply["created"], &reply["droppedOverrides"]),
        (&json!(true), &json!([]))
    );
    let agent = shown(&project, "code_reviewer");
    assert_eq!(
        (&agent["version"], &agent["kind"]),
        (&json!(1), &json!("saved"))
    );
    for (field, value) in every_field().as_object().unwrap() {
        assert_eq!(&agent[field], value, "{field}");
    }
    assert_eq!(reply["agent"], agent);
}

#[test]
fn null_keeps_a_field_and_an_empty_string_clears_it() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    mcp.ok("agents_save", every_field());
    let all_as = |value: Value| {
        let mut patch = every_field();
        (patch.as_object_mut().unwrap().values_mut()).for_each(|field| *field = value.clone());
        (patch["agentId"], patch["name"]) = (json!("code_reviewer"), Value::Null);
        patch
    };
    let kept = mcp.ok("agents_save", all_as(Value::Null));
    assert_eq!(
        (&kept["changed"], &kept["agent"]["version"]),
        (&json!([]), &json!(1))
    );

    let cleared = mcp.ok("agents_save", all_as(json!("")));
    for (field, before) in every_field().as_object().unwrap() {
        let expected = match field.as_str() {
            "name" | "provider" | "model" => before.clone(),
            "role" => json!("custom"),
            _ if before.is_array() => json!([]),
            _ => Value::Null,
        };
        assert_eq!(cleared["agent"][field], expected, "{field}");
        assert_eq!(
            cleared["changed"]
                .as_array()
                .unwrap()
                .contains(&json!(field)),
            expected != *before
        );
    }
}

#[test]
fn keys_are_made_from_names() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    let long = "x".repeat(100);
    for (name, key) in [
        ("Code Reviewer", "code_reviewer"),
        ("  code--reviewer! ", "code_reviewer_2"),
        ("Réviseur Général", "reviseur_general"),
        ("../../etc", "etc"),
        ("!!!", "agent"),
        (&long, &long[..64]),
        (&long, &format!("{}_2", &long[..62])),
    ] {
        assert_eq!(
            mcp.ok("agents_save", json!({"name": name}))["agent"]["agentId"],
            key
        );
    }
}

#[test]
fn what_cannot_apply_is_dropped_and_the_rest_is_saved() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    let start =
        json!({"name": "A", "role": "qa", "toolNames": "getInvoice", "skillIds": "refunds"});
    let before = mcp.ok("agents_save", start)["agent"].take();
    for (field, value, reason) in [
        ("provider", json!("mok"), "Did you mean `mock`?"),
        ("role", json!("wizard"), "list_roles"),
        ("avatarRole", json!("wizard"), "list_roles"),
        ("customColor", json!("red"), "#rrggbb"),
        ("reasoningEffort", json!("ultra"), "low, medium, high"),
        ("accountProfileId", json!("team"), "no `accounts`"),
        ("skillIds", json!(["zzz"]), "list_skills"),
        ("toolNames", json!(["zzz*"]), "list_tools"),
        ("cliOptions", json!("--yolo"), "CLI provider"),
        ("envVars", json!({"A": "b"}), "CLI provider"),
    ] {
        let reply = mcp.ok(
            "agents_save",
            json!({"agentId": "a", "description": field, field: value}),
        );
        assert_eq!(reply["changed"], json!(["description"]), "{field}");
        assert_eq!(reply["agent"][field], before[field]);
        assert_eq!(column(&reply["droppedOverrides"], "field"), json!([field]));
        assert_has(&reply["droppedOverrides"][0]["reason"], &[reason]);
    }
    let reply = mcp.ok(
        "agents_save",
        json!({"agentId": "a", "toolNames": "nope, sendInvoice,sendInvoice"}),
    );
    assert_eq!(reply["agent"]["toolNames"], json!(["sendInvoice"]));
    assert_eq!(column(&reply["droppedOverrides"], "value"), json!(["nope"]));
    assert_eq!(
        mcp.ok("agents_save", json!({"agentId": "a", "toolNames": []}))["agent"]["toolNames"],
        json!([])
    );
}

#[test]
fn a_new_provider_clears_and_reports_what_no_longer_applies() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    let mut fields = every_field();
    fields["reasoningEffort"] = json!("ultra");
    mcp.ok("agents_save", fields);
    let reply = mcp.ok(
        "agents_save",
        json!({"agentId": "code_reviewer", "provider": "other"}),
    );
    let cleared = json!([
        "reasoningEffort",
        "accountProfileId",
        "cliOptions",
        "envVars"
    ]);
    assert_eq!(column(&reply["droppedOverrides"], "field"), cleared);
    assert_eq!(
        reply["changed"],
        json!([
            "provider",
            "reasoningEffort",
            "accountProfileId",
            "envVars",
            "cliOptions"
        ])
    );
    assert_eq!(reply["agent"]["model"], "big-2");
}

#[test]
fn cli_options_are_split_as_by_a_shell_and_identity_variables_are_dropped() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    let variables = json!({"OK": "1", "TM_AGENT_ID": "boss", "A=B": "c"});
    let fields = json!({"name": "A", "provider": "codex", "cliOptions": "-c 'a b,c' $HOME", "envVars": variables});
    let reply = mcp.ok("agents_save", fields);
    assert_eq!(
        reply["agent"]["cliOptions"],
        json!(["-c", "a b,c", "$HOME"])
    );
    assert_eq!(reply["agent"]["envVars"], json!({"OK": "1"}));
    assert_eq!(
        column(&reply["droppedOverrides"], "value"),
        json!(["TM_AGENT_ID", "A=B"])
    );
    let reply = mcp.ok(
        "agents_save",
        json!({"agentId": "a", "cliOptions": "-c 'open"}),
    );
    assert_eq!(reply["changed"], json!([]));
    assert_has(&reply["droppedOverrides"], &["never closed"]);
}

#[test]
fn bad_requests_get_a_clear_error_and_change_nothing() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    mcp.ok("agents_save", json!({"name": "A"}));
    mcp.ok(
        "create_sandbox_agent",
        json!({"key": "draft", "name": "D", "systemPrompt": "Hi."}),
    );
    for (mut args, expected) in [
        (
            json!({"agentId": "nope"}),
            "Agent not found: 'nope'. Use list_agents to get available keys.",
        ),
        (json!({}), "Pass `name`"),
        (json!({"name": ""}), "`name`: it is empty"),
        (json!({"agentId": "a", "name": "  "}), "cannot be cleared"),
        (
            json!({"name": "x".repeat(1 << 20)}),
            "`name`: the value is longer than 200",
        ),
        (json!({"name": "Two\nlines"}), "line break"),
        (json!({"name": 7}), "`name`: 7 is not of type"),
        (json!({"agentId": "a", "toolNames": [1]}), "`toolNames.0`"),
        (
            json!({"agentId": "a", "browserAccess": "yes"}),
            "`browserAccess`: pass true or false",
        ),
        (json!({"agentId": "a", "envVars": {"A": 1}}), "`envVars.A`"),
        (
            json!({"agentId": "a", "toolName": "x"}),
            "Unknown argument `toolName`. Did you mean `toolNames`?",
        ),
        (
            json!({"agentId": "a", "expectedVersion": 7}),
            "is at version 1, not 7",
        ),
        (json!({"name": "B", "expectedVersion": 1}), "`agentId`"),
        (
            json!({"agentId": "a", "provider": "mock", "modelPresetKey": "large"}),
            "not both",
        ),
        (json!({"agentId": "draft"}), "disposable"),
        (json!({"agentId": "clerk"}), "code agent"),
        (json!({"agentId": "fullstack"}), "read-only template"),
    ] {
        args["description"] = json!("changed");
        let error = mcp.error("agents_save", args);
        assert_has(&error, &[expected]);
        assert!(error.len() < 400, "{error}");
    }
    assert_eq!(version_count(&project), 2);
}

#[test]
fn the_command_line_saves_through_the_same_checks() {
    let (project, _model) = setup();
    project.write("prompt.txt", "From a file.\n");
    let made = project.tm(&[
        "agents",
        "save",
        "--name",
        "Helper",
        "--prompt-file",
        "prompt.txt",
        "--tools",
        "getInvoice,nope",
    ]);
    assert_has(&made.stderr, &["toolNames \"nope\" was dropped"]);
    assert_has(&made.exits(0).stdout, &["Created helper."]);
    let patched = project.json(
        0,
        &[
            "agents",
            "save",
            "helper",
            "--args",
            r##"{"customColor": "#112233"}"##,
        ],
    );
    assert_eq!(patched["changed"], json!(["customColor"]));
    assert_has(
        &project.tm(&["agents", "show", "helper"]).exits(0).stdout,
        &["#112233", "From a file."],
    );
    assert_has(
        &project.tm(&["agents", "list"]).exits(0).stdout,
        &["clerk", "helper", "small-1"],
    );
    assert_eq!(
        project.json(2, &["agents", "show", "nope"])["agentKey"],
        "nope"
    );
}

#[test]
fn flags_and_counts_may_be_text_and_lists_are_bounded() {
    let (project, _model) = setup();
    let reply = project.json(
        0,
        &[
            "call",
            "agents_save",
            "name=A",
            "alwaysMemorize=true",
            "maxTurns=5",
        ],
    );
    assert_eq!(
        (
            &reply["agent"]["alwaysMemorize"],
            &reply["agent"]["maxTurns"]
        ),
        (&json!(true), &json!(5))
    );
    let mut mcp = person(&project);
    assert_has(
        &mcp.error("agents_save", json!({"agentId": "a", "maxTurns": "0"})),
        &["from 1 to 1000"],
    );
    let many: Vec<_> = (0..1001).map(|number| format!("t{number}")).collect();
    for list in [json!(many), json!(many.join(","))] {
        assert_has(
            &mcp.error("agents_save", json!({"agentId": "a", "toolNames": list})),
            &["more than 1000"],
        );
    }
}

#[test]
fn a_known_secret_is_not_stored_with_an_agent() {
    let (project, _model) = setup();
    project.write(".env", "OPENAI_API_KEY=sk-never-stored-1");
    let reply = person(&project).ok(
        "agents_save",
        json!({"name": "A", "customSystemPrompt": "Use sk-never-stored-1."}),
    );
    assert_eq!(reply["agent"]["customSystemPrompt"], "Use [redacted].");
    assert!(!project.stored_text().contains("sk-never"));
}

#[test]
fn a_patch_keeps_fields_and_kinds_that_a_later_version_wrote() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    mcp.ok("agents_save", json!({"name": "A"}));
    let later = "UPDATE agents SET kind = 'quick', definition = json_set(definition, '$.later', json('[1.5]'))";
    database(&project).execute(later, []).unwrap();
    let agent = mcp.ok("update_agent", json!({"agentKey": "a", "name": "B"}))["agent"].take();
    assert_eq!(
        (&agent["later"], &agent["kind"]),
        (&json!([1.5]), &json!("quick"))
    );
}

#[test]
fn check_warns_of_a_stored_agent_whose_tool_is_gone_and_of_a_budget_for_nobody() {
    let (project, _model) = setup();
    person(&project).ok(
        "agents_save",
        json!({"name": "A", "toolNames": "sendInvoice"}),
    );
    assert_eq!(project.json(0, &["check"])["problems"], json!([]));
    std::fs::remove_file(project.path("tools/sendInvoice.yaml")).unwrap();
    project.write(
        "tm.yaml",
        project.read("tm.yaml") + "budgets: [{scope: agent, id: clrk, period: day, tokens: 1}]",
    );
    assert_has(
        &project.json(0, &["check"])["problems"],
        &["stored agent `a`", "'sendInvoice'", "Did you mean `clerk`?"],
    );
}
