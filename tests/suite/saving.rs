use serde_json::{Value, json};
use toolmill_testkit::{Output, Response, Server, assert_has};

use crate::support::{LOOK_UP, Shop, TOKEN, billing, files_in};

fn last_run(shop: &Shop) -> String {
    shop.json(0, &["runs"])["runs"][0]["debugId"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[track_caller]
fn save(shop: &Shop, code: i32) -> Value {
    shop.json(code, &["inspect", &last_run(shop), "--save-test", "Bug 1"])
}

/// The text of the test file, which passes offline and was made with no request.
#[track_caller]
fn saved(shop: &Shop) -> String {
    let before = shop.traffic();
    let reply = save(shop, 0);
    assert_eq!(reply["failures"], json!([]));
    assert_eq!(reply["file"], "tests/bug-1.yaml");
    assert!(
        !shop
            .read(reply["recording"].as_str().unwrap())
            .contains(TOKEN)
    );
    assert_eq!(shop.replays()["passed"], 1);
    assert_eq!(shop.traffic(), before);
    shop.read("tests/bug-1.yaml")
}

#[test]
fn a_tools_run_becomes_a_test_that_can_fail() {
    let shop = Shop::new();
    shop.json(0, &["test-tool", "get", "id=007"]);
    assert_has(&saved(&shop), &["tool: get", r#""007""#]);
    shop.append("tools/get.yaml", "mapping: .total = 0");
    assert_has(&shop.fails(&[]), &[".result.total: expected 12.5, saw 0"]);
}

#[test]
fn an_agents_run_keeps_its_user_and_its_calls() {
    let shop = Shop::new();
    shop.append("agents/clerk.md", " Serve {{ user.id }}.");
    let input = r#"call get {"id":"A"}; absent {}; get {broken; get {"id":5}"#;
    shop.json(0, &["test-chat", "clerk", input, "--user", "042"]);
    assert_has(
        &saved(&shop),
        &["user: \"042\"", r#"{tool: get, args: {"id":"A"}}"#],
    );
}

#[test]
fn any_text_survives_the_test_file() {
    let shop = Shop::new();
    let text = "no: #1 {{ row.x }} \"é\" 😀\n\t\u{7f}\u{85}\u{9b}\u{2028}\u{feff}\u{ffff} ";
    let input = format!("call send {}", json!({"to": text}));
    shop.json(
        0,
        &["test-chat", "clerk", &input, "--dry-run", "--user", "a: b"],
    );
    assert_has(&saved(&shop), &["tool: send"]);
}

#[test]
fn a_failed_run_is_saved_with_its_error() {
    let shop = Shop::new();
    shop.json(1, &["test-tool", "get", "id=none"]);
    assert_has(&saved(&shop), &["error: "]);

    let refusal = Response::json(400, json!({"error": {"message": "too long"}}));
    let shop = Shop::of(Server::start(billing), Server::replying([refusal]));
    shop.json(1, &["test-chat", "clerk", "hello"]);
    assert_has(&saved(&shop), &["error: "]);
    assert_has(&shop.read("snapshots/bug-1/replays.json"), &["too long"]);
}

#[test]
fn a_chat_is_saved_from_its_last_new_conversation() {
    let shop = Shop::new();
    let lines = format!("forgotten\n/new\nhello\n{LOOK_UP}\nbye\n");
    Output::of(&mut shop.command(&["test-chat", "clerk"]), &lines).exits(0);
    assert_has(&saved(&shop), &["input: [hello, \"call get", ", bye]"]);
}

#[test]
fn a_run_that_wrote_replays_the_real_response_and_writes_no_more() {
    let shop = Shop::new();
    shop.json(0, &["test-chat", "clerk", r#"call send {"to":"kim"}"#]);
    saved(&shop);
    assert_has(&shop.read("snapshots/bug-1/replays.json"), &["got"]);
    shop.passes(&[]);
    shop.fails(&["--live"]);
    assert_eq!(shop.traffic()[0], 1);
}

#[test]
fn it_says_so_when_the_files_have_changed_since() {
    let shop = Shop::new();
    shop.json(0, &["test-chat", "clerk", "hello"]);
    shop.append("agents/clerk.md", " Be brief.");
    let shown = shop
        .tm(&["inspect", &last_run(&shop), "--save-test"])
        .exits(0)
        .stdout;
    assert_has(
        &shown,
        &["Wrote tests/clerk-", "does not replay", "prompt changed"],
    );
}

#[test]
fn a_refusal_writes_nothing() {
    let shop = Shop::new();
    shop.json(0, &["test-tool", "get"]);
    let sound = "cases: [{name: replays, tool: get, expect: {error: false}}]";
    for (file, text, message) in [
        ("tests/bug-1.yaml", sound, "Pass another name"),
        ("tests/bug-1.yml", sound, "Pass another name"),
        ("tests/other.yaml", "cases: [", "tests/other.yaml"),
    ] {
        shop.write(file, text);
        let before = files_in(shop.root());
        assert_has(&save(&shop, 2), &[message]);
        assert_eq!(files_in(shop.root()), before);
        std::fs::remove_file(shop.path(file)).unwrap();
    }
    assert_has(
        &shop.json(2, &["inspect", "nothing", "--save-test"])["error"],
        &["Run not found"],
    );
}

#[test]
fn a_replay_is_not_saved_again() {
    let project = toolmill_testkit::Project::new("")
        .with("tools/one.yaml", "handler: return 1")
        .with(
            "tests/a.yaml",
            "cases: [{name: a, tool: one, expect: {result: 1}}]",
        );
    let id = project.json(0, &["test", "--replay"])["cases"][0]["debugId"].take();
    let refusal = project.json(2, &["inspect", id.as_str().unwrap(), "--save-test"]);
    assert_has(&refusal["error"], &["a test already"]);
}

#[test]
fn a_saved_run_that_only_read_is_refreshed_as_a_dry_run() {
    let shop = Shop::new();
    shop.json(0, &["test-chat", "clerk", LOOK_UP]);
    saved(&shop);
    shop.append("agents/clerk.md", " Be kind.");
    assert!(
        !shop
            .json(1, &["test"])
            .to_string()
            .contains("--allow-writes")
    );
    shop.passes(&["--refresh"]);
    let recording = shop.read("recordings/bug-1/replays.json");
    assert_has(&recording, &["Be kind.", r#""dryRun": true"#]);
}

#[test]
fn a_saved_run_that_wrote_is_refreshed_only_with_writes_allowed() {
    let shop = Shop::new();
    shop.json(0, &["test-chat", "clerk", r#"call send {"to":"a"}"#]);
    saved(&shop);
    shop.append("agents/clerk.md", " Be kind.");
    let before = shop.traffic();
    let report = shop.json(1, &["test", "--refresh"]);
    assert_has(&report["cases"][0]["notes"][0], &["a run that wrote"]);
    assert_eq!(shop.traffic(), before);
}

#[test]
fn a_chat_that_follows_itself_is_refused() {
    let shop = Shop::new();
    shop.json(0, &["test-chat", "clerk", "hello"]);
    let store = rusqlite::Connection::open(shop.path(".tm/store.db")).unwrap();
    let damage = "UPDATE runs SET trace = json_set(trace, '$.previousId', id)";
    store.execute_batch(damage).unwrap();
    assert_has(&save(&shop, 2)["error"], &["its chat has no start"]);
}
