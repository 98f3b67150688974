//! The server's log on stderr.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;
use toolmill_testkit::{Mcp, Output, Served, assert_has};

use crate::support::{Outside, call, echo};

fn serve_at(level: &str, outside: &Outside) -> Served {
    Served::start_with(outside.workspace(""), |command| {
        command.env("TM_LOG", level);
    })
}

#[test]
fn a_request_is_logged_without_anything_that_it_held() {
    let outside = Outside::start();
    for level in ["debug", "trace"] {
        let mut served = serve_at(level, &outside);
        let admin = served.admin.with("cookie", "tm_session_80=private-cookie");
        echo(&admin, "private-body");
        admin
            .get("/api/v1/agents/private-path?x=private-query")
            .is(400);
        served
            .stranger()
            .with_token("private-token")
            .get("/private-path")
            .is(401);
        let params = call("echo", json!({"text": "private-argument"}));
        admin
            .mcp("/mcp/tools", "tools/call", params)
            .answer()
            .is(200);
        let log = served.process.stop().exits(0).stderr;
        let run = log.lines().find(|line| line.contains("/runs")).unwrap();
        assert_has(
            run,
            &[
                "DEBUG POST /api/v1/tools/{id}/runs status=200 duration=",
                "token:root",
            ],
        );
        assert_has(
            &log,
            &["GET /api/v1/agents/{id} status=400", "GET other status=401"],
        );
        assert!(
            !log.contains("private") && !log.contains(&served.token),
            "{log}"
        );
    }
}

#[test]
fn by_default_a_client_that_speaks_no_http_is_logged_and_a_request_is_not() {
    let outside = Outside::start();
    let mut served = serve_at("", &outside);
    echo(&served.admin, "Hi");
    let mut socket = TcpStream::connect(served.address).unwrap();
    socket.write_all(b"\x16\x03\x01 hello\r\n\r\n").unwrap();
    assert_has(
        &served.process.tells("not HTTP"),
        &["INFO", "peer=127.0.0.1"],
    );
    let log = served.process.stop().stderr;
    assert!(!log.contains("/runs") && !log.contains("TM_LOG"), "{log}");
}

#[test]
fn a_bad_level_gives_one_warning() {
    let outside = Outside::start();
    let mut served = serve_at("loud", &outside);
    echo(&served.admin, "Hi");
    let log = served.process.stop().exits(0).stderr;
    assert_eq!(log.matches("TM_LOG is not a level").count(), 1, "{log}");
    let mut command = served.project.command(&["runs"]);
    assert_eq!(
        Output::of(command.env("TM_LOG", "loud"), "")
            .exits(0)
            .stderr,
        ""
    );
}

#[test]
fn a_store_that_fails_is_logged_with_the_request() {
    let outside = Outside::start();
    let mut served = serve_at("error", &outside);
    let store = rusqlite::Connection::open(served.project.path(".tm/store.db")).unwrap();
    store
        .execute_batch("ALTER TABLE runs RENAME TO lost")
        .unwrap();
    let reply = served.admin.get("/api/v1/runs").is(500).json();
    assert_eq!(reply["code"], "store_failed");
    assert_has(&served.process.tells("no such table"), &["ERROR"]);
    served.process.tells("ERROR GET /api/v1/runs status=500");
}

#[test]
fn a_notice_is_one_line_without_control_characters() {
    let outside = Outside::start();
    let server = "mcp_servers:\n  odd: {command: \"no\\e[31m\\nsuch\"}\n";
    let project = outside.workspace(server);
    for (level, lines) in [("warn", 1), ("off", 0)] {
        let mut command = project.command(&["mcp", "--tools"]);
        let log = std::fs::File::create(project.path("log")).unwrap();
        let mut mcp = Mcp::start(command.env("TM_LOG", level).stderr(log));
        mcp.request("tools/list", json!({}));
        mcp.close();
        let log = project.read("log");
        assert_eq!(log.lines().count(), lines, "{log}");
        assert_eq!(
            log.contains("WARN A server's tools are left out"),
            lines > 0,
            "{log}"
        );
        assert!(!log.trim_end().contains(char::is_control), "{log:?}");
    }
}
