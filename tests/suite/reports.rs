use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Project, Running, Server, assert_has, wait_until};

use crate::support::{LOOK_UP, Shop, asks, billing, column, interrupt, obedient};

const MIXED: &str = r#"agent: clerk
cases:
  - name: good
    input: hello
    expect: {contains: hello}
  - name: "bad <&> \e[2J"
    input: 'call get {"id":"A"}'
    expect: {contains: [due, late]}
"#;

fn reads(count: usize) -> Value {
    let case = |n: usize| json!({"name": n.to_string(), "tool": "get", "expect": {"error": false}});
    (0..count).map(case).collect()
}

#[test]
fn json_has_the_counts_and_each_case() {
    let shop = Shop::new();
    shop.write("tests/t.yaml", MIXED);
    let report = shop.json(1, &["test"]);
    assert_eq!(
        json!([report["status"], report["passed"], report["failed"]]),
        json!(["error", 1, 1])
    );
    let cases = &report["cases"];
    assert_eq!(column(cases, "status"), json!(["passed", "failed"]));
    assert_eq!(
        column(cases, "file"),
        json!(["tests/t.yaml", "tests/t.yaml"])
    );
    assert_eq!(column(cases, "line"), json!([3, 6]));
    assert_eq!(cases[0]["failures"], json!([]));
    assert_eq!(cases[1]["failures"].as_array().unwrap().len(), 2);
    assert_has(
        &shop.json(0, &["inspect", cases[1]["debugId"].as_str().unwrap()]),
        &["/invoices/A"],
    );
    assert_eq!(shop.passes(&["good"])["status"], "success");
}

#[test]
fn a_failure_shows_what_was_expected_seen_and_called() {
    let shop = Shop::new();
    shop.write("tests/t.yaml", MIXED);
    let shown = shop
        .tm(&["test", "--junit", "out/report.xml"])
        .exits(1)
        .stdout;
    assert_has(
        &shown,
        &[
            "✓ good",
            "tests/t.yaml:6",
            r#"expected "due" in "Found"#,
            r#"called get {"id":"A"}"#,
            "tm inspect 0",
            "No case calls: send",
            "1 passed, 1 failed",
        ],
    );
    let xml = shop.read("out/report.xml");
    assert_has(
        &xml,
        &[
            r#"tests="2" failures="1""#,
            "bad &#60;&#38;&#62;",
            "<failure message=\"contains: ",
            "debugId 0",
        ],
    );
    assert!(!(shown + &xml).contains('\u{1b}'));
}

#[test]
fn shards_cover_each_case_once() {
    let shop = Shop::new();
    shop.cases(reads(5));
    let names = |shard| column(&shop.passes(&["--shard", shard])["cases"], "name");
    assert_eq!(names("1/2"), json!(["0", "2", "4"]));
    assert_eq!(names("2/2"), json!(["1", "3"]));
    assert_eq!(names("6/6"), json!([]));
    for bad in ["0/2", "3/2", "1/0", "2"] {
        assert_has(
            &shop.tm(&["test", "--shard", bad]).exits(2).stderr,
            &["like 2/4"],
        );
    }
}

#[test]
fn jobs_is_how_many_cases_run_at_once() {
    for (flags, jobs) in [
        (&["--jobs", "3"][..], 3),
        (&["--jobs", "1"], 1),
        (&["--allow-writes"], 1),
    ] {
        let (open, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
        let peak = most.clone();
        let api = Server::start(move |request| {
            peak.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
            wait_until("enough run at once", || peak.load(SeqCst) >= jobs);
            std::thread::sleep(std::time::Duration::from_millis(20));
            open.fetch_sub(1, SeqCst);
            billing(request)
        });
        let shop = Shop::of(api, Server::start(obedient));
        shop.cases(reads(6));
        assert_eq!(
            column(&shop.passes(flags)["cases"], "name"),
            column(&reads(6), "name")
        );
        assert_eq!(most.load(SeqCst), jobs);
        shop.tm(&["test", "--jobs", "0"]).exits(2);
    }
}

#[test]
fn watch_runs_again_after_a_change_and_outlives_a_broken_file() {
    let shop = Shop::new();
    shop.write("tests/rows.txt", "id\nA\n");
    shop.case(json!({"tool": "get", "data": "rows.txt", "args": {"id": "{{ row.id }}"}, "expect": {"error": false}}));
    let log = std::fs::File::create(shop.path("watch.log")).unwrap();
    let mut command = shop.command(&["test", "--watch"]);
    command
        .stdin(Stdio::null())
        .stdout(log.try_clone().unwrap())
        .stderr(log);
    let mut child = command.spawn().unwrap();
    let shows = |text: &str| wait_until(text, || shop.read("watch.log").contains(text));
    shows("1 passed, 0 failed");
    shop.write("tests/rows.txt", "other\nA\n");
    shows("no column `id`");
    shop.write("tests/rows.txt", "id\nA\nnone\n");
    shows("1 passed, 1 failed");
    interrupt(&child);
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn fixtures_are_smoke_cases() {
    let shop = Shop::new();
    shop.handler("bare", "return 1");
    let report = shop.passes(&["--fixtures"]);
    assert_eq!(
        column(&report["cases"], "name"),
        json!(["get fixture", "send fixture"])
    );
    assert_eq!(report["unexercisedTools"], json!(["bare"]));
    shop.edit("tools/get.yaml", "{id: A}", "{id: none}");
    shop.write("tools/bare.yaml", "description: [");
    assert_has(
        &shop.fails(&["--fixtures"]),
        &["answered 404", "tools/bare.yaml"],
    );
}

#[test]
fn tools_that_hooks_and_nested_agents_call_count_as_exercised() {
    let shop = Shop::new();
    shop.handler("outer", &format!("return ctx.agent('clerk', '{LOOK_UP}')"));
    shop.case(json!({"tool": "outer", "expect": {"contains": "paid"}}));
    assert_eq!(
        shop.passes(&["--record"])["unexercisedTools"],
        json!(["send"])
    );
    assert_eq!(shop.replays()["unexercisedTools"], json!(["send"]));
    assert_eq!(shop.passes(&["outer"])["unexercisedTools"], Value::Null);
}

#[test]
fn a_stored_agent_that_shadows_a_file_is_warned_of() {
    let shop = Shop::new();
    Mcp::start(&mut shop.command(&["mcp"])).ok("agents_save", json!({"name": "twin"}));
    shop.case(json!({"agent": "twin", "input": "hello", "expect": {"error": false}}));
    assert_eq!(shop.passes(&[])["warnings"], json!([]));
    shop.write("agents/twin.md", "From the file");
    assert_has(
        &shop.tm(&["test"]).exits(0).stderr,
        &["shadows the code agent 'twin'", "tm agents delete twin"],
    );
}

#[test]
fn run_tests_over_mcp_records_replays_and_reports_failures() {
    let shop = Shop::new();
    shop.write("tests/t.yaml", MIXED);
    let mut mcp = Mcp::start(&mut shop.command(&["mcp"]));
    for (mode, source) in [
        ("auto", "live"),
        ("record", "recorded"),
        ("auto", "replayed"),
        ("replay", "replayed"),
        ("live", "live"),
    ] {
        let reply = mcp.ok("run_tests", json!({"filter": "good", "mode": mode}));
        assert_eq!(column(&reply["cases"], "source"), json!([source]));
    }
    let reply = mcp.call("run_tests", json!({}));
    assert_has(&reply["error"], &["1 of 2 cases failed"]);
    assert_has(&reply["cases"][1]["failures"][0], &[r#"expected "due""#]);
    assert_has(
        &mcp.error("run_tests", json!({"filter": "absent"})),
        &["No case matches"],
    );
}

#[test]
fn an_agent_runs_tests_within_its_own_tools_and_changes_no_file() {
    let shop = Shop::new();
    shop.write(
        "agents/narrow.md",
        "---\ntools: [send, tm__run_tests]\n---\nYou test.",
    );
    let case = |tool| json!({"name": tool, "tool": tool, "expect": {"error": false}});
    shop.cases(json!([case("send"), case("get")]));
    let mut mcp = Mcp::start(shop.command(&["mcp"]).env("TM_AGENT_ID", "narrow"));
    let reply = mcp.call("run_tests", json!({}));
    assert_eq!(
        column(&reply["cases"], "status"),
        json!(["passed", "failed"])
    );
    assert_has(
        &mcp.error("run_tests", json!({"mode": "record"})),
        &["agent"],
    );
    let answer = shop.json(0, &["test-chat", "narrow", "call tm__run_tests"])["answer"].take();
    assert_has(&answer, &["1 of 2 cases failed"]);
    assert!(!shop.path("recordings").exists());
    assert_eq!(shop.traffic()[0], 0);

    shop.case(asks("hello", json!({"error": false})));
    let mut member = Mcp::start(&mut shop.command(&["mcp", "--role", "member"]));
    let response = member.request("tools/call", json!({"name": "run_tests", "arguments": {}}));
    assert_has(&response, &["Admin role required"]);
}

#[test]
fn watch_sees_a_linked_folder_and_a_hook_that_was_missing() {
    let (shop, elsewhere) = (Shop::new(), Project::empty());
    elsewhere.write(
        "one.yaml",
        "description: One\nhandler: {file: hooks/one.js}",
    );
    std::os::unix::fs::symlink(elsewhere.root(), shop.path("tools/target")).unwrap();
    shop.case(json!({"tool": "one", "expect": {"result": 1}}));
    let mut watch =
        Running::start(&mut shop.command(&["test", "--watch", "--junit", "tests/report.xml"]));
    watch.tells("Waiting for a change");
    shop.write("hooks/one.js", "return 1");
    while !watch.line().contains("1 passed, 0 failed") {}
    elsewhere.write("one.yaml", "description: One\nhandler: return 2");
    while !watch.line().contains("0 passed, 1 failed") {}
    watch.stop().exits(0);
}
