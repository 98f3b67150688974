//! A client that can ask its user gets the question, in either era of the protocol.

use std::process::Command;

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Served, assert_has};

use crate::support::*;

fn spawn_call() -> Value {
    json!({"name": "agents_spawn", "arguments": {"provider": "shell", "cliOptions": ["--first"], "envVars": {"MODE": "a b"}}})
}

fn newest_call(capabilities: &Value) -> Value {
    let mut call = spawn_call();
    call["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    });
    call
}

fn offer() -> Value {
    json!({"elicitation": {"form": {}}})
}

fn yes() -> Value {
    json!({"action": "accept", "content": {"approve": true}})
}

/// Calls `agents_spawn`, has `person` answer any question, and gives the reply.
fn spawn(
    command: &mut Command,
    is_newest: bool,
    capabilities: Value,
    person: impl FnOnce(&Value) -> Value,
) -> (Mcp, Value) {
    let mut mcp = Mcp::spawn(command);
    let mut response;
    if is_newest {
        let mut call = newest_call(&capabilities);
        response = mcp.request("tools/call", call.clone());
        let result = &response["result"];
        if result["resultType"] == "input_required" {
            call["inputResponses"] =
                json!({"approval": person(&result["inputRequests"]["approval"]["params"])});
            call["requestState"] = result["requestState"].clone();
            response = mcp.request("tools/call", call);
        }
    } else {
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": {"name": "test", "version": "0"}});
        mcp.request("initialize", hello);
        mcp.notify("notifications/initialized", json!({}));
        mcp.send("tools/call", spawn_call());
        response = mcp.receive(|_| true).unwrap();
        if response["method"] == "elicitation/create" {
            let answer = json!({"jsonrpc": "2.0", "id": response["id"], "result": person(&response["params"])});
            mcp.write_line(&answer.to_string());
            response = mcp.receive(|it| it["result"].is_object()).unwrap();
        }
    }
    (mcp, response["result"]["structuredContent"].take())
}

#[test]
fn the_answer_decides_and_a_dismissed_question_does_not() {
    for is_newest in [false, true] {
        for (answer, state) in [
            (yes(), "running"),
            (
                json!({"action": "accept", "content": {"approve": false}}),
                "rejected",
            ),
            (json!({"action": "decline"}), "rejected"),
            (json!({"action": "cancel"}), "pending"),
            (
                json!({"action": "accept", "content": {"approve": "yes"}}),
                "pending",
            ),
        ] {
            let project = workspace("", "obey");
            let (_mcp, reply) = spawn(
                &mut project.command(&["mcp"]),
                is_newest,
                offer(),
                |question| {
                    assert_has(&question["message"], &["bin/standin --first", "MODE='a b'"]);
                    assert_nothing_started(&project);
                    answer
                },
            );
            if state == "running" {
                shows(&project, &text(&reply["sessionId"]), "ready");
            } else {
                assert_eq!(reply["state"], state, "{reply}");
                assert_nothing_started(&project);
            }
            assert_eq!(waiting(&project).len(), usize::from(state == "pending"));
        }
    }
}

#[test]
fn a_decision_made_elsewhere_stands_and_is_reported() {
    for is_newest in [false, true] {
        let project = workspace("", "obey");
        let (_mcp, reply) = spawn(&mut project.command(&["mcp"]), is_newest, offer(), |_| {
            project.json(
                0,
                &["approvals", "reject", &text(&waiting(&project)[0]["id"])],
            );
            yes()
        });
        assert_eq!(
            (&reply["status"], &reply["state"]),
            (&json!("success"), &json!("rejected")),
            "{reply}"
        );
        assert_nothing_started(&project);
    }
}

#[test]
fn a_client_with_no_forms_or_of_an_agent_is_not_asked() {
    for is_newest in [false, true] {
        for (capabilities, agent) in [
            (json!({}), ""),
            (json!({"elicitation": {"url": {}}}), ""),
            (offer(), "coder"),
        ] {
            let project = workspace("", "obey");
            let mut command = project.command(&["mcp"]);
            let (_mcp, reply) = spawn(
                command.env("TM_AGENT_ID", agent),
                is_newest,
                capabilities,
                |_| yes(),
            );
            assert_eq!(reply["state"], "pending", "{reply}");
            assert_eq!(waiting(&project).len(), 1);
        }
    }
}

#[test]
fn over_http_only_a_persons_answer_counts_and_only_for_a_session() {
    let served = Served::start(workspace("", "obey"));
    let post = |token: &str, params: &Value| {
        let client = (served
            .stranger()
            .with_token(token)
            .with("mcp-protocol-version", "2026-07-28"))
        .with("mcp-method", "tools/call")
        .with("mcp-name", "agents_spawn");
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        let body = client.ask("POST /mcp", &request).text;
        let message = body.lines().rfind(|it| it.contains("\"result\"")).unwrap();
        serde_json::from_str::<Value>(message.trim_start_matches("data:")).unwrap()["result"].take()
    };
    let mut call = newest_call(&offer());
    let state = post(&served.token, &call)["requestState"].take();
    let id = text(&waiting(&served.project)[0]["id"]);
    (call["requestState"], call["inputResponses"]) = (state.clone(), json!({"approval": yes()}));
    post(
        &served.new_token(json!({"name": "bot", "role": "admin", "agent": "coder"})),
        &call,
    );
    assert_eq!(waiting(&served.project)[0]["id"], id);

    save(&served.project, json!({"cliOptions": ["--first"]}));
    served.project.json(2, &["test-chat", "worker", "Go"]);
    let settings = waiting(&served.project).pop().unwrap();
    call["requestState"] = json!({"sessionId": settings["id"]}).to_string().into();
    assert_eq!(post(&served.token, &call)["isError"], true);
    assert_eq!(waiting(&served.project).pop().unwrap(), settings);
    assert_nothing_started(&served.project);

    call["requestState"] = state;
    post(&served.token, &call);
    shows(&served.project, &id, "ready");
}

#[test]
fn a_client_that_leaves_during_the_question_does_not_keep_the_server() {
    let project = workspace("", "");
    let mut mcp = Mcp::spawn(&mut project.command(&["mcp"]));
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": offer(), "clientInfo": {"name": "test", "version": "0"}});
    mcp.request("initialize", hello);
    mcp.send(
        "tools/call",
        json!({"name": "agents_spawn", "arguments": {}}),
    );
    mcp.receive(|it| it["method"] == "elicitation/create")
        .unwrap();
    assert_eq!(mcp.close(), Some(0));
    assert_eq!(
        project.json(0, &["sessions"])["sessions"][0]["state"],
        "pending"
    );
}
