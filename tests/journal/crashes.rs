//! What the store shows of a run that is under way, or whose process was killed.

use serde_json::json;
use toolmill_testkit::{assert_has, column, wait_until};

use crate::support::{Shop, TOKEN, chat};

#[test]
fn a_write_that_was_at_the_api_shows_with_its_outcome_unknown() {
    let shop = Shop::new();
    let id = shop.kill_at(&["test-tool", "write", "n=1"], "/write/1");
    let listed = |status| shop.project.json(0, &["runs", "--status", status])["runs"].clone();
    assert_eq!(column(&listed("interrupted"), "debugId"), json!([id]));
    assert_eq!(listed("running"), json!([]));
    let run = shop.inspect(&id);
    assert_eq!(run["runStatus"], "interrupted");
    assert_has(&run["error"], &["POST /write/1: outcome unknown"]);
    let text = shop.project.tm(&["inspect", &id]).exits(0).stdout;
    assert_has(
        &text,
        &["interrupted", "→ POST", "outcome unknown: this write"],
    );

    let refused = shop.project.json(2, &["resume", &id]);
    assert_has(
        &refused["error"],
        &["POST /write/1 is unknown", "Check whether"],
    );
    assert_eq!(shop.sent("POST"), ["/write/1"]);
}

#[test]
fn a_run_under_way_shows_its_steps_so_far_and_is_not_resumed() {
    let shop = Shop::new();
    let plan = chat(r#"[[["write", 1]], [["read", 2]]]"#);
    let (mut running, id) = shop.hang_on(&plan, |request| request.target == "/read/2");
    let statuses = || column(&shop.inspect(&id)["toolCalls"], "status");
    wait_until("both calls show", || {
        statuses() == json!(["success", "running"])
    });
    let run = shop.inspect(&id);
    assert_eq!(run["runStatus"], "running");
    assert_eq!(run["usage"]["total_tokens"], 30);
    assert_eq!(run["toolCalls"][0]["result"]["at"], "/write/1");
    assert_has(
        &shop.project.json(2, &["resume", &id])["error"],
        &["is running"],
    );
    let saved = shop.project.json(2, &["inspect", &id, "--save-test"]);
    assert_has(&saved["error"], &["is running, so it has no end"]);

    running.stop();
    assert_eq!(shop.inspect(&id)["runStatus"], "cancelled");
    let left = shop.project.path(".tm").read_dir().unwrap();
    let names = Vec::from_iter(left.map(|file| file.unwrap().file_name()));
    assert!(!format!("{names:?}").contains(".lock"), "{names:?}");
}

#[test]
fn a_credential_that_a_write_returns_never_reaches_the_store() {
    let shop = Shop::new();
    let id = shop.kill_at(&chat(r#"[[["mint", 1]], [["read", 2]]]"#), "/read/2");
    assert_eq!(shop.inspect(&id)["runStatus"], "interrupted");
    assert!(!shop.project.stored_text().contains(TOKEN));
}

#[test]
fn a_secret_that_is_recognised_late_leaves_the_disk() {
    let shop = Shop::new();
    // The first write stores the run, while nothing shows yet that its input holds a credential.
    for padding in [0, 6000] {
        let n = format!("{TOKEN} {}", "x".repeat(padding));
        let plan = json!([[["write", 1]], [["key", 2]], [["read", 3]], [["none", n]]]).to_string();
        shop.project.json(0, &chat(&plan));
        assert!(!shop.project.stored_text().contains(TOKEN));
    }
}
