use std::time::Duration;

use serde_json::{Value, json};
use toolmill_testkit::{Output, Project, Served, assert_has};

use crate::support::{NOTHING, Outside, call, column, echo, result, serve};

#[test]
fn a_token_is_shown_once_and_stored_hashed() {
    let (served, _outside) = serve("");
    let project = &served.project;
    let create = [
        "token",
        "create",
        "ci",
        "--role",
        "member",
        "--expires",
        "90d",
    ];
    let token = project.tm(&create).exits(0).stdout.trim().to_owned();
    let me = served
        .stranger()
        .with_token(&token)
        .ok("GET /api/v1/me", NOTHING);
    assert_eq!([&me["name"], &me["role"]], ["token:ci", "member"]);
    assert_has(
        &project.tm(&create).exits(2).stderr,
        &["tm token revoke ci"],
    );
    let shown = [&["token", "list"][..], &["logs"], &["store", "export"]];
    let shown = shown.map(|args| project.tm(args).exits(0).stdout).concat();
    for secret in [&token, &served.token] {
        assert!(!(project.stored_text() + &shown).contains(&secret[3..]));
    }
    project.tm(&["token", "revoke", "ci"]).exits(0);
    project.tm(&["token", "revoke", "ci"]).exits(2);
    project.tm(&create).exits(0);
    served
        .stranger()
        .with_token(&token)
        .get("/api/v1/me")
        .is(401);
    let all = project.json(0, &["token", "list", "--all"]);
    assert_eq!(
        column(&all["tokens"], "state"),
        json!(["revoked", "active", "active"])
    );
}

#[test]
fn a_bad_name_agent_or_lifetime_makes_no_token() {
    let project = Project::new("");
    for more in [
        &["a b"][..],
        &[".."],
        &["a", "--expires", "0s"],
        &["a", "--expires", "soon"],
        &["a", "--expires", ""],
        &["a", "--agent", ""],
        &["a", "--agent", "No Key"],
    ] {
        project.json(2, &[&["token", "create", "--role", "admin"], more].concat());
    }
    assert_eq!(project.json(0, &["token", "list"])["count"], 0);
}

#[test]
fn revoking_ends_open_streams() {
    let (served, _outside) = serve("");
    let client = served.client("admin");
    let mut log = client.begin("GET /api/v1/events/stream").events();
    assert_eq!(log.next().unwrap().name.unwrap(), "ready");
    let mut older = client.begin("GET /mcp/tools").events();
    // A stray field must not hide from the server that this is a stream.
    let wanted = json!({"notifications": {"toolsListChanged": true}, "name": 5});
    let mut newer = client
        .newest_mcp("/mcp/tools", "subscriptions/listen", wanted)
        .events();
    newer.next().unwrap();
    served.project.tm(&["token", "revoke", "admin"]).exits(0);
    echo(&served.admin, "after the revocation");
    assert!(log.next().is_none() && older.next().is_none() && newer.next().is_none());
}

#[test]
fn a_request_that_is_kept_open_does_not_outlast_a_revocation() {
    let (served, _outside) = serve("");
    let client = served.client("admin");
    let save = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call("agents_save", json!({"name": "Late"}))});
    let bodies = [
        (
            "POST /api/v1/tokens",
            json!({"name": "late", "role": "admin"}),
        ),
        ("POST /mcp", save),
        ("POST /console/tools/echo/runs", json!({})),
    ];
    let open = bodies.map(|(route, body)| {
        let body = body.to_string();
        let client = client.with("content-length", &body.len().to_string());
        let mut pending = client.with("expect", "100-continue").begin(route);
        pending.head().is(100);
        (pending, body)
    });
    served.admin.ok("DELETE /api/v1/tokens/admin", NOTHING);
    // Only a body that is slow to come has its token looked at again.
    std::thread::sleep(Duration::from_millis(100));
    for (pending, body) in open {
        pending.write(body).answer().is(401);
    }
}

#[test]
fn an_agent_token_is_bound_by_its_record_and_its_tool_list() {
    let (served, outside) = serve("");
    let admin = &served.admin;
    admin.ok(
        "POST /api/v1/agents",
        &json!({"name": "Bot", "toolNames": ["echo"]}),
    );
    let token = served.new_token(json!({"name": "bot", "role": "admin", "agent": "bot"}));
    let bot = served.stranger().with_token(&token);
    for (route, body) in [
        (
            "POST /api/v1/agents",
            json!({"agentId": "bot", "toolNames": ["*"]}),
        ),
        ("PATCH /api/v1/agents/bot", json!({"name": "Boss"})),
        ("POST /api/v1/agents/bot/rollback", Value::Null),
        ("DELETE /api/v1/agents/bot", Value::Null),
        ("GET /api/v1/agents/clerk/notes", Value::Null),
        ("POST /api/v1/tools/send/runs", Value::Null),
    ] {
        assert_has(
            &bot.ask(route, &body).is(403).json()["error"],
            &["Access denied."],
        );
    }
    assert_eq!(
        admin.ok("GET /api/v1/agents/bot", NOTHING)["agent"]["version"],
        1
    );
    let offered = || {
        let listed = bot.mcp("/mcp/tools", "tools/list", json!({})).answer();
        column(&listed.json()["result"]["tools"], "name")
    };
    assert_eq!(offered(), json!(["echo"]));
    let direct = bot.mcp("/mcp/tools", "tools/call", call("send", json!({})));
    assert_eq!(direct.answer().json()["result"]["isError"], true);
    let through = bot.ok("POST /api/v1/agents/clerk/runs", &json!({"input": "mail"}));
    assert_eq!(through["toolCalls"][0]["status"], "error");
    let made = bot.ok(
        "POST /api/v1/agents",
        &json!({"name": "Kid", "toolNames": ["echo", "send"]}),
    );
    assert_eq!(made["agent"]["toolNames"], json!(["echo"]));
    assert_eq!(outside.count("/send"), 0);

    let mut changes = bot.begin("GET /mcp/tools").events();
    admin.ok("DELETE /api/v1/agents/bot", NOTHING);
    assert_has(&changes.next().unwrap().data["method"], &["list_changed"]);
    assert_eq!(offered(), json!([]));
    for args in [&["sync"][..], &["watch"], &["token", "list"]] {
        let mut command = served.command(&served.project, args);
        let refused = Output::of(command.env("TM_TOKEN", &token), "").exits(2);
        assert_has(&refused.stderr, &["Only a person"]);
    }
}

#[test]
fn an_agent_id_in_either_environment_changes_nothing_over_http() {
    let outside = Outside::start();
    let served = Served::start_with(outside.workspace(""), |it| {
        it.env("TM_AGENT_ID", "clerk");
    });
    let me = served.admin.ok("GET /api/v1/me", NOTHING);
    assert_eq!(me["agent"], Value::Null);
    assert_eq!(
        me["revision"],
        Value::Null,
        "an agent cannot sync by serving"
    );
    for args in [
        &["sync"][..],
        &["token", "create", "x", "--role", "admin"],
        &["test-tool", "version", "--remote"],
    ] {
        let mut command = served.command(&served.project, args);
        Output::of(command.env("TM_AGENT_ID", "clerk"), "").exits(0);
    }
    assert_eq!(result(&served.admin, "version"), 1);
    let log = served.project.json(0, &["logs", "--kind", "revision,tool"]);
    assert_eq!(
        column(&log["events"], "actor"),
        json!(vec!["token:root"; 3])
    );
}

#[test]
fn a_broken_tm_yaml_does_not_keep_a_token_from_being_revoked() {
    let (served, _outside) = serve("");
    served.project.write("tm.yaml", "vars: [");
    for args in [
        &["token", "revoke", "root"][..],
        &["revisions"],
        &["store", "export"],
    ] {
        served.project.tm(args).exits(0);
    }
    served.admin.get("/api/v1/me").is(401);
}
