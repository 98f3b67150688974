//! `tm mcp` with TM_SERVER.

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Project, Response, Server, assert_has, terminate, wait_until};

use crate::support::{call, returning, serve, statuses};

const CHANGED: &str = "notifications/tools/list_changed";

#[test]
fn the_relay_acts_on_the_server_as_its_token() {
    let (mut served, _outside) = serve("");
    let nowhere = Project::empty();
    let token = served.new_token(json!({"name": "m", "role": "member"}));
    let mut client = Mcp::start(served.command(&nowhere, &["mcp"]).env("TM_TOKEN", token));
    assert_eq!(
        client.ok("test_tool", json!({"tool": "version"}))["result"],
        1
    );
    let denied = client.error("agents_save", json!({"name": "Pal"}));
    assert_eq!(denied, "Access denied. Admin role required.");
    for name in ["nope", "né\n"] {
        assert_eq!(
            client.request("tools/call", call(name, json!({})))["error"]["code"],
            -32602
        );
    }
    assert_eq!(client.request("nope", json!({}))["error"]["code"], -32601);

    served.process.kill();
    let away = client.request("tools/list", json!({}));
    assert_has(&away["error"]["message"], &["did not answer"]);
    served.start_again();
    client.ok("list_agents", json!({}));
    served.project.tm(&["token", "revoke", "m"]).exits(0);
    assert_has(
        &client.request("tools/list", json!({}))["error"]["message"],
        &["401", "revoked"],
    );
    assert_eq!(client.close(), Some(0));
    served.tm(&nowhere, &["mcp", "--role", "viewer"]).exits(2);
}

#[test]
fn the_relay_passes_on_dry_run_and_cancellation() {
    let (served, outside) = serve("");
    let mut client =
        Mcp::start(&mut served.command(&served.project, &["mcp", "--tools", "--dry-run"]));
    let id = client.send("tools/call", call("held", json!({})));
    outside.wait_for_held(1);
    client.notify("notifications/cancelled", json!({"requestId": id}));
    wait_until("it is stored", || {
        statuses(&served.project) == json!(["cancelled"])
    });
    let last = client.send("tools/call", call("send", json!({})));
    assert_eq!(client.close(), Some(0));
    let answer = client.receive(|_| true).unwrap();
    assert_eq!(answer["id"], last);
    assert_eq!(
        answer["result"]["structuredContent"],
        json!({"dry_run": true})
    );
    assert_eq!(outside.count("/send"), 0);
}

#[test]
fn clients_of_both_eras_hear_of_a_sync_through_the_relay() {
    let (served, _outside) = serve("");
    let command = || served.command(&served.project, &["mcp", "--tools"]);
    let (mut older, mut newer) = (Mcp::start(&mut command()), Mcp::spawn(&mut command()));
    older.request("tools/list", json!({}));
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let wanted = json!({"notifications": {"toolsListChanged": true}, "_meta": meta});
    newer.send("subscriptions/listen", wanted);
    assert_has(
        &newer.receive(|_| true).unwrap()["method"],
        &["acknowledged"],
    );
    served.project.write("tools/version.yaml", returning("2"));
    served.project.tm(&["sync"]).exits(0);
    for client in [&mut older, &mut newer] {
        client
            .receive(|it: &Value| it["method"] == CHANGED)
            .unwrap();
    }
    let called = newer.request("tools/call", json!({"name": "version", "_meta": meta}));
    assert_eq!(called["result"]["content"][0]["text"], "2");
}

#[test]
fn a_signal_ends_the_relay_while_the_server_is_silent() {
    let server = Server::replying([Response::new(200, "").then_stall()]);
    let project = Project::empty();
    let mut command = project.command(&["mcp"]);
    let mut client = Mcp::spawn(
        command
            .env("TM_SERVER", &server.url)
            .env("TM_TOKEN", "tm_x"),
    );
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "0"}});
    client.send("initialize", hello);
    wait_until("it asks", || !server.requests().is_empty());
    terminate(&client.child);
    assert_eq!(client.receive(|_| true), None);
    assert_eq!(client.close(), Some(0));
}
