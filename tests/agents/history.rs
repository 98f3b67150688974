use serde_json::json;
use toolmill_testkit::{Mcp, Output, assert_has};

use crate::support::*;

#[test]
fn every_change_keeps_a_version_that_can_be_compared_and_restored() {
    let (project, _model) = setup();
    let mut clerk = agent(&project, "clerk");
    person(&project).ok(
        "agents_save",
        json!({"name": "A", "customSystemPrompt": "One.\nTwo."}),
    );
    clerk.ok(
        "agents_save",
        json!({"agentId": "a", "customSystemPrompt": "One.\nThree.", "reason": "shorter"}),
    );
    assert_has(
        &project.tm(&["agents", "diff", "a"]).exits(0).stdout,
        &["customSystemPrompt", "    One.", "- Two.", "+ Three."],
    );
    clerk.ok("delete_agent", json!({"agentKey": "a", "reason": "unused"}));

    let versions = project.json(0, &["agents", "history", "a"])["versions"].take();
    assert_eq!(
        column(&versions, "action"),
        json!(["created", "changed", "deleted"])
    );
    assert_eq!(
        column(&versions, "author"),
        json!(["user", "agent:clerk", "agent:clerk"])
    );
    assert_eq!(
        column(&versions, "reason"),
        json!([null, "shorter", "unused"])
    );

    project.tm(&["agents", "rollback", "a"]).exits(0);
    assert_eq!(shown(&project, "a")["customSystemPrompt"], "One.\nThree.");
    let reply = project.json(0, &["agents", "rollback", "a", "1"]);
    assert_eq!(
        (
            &reply["agent"]["version"],
            &reply["agent"]["customSystemPrompt"]
        ),
        (&json!(5), &json!("One.\nTwo."))
    );
    assert_eq!(
        project.json(0, &["agents", "diff", "a", "1"])["changes"],
        json!([])
    );
    for (args, expected) in [
        (&["rollback", "a", "3"][..], "no agent to go back to"),
        (&["rollback", "a", "9"], "no version 9"),
        (&["history", "clerk"], "code agent"),
        (&["diff", "nope"], "Agent not found"),
    ] {
        assert_has(
            &project.json(2, &[&["agents"], args].concat())["error"],
            &[expected],
        );
    }
}

fn propose(mcp: &mut Mcp, prompt: &str) -> String {
    let reply = mcp.ok(
        "update_agent_system_prompt",
        json!({"agentId": "a", "systemPrompt": prompt, "reason": "kinder"}),
    );
    assert_eq!(reply["mode"], "pending");
    reply["versionId"].as_str().unwrap().to_owned()
}

#[test]
fn a_proposal_applies_only_when_a_person_approves_it() {
    let (project, _model) = setup();
    person(&project).ok(
        "agents_save",
        json!({"name": "A", "customSystemPrompt": "Old."}),
    );
    let mut itself = agent(&project, "a");
    let (wanted, unwanted) = (
        propose(&mut itself, "New."),
        propose(&mut itself, "Worse.\u{1b}[2K\u{e0041}"),
    );
    assert_eq!(shown(&project, "a")["customSystemPrompt"], "Old.");
    let list = project.tm(&["approvals", "list"]).exits(0).stdout;
    assert_has(
        &list,
        &[
            &wanted,
            "agent:a",
            "kinder",
            "- Old.",
            "+ New.",
            "+ Worse.\\u{1b}[2K\\u{e0041}",
        ],
    );

    let by_agent = Output::of(
        project
            .command(&["approvals", "approve", &wanted])
            .env("TM_AGENT_ID", "clerk"),
        "",
    );
    assert_has(&by_agent.exits(2).stderr, &["Only a person"]);
    project.tm(&["approvals", "reject", &unwanted]).exits(0);
    assert_has(
        &project.json(2, &["approvals", "approve", &unwanted])["error"],
        &["already rejected"],
    );
    project.tm(&["approvals", "approve", &wanted]).exits(0);
    assert_eq!(shown(&project, "a")["customSystemPrompt"], "New.");
    assert_eq!(
        project.json(0, &["agents", "history", "a"])["versions"][1]["author"],
        "agent:a, approved by user"
    );
    assert_eq!(project.json(0, &["approvals", "list"])["count"], 0);
}

#[test]
fn a_proposal_lapses_when_the_prompt_changes_or_the_agent_goes() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    mcp.ok(
        "agents_save",
        json!({"name": "A", "customSystemPrompt": "Old."}),
    );
    let first = propose(&mut mcp, "New.");
    mcp.ok(
        "agents_save",
        json!({"agentId": "a", "description": "Not the prompt"}),
    );
    assert_eq!(project.json(0, &["approvals", "list"])["count"], 1);
    mcp.ok(
        "agents_save",
        json!({"agentId": "a", "customSystemPrompt": "Other."}),
    );
    let second = propose(&mut mcp, "Newer.");
    mcp.ok("delete_agent", json!({"agentKey": "a"}));
    mcp.ok(
        "agents_save",
        json!({"name": "A", "customSystemPrompt": "Other."}),
    );
    for id in [first, second] {
        assert_has(
            &project.json(2, &["approvals", "approve", &id])["error"],
            &["lapsed"],
        );
    }
}

#[test]
fn a_diff_spells_out_what_a_person_cannot_see() {
    let (project, _model) = setup();
    let mut mcp = person(&project);
    mcp.ok(
        "agents_save",
        json!({"name": "A", "customSystemPrompt": "One."}),
    );
    mcp.ok(
        "agents_save",
        json!({"agentId": "a", "customSystemPrompt": "On\u{200b}e\u{e0041}."}),
    );
    let shown = project.tm(&["agents", "diff", "a"]).exits(0).stdout;
    assert_has(&shown, &[r"+ On\u{200b}e\u{e0041}."]);
}
