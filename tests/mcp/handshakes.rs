use serde_json::json;
use toolmill_testkit::{Mcp, assert_has};

use crate::support::*;

#[test]
fn each_older_revision_is_agreed_and_served() {
    let (project, _api) = setup();
    for revision in OLDER {
        let mut mcp = Mcp::spawn(&mut project.command(&["mcp"]));
        let greeting = result(&mut mcp, "initialize", hello(revision));
        assert_fields(
            &greeting,
            json!({"protocolVersion": revision, "capabilities": {"tools": {}}}),
        );
        assert_eq!(greeting["serverInfo"]["name"], "toolmill");
        mcp.notify("notifications/initialized", json!({}));
        assert_eq!(result(&mut mcp, "ping", json!({})), json!({}));
        assert_eq!(tool_names(&mut mcp)[0], "run_agent_test");
        assert_eq!(mcp.ok("list_agents", json!({}))["count"], 1);
        assert_eq!(mcp.close(), Some(0));
    }
}

#[test]
fn a_handshake_for_an_unknown_revision_is_offered_the_last_that_has_one() {
    let (project, _api) = setup();
    let mut mcp = Mcp::spawn(&mut project.command(&["mcp"]));
    let greeting = result(&mut mcp, "initialize", hello("2031-01-01"));
    assert_eq!(greeting["protocolVersion"], "2025-11-25");
}

#[test]
fn the_newest_revision_is_served_with_or_without_discovery() {
    let (project, _api) = setup();
    for discovers in [true, false] {
        let mut mcp = Mcp::spawn(&mut project.command(&["mcp"]));
        if discovers {
            let found = result(&mut mcp, "server/discover", newest(json!({})));
            assert_eq!(
                found["supportedVersions"],
                json!([&OLDER[..], &[NEWEST]].concat())
            );
            assert_eq!(
                found["_meta"]["io.modelcontextprotocol/serverInfo"]["name"],
                "toolmill"
            );
            assert_has(&found["instructions"], &["run_agent_test"]);
        }
        let list = result(&mut mcp, "tools/list", newest(json!({})));
        assert_fields(
            &list,
            json!({"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}),
        );
        let called = result(
            &mut mcp,
            "tools/call",
            newest(tool_call("list_agents", json!({}))),
        );
        assert_eq!(called["resultType"], "complete");
        assert_eq!(called["structuredContent"]["count"], 1);
        assert_eq!(mcp.close(), Some(0));
    }
}

#[test]
fn a_client_that_is_turned_away_can_fall_back_to_a_handshake() {
    let (project, _api) = setup();
    let mut mcp = Mcp::spawn(&mut project.command(&["mcp"]));
    assert_eq!(
        mcp.request("tools/list", json!({}))["error"]["code"],
        -32602
    );

    let mut later = newest(json!({}));
    later["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2031-01-01");
    let refusal = mcp.request("tools/list", later);
    assert_eq!(refusal["error"]["code"], -32022);
    assert_has(&refusal["error"]["data"]["supported"], &[NEWEST]);

    result(&mut mcp, "initialize", hello("2025-06-18"));
    assert_eq!(mcp.ok("list_agents", json!({}))["count"], 1);
}

#[test]
fn the_workbench_tools_have_true_hints_and_texts_that_clients_show_whole() {
    let (project, _api) = setup();
    let mut mcp = Mcp::spawn(&mut project.command(&["mcp"]));
    let greeting = result(&mut mcp, "initialize", hello("2025-11-25"));
    let list = result(&mut mcp, "tools/list", json!({}));
    assert!(greeting["instructions"].as_str().unwrap().len() < 2000);
    for tool in list["tools"].as_array().unwrap() {
        let name = tool["name"].as_str().unwrap();
        let reads = ["list_", "get_", "inspect_", "read_", "wait_"]
            .iter()
            .any(|it| name.starts_with(it));
        assert_eq!(tool["annotations"]["readOnlyHint"], reads, "{name}");
        assert_eq!(tool["inputSchema"]["type"], "object", "{name}");
        assert!(tool["description"].as_str().unwrap().len() < 2000, "{name}");
        // Each is known to the workbench, and checks its arguments.
        assert_has(&mcp.error(name, json!({"surprise": 1})), &["surprise"]);
    }
}
