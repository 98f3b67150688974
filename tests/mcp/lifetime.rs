//! Calls side by side, cancelled calls, and the ways in which a server ends.

use std::io::Write;
use std::process::{Child, Stdio};
use std::sync::Barrier;
use std::time::Duration;

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Output, Project, Response, Server, model, wait_until};

use crate::support::*;

fn stalled() -> Response {
    Response::new(200, "").then_stall()
}

fn wait_for_requests(server: &Server, count: usize) {
    wait_until("the requests arrive", || server.requests().len() == count);
}

fn stored_statuses(project: &Project) -> Value {
    column(&project.json(0, &["call", "list_runs"])["runs"], "status")
}

/// A server that has been sent `requests`, and then the end of its input.
fn piped(project: &Project, flags: &[&str], requests: &[String]) -> Child {
    let mut command = project.command(&[&["mcp"], flags].concat());
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    write!(child.stdin.take().unwrap(), "{}", requests.join("\n")).unwrap();
    child
}

fn exit_code(child: &mut Child) -> Option<i32> {
    wait_until("the server ends", || child.try_wait().unwrap().is_some());
    child.wait().unwrap().code()
}

#[test]
fn calls_run_side_by_side_and_each_gets_its_own_answer() {
    const CALLS: usize = 16;
    let all_arrived = Barrier::new(CALLS);
    let model = Server::start(move |request| {
        all_arrived.wait();
        model::says(request.json()["messages"][1]["content"].as_str().unwrap())
    });
    let project = workspace(&model);
    let mut mcp = serve(&project, &[]);
    let ids: Vec<_> = (0..CALLS)
        .map(|n| mcp.send("tools/call", ask_clerk(&n.to_string())))
        .collect();
    for (n, id) in ids.into_iter().enumerate() {
        assert_eq!(
            answer_to(&mut mcp, id)["result"]["structuredContent"]["answer"],
            n.to_string()
        );
    }
    assert_eq!(stored_statuses(&project), json!(vec!["success"; CALLS]));
}

#[test]
fn a_cancelled_run_is_stored_with_what_it_had_done_and_is_not_answered() {
    let server = Server::replying([
        model::calls(&[("getInvoice", json!({"id": "7"}))]),
        stalled(),
    ]);
    let project = workspace(&server);
    let mut mcp = serve(&project, &[]);
    let id = mcp.send("tools/call", ask_clerk("Paid?"));
    wait_for_requests(&server, 2);
    mcp.notify("notifications/cancelled", json!({"requestId": id}));

    wait_until("it is stored", || {
        mcp.ok("list_runs", json!({}))["count"] == 1
    });
    let listed = mcp.ok("list_runs", json!({"status": "cancelled"}));
    let trace = mcp.ok(
        "inspect_agent_debug",
        json!({"debugId": listed["runs"][0]["debugId"]}),
    );
    assert_eq!(trace["usage"]["total_tokens"], 15);
    assert_eq!(column(&trace["toolCalls"], "status"), json!(["cancelled"]));
    assert_eq!(mcp.close(), Some(0));
    assert_eq!(mcp.receive(|_| true), None);
}

#[test]
fn a_cancel_touches_no_other_call() {
    let (api, gate) = gated(|_| paid());
    let project = workspace(&api);
    let mut mcp = Mcp::spawn(&mut project.command(&["mcp", "--tools"]));
    let call = newest(tool_call("getInvoice", json!({"id": "7"})));
    let [finished, cancelled, kept] = [0, 1, 2].map(|earlier| {
        let id = mcp.send("tools/call", call.clone());
        wait_for_requests(&api, earlier + 1);
        if earlier == 0 {
            gate.send(()).unwrap();
            answer_to(&mut mcp, id);
        }
        id
    });
    for id in [
        json!(finished),
        json!("never sent"),
        Value::Null,
        json!(cancelled),
    ] {
        mcp.notify("notifications/cancelled", json!({"requestId": id}));
    }
    wait_until("it is stored", || {
        stored_statuses(&project) == json!(["cancelled", "success"])
    });
    drop(gate);
    assert_eq!(answer_to(&mut mcp, kept)["result"]["isError"], false);
    assert_eq!(mcp.close(), Some(0));
    assert_eq!(mcp.receive(|_| true), None);
}

#[test]
fn a_client_that_closes_stdin_at_once_gets_its_answers_however_long_they_take() {
    let model = Server::start(|_| {
        // The SDK by itself gives up after five seconds.
        std::thread::sleep(Duration::from_secs(6));
        model::says("At last.")
    });
    let project = workspace(&model);
    let requests = [
        line(1, "initialize", hello("2025-06-18")),
        line(2, "tools/call", ask_clerk("Well?")),
        line(3, "ping", json!({})),
    ];
    let output = Output::from(piped(&project, &[], &requests).wait_with_output().unwrap()).exits(0);
    let mut answers: Vec<Value> = output
        .stdout
        .lines()
        .map(|it| it.parse().unwrap())
        .collect();
    answers.sort_by_key(|answer| answer["id"].as_u64());
    assert_eq!(column(&json!(answers), "id"), json!([1, 2, 3]));
    assert_eq!(
        answers[1]["result"]["structuredContent"]["answer"],
        "At last."
    );
}

#[test]
fn neither_silence_nor_a_subscription_keeps_a_server_alive() {
    let (project, _api) = setup();
    let listen = newest(json!({"notifications": {"toolsListChanged": true}}));
    for requests in [vec![], vec![line(1, "subscriptions/listen", listen)]] {
        assert_eq!(
            exit_code(&mut piped(&project, &["--tools"], &requests)),
            Some(0)
        );
    }
}

#[test]
fn a_client_that_dies_has_its_runs_cancelled() {
    let model = Server::replying([stalled()]);
    let project = workspace(&model);
    let mut child = piped(
        &project,
        &[],
        &[line(1, "tools/call", newest(ask_clerk("Well?")))],
    );
    wait_for_requests(&model, 1);
    child.stdout = None;
    assert_eq!(exit_code(&mut child), Some(0));
    assert_eq!(stored_statuses(&project), json!(["cancelled"]));
}

#[test]
fn a_signal_cancels_the_runs_and_ends_the_server() {
    for (signal, closes_stdin) in [("TERM", false), ("TERM", true), ("INT", false)] {
        let model = Server::replying([stalled()]);
        let project = workspace(&model);
        let mut command = project.command(&["mcp"]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let request = line(1, "tools/call", newest(ask_clerk("Well?")));
        writeln!(child.stdin.as_mut().unwrap(), "{request}").unwrap();
        // Waiting for a child closes the stdin that it still holds.
        let _stdin = child.stdin.take().filter(|_| !closes_stdin);
        wait_for_requests(&model, 1);

        let kill = format!("kill -s {signal} {}", child.id());
        assert!(
            std::process::Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(exit_code(&mut child), Some(0));
        assert_eq!(stored_statuses(&project), json!(["cancelled"]));
    }
}
