use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};
use toolmill_testkit::{Project, Request, Response, Server, assert_has};

use crate::support::*;

fn project_at(server: &Server, more: &str) -> Project {
    let headers = "{X-Key: '{{ secrets.KEY }}'}";
    let entry = format!("{{url: '{}/mcp', headers: {headers}}}", server.url);
    project_with(&entry, more)
}

fn message(request: &Request) -> Value {
    serde_json::from_slice(&request.body).unwrap_or_default()
}

/// The response of a server with the one tool `t`, which says `text`.
fn response(message: &Value, text: &str) -> Value {
    let schema = json!({"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}});
    let result = match message["method"].as_str() {
        Some("server/discover") => json!({"supportedVersions": ["2026-07-28"]}),
        Some("initialize") => json!({"protocolVersion": "2025-06-18"}),
        Some("tools/list") => json!({"tools": [{"name": "t", "inputSchema": schema}]}),
        _ => json!({"content": [{"type": "text", "text": text}]}),
    };
    json!({"jsonrpc": "2.0", "id": message["id"], "result": result})
}

fn modern(text: &str) -> Server {
    let text = text.to_owned();
    Server::start(move |request| Response::json(200, response(&message(request), &text)))
}

/// It streams its answers, and knows only the session whose number is in `current`.
fn with_sessions(current: Arc<AtomicU32>) -> Server {
    Server::start(move |request| {
        let (message, session) = (message(request), current.load(Ordering::SeqCst).to_string());
        match request.header("mcp-session-id") {
            None if message["method"] != "initialize" => Response::new(400, "No session"),
            Some(other) if other != session => Response::new(404, "Unknown session"),
            _ if message["id"].is_null() => Response::new(202, ""),
            _ => {
                let log = json!({"jsonrpc": "2.0", "method": "notifications/message"});
                let answer = response(&message, "hello");
                Response::new(
                    200,
                    format!("id: 1\ndata:\n\ndata: {log}\n\ndata: {answer}\n\n"),
                )
                .header("content-type", "text/event-stream")
                .header("mcp-session-id", &session)
                .then_stall()
            }
        }
    })
}

fn calls(server: &Server) -> Vec<Request> {
    let requests = server.requests().into_iter();
    requests
        .filter(|it| message(it)["method"] == "tools/call")
        .collect()
}

#[test]
fn the_newest_revision_repeats_the_call_in_headers() {
    let server = modern(&format!("your key is {KEY}"));
    let project = project_at(&server, "");
    assert_eq!(
        result(&project, &["s__t", "region=Zürich"]),
        "your key is [redacted]"
    );
    let call = &calls(&server)[0];
    for (name, value) in [
        ("mcp-protocol-version", "2026-07-28"),
        ("mcp-method", "tools/call"),
        ("mcp-name", "t"),
        ("mcp-param-region", "=?base64?WsO8cmljaA==?="),
        ("x-key", KEY),
    ] {
        assert_eq!(call.header(name), Some(value));
    }
    result(&project, &["s__t", "--dry-run"]);
    assert_eq!(calls(&server).len(), 1);
}

#[test]
fn a_session_is_kept_renewed_and_ended() {
    let session = Arc::<AtomicU32>::default();
    let server = with_sessions(session.clone());
    let project = project_at(&server, "");
    let mut client = workbench(&project);
    let call = json!({"tool": "s__t"});
    assert_eq!(client.ok("test_tool", call.clone())["result"], "hello");
    session.store(1, Ordering::SeqCst);
    assert_has(
        &client.error("test_tool", call.clone()),
        &["ended the session"],
    );
    client.ok("test_tool", call);
    client.close();
    assert_eq!(calls(&server).len(), 3);
    let last = server.requests().pop().unwrap();
    assert_eq!(
        (last.method.as_str(), last.header("mcp-session-id")),
        ("DELETE", Some("1"))
    );
    assert_eq!(last.header("mcp-protocol-version"), Some("2025-06-18"));
}

#[test]
fn a_redirect_takes_no_header_to_another_origin() {
    let other = modern("moved");
    let server = Server::replying([Response::new(307, "").header("location", &other.url)]);
    result(&project_at(&server, ""), &["s__t"]);
    assert!(
        other
            .requests()
            .iter()
            .all(|it| it.header("x-key").is_none())
    );
}

#[test]
fn refusals_and_limits_are_told() {
    for (response, parts) in [
        (
            Response::new(401, format!("bad {KEY}")),
            ["bad [redacted]", "`headers`"],
        ),
        (Response::new(200, "<html>"), ["<html>", "streamable HTTP"]),
        (
            Response::new(200, vec![b' '; 2000]),
            ["larger than 1 KiB", "`s`"],
        ),
    ] {
        let project = project_at(
            &Server::replying([response]),
            "limits: {response_size: 1KiB}",
        );
        fails(&project, 1, &["s__t"], &parts);
    }
}

#[test]
fn a_call_that_fails_is_not_sent_again() {
    let server = Server::start(|request| match message(request) {
        call if call["method"] == "tools/call" => {
            Response::new(503, "busy").header("retry-after", "0")
        }
        other => Response::json(200, response(&other, "")),
    });
    fails(&project_at(&server, ""), 1, &["s__t"], &["503", "busy"]);
    assert_eq!(calls(&server).len(), 1);
}
