use serde_json::json;
use toolmill_testkit::{Response, assert_has};

use crate::support::*;

#[test]
fn every_run_is_stored_with_its_trace() {
    let tool = "parameters: {properties: {id: {type: integer}}}\nrequest: {service: api, method: POST, json: '{{ args }}'}";
    let rig = Rig::replying([ok(), Response::new(500, "down")], tool);
    for (args, code, status, shown) in [
        (&["id=1"][..], 0, "success", "200 OK"),
        (&["id=2", "--dry-run"], 0, "success", "stubbed"),
        (&["id=3"], 1, "error", "down"),
        (&["id=x"], 2, "error", "Invalid argument `id`"),
    ] {
        let reply = rig.run(code, args);
        let id = rig.project.json(0, &["runs"])["runs"][0]["debugId"].take();
        let id = id.as_str().unwrap();
        assert_eq!(id.len(), 26);
        let stored = rig.project.json(0, &["inspect", id]);
        assert_eq!(
            [&stored["kind"], &stored["name"], &stored["runStatus"]],
            ["tool", "t", status]
        );
        assert_eq!(
            [&stored["dryRun"], &stored["error"]],
            [&reply["dryRun"], &reply["error"]]
        );
        let call = &stored["toolCalls"][0];
        for field in ["args", "result", "stage"] {
            assert_eq!(call[field], reply[field]);
        }
        assert_eq!(call["exchanges"][0]["request"], reply["request"]);
        assert_has(
            &rig.project.tm(&["inspect", id]).exits(0).stdout,
            &["tool t", "arguments", shown],
        );
    }
    assert_eq!(rig.project.json(0, &["runs"])["count"], 4);
    assert_has(&rig.project.read(".tm/.gitignore"), &["*"]);
}

#[test]
fn masking_leaves_the_stored_run_whole() {
    let rig = Rig::new(&format!("{GET}\nvolatile: [ok]"));
    let reply = rig.run(0, &["--mask", "--verbose"]);
    assert_eq!(reply["result"], json!({"ok": "[volatile]"}));
    let stored = rig
        .project
        .json(0, &["inspect", reply["debugId"].as_str().unwrap()]);
    assert_eq!(stored["toolCalls"][0]["result"], json!({"ok": true}));
}

#[test]
fn runs_that_start_together_on_a_new_store_are_all_kept() {
    let rig = Rig::new(GET);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(rig.view(&[]).exits(0).stderr, ""));
        }
    });
    assert_eq!(rig.project.json(0, &["runs"])["count"], 8);
}

#[test]
fn a_store_of_a_newer_format_is_refused_before_anything_is_sent() {
    let rig = Rig::new(GET);
    rig.run(0, &[]);
    let store = rusqlite::Connection::open(rig.project.path(".tm/store.db")).unwrap();
    store.pragma_update(None, "user_version", 999).unwrap();
    for args in [&["test-tool", "t"][..], &["runs"], &["inspect", "1"]] {
        assert_has(&rig.project.json(2, args)["error"], &["999", "newer"]);
    }
    assert_eq!(rig.seen().len(), 1);
    let version = store.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0));
    assert_eq!(version.unwrap(), 999);
}

#[test]
fn a_store_that_cannot_be_written_costs_only_the_trace() {
    let rig = Rig::new(GET);
    rig.project.write(
        ".tm/store.db",
        "not a database, though long enough to be read as one",
    );
    let output = rig.view(&["--json"]).exits(0);
    assert_eq!(output.json()["result"], json!({"ok": true}));
    assert_has(&output.stderr, &["not stored"]);
}

#[test]
fn a_long_log_does_not_outlast_the_next_command() {
    // Varied numbers stay long when they are compressed.
    let numbers = (0..100_000_u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20);
    let large = Response::json(200, json!(Vec::from_iter(numbers)));
    let rig = Rig::replying([ok(), large, ok()], GET);
    let log_after_a_run = || {
        rig.run(0, &[]);
        let log = rig.project.path(".tm/store.db-wal").metadata();
        log.map_or(0, |it| it.len())
    };
    log_after_a_run();
    assert!(log_after_a_run() > 256 << 10);
    assert_eq!(log_after_a_run(), 0);
}

#[test]
fn a_users_id_may_be_a_negative_number() {
    let project = toolmill_testkit::Project::new("")
        .with("tools/one.yaml", "description: One\nhandler: return 1")
        .with("agents/clerk.md", "Help.");
    let for_user = |args: &[&str]| project.json(0, &[args, &["--user", "-5"]].concat());
    for_user(&["test-tool", "one"]);
    assert_eq!(for_user(&["runs"])["runs"][0]["userId"], "-5");
    assert_eq!(for_user(&["usage"])["rows"], json!([]));
    assert_eq!(for_user(&["agents", "notes", "clerk"])["count"], 0);
    for_user(&["agents", "forget", "clerk", "--all"]);
}
