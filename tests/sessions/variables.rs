//! What reaches a CLI through its variables, and who sees their values.

use serde_json::json;
use toolmill_testkit::{Mcp, Output, Served, Server, assert_has, model};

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
        ("LANG", "inherited"),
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
            (&*variables["KEPT"], &*variables["LANG"]),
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

#[test]
fn a_program_inherits_only_the_basics_its_login_and_what_its_entry_names() {
    let entry = "  named: {kind: cli, command: ./bin/standin, env: {WANTED: '{{ env.WANTED }}'}}\n";
    let project = workspace(entry, "echo done")
        .with("agents/named.md", "---\nprovider: named\n---\n")
        .with("agents/built-in.md", "---\nprovider: claude\n---\n");
    let ours = [
        "ANTHROPIC_ADMIN_KEY",
        "ANTHROPIC_API_KEY",
        "AWS_SECRET_ACCESS_KEY",
        "BILLING_TOKEN",
        "DISABLE_TELEMETRY",
        "LANG",
        "OPENAI_API_KEY",
        "SSL_CERT_DIR",
        "WANTED",
    ];
    let inherited = |agent, more: &[(&str, &str)]| {
        let mut command = project.command(&["test-chat", agent, "Go"]);
        command
            .envs(ours.map(|name| (name, "a1b2c3d4e5f6g7h8i9j0k1l2")))
            .envs(more.iter().copied());
        Output::of(&mut command, "");
        let variables = starts(&project).pop().unwrap().variables;
        Vec::from_iter(
            ours.into_iter()
                .filter(|name| variables.contains_key(*name)),
        )
        .join(" ")
    };
    assert_eq!(inherited("named", &[]), "LANG SSL_CERT_DIR WANTED");
    assert_eq!(
        inherited("built-in", &[]),
        "ANTHROPIC_API_KEY DISABLE_TELEMETRY LANG SSL_CERT_DIR"
    );
    assert_has(
        &inherited("built-in", &[("CLAUDE_CODE_USE_BEDROCK", "1")]),
        &["AWS_SECRET_ACCESS_KEY"],
    );
}

#[test]
fn the_host_of_a_secret_url_is_hidden_in_what_a_program_prints() {
    let entry =
        "  named: {kind: cli, command: ./bin/standin, env: {URL: '{{ secrets.GATEWAY }}'}}\n";
    let project = workspace(entry, "echo 'cannot resolve gw.corp.test' >&2; exit 1")
        .with(".env", "GATEWAY=https://gw.corp.test/v1\n")
        .with("agents/named.md", "---\nprovider: named\n---\n");
    assert_has(
        &project.json(1, &["test-chat", "named", "Go"])["error"],
        &["cannot resolve [redacted]"],
    );
}

#[test]
fn values_are_not_in_the_trace_of_an_agent_that_saves_or_reads_them() {
    let saves = (
        "tm__agents_save",
        json!({"name": "Made", "provider": "shell", "envVars": {"A": VALUE, "B": "q7"}}),
    );
    let reads = ("tm__get_agent", json!({"agentKey": "worker"}));
    let server = Server::replying([model::calls(&[saves, reads]), model::says("Done.")]);
    let settings = model::settings(&server).replace("providers:\n", "");
    let project = workspace(&settings, "").with(
        "agents/boss.md",
        "---\ntools: [tm__agents_save, tm__get_agent]\n---\n",
    );
    save(
        &project,
        json!({"envVars": {"KEY": "value-that-was-there"}}),
    );
    let reply = project.json(0, &["test-chat", "boss", "Go"]);
    assert_eq!(
        column(&reply["toolCalls"], "status"),
        json!(["success", "success"])
    );
    let id = text(&reply["debugId"]);
    project.json(0, &["inspect", &id, "--save-test", "s"]);
    let seen = format!(
        "{reply}{}{}",
        project.json(0, &["inspect", &id]),
        project.read("recordings/s/replays.json")
    );
    for value in [VALUE, "value-that-was-there", "\"q7"] {
        assert!(!seen.contains(value), "{value} is in {seen}");
    }
    let made = project.json(0, &["agents", "show", "made"]);
    assert_eq!(made["agent"]["envVars"], json!({"A": VALUE, "B": "q7"}));
}
