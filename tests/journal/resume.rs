//! `tm resume`, where a journal does not have all that the run needs.

use serde_json::json;
use toolmill_testkit::{Running, assert_has, column, signal, wait_until};

use crate::support::{Shop, TOKEN, chat};

#[test]
fn a_read_is_repeated_for_a_credential_that_the_model_never_sees() {
    let shop = Shop::new();
    let plan = r#"[[["key", 1]], [["spend", 2]], [["read", 3]], [["spend", 4]], [["read", 5]], [["spend", 6]]]"#;
    let id = shop.kill_at(&chat(plan), "/read/3");
    assert_eq!(shop.kill_at(&["resume", &id], "/read/5"), id);
    let run = shop.project.json(0, &["resume", &id]);
    assert_has(
        &run["answer"],
        &[r#"{"at":"/write/6","got":{"with":true}}"#],
    );
    assert_eq!(shop.sent("POST"), ["/write/2", "/write/4", "/write/6"]);
    assert_eq!(
        shop.sent("GET").iter().filter(|it| *it == "/key/1").count(),
        3
    );
    let mut to_model = shop.server.requests();
    to_model.retain(|request| request.target.starts_with("/v1"));
    assert!(
        to_model
            .iter()
            .all(|request| !request.text().contains(TOKEN))
    );
    assert!(!shop.project.stored_text().contains(TOKEN));
}

#[test]
fn a_credential_that_a_write_gave_is_a_clear_error_only_if_it_is_needed() {
    let shop = Shop::new();
    let id = shop.kill_at(
        &chat(r#"[[["mint", 1]], [["read", 2]], [["spend", 3]]]"#),
        "/read/2",
    );
    let run = shop.project.json(1, &["resume", &id]);
    assert_has(
        &run["error"],
        &["needs a value that was redacted", "start a new run"],
    );

    let id = shop.kill_at(
        &chat(r#"[[["mint", 4]], [["read", 5]], [["write", 6]]]"#),
        "/read/5",
    );
    shop.project.json(0, &["resume", &id]);
    assert_eq!(shop.sent("POST"), ["/key/1", "/key/4", "/write/6"]);
}

#[test]
fn a_hook_never_computes_with_a_mark() {
    let shop = Shop::new();
    let tool = shop.project.read("tools/signed.yaml");
    shop.project
        .write("tools/signed.yaml", tool.replace("'key'", "'mint'"));
    let id = shop.kill_at(&["test-tool", "signed", "n=1"], "/read/1");
    let reply = shop.project.json(1, &["resume", &id]);
    assert_has(
        &reply["error"],
        &["needs a value that was redacted", "stays interrupted"],
    );
    assert_eq!(shop.sent("POST"), ["/key/1", "/write/1a"]);
}

#[test]
fn a_run_that_goes_another_way_sends_nothing_and_keeps_its_journal() {
    let shop = Shop::new();
    let id = shop.kill_at(&["test-tool", "stamped", "n=1"], "/read/1");
    let (tool, before) = (shop.project.read("tools/stamped.yaml"), shop.inspect(&id));
    shop.project.write(
        "tools/stamped.yaml",
        tool.replace("{stamp}", "{stamp, more: 1}"),
    );
    let reply = shop.project.json(1, &["resume", &id]);
    assert_has(
        &reply["error"],
        &["does not come to POST /write/1a", "stays interrupted"],
    );
    assert_eq!(shop.inspect(&id), before);

    shop.project.write("tools/stamped.yaml", tool);
    let run = shop.project.json(0, &["resume", &id]);
    assert_eq!(run["toolCalls"][0]["result"]["same"], true);
    assert_eq!(shop.sent("POST"), ["/write/1a", "/write/1b"]);
    assert_has(
        &shop.project.json(2, &["resume", &id])["error"],
        &["is success"],
    );
}

#[test]
fn a_process_that_wakes_after_its_run_was_resumed_writes_no_more() {
    let shop = Shop::new();
    let read = shop.project.read("tools/read.yaml");
    shop.project.write(
        "tools/read.yaml",
        read.replace("service: shop", "service: shop, timeout: 8s"),
    );
    let plan = chat(r#"[[["write", 1]], [["read", 2]], [["write", 3]]]"#);
    let (mut first, id) = shop.hang_on(&plan, |request| request.target == "/read/2");
    wait_until("the read shows", || {
        shop.inspect(&id)["toolCalls"][1]["exchanges"][0].is_object()
    });
    assert!(signal("STOP", &first.id()));
    wait_until("its lease lapses", || {
        shop.inspect(&id)["runStatus"] == "interrupted"
    });
    let resumed = shop.project.json(0, &["resume", &id]);
    assert!(signal("CONT", &first.id()));
    first.tells("Another process has resumed this run");
    first.output();
    assert_eq!(shop.sent("POST"), ["/write/1", "/write/3"]);
    assert_eq!(shop.inspect(&id)["answer"], resumed["answer"]);
}

#[test]
fn a_resume_in_the_wrong_place_changes_nothing() {
    let shop = Shop::new();
    let settings = shop.project.read("tm.yaml") + "environments: {staging: {}}\n";
    shop.project.write("tm.yaml", &settings);
    let plan = r#"[[["read", 1]], [["read", 2]]]"#;
    let id = shop.kill_at(&["--env", "staging", "test-chat", "clerk", plan], "/read/2");
    let before = shop.inspect(&id);
    assert_has(
        &shop.project.json(2, &["resume", &id])["error"],
        &["Pass `--env staging`"],
    );

    let resume = ["--env", "staging", "resume", &id];
    let with_key = settings.replace("retries: 0", "retries: 0, api_key: '{{ secrets.KEY }}'");
    shop.project.write("tm.yaml", with_key);
    assert_has(
        &shop.project.json(1, &resume)["error"],
        &["KEY", "stays interrupted"],
    );
    assert_eq!(shop.inspect(&id), before);
    shop.project.write(".env", "KEY=made-up-key");
    shop.project.json(0, &resume);
}

#[test]
fn calls_end_in_the_order_in_which_they_ended_before() {
    let shop = Shop::new();
    let tool = "description: Race
handler: |
  const order = [];
  const get = (path) => ctx.fetch(path, {service: 'shop'}).then(() => order.push(path));
  await Promise.all([get('/after/fast'), get('/fast').then(() => get('/fast/done'))]);
  await ctx.fetch('/write/1', {service: 'shop', json: {order}});
  await get('/read/2');
  return order[0];";
    shop.project.write("tools/race.yaml", tool);
    let id = shop.kill_at(&["test-tool", "race"], "/read/2");
    let run = shop.project.json(0, &["resume", &id]);
    assert_eq!(run["toolCalls"][0]["result"], "/fast");
    assert_eq!(shop.sent("POST"), ["/write/1"]);
}

#[test]
fn a_stored_run_sends_no_write_that_the_store_refuses_to_record() {
    let shop = Shop::new();
    let tool = "description: Many
handler: |
  await ctx.fetch('/after/go', {service: 'shop'});
  const write = (_, n) => ctx.fetch(`/write/${n}`, {service: 'shop', json: {}});
  return (await Promise.allSettled(Array.from({length: 40}, write))).map((it) => it.reason.message);";
    shop.project.write("tools/many.yaml", tool);
    let mut running = Running::start(&mut shop.project.command(&["test-tool", "many", "--json"]));
    wait_until("it is stored", || {
        shop.project.json(0, &["runs"])["count"] == 1
    });
    let store = rusqlite::Connection::open(shop.project.path(".tm/store.db")).unwrap();
    for table in ["runs", "journal"] {
        let refuse = "BEGIN SELECT raise(ABORT, 'no room'); END";
        let sql = format!("CREATE TRIGGER no_{table} BEFORE INSERT ON {table} {refuse}");
        store.execute_batch(&sql).unwrap();
    }
    shop.release();
    let reply = running.output().exits(0).json();
    assert_has(&reply["result"][39], &["The write was not sent", "no room"]);
    assert_eq!(shop.sent("POST"), [""; 0]);
}

#[test]
fn a_nested_run_shows_in_its_parent_and_goes_on_under_its_id() {
    let shop = Shop::new();
    let id = shop.kill_at(&chat(r#"[[["delegate", 1]]]"#), "/read/1");
    let killed = shop.inspect(&id);
    assert_has(
        &killed["error"],
        &["earlier writes: POST /write/1.", "tm resume"],
    );
    assert_eq!(killed["nestedRuns"][0]["status"], "interrupted");
    let run = shop.project.json(0, &["resume", &id]);
    assert_eq!(
        column(&run["nestedRuns"], "debugId"),
        column(&killed["nestedRuns"], "debugId")
    );
    let listed = shop.project.json(0, &["runs"]);
    assert_eq!(
        column(&listed["runs"], "status"),
        json!(["success", "success"])
    );
    let log = shop.project.tm(&["logs"]).exits(0).stdout;
    assert!(log.matches("tool=write").count() <= 1, "{log}");
    assert_has(&log, &["is being resumed"]);
}

#[test]
fn a_damaged_value_is_neither_resumed_from_nor_saved_as_a_test() {
    let shop = Shop::new();
    let long = "x".repeat(2000);
    let plan = json!([[["write", long]], [["read", 2]], [["write", 3]]]).to_string();
    let id = shop.kill_at(&chat(&plan), "/read/2");
    let ended = shop
        .project
        .json(0, &["test-tool", "read", &format!("n={long}"), "--verbose"]);
    let store = rusqlite::Connection::open(shop.project.path(".tm/store.db")).unwrap();
    // Of the files, only the responses' bodies have this size.
    let sql = "UPDATE files SET content = x'00' WHERE size BETWEEN 2015 AND 2040 OR size BETWEEN 4020 AND 4040";
    assert_eq!(store.execute(sql, []).unwrap(), 2);
    assert_has(
        &shop.project.json(2, &["resume", &id])["error"],
        &["damaged"],
    );
    let saving = ["inspect", ended["debugId"].as_str().unwrap(), "--save-test"];
    assert_has(&shop.project.json(1, &saving)["error"], &["damaged"]);
    assert_eq!(shop.sent("POST").len(), 1);
}

#[test]
fn an_interrupted_run_is_found_by_the_calls_in_its_journal() {
    let shop = Shop::new();
    let plan = r#"[[["write", 1]], [["Made up by a model", 2]], [["put", 3]], [["write", 4]]]"#;
    let id = shop.kill_at(&chat(plan), "/write/4");
    for filters in [
        &["--called", "put"][..],
        &["--tool-failed"],
        &["--search", "allowed"],
    ] {
        let found = shop.project.json(0, &[&["runs"], filters].concat())["runs"].take();
        assert_eq!(column(&found, "debugId"), json!([id]), "{filters:?}");
        assert_eq!(found[0]["failedTools"], json!(["(refused call)"]));
    }
}
