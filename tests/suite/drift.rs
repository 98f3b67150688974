use serde_json::json;
use toolmill_testkit::{Response, Server, assert_has};

use crate::support::{LOOK_UP, Shop, asks, column, files_in, obedient, with};

#[test]
fn shapes_are_compared_and_values_are_not() {
    let bodies = [
        json!({"id": 1, "owner": {"name": "a"}, "lines": [{"n": 1}], "note": null}),
        json!({"id": 2, "owner": null, "lines": [], "note": "b", "extra": 1}),
        json!({"id": "2", "owner": {}, "lines": [{"m": 1}], "note": null}),
    ];
    let mut answers = bodies.map(|body| Response::json(200, body)).to_vec();
    answers.push(Response::new(410, ""));
    let shop = Shop::of(Server::replying(answers), Server::start(obedient));
    shop.case(asks(LOOK_UP, json!({"error": false})));
    shop.round_trip();
    let files = files_in(shop.root());

    let read = shop.passes(&["--drift"])["reads"][0].take();
    assert_eq!(
        [&read["status"], &read["request"]],
        ["same", "GET /invoices/A"]
    );
    assert_eq!(read["additions"], json!(["body.extra is new"]));
    let changes = json!([
        "body.lines[].n is gone",
        "body.owner.name is gone",
        "body.id was a number, and is now text"
    ]);
    assert_eq!(
        shop.json(1, &["test", "--drift"])["reads"][0]["changes"],
        changes
    );
    let shown = shop.tm(&["test", "--drift"]).exits(1).stdout;
    assert_has(&shown, &["the status was 200, and is now 410", "1 changed"]);
    assert_eq!(shop.traffic(), [4, 2]);
    assert_eq!(files_in(shop.root()), files);
}

#[test]
fn each_read_is_sent_once_and_no_model_is_called() {
    let shop = Shop::new();
    shop.handler("wise", "await ctx.fetch('/first', {service: 'billing'}); await ctx.ask('well?'); await ctx.fetch('/second', {service: 'billing'})");
    let named = |name: &str, input: &str| with(asks(input, json!({"error": false})), "name", name);
    shop.cases(json!([
        named("a", LOOK_UP),
        named("b", LOOK_UP),
        named("c", "call wise")
    ]));
    shop.passes(&["--record"]);
    let [reads, asked] = shop.traffic();

    let report = shop.json(1, &["test", "--drift"]);
    assert_eq!(
        column(&report["reads"], "status"),
        json!(["same", "same", "unchecked"])
    );
    assert_has(&report["reads"][2]["changes"], &["calls no model"]);
    assert_eq!(shop.traffic(), [reads + 2, asked]);
}

#[test]
fn what_cannot_be_checked_is_never_passed_over() {
    let shop = Shop::new();
    shop.write("agents/boss.md", "---\ntools: [get]\nhandler: \"await ctx.fetch('/own', {service: 'billing'}); return ctx.call('get', {id: 'A'})\"\n---\n");
    shop.case(with(asks("go", json!({"error": false})), "agent", "boss"));
    assert_has(&shop.json(2, &["test", "--drift"])["error"], &["--record"]);
    shop.round_trip();
    assert_has(
        &shop.tm(&["test", "--drift"]).exits(0).stdout,
        &["GET /own  skipped", "1 the same"],
    );

    shop.write(".env", "");
    let report = shop.json(1, &["test", "--drift"]);
    assert_eq!(report["unchecked"], 1);
    assert_has(&report["reads"][0]["changes"], &["API is not set"]);
}
