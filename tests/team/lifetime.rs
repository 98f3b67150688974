//! How a server starts and stops, and how its runs end early.

use std::net::TcpStream;

use serde_json::json;
use toolmill_testkit::{Project, Running, Served, assert_has, wait_until};

use crate::support::{NOTHING, Outside, call, result, returning, revision_count, serve, statuses};

const HELD: &str = "POST /api/v1/tools/held/runs";

fn wait_for_cancelled(served: &Served, count: usize) {
    wait_until("the runs are stored", || {
        statuses(&served.project) == json!(vec!["cancelled"; count])
    });
    wait_until("their places are free", || {
        served
            .admin
            .get("/metrics")
            .text
            .contains("tm_runs_in_flight 0\n")
    });
}

#[test]
fn sigterm_lets_runs_finish_and_takes_no_more() {
    let (mut served, outside) = serve("");
    let runs = [
        served.admin.send(HELD, NOTHING),
        (served.admin).mcp("/mcp/tools", "tools/call", call("held", json!({}))),
    ];
    let stream = served.admin.begin("GET /api/v1/events/stream").events();
    let _idle = TcpStream::connect(served.address).unwrap();
    outside.wait_for_held(2);
    served.process.terminate();
    assert_eq!(stream.count(), 1, "only `ready`");
    wait_until("it stops listening", || {
        TcpStream::connect(served.address).is_err()
    });
    outside.release();
    for run in runs {
        run.answer().is(200);
    }
    served.process.output().exits(0);
    assert_eq!(statuses(&served.project), json!(["success", "success"]));
}

#[test]
fn past_the_drain_or_on_a_second_signal_runs_are_cancelled_and_stored() {
    for seconds in ["0", "3600"] {
        let outside = Outside::start();
        let mut served = Served::start_with(outside.workspace(""), |it| {
            it.args(["--drain", seconds]);
        });
        let over_rest = served.admin.send(HELD, NOTHING);
        let over_mcp = (served.admin).mcp("/mcp/tools", "tools/call", call("held", json!({})));
        outside.wait_for_held(2);
        served.process.terminate();
        served.process.tells("Stopping.");
        if seconds != "0" {
            served.process.terminate();
        }
        assert_has(&over_rest.answer().is(422).json()["error"], &["cancelled"]);
        assert_eq!(over_mcp.answer().json()["result"]["isError"], true);
        served.process.output().exits(0);
        assert_eq!(statuses(&served.project), json!(["cancelled", "cancelled"]));
    }
}

#[test]
fn a_client_that_leaves_cancels_its_run() {
    let (served, outside) = serve("");
    let held = || call("held", json!({}));
    let runs = [
        served.admin.send(HELD, NOTHING),
        served.admin.mcp("/mcp/tools", "tools/call", held()),
        served.admin.newest_mcp("/mcp/tools", "tools/call", held()),
    ];
    let remote = ["test-tool", "held", "--remote"];
    let mut command = Running::start(&mut served.command(&served.project, &remote));
    outside.wait_for_held(4);
    drop(runs);
    assert_has(&command.stop().exits(1).stderr, &["cancelled"]);
    wait_for_cancelled(&served, 4);
}

#[test]
fn an_older_mcp_client_cancels_its_own_call_by_a_message() {
    let (served, outside) = serve("");
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "0"}});
    let [first, second] = [(); 2].map(|()| {
        let greeting = served
            .admin
            .mcp("/mcp/tools", "initialize", hello.clone())
            .answer();
        (served.admin).with("mcp-session-id", greeting.header("mcp-session-id").unwrap())
    });
    let [cancelled, kept] =
        [&first, &second].map(|it| it.mcp("/mcp/tools", "tools/call", call("held", json!({}))));
    outside.wait_for_held(2);
    let cancel =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    let intruder = second.with_token(&served.new_token(json!({"name": "x", "role": "admin"})));
    for client in [&intruder, &first] {
        client.ask("POST /mcp/tools", &cancel).is(202);
    }
    assert_eq!(cancelled.answer().text, "");
    wait_until("it is stored", || {
        statuses(&served.project) == json!(["cancelled"])
    });
    outside.release();
    assert_ne!(kept.answer().is(200).json()["result"]["isError"], true);
}

#[test]
fn a_restart_publishes_sound_files_and_passes_over_broken_ones() {
    let (mut served, _outside) = serve("");
    for (path, content, note) in [
        ("tools/version.yaml", returning("2"), "Published revision 2"),
        (
            "tools/version.yaml",
            "handler: [".to_owned(),
            "last good revision",
        ),
        ("tm.yaml", "vars: [".to_owned(), "last good revision"),
    ] {
        served.process.stop().exits(0);
        served.project.write(path, content);
        served.start_again();
        served.process.tells(note);
        assert_eq!(result(&served.admin, "version"), 2);
    }
}

#[test]
fn a_server_that_cannot_start_publishes_nothing() {
    let (served, _outside) = serve("");
    served.project.write("tools/version.yaml", returning("2"));
    let taken = served
        .project
        .json(2, &["serve", "--listen", &served.address.to_string()]);
    assert_has(&taken["error"], &["--listen"]);
    let any_port = ["serve", "--listen", "127.0.0.1:0"];
    served
        .project
        .json(2, &[&any_port[..], &["--env", "nope"]].concat());
    assert_eq!(revision_count(&served), 1);
    let broken = Project::new("").with("tools/a.yaml", "handler: [");
    assert_eq!(
        broken.json(2, &any_port)["problems"][0]["file"],
        "tools/a.yaml"
    );
}
