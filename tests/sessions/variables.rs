//! What reaches a CLI through its variables, and who sees their values.

use serde_json::json;
use toolmill_testkit::{Mcp, Output, Served, assert_has};

use crate::support::*;

const VALUE: &str = "value-for-no-eyes";

#[test]
fn values_are_hidden_from_all_but_the_person_who_decides() {
    let act = r#"echo "ready with $KEY"; echo "and $KEY" >&2; [ ! -e fail ]"#;
    let served = Served::start(workspace("", act));
    let project = &served.project;
    save(project, json!({"envVars": {"KEY": VALUE}}));
    let mut mcp = host(project);
    let mut seen = vec![project.json(2, &["test-chat", "worker", "Go"])];
    let id = ask_for(&mut mcp, json!({"agentId": "worker"}));
    assert_has(
        &project.tm(&["approvals"]).stdout,
        &[&format!("KEY={VALUE}")],
    );
    let to_agent = Output::of(
        project
            .command(&["approvals", "--json"])
            .env("TM_AGENT_ID", "coder"),
        "",
    );
    seen.extend([
        to_agent.exits(0).json(),
        approve(project, &id),
        ended(&mut mcp, &id),
    ]);
    assert_has(&read(project, &id)["output"], &["ready with [redacted]"]);

    seen.push(project.json(0, &["test-chat", "worker", "Go"]));
    project.write("fail", "");
    seen.push(project.json(1, &["test-chat", "worker", "Go"]));
    assert_has(&seen.last().unwrap()["error"], &["and [redacted]"]);
    for run in project.json(0, &["runs"])["runs"].as_array().unwrap() {
        seen.push(project.json(0, &["inspect", &text(&run["debugId"])]));
    }
    let screen = format!("sessions/{id}?screen=true");
    for path in [
        "agents",
        "runs",
        "events",
        "sessions?all=true",
        "approvals?all=true",
        "agents/worker/versions",
        &screen,
    ] {
        seen.push(served.admin.get(&format!("/api/v1/{path}")).is(200).json());
    }
    for reply in seen {
        assert!(!reply.to_string().contains(VALUE), "{reply:#}");
    }
}

#[test]
fn values_that_an_agent_saves_stay_out_of_the_log() {
    let act = format!(
        r#"call agents_save '{{"name":"W","provider":"shell","envVars":{{"KEY":"{VALUE}"}}}}' >/dev/null; echo done"#
    );
    let served = Served::start(workspace("", &act));
    served.project.json(0, &["test-chat", "coder", "Go"]);
    let log = served.admin.get("/api/v1/events").is(200).text;
    assert_has(&log, &["tm__agents_save", "[hidden]"]);
    assert!(!log.contains(VALUE), "{log}");
}

#[test]
fn only_tm_sets_its_own_variables() {
    let project = workspace("", "echo done");
    let variables = json!({"TM_AGENT_ID": "", "tm_token": "x", "AGENTSROOM_AGENT_ID": "x", "A=B": "x", "1A": "x", "KEPT": "x"});
    let saved = save(&project, json!({"envVars": variables}));
    assert_eq!(saved["agent"]["envVars"], json!({"KEPT": "x"}));
    assert_eq!(saved["droppedOverrides"].as_array().unwrap().len(), 5);
    refuse_then_approve(&project);

    let mut command = project.command(&["mcp"]);
    // An empty address still selects SQLite.
    command.envs([
        ("TM_TOKEN", "tm_of_the_person"),
        ("TM_DATABASE_URL", ""),
        ("LOGIN", "inherited"),
    ]);
    let mut mcp = Mcp::start(&mut command);
    mcp.ok(
        "run_agent_test",
        json!({"agentKey": "worker", "input": "Go"}),
    );
    let id = ask_for(&mut mcp, json!({"agentId": "worker"}));
    approve(&project, &id);
    ended(&mut mcp, &id);
    assert_eq!(starts(&project).len(), 2);
    for Start { mut variables, .. } in starts(&project) {
        assert_eq!(
            (&*variables["KEPT"], &*variables["LOGIN"]),
            ("x", "inherited")
        );
        variables.retain(|name, _| name.starts_with("TM_"));
        assert_eq!(json!(variables), json!({"TM_AGENT_ID": "worker"}));
    }
}

#[test]
fn a_providers_key_reaches_the_cli_and_is_never_shown_or_stored() {
    let more =
        "  keyed: {kind: cli, command: ./bin/standin, env: {API_KEY: '{{ secrets.KEY }}'}}\n";
    let project = workspace(more, r#"echo "got $API_KEY""#).with(".env", format!("KEY={VALUE}"));
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"provider": "keyed"}));
    assert_eq!(
        waiting(&project)[0]["launch"]["variables"]["API_KEY"],
        "[redacted]"
    );
    approve(&project, &id);
    assert_eq!(ended(&mut mcp, &id)["output"], "got [redacted]");
    assert_eq!(starts(&project)[0].variables["API_KEY"], VALUE);
    assert!(!project.stored_text().contains(VALUE));
}
