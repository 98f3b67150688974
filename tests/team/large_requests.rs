//! The limits on a body's values, and on the bodies that are held at once.

use serde_json::{Value, json};
use toolmill_testkit::{Client, assert_has, wait_until};

use crate::support::{call, echo, serve};

const MOST_VALUES: usize = 1 << 18;
const ECHO: &str = "POST /api/v1/tools/echo/runs";

fn list_of(item: &str, count: usize) -> String {
    format!("[{}]", vec![item; count].join(","))
}

/// JSON in a string, under the key that has serde_json parse it.
fn hidden(json: &str) -> String {
    json!({"$serde_json::private::RawValue": json}).to_string()
}

fn searching(value: &str) -> String {
    let params = format!(r#"{{"name": "list_tools", "arguments": {{"search": {value}}}}}"#);
    format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}"#)
}

fn padded(size: usize) -> String {
    "{}".to_owned() + &" ".repeat(size - 2)
}

#[test]
fn too_many_values_are_refused_in_any_shape_at_any_route() {
    let (served, _outside) = serve("");
    let zeros = list_of("0", MOST_VALUES);
    let shapes = [
        list_of("[[[[]]]]", MOST_VALUES / 4),
        format!("{{{}}}", vec![r#""":0"#; MOST_VALUES].join(",")),
        json!(zeros).to_string(),
        hidden(&zeros).replace(',', r"\u002c"),
        zeros,
    ];
    for route in [
        "POST /mcp",
        "POST /mcp/tools",
        ECHO,
        "GET /api/v1/tools",
        "POST /console/tools/echo/runs",
        "POST /console/agents/clerk/chat",
    ] {
        for shape in &shapes {
            let refusal = served.admin.send_bytes(route, searching(shape)).answer();
            let refusal = refusal.is(413).json();
            assert_eq!(refusal["code"], "request_too_large");
            let parts = ["262144 JSON values", "limits.server_request_size"];
            assert_has(&refusal["error"], &parts);
        }
    }
}

#[test]
fn values_may_reach_their_limit_which_grows_with_the_size() {
    for (settings, most) in [
        ("", MOST_VALUES),
        ("limits: {server_request_size: 5MiB}\n", (5 << 20) / 16),
    ] {
        let (served, _outside) = serve(settings);
        let send = |count| {
            let body = format!(r#"{{"search": {}}}"#, list_of("0", count - 1));
            served.admin.send_bytes("GET /api/v1/tools", body).answer()
        };
        assert_has(&send(most).is(400).json()["error"], &["`search`"]);
        send(most + 1).is(413);
    }
}

#[test]
fn a_syncs_values_are_bounded_but_its_json_files_are_only_text() {
    let (served, _outside) = serve("limits: {sync_size: 1MiB}\n");
    let zeros = list_of("0", MOST_VALUES);
    let files = json!({"tm.yaml": "", "tests/data/zeros.json": zeros});
    let route = "POST /api/v1/revisions";
    let body = json!({"files": files, "dryRun": true});
    assert_ne!(served.admin.ask(route, &body).status, 413);
    let refusal = served
        .admin
        .send_bytes(route, format!(r#"{{"files": {zeros}}}"#));
    let parts = ["JSON values", "limits.sync_size"];
    assert_has(&refusal.answer().is(413).json()["error"], &parts);
}

#[test]
fn json_in_strings_cannot_nest_without_end() {
    let (served, _outside) = serve("");
    let layers = (0..9).fold("[]".to_owned(), |json, _| hidden(&json));
    let refusal = served.admin.send_bytes("POST /mcp", searching(&layers));
    assert_has(&refusal.answer().is(413).json()["error"], &["8 deep"]);
}

#[test]
fn a_slow_sender_holds_only_its_own_share() {
    const MIB: usize = 1 << 20;
    let (served, _outside) = serve("limits: {concurrent_request_size: 4MiB}\n");
    let (slow, other) = (served.client("member"), &served.admin);
    let send = |client: &Client| client.send_bytes(ECHO, padded(MIB)).answer();
    let begin = || {
        let declared = slow.with("content-length", &(2 * MIB + 1).to_string());
        declared.begin(ECHO).write(padded(2 * MIB))
    };
    // A probe may take the room before the stalled body has, or both may be refused. So that is begun anew for each.
    let (mut stalled, mut refusal) = (Vec::new(), None);
    wait_until("the token's share is taken, and stays so", || {
        stalled.push(begin());
        if send(&slow).status != 429 {
            return false;
        }
        echo(&slow, "A small request still passes.");
        send(other).is(200);
        refusal.insert(send(&slow)).status == 429
    });
    let refusal = refusal.unwrap();
    assert_eq!(refusal.header("retry-after"), Some("1"));
    assert_eq!(refusal.json()["code"], "server_busy");
    assert_has(&refusal.json()["error"], &["concurrent_request_size"]);
    drop(stalled);
    wait_until("the share is free again", || send(&slow).status == 200);
}

#[test]
fn a_requests_values_count_until_its_run_ends() {
    let (served, outside) = serve("limits: {concurrent_request_size: 1MiB}\n");
    let admin = &served.admin;
    let send = |tool| {
        let mut params = call(tool, json!({}));
        params["_meta"] = json!({"padding": vec![Value::Null; 2000]});
        admin.mcp("/mcp/tools", "tools/call", params)
    };
    let held = send("held");
    outside.wait_for_held(1);
    send("echo").answer().is(429);
    let in_query = format!("/api/v1/tools?limit={}", list_of("0", 2000));
    admin.get(&in_query).is(429);
    outside.release();
    held.answer().is(200);
    send("echo").answer().is(200);
}
