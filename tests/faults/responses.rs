//! APIs, models and MCP servers that send too much, or never finish.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use toolmill_testkit::{Project, Response, Server, assert_has};

use crate::support::*;

const TOOL: &str = "test-tool t";
const MODEL: &str = "test-chat a Hi";
const MCP: &str = "test-tool remote__t";

/// The tool `t`, the model of the agent `a` and the MCP server `remote` are all at `url`.
fn workspace(url: &str, limits: &str, start_timeout: &str) -> Project {
    let settings = format!(
        "limits: {{{limits}}}
providers: {{mock: {{kind: openai-chat, base_url: '{url}', retries: 0}}}}
presets: {{default: {{provider: mock, model: m}}}}
mcp_servers:
  remote: {{url: '{url}', start_timeout: {start_timeout}}}
  local: {{command: cat, args: [message], start_timeout: {start_timeout}}}"
    );
    let tool = format!("description: Fetch\nrequest: {{url: '{url}'}}");
    (Project::new(&settings).with("tools/t.yaml", tool)).with("agents/a.md", "Greet.")
}

/// Answers each request with `start`, and then with `piece` until the client leaves.
fn endless(start: Vec<u8>, piece: Vec<u8>, pause: Duration) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let (start, piece) = (start.clone(), piece.clone());
            std::thread::spawn(move || {
                let asked = stream.read_exact(&mut [0]);
                let mut sent = asked.and_then(|()| stream.write_all(&start));
                while sent.is_ok() {
                    std::thread::sleep(pause);
                    sent = stream.write_all(&piece);
                }
            });
        }
    });
    url
}

fn head(kind: &str, more: &str) -> Vec<u8> {
    format!("HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\n{more}\r\n").into()
}

/// The start of a gzip stream of spaces, and a piece that can follow it any number of times.
fn gzip_bomb() -> (Vec<u8>, Vec<u8>) {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    let mut piece = || {
        encoder.write_all(&[b' '; 100_000]).unwrap();
        encoder.flush().unwrap();
        std::mem::take(encoder.get_mut())
    };
    let head = head("application/json", "content-encoding: gzip\r\n");
    ([head, piece()].concat(), piece())
}

#[test]
fn an_endless_body_ends_at_the_size_limit() {
    let comment = format!(": {}\n\n", "x".repeat(9999));
    for (start, piece) in [
        (head("application/json", ""), vec![b'['; 9999]),
        (head("text/event-stream", ""), vec![b'x'; 9999]),
        (head("text/event-stream", ""), comment.into()),
        gzip_bomb(),
    ] {
        let url = endless(start, piece, Duration::ZERO);
        let project = workspace(&url, "response_size: 1MiB, request_timeout: 1h", "1h");
        for command in [TOOL, MODEL, MCP] {
            let error = &capped(&project, 1, &words(command))["error"];
            assert_has(error, &["larger than 1 MiB", "limits.response_size"]);
        }
    }
}

#[test]
fn an_endless_line_of_a_program_ends_at_the_size_limit() {
    let project = workspace("http://127.0.0.1:1", "response_size: 1MiB", "1h");
    std::os::unix::fs::symlink("/dev/zero", project.path("message")).unwrap();
    let error = &capped(&project, 1, &words("test-tool local__t"))["error"];
    assert_has(error, &["larger than 1 MiB", "limits.response_size"]);
}

#[test]
fn silence_and_signs_of_life_end_at_the_time_limit() {
    for (start, piece) in [
        (Vec::new(), ""),
        (head("application/json", ""), " "),
        (head("text/event-stream", ""), ": alive\n\n"),
    ] {
        let url = endless(start, piece.into(), Duration::from_millis(20));
        let limits = "request_timeout: 200ms, model_timeout: 300ms";
        let project = workspace(&url, limits, "400ms");
        for (command, limit) in [(TOOL, "200ms"), (MODEL, "300ms"), (MCP, "400ms")] {
            let error = &capped(&project, 1, &words(command))["error"];
            assert_has(error, &[limit, "timeout`"]);
        }
    }
}

#[test]
fn json_that_would_fill_memory_is_refused_within_the_size_limit() {
    let dense = format!("{{\"result\": [{}0]}}\n", "0,".repeat(4 << 20));
    let api = Server::replying([Response::new(200, dense.as_str())]);
    let project = workspace(&api.url, "request_timeout: 1h", "1h").with("message", &dense);
    for command in [TOOL, MODEL, MCP, "test-tool local__t"] {
        let error = &capped(&project, 1, &words(command))["error"];
        assert_has(error, &["4194304 JSON values", "limits.response_size"]);
    }
}

#[test]
fn a_tool_list_with_ever_new_pages_ends() {
    let server = Server::start(|request| {
        let asked = request.json();
        let result = json!({
            "supportedVersions": ["2026-07-28"],
            "capabilities": {"tools": {}},
            "tools": [{"name": "t", "description": "x".repeat(9999)}],
            "nextCursor": asked["id"].to_string(),
        });
        let answer = json!({"jsonrpc": "2.0", "id": asked["id"], "result": result});
        Response::json(200, answer)
    });
    let project = workspace(&server.url, "response_size: 64KiB", "1h");
    let error = &capped(&project, 1, &words(MCP))["error"];
    assert_has(error, &["does not end", "64 KiB"]);
}
