use serde_json::json;
use toolmill_testkit::assert_has;

use crate::support::{LOOK_UP, Shop, asks};

const FILE: &str = "snapshots/t/c.json";

#[test]
fn only_update_writes_a_snapshot_and_a_difference_is_shown_by_path() {
    let shop = Shop::new();
    shop.case(json!({"tool": "get", "expect": {"snapshot": true}}));
    assert_has(&shop.fails(&["--record"]), &["snapshot: there is none yet"]);
    let message = shop.fails(&[]);
    assert!(!shop.path(FILE).exists());
    assert_has(
        &shop.follow(&message).exits(0).stdout,
        &["Wrote snapshots/t/c.json"],
    );
    shop.replays();

    let first = shop.read(FILE);
    shop.append(
        "tools/get.yaml",
        "mapping: del(.id) | .lines[1] = 3 | .due = true",
    );
    let lines = [
        r#".result.id: expected "A", saw nothing"#,
        ".result.lines[1]: expected 2, saw 3",
        ".result.due: expected nothing, saw true",
    ];
    assert_has(&shop.fails(&[]), &lines);
    assert_eq!(shop.read(FILE), first);
    shop.passes(&["--update"]);
    assert_has(&shop.read(FILE), &["\"due\": true"]);
}

#[test]
fn an_agents_snapshot_has_its_calls_and_its_answer() {
    let shop = Shop::new();
    shop.case(asks([LOOK_UP, "say Done."], json!({"snapshot": true})));
    shop.round_trip();
    let calls = json!([{"tool": "get", "args": {"id": "A"}, "status": "success"}]);
    assert_eq!(
        shop.read(FILE),
        format!(
            "{:#}\n",
            json!({"version": 1, "case": "c", "value": {"calls": calls, "answer": "Done."}})
        )
    );
}

#[test]
fn a_failing_case_gets_no_snapshot_and_a_damaged_one_fails() {
    let shop = Shop::new();
    shop.case(json!({"tool": "get", "expect": {"snapshot": true, "contains": "due"}}));
    shop.fails(&["--update"]);
    assert!(!shop.path(FILE).exists());

    shop.edit("tests/t.yaml", "due", "paid");
    shop.write(FILE, "{");
    let message = shop.fails(&[]);
    assert_has(&message, &["snapshots/t/c.json cannot be read"]);
    shop.follow(&message).exits(0);
    shop.passes(&[]);
}

#[test]
fn what_varies_is_suggested_and_then_masked() {
    let shop = Shop::new();
    shop.write("tools/ticket.yaml", "description: Draw\nrequest: {service: billing, path: /serial}\nmapping: '{kind, all: [{number: .serial}]}'\n");
    shop.case(json!({"tool": "ticket", "expect": {"snapshot": true}}));
    let advice = "volatile: [number, serial]";
    assert_has(&shop.passes(&["--update"])["cases"][0]["notes"], &[advice]);
    assert_has(
        &shop.tm(&["test"]).exits(1).stdout,
        &[".result.all[0].number", advice],
    );

    shop.append("tools/ticket.yaml", advice);
    assert!(
        !shop
            .tm(&["test", "--update"])
            .exits(0)
            .stdout
            .contains("volatile")
    );
    assert_has(
        &shop.read(FILE),
        &[r#""number": "[volatile]""#, r#""kind": "ticket""#],
    );
    shop.passes(&[]);
}

#[test]
fn looking_for_masks_never_repeats_a_write_or_a_model_call() {
    let shop = Shop::new();
    shop.case(json!({"tool": "send", "expect": {"snapshot": true}}));
    shop.passes(&["--update", "--allow-writes"]);
    shop.case(asks("hello", json!({"snapshot": true})));
    shop.passes(&["--update"]);
    assert_eq!(shop.traffic(), [1, 1]);
}
