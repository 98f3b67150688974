//! Servers that do not keep to the protocol.

use serde_json::{Value, json};
use toolmill_testkit::{Response, Server, assert_has};

use crate::support::*;

const CUT: &str = r#"{"content":[{"type":"text","text":"a\ud83d \ud83d\ude00 \\ud83d \ude00"}]}"#;
const MENDED: &str = "a\u{fffd} 😀 \\ud83d \u{fffd}";
const BROKEN: &str = r#"{"structuredContent":{"id":99,"size":NaN}}"#;
const CANNED: &[&str] = &["s__echo", "text=canned"];

#[test]
fn half_an_emoji_is_replaced_and_a_broken_answer_fails_its_call() {
    let project = project().with("canned", CUT);
    assert_eq!(result(&project, CANNED), MENDED);
    project.write("canned", BROKEN);
    fails(&project, 1, CANNED, &["cannot be read as JSON"]);
    project.write("canned", "{}");
    fails(&project, 1, CANNED, &["neither a `content` list"]);
    project.write("canned", r#"{"content":[]}"#);
    assert_eq!(result(&project, CANNED), Value::Null);
}

#[test]
fn the_same_holds_over_http() {
    let project_for = |canned: &'static str, is_stream: bool| {
        let server = Server::start(move |request| {
            let message = request.json();
            let result = match message["method"].as_str() {
                Some("tools/call") => canned.to_owned(),
                _ => json!({"supportedVersions": ["2026-07-28"], "tools": [{"name": "echo"}]})
                    .to_string(),
            };
            let body = format!(
                r#"{{"result":{result},"jsonrpc":"2.0","id":{}}}"#,
                message["id"]
            );
            match is_stream {
                true => Response::new(200, format!("data: {body}\n\n"))
                    .header("content-type", "text/event-stream"),
                false => Response::new(200, body),
            }
        });
        (
            project_with(&format!("{{url: '{}'}}", server.url), ""),
            server,
        )
    };
    for is_stream in [false, true] {
        let (project, _server) = project_for(CUT, is_stream);
        assert_eq!(result(&project, CANNED), MENDED);
        let (project, _server) = project_for(BROKEN, is_stream);
        fails(&project, 1, CANNED, &["cannot be read as JSON"]);
    }
}

#[test]
fn a_server_that_asks_and_never_reads_is_stopped() {
    let project = project();
    fails(
        &project,
        1,
        &["s__echo", "text=deaf"],
        &["without reading the answers"],
    );
    wait_until_gone(&starts(&project));
}

#[test]
fn a_servers_text_cannot_steer_the_terminal() {
    const STEERING: &str = "red\u{9b}31m\u{202e}";
    let server = Server::start(|request| {
        let message = request.json();
        let schema = json!({"type": "object", "properties": {"text": {"description": STEERING}}});
        let result = match message["method"].as_str() {
            Some("tools/call") => {
                json!({"structuredContent": {"id": 1}, "content": [{"type": "text", "text": STEERING}]})
            }
            _ => {
                json!({"supportedVersions": ["2026-07-28"], "tools": [{"name": "echo", "inputSchema": schema}]})
            }
        };
        Response::json(
            200,
            json!({"jsonrpc": "2.0", "id": message["id"], "result": result}),
        )
    });
    let project = project_with(&format!("{{url: '{}'}}", server.url), "");
    for (args, part) in [
        (&["test-tool", "s__echo"][..], "The server also says: red"),
        (&["tools", "show", "s__echo"], "\"red"),
    ] {
        let shown = project.tm(args).exits(0).stdout;
        assert_has(&shown, &[part]);
        assert!(!shown.contains(['\u{9b}', '\u{202e}']), "{shown:?}");
    }
}
