//! The session of an agent on a model API.

use serde_json::json;
use toolmill_testkit::{Project, Response, Server, assert_has, model, wait_until};

use crate::support::*;

const SECRET: &str = "s3cret-of-the-api";

/// The model echoes, unless it is told to `look` or to `stall`.
fn with_model() -> (Project, Server) {
    let model = Server::start(|request| {
        let last = request.json()["messages"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()["content"]
            .clone();
        match text(&last).as_str() {
            "look" => model::calls(&[("one", json!({}))]),
            "stall" => Response::new(200, "").then_stall(),
            said => model::says(&format!("You said \x1b[2J{said}")),
        }
    });
    let service =
        "services: {api: {base_url: 'http://127.0.0.1:1', auth: {bearer: '{{ secrets.KEY }}'}}}\n";
    let project = workspace(
        &(model::settings(&model).replace("providers:\n", "") + service),
        "echo done",
    )
    .with(".env", format!("KEY={SECRET}"))
    .with("tools/one.yaml", "description: One\nhandler: return 1");
    save(&project, json!({"provider": null, "toolNames": ["one"]}));
    (project, model)
}

#[test]
fn it_is_our_own_chat_with_history_tools_and_a_ledger() {
    let (project, model) = with_model();
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "worker", "prompt": "Hello"}));
    assert_has(&project.tm(&["approvals"]).stdout, &["tm's own chat"]);
    assert_eq!(model.requests().len(), 0);
    approve(&project, &id);
    shows(&project, &id, "You said [2JHello");
    let mut keys =
        |keys: &str| mcp.ok("send_session_input", json!({"sessionId": id, "keys": keys}));
    keys("lookk\x7f\r");
    assert_has(&shows(&project, &id, "30 tokens"), &["> look\n", "→ one"]);
    assert_has(&model.requests()[1].text(), &["Hello"]);
    keys("stall\r");
    wait_until("the model is asked", || model.requests().len() == 4);
    keys("\x03");
    shows(&project, &id, "cancelled");
    keys("/exit\r");
    project.json(0, &["sessions", "wait", &id]);
    assert_eq!(
        project.json(0, &["usage", "--by", "agent"])["rows"][0]["usage"]["total_tokens"],
        45
    );
}

#[test]
fn a_secret_that_is_typed_stays_off_the_screen() {
    let (project, _model) = with_model();
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "worker"}));
    approve(&project, &id);
    shows(&project, &id, ">");
    project.json(0, &["sessions", "send", &id, &format!("Use {SECRET}")]);
    assert_has(&shows(&project, &id, "tokens"), &["> Use [redacted]"]);
}

#[test]
fn an_approved_chat_does_not_turn_into_a_program() {
    let (project, _model) = with_model();
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "worker"}));
    approve(&project, &id);
    shows(&project, &id, ">");
    patch(&project, json!({"provider": "shell"}));
    project.json(0, &["sessions", "send", &id, "Go"]);
    assert_has(&shows(&project, &id, "tokens"), &["approved"]);
    assert_nothing_started(&project);
}

#[test]
fn tm_spawn_opens_the_chat_here_and_has_no_command_to_print() {
    let (project, _model) = with_model();
    assert_has(
        &project.tm(&["spawn", "worker", "Hello"]).exits(0).stdout,
        &["You said", "Hello"],
    );
    assert_has(
        &project.tm(&["spawn", "worker", "--print"]).exits(2).stderr,
        &["no command"],
    );
}

#[test]
fn it_takes_the_commands_of_test_chat_and_outlives_a_run_that_cannot_start() {
    let (project, model) = with_model();
    let mut mcp = host(&project);
    let id = ask_for(
        &mut mcp,
        json!({"agentId": "worker", "prompt": "Fir\u{202e}st"}),
    );
    approve(&project, &id);
    assert_has(&shows(&project, &id, "tokens"), &["You said [2JFirst"]);
    let send = |line: &str| project.json(0, &["sessions", "send", &id, line]);
    for line in ["/help", "/new", "Second"] {
        send(line);
    }
    shows(&project, &id, "[2JSecond");
    let [_, second] = model.requests().try_into().unwrap();
    assert!(!second.text().contains("Fir"), "{}", second.text());

    project.json(0, &["agents", "delete", "worker"]);
    send("Third");
    shows(&project, &id, "Agent not found");
    project.json(0, &["agents", "rollback", "worker"]);
    send("Fourth");
    shows(&project, &id, "[2JFourth");
}

#[test]
fn a_screen_ages_from_the_end_of_its_session() {
    let (project, _model) = with_model();
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "worker"}));
    approve(&project, &id);
    shows(&project, &id, ">");
    project.json(0, &["sessions", "send", &id, "/exit"]);
    let end: jiff::Timestamp = text(&ended(&mut mcp, &id)["endedAt"]).parse().unwrap();
    let store = rusqlite::Connection::open(project.path(".tm/store.db")).unwrap();
    let pruned_by = store.query_row("SELECT seen_at FROM sessions", [], |row| row.get(0));
    assert_eq!(pruned_by.ok(), Some(end.as_microsecond()));
}

#[test]
fn the_keys_after_an_escape_sequence_still_count() {
    let (project, _model) = with_model();
    let mut mcp = host(&project);
    let id = ask_for(&mut mcp, json!({"agentId": "worker"}));
    approve(&project, &id);
    shows(&project, &id, ">");
    // These are Left, Ctrl-Right, Home, Alt-B and Escape.
    let keys = "a\x1b[Db\x1b[1;5Cc\x1bOHd\x1bbe\x1b\r";
    mcp.ok("send_session_input", json!({"sessionId": id, "keys": keys}));
    shows(&project, &id, "You said [2Jabcde");
}
