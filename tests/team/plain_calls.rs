//! The server answers plain tool calls without the MCP SDK. No client may be able to tell.

use serde_json::{Value, json};
use toolmill_testkit::{Client, assert_has};

use crate::support::{call, serve, statuses};

const ROUTE: &str = "POST /mcp/tools";
const NEWEST: &str = "2026-07-28";
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

/// Sends a message as it is, then with an `Accept` that means the same but is left to the SDK.
#[track_caller]
fn assert_same_answer(client: &Client, message: &Value) {
    let unusual = client.with("accept", "application/json, text/event-stream;q=1");
    let [plain, by_sdk] = [client, &unusual].map(|client| {
        let answer = client.ask(ROUTE, message);
        let kind = answer.header("content-type").map(str::to_owned);
        (answer.status, kind, answer.text)
    });
    assert_eq!(plain, by_sdk, "{message} from {client:?}");
}

/// A client of the revision `version`, and its call.
fn calling(client: &Client, version: &str, mut params: Value) -> (Client, Value) {
    let mut client = client.with("mcp-protocol-version", version);
    if version == NEWEST {
        let name = params["name"].as_str().unwrap();
        client = client
            .with("mcp-method", "tools/call")
            .with("mcp-name", name);
        params["_meta"] =
            json!({VERSION_KEY: NEWEST, "io.modelcontextprotocol/clientCapabilities": {}});
    }
    let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    (client, message)
}

#[test]
fn results_and_errors_are_the_sdks_in_every_revision() {
    let (served, _outside) = serve("");
    let viewer = served.client("viewer");
    let older = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
    for version in older
        .into_iter()
        .chain([NEWEST, "2025-01-01", "2099-01-01"])
    {
        for (client, params) in [
            (&served.admin, call("echo", json!({"text": "é", "n": 7}))),
            (&served.admin, call("echo", json!({"text": "!fails"}))),
            (&served.admin, call("echo", json!({"n": "seven"}))),
            (&served.admin, json!({"name": "version"})),
            (&served.admin, call("nope", json!({}))),
            (&viewer, call("echo", json!({}))),
        ] {
            let (client, message) = calling(client, version, params);
            assert_same_answer(&client, &message);
        }
    }
}

#[test]
fn an_odd_message_or_header_meets_the_sdks_rules() {
    let (served, _outside) = serve("");
    for version in ["2025-11-25", NEWEST] {
        let (client, message) = calling(&served.admin, version, call("echo", json!({})));
        let with_meta = |key: &str, value: Value| {
            let mut meta = message["params"]["_meta"].clone();
            meta[key] = value;
            ("params/_meta", meta)
        };
        for (path, value) in [
            ("jsonrpc", json!("1.0")),
            ("id", json!("text")),
            ("id", json!(-1)),
            ("id", json!(1.5)),
            ("id", json!(u64::MAX)),
            ("id", Value::Null),
            ("result", json!({})),
            ("params/name", json!(7)),
            ("params/arguments", Value::Null),
            ("params/arguments", json!([])),
            ("params/requestState", json!(7)),
            ("params/_meta", json!(7)),
            ("params/_meta", json!({})),
            with_meta("own/key", json!(1)),
            with_meta(VERSION_KEY, json!(7)),
            with_meta(VERSION_KEY, json!("2025-06-18")),
            with_meta(VERSION_KEY, json!(NEWEST)),
            with_meta("io.modelcontextprotocol/clientCapabilities", json!(7)),
            with_meta("io.modelcontextprotocol/clientInfo", json!(7)),
            with_meta("io.modelcontextprotocol/logLevel", json!(7)),
        ] {
            let mut odd = message.clone();
            *path.split('/').fold(&mut odd, |part, key| &mut part[key]) = value;
            assert_same_answer(&client, &odd);
        }
        for (name, value) in [
            ("content-type", "text/plain"),
            ("mcp-method", "tools/list"),
            ("mcp-name", "version"),
            ("mcp-name", "=?base64?ZWNobw==?="),
            // In capitals, it is sent beside the first.
            ("MCP-Protocol-Version", version),
            ("MCP-Name", "echo"),
        ] {
            assert_same_answer(&client.with(name, value), &message);
        }
        let in_two_sessions = client
            .with("mcp-session-id", "a")
            .with("MCP-Session-Id", "b");
        in_two_sessions.ask(ROUTE, &message).is(400);
        let without_streams = client.with("accept", "application/json");
        without_streams.ask(ROUTE, &message).is(406);
    }
}

#[test]
fn a_body_that_cannot_be_read_starts_no_run() {
    let (served, _outside) = serve("");
    let (client, mut message) = calling(&served.admin, "2025-11-25", call("echo", json!({})));
    // The SDK would skip this field, which serde_json takes for broken JSON.
    message["extra"] = json!({"$serde_json::private::RawValue": "!"});
    for body in ["{".to_owned(), String::new(), message.to_string()] {
        let refusal = client.send_bytes(ROUTE, body).answer().is(400).json();
        assert_eq!(refusal["error"]["code"], -32700);
        assert_has(&refusal["error"]["message"], &["one JSON object"]);
    }
    assert_eq!(statuses(&served.project), json!([]));
}
