use serde_json::json;
use toolmill_testkit::assert_has;

use crate::support::{LOOK_UP, Shop, asks, with};

#[test]
fn a_miss_names_its_cause_and_shows_the_difference() {
    let shop = Shop::new();
    shop.case(asks(LOOK_UP, json!({"error": false})));
    shop.round_trip();
    for (file, from, to, parts) in [
        (
            "agents/clerk.md",
            "the clerk",
            "the boss",
            [
                "prompt changed",
                r#".system: recorded "You are the clerk.", now "You are the boss.""#,
            ],
        ),
        (
            "tools/send.yaml",
            "Send an",
            "Mail an",
            ["the definition of send", ".tools[1].description"],
        ),
        (
            "tools/get.yaml",
            "/invoices/",
            "/bills/",
            [
                "request changed",
                r#".path: recorded "/invoices/A", now "/bills/A""#,
            ],
        ),
        (
            "tools/get.yaml",
            "request: {",
            "request: {query: {all: true}, ",
            ["GET /invoices/A", ".query: recorded nothing"],
        ),
        (
            "tools/get.yaml",
            "request:",
            "mapping: .total += 1\nrequest:",
            ["result of get changed", "total: recorded 12.5, now 13.5"],
        ),
        (
            "tm.yaml",
            "small-1",
            "large-1",
            ["model or its settings", ".model"],
        ),
        (
            "tests/t.yaml",
            "call get",
            "call  get",
            ["input changed", ".messages[0].text"],
        ),
    ] {
        let before = shop.read(file);
        shop.edit(file, from, to);
        assert_has(&shop.fails(&[]), &parts);
        shop.write(file, before);
    }
    assert_eq!(shop.traffic(), [1, 2]);
}

#[test]
fn nothing_can_swallow_a_miss() {
    let tool = |expect| json!({"tool": "careful", "expect": expect});
    let agent = asks("call careful", json!({"error": false}));
    for (ending, case) in [
        ("return 'fine'", tool(json!({"result": "fine"}))),
        ("throw new Error('no')", tool(json!({"error": true}))),
        ("throw new Error('no')", agent.clone()),
        (
            "return 'fine'",
            with(with(agent, "repeat", 3), "min_pass", 1),
        ),
    ] {
        let shop = Shop::new();
        shop.handler(
            "careful",
            &format!(
                "try {{ await ctx.fetch('/old', {{service: 'billing'}}) }} catch {{}} {ending}"
            ),
        );
        shop.case(case);
        shop.round_trip();
        let before = shop.traffic();
        shop.edit("tools/careful.yaml", "/old", "/new");
        assert_has(
            &shop.fails(&[]),
            &["lacks the request GET /new", r#"recorded "/old""#],
        );
        assert_eq!(shop.traffic(), before);
    }
}

#[test]
fn a_request_made_once_too_often_is_a_miss() {
    let shop = Shop::new();
    shop.handler(
        "poll",
        "for (let i = 0; i < 2; i++) await ctx.call('get', {id: 'A'})",
    );
    shop.case(json!({"tool": "poll", "expect": {"error": false}}));
    shop.round_trip();
    shop.edit("tools/poll.yaml", "i < 2", "i < 3");
    assert_has(&shop.fails(&[]), &["GET /invoices/A more often"]);
}

#[test]
fn the_printed_command_records_that_case_and_no_other() {
    let shop = Shop::new();
    let name = "it's \"$HOME\" `é`*";
    let other = json!({"name": format!("{name} too"), "tool": "get", "expect": {"error": false}});
    shop.cases(json!([
        with(asks("hello", json!({"error": false})), "name", name),
        other
    ]));
    shop.passes(&["--record"]);
    shop.edit("agents/clerk.md", "the clerk", "the boss");
    assert_has(
        &shop.follow(&shop.fails(&[])).exits(0).stdout,
        &["1 passed", "1 recorded"],
    );
    assert_eq!(shop.traffic(), [1, 2]);
    shop.replays();
}

#[test]
fn the_printed_commands_also_work_for_fixtures_and_snapshots() {
    let shop = Shop::new();
    shop.follow(&shop.fails(&["--fixtures", "--replay"]))
        .exits(0);
    shop.passes(&["--fixtures", "--replay"]);

    shop.case(json!({"tool": "get", "expect": {"snapshot": true}}));
    shop.round_trip();
    shop.edit("tools/get.yaml", "{id: A}", "{id: B}");
    let refused = shop.follow(&shop.fails(&[])).exits(1).stdout;
    let advice = refused.lines().find(|line| line.contains("--update"));
    shop.follow(advice.unwrap()).exits(0);
    shop.replays();
    assert_has(&shop.recording(), &["/invoices/B"]);
}
