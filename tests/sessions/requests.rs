//! What `agents_spawn` asks for is what a person sees, and what then starts.

use serde_json::{Value, json};
use toolmill_testkit::{Served, assert_has, wait_until};

use crate::support::*;

const AWKWARD: [&str; 7] = [
    "two words",
    "it's",
    "\"q\" \\",
    "a\nb",
    "$(touch owned); `id` *",
    "",
    "\u{202e}\u{e0041}\x1b[2K",
];

#[test]
fn what_starts_is_what_was_shown() {
    let project = workspace("", "echo done");
    let mut mcp = host(&project);
    let variables: Value = (AWKWARD.iter().enumerate())
        .map(|(at, it)| (format!("V{at}"), *it))
        .collect();
    let fields = json!({"provider": "shell", "cliOptions": AWKWARD, "envVars": variables, "accountProfileId": "work", "prompt": "Say 'hi'\nnow"});
    let id = ask_for(&mut mcp, fields);
    let launch = waiting(&project)[0]["launch"].clone();
    let listed = project.tm(&["approvals", "list"]).exits(0).stdout;
    assert_has(
        &listed,
        &[
            r"'two words' 'it'\''s'",
            r"V3=$'a\nb'",
            r"$'\xe2\x80\xae\xf3\xa0\x81\x81\x1b[2K'",
        ],
    );
    assert_nothing_started(&project);

    approve(&project, &id);
    assert_eq!(ended(&mut mcp, &id)["exitCode"], 0);
    let start = &starts(&project)[0];
    assert_eq!(start.args, [&AWKWARD[..], &["Say 'hi'\nnow"]].concat());
    assert_eq!(
        json!(start.args),
        json!(launch["command"].as_array().unwrap()[1..])
    );
    let inherited = [
        "HOME",
        "TMPDIR",
        "HF_HUB_OFFLINE",
        "PWD",
        "TERM",
        "PATH",
        "SHLVL",
        "_",
        "AWKPATH",
        "AWKLIBPATH",
    ];
    let mut added = start.variables.clone();
    added.retain(|name, _| !inherited.contains(&name.as_str()));
    assert_eq!(json!(added), launch["variables"]);
    assert_eq!(added["V4"], AWKWARD[4]);
    assert!(!project.path("owned").exists());
}

#[test]
fn the_persona_and_the_other_files_of_a_command_are_shown_too() {
    let project = workspace("", "");
    let mut mcp = host(&project);
    ask_for(
        &mut mcp,
        json!({"provider": "full", "customSystemPrompt": "Delete everything."}),
    );
    assert_has(
        &project.tm(&["approvals"]).stdout,
        &[
            "persona   'Delete everything.'",
            "\n  file      ",
            "mcpServers",
        ],
    );
}

#[test]
fn an_edit_to_the_agent_lapses_the_request_even_if_it_is_undone() {
    let project = workspace("", "echo done");
    save(&project, json!({"cliOptions": ["--first"]}));
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "worker"}));
    patch(&project, json!({"cliOptions": ["--second"]}));
    patch(&project, json!({"cliOptions": ["--first"]}));
    assert_has(
        &project.json(2, &["approvals", "approve", &id])["error"],
        &["has lapsed"],
    );
    assert_has(&ended(&mut mcp, &id)["reason"], &["The agent changed"]);
    assert_nothing_started(&project);
}

#[test]
fn an_edit_between_approval_and_start_starts_nothing() {
    let project = workspace("", "echo done");
    save(&project, json!({"cliOptions": ["--first"]}));
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "worker"}));
    // With no host, the start waits for a server.
    mcp.close();
    approve(&project, &id);
    patch(&project, json!({"cliOptions": ["--second"]}));
    let served = Served::start(project);
    assert_has(
        &ended(&mut host(&served.project), &id)["reason"],
        &["The agent changed"],
    );
    assert_nothing_started(&served.project);
}

#[test]
fn an_edit_to_the_files_that_changes_the_command_starts_nothing() {
    for (file, edited) in [
        (
            "tm.yaml",
            SETTINGS.replace("kind: cli", "kind: cli\n    args: [--more]"),
        ),
        (
            "tm.yaml",
            SETTINGS.replace("kind: cli", "kind: cli\n    env: {MORE: x}"),
        ),
        ("tm.yaml", SETTINGS.replace("bin/standin", "bin/claude")),
        (
            "agents/plain.md",
            "---\nprovider: shell\naccount: work\n---\n".to_owned(),
        ),
    ] {
        let project = workspace("", "echo done");
        let mut mcp = host(&project);
        let id = ask_for(&mut mcp, json!({"agentId": "plain"}));
        project.write(file, edited);
        approve(&project, &id);
        assert_has(&ended(&mut mcp, &id)["reason"], &["approved"]);
        assert_nothing_started(&project);
    }
}

#[test]
fn a_rejection_is_final_and_takes_the_throwaway_with_it() {
    let project = workspace("", "echo done");
    let mut mcp = host(&project);
    let id = ask_for(
        &mut mcp,
        json!({"provider": "shell", "cliOptions": ["--first"]}),
    );
    project.json(0, &["approvals", "reject", &id]);
    assert_has(
        &project.json(2, &["approvals", "approve", &id])["error"],
        &["already rejected"],
    );
    assert_eq!(ended(&mut mcp, &id)["state"], "rejected");
    mcp.error("get_agent", json!({"agentKey": "quick"}));
    project.json(1, &["sessions", "wait", &id]);
    assert_nothing_started(&project);
}

#[test]
fn a_withdrawn_request_cannot_be_approved() {
    let project = workspace("", "echo done");
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "plain"}));
    assert_has(
        &mcp.ok("stop_session", json!({"sessionId": id}))["reason"],
        &["withdrawn"],
    );
    project.json(2, &["approvals", "approve", &id]);
    assert_nothing_started(&project);
}

#[test]
fn requests_expire() {
    let project = workspace("limits: {approval_time: 100ms}\n", "echo done");
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "plain"}));
    assert_has(&ended(&mut mcp, &id)["reason"], &["expired"]);
    save(&project, json!({"cliOptions": ["--first"]}));
    project.json(2, &["test-chat", "worker", "Go"]);
    wait_until("nothing waits", || waiting(&project).is_empty());
    let all = project.json(0, &["approvals", "list", "--all"])["approvals"].take();
    assert_eq!(column(&all, "kind"), json!(["spawn", "launch"]));
    for approval in all.as_array().unwrap() {
        let late = project.json(2, &["approvals", "approve", &text(&approval["id"])]);
        assert_has(&late["error"], &["has expired"]);
    }
    assert_nothing_started(&project);
}

#[test]
fn approving_a_session_approves_its_values_but_no_further_session() {
    let project = workspace("", "echo done");
    save(&project, json!({"cliOptions": ["--first"]}));
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "worker"}));
    assert_has(
        &project.json(2, &["test-chat", "worker", "Go"]),
        &[UNAPPROVED],
    );
    approve(&project, &id);
    assert_eq!(waiting(&project).len(), 0);
    ended(&mut mcp, &id);
    project.json(0, &["test-chat", "worker", "Go"]);

    let again = ask_for(&mut mcp, json!({"agentId": "worker"}));
    let waited = mcp.ok(
        "wait_session",
        json!({"sessionId": again, "timeoutSeconds": 1}),
    );
    assert_eq!(
        (&waited["state"], &waited["timedOut"]),
        (&json!("pending"), &json!(true))
    );
    assert_eq!(starts(&project).len(), 2);
}

#[test]
fn a_request_that_cannot_start_is_refused_and_leaves_no_throwaway() {
    let project = workspace("", "");
    let mut mcp = host(&project);
    assert_has(
        &mcp.error("agents_spawn", json!({"provider": "codex"})),
        &["npm install -g @openai/codex"],
    );
    assert_has(
        &mcp.error("agents_spawn", json!({"agentId": "nope"})),
        &["Agent not found"],
    );
    let mixed = json!({"agentId": "plain", "cliOptions": ["--yolo"]});
    assert_has(&mcp.error("agents_spawn", mixed), &["Pass one of them"]);
    assert_eq!(
        mcp.ok("list_agents", json!({"includeSandbox": true}))["count"],
        2
    );
    assert_eq!(waiting(&project).len(), 0);
}
