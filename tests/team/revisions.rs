//! What a server answers from, as revisions come and go.

use serde_json::json;
use toolmill_testkit::{Served, assert_has};

use crate::support::{NOTHING, Outside, column, result, returning, serve};

fn publish(served: &Served, version: &str) {
    served
        .project
        .write("tools/version.yaml", returning(version));
    served.project.tm(&["sync"]).exits(0);
}

#[test]
fn an_edit_is_not_served_until_it_is_synced() {
    let (served, _outside) = serve("");
    served.project.write("tools/version.yaml", returning("2"));
    assert_eq!(
        served.project.json(0, &["test-tool", "version"])["result"],
        2
    );
    assert_eq!(result(&served.admin, "version"), 1);
    served.project.tm(&["sync"]).exits(0);
    assert_eq!(result(&served.admin, "version"), 2);
}

#[test]
fn a_run_in_flight_finishes_on_its_revision() {
    let outside = Outside::start();
    let late =
        "description: Late\nhandler: 'await ctx.call(`held`, {}); return ctx.call(`version`, {})'";
    let served = Served::start(outside.workspace("").with("tools/late.yaml", late));
    let run = served.admin.send("POST /api/v1/tools/late/runs", NOTHING);
    outside.wait_for_held(1);
    publish(&served, "2");
    assert_eq!(result(&served.admin, "version"), 2);
    outside.release();
    assert_eq!(run.answer().is(200).json()["result"], 1);
    assert_eq!(result(&served.admin, "late"), 2);
}

#[test]
fn mcp_clients_of_both_eras_hear_of_a_sync() {
    let (served, _outside) = serve("");
    let viewer = served.client("viewer");
    let mut older = viewer.begin("GET /mcp/tools").events();
    let wanted = json!({"notifications": {"toolsListChanged": true}});
    let mut newer = viewer
        .newest_mcp("/mcp/tools", "subscriptions/listen", wanted)
        .events();
    assert_has(&newer.next().unwrap().data["method"], &["acknowledged"]);
    for version in ["2", "3"] {
        publish(&served, version);
        for stream in [&mut older, &mut newer] {
            assert_eq!(
                stream.next().unwrap().data["method"],
                "notifications/tools/list_changed"
            );
        }
    }
}

#[test]
fn a_rollback_serves_an_earlier_revision_as_a_new_release() {
    let (served, _outside) = serve("");
    let roll_back =
        |to: &[&str]| served.tm(&served.project, &[&["revisions", "rollback"], to].concat());
    assert_has(&roll_back(&[]).exits(2).stderr, &["no earlier revision"]);
    publish(&served, "2");
    publish(&served, "3");
    let listed = served.project.json(0, &["revisions"]);
    let third = &listed["revisions"][0]["revision"].as_str().unwrap()[..12];
    for (to, version) in [(&[][..], 2), (&["1"], 1), (&[third], 3), (&[third], 3)] {
        roll_back(to).exits(0);
        assert_eq!(result(&served.admin, "version"), version);
    }
    assert_has(&roll_back(&["99"]).exits(2).stderr, &["Revision not found"]);
    let listed = served.project.json(0, &["revisions"]);
    assert_eq!(
        column(&listed["revisions"], "number"),
        json!([6, 5, 4, 3, 2, 1])
    );
}

#[test]
fn a_server_keeps_its_environment() {
    let outside = Outside::start();
    let settings = "vars: {region: eu}\nenvironments: {staging: {vars: {region: us}}}\n";
    let project =
        (outside.workspace(settings)).with("tools/version.yaml", returning("ctx.vars.region"));
    let served = Served::start_with(project, |it| {
        it.args(["--env", "staging"]);
    });
    assert_eq!(result(&served.admin, "version"), "us");
    let warned = served
        .tm(&served.project, &["tools", "--env", "other"])
        .exits(0);
    assert_has(&warned.stderr, &["environment is not applied"]);
    served.project.write("tm.yaml", outside.settings());
    assert_has(
        &served.tm(&served.project, &["sync"]).exits(2).stderr,
        &["staging"],
    );
    served.project.tm(&["sync"]).exits(0);
    assert_eq!(result(&served.admin, "version"), "us");
    let notices = served.project.tm(&["logs", "--kind", "notice"]).stdout;
    assert_has(&notices, &["The newest revision is not served"]);
}

#[test]
fn an_edit_to_dot_env_needs_no_sync_or_restart() {
    let (served, outside) = serve("");
    result(&served.admin, "send");
    served.project.write(".env", "API_KEY=the-rotated-key\n");
    assert_eq!(result(&served.admin, "send"), json!({"saw": "[redacted]"}));
    let last = outside.server.requests().pop().unwrap();
    assert_eq!(last.header("x-key"), Some("the-rotated-key"));
    std::fs::remove_file(served.project.path(".env")).unwrap();
    let refusal = served
        .admin
        .ask("POST /api/v1/tools/send/runs", NOTHING)
        .is(400);
    assert_has(&refusal.json()["error"], &["API_KEY"]);
}

#[test]
fn a_revision_replays_its_recordings_and_takes_no_new_ones() {
    let outside = Outside::start();
    let project = (outside.workspace("")).with(
        "tests/a.yaml",
        "cases: [{name: a, agent: clerk, input: Hi, expect: {contains: [Hi]}}]",
    );
    project.tm(&["test", "--record"]).exits(0);
    let served = Served::start(project);
    let run = |mode| {
        served
            .admin
            .ask("POST /api/v1/test-runs", &json!({"mode": mode}))
    };
    assert_eq!(run("replay").is(200).json()["passed"], 1);
    assert_has(&run("record").is(400).json()["error"], &["never changes"]);
    assert_eq!(outside.server.requests().len(), 1);
    let logged = served.project.json(0, &["logs", "--kind", "run"]);
    assert_eq!(logged["count"], 1, "a replay is not in the log");
}
