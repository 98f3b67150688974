//! `tm test --refresh` goes live only for what a recording lacks.

use serde_json::json;
use toolmill_testkit::{Response, Server, assert_has};

use crate::support::{LOOK_UP, Shop, asks, billing, column, obedient, with};

fn change_prompt(shop: &Shop) {
    shop.edit("agents/clerk.md", "the clerk", "a clerk");
}

#[test]
fn a_prompt_change_is_reported_once_and_costs_one_command() {
    let shop = Shop::new();
    let case = |number| {
        let input = format!(r#"call get {{"id":"N{number}"}}"#);
        with(
            asks(input, json!({"contains": "paid"})),
            "name",
            format!("c{number}"),
        )
    };
    let untouched = json!({"name": "tool", "tool": "get", "expect": {"error": false}});
    shop.cases((0..32).map(case).chain([untouched]).collect());
    shop.passes(&["--record"]);
    let before = shop.traffic();

    change_prompt(&shop);
    let text = shop.tm(&["test"]).exits(1).stdout;
    assert_eq!(
        text.matches("The agent's prompt changed").count(),
        1,
        "{text}"
    );
    assert!(text.lines().count() < 20, "{text}");
    assert_has(&text, &["32 cases", ": tm test --refresh\n"]);

    // The API's variables are not needed while the recording has its responses.
    shop.edit(".env", "API=", "UNUSED=");
    shop.edit(".env", "TOKEN=", "OTHER=");
    let sources = column(&shop.passes(&["--refresh"])["cases"], "source");
    assert_eq!([&sources[0], &sources[32]], ["recorded", "replayed"]);
    assert_eq!(shop.traffic(), [before[0], before[1] + 64]);
    shop.replays();
}

#[test]
fn a_new_turn_reuses_the_earlier_ones_and_sends_only_its_own_request() {
    let shop = Shop::new();
    let expect = json!({"contains": "paid"});
    shop.case(asks(json!([LOOK_UP]), expect.clone()));
    shop.passes(&["--refresh"]);
    assert_eq!(shop.traffic(), [1, 2]);

    shop.case(asks(json!([LOOK_UP, r#"call get {"id":"B"}"#]), expect));
    let (recording, variables) = (shop.recording(), shop.read(".env"));
    shop.edit(".env", "TOKEN=", "OTHER=");
    assert_has(
        &shop.fails(&["--refresh"]),
        &["cannot be sent", "TOKEN is not set"],
    );
    assert_eq!((shop.recording(), shop.traffic()[0]), (recording, 1));

    shop.write(".env", variables);
    let before = shop.traffic();
    shop.passes(&["--refresh"]);
    assert_eq!(shop.traffic(), [2, before[1] + 2]);
    // What was reused is not booked again.
    let usage = shop.json(0, &["usage"]);
    assert_eq!(usage["rows"][0]["calls"], shop.traffic()[1], "{usage}");
    shop.replays();
}

#[test]
fn recorded_writes_are_not_sent_again_and_new_ones_need_consent() {
    let shop = Shop::new();
    let sends = |to: &str| {
        asks(
            format!(r#"call send {{"to":"{to}"}}"#),
            json!({"contains": to}),
        )
    };
    shop.case(sends("kim"));
    shop.passes(&["--record", "--allow-writes"]);
    change_prompt(&shop);
    shop.passes(&["--refresh", "--allow-writes"]);
    assert_eq!(shop.traffic()[0], 1);

    shop.case(sends("lee"));
    let report = shop.json(1, &["test", "--refresh"]);
    assert_has(
        &report["cases"][0]["notes"].to_string(),
        &["--allow-writes"],
    );
    assert_eq!(shop.traffic()[0], 1);
}

#[test]
fn a_write_whose_response_is_hidden_is_not_sent_again_either() {
    let api = Server::replying([Response::json(
        200,
        json!({"access_token": "tok-93f2a7c1d4e8"}),
    )]);
    let shop = Shop::of(api, Server::start(obedient));
    shop.case(asks("call send", json!({"error": false})));
    shop.passes(&["--record", "--allow-writes"]);
    change_prompt(&shop);
    assert_has(
        &shop.fails(&["--refresh", "--allow-writes"]),
        &["was not sent again", "--record"],
    );
    assert_eq!(shop.traffic()[0], 1);
}

#[test]
fn a_mask_lets_a_changed_date_replay_and_keeps_the_snapshot() {
    let shop = Shop::new();
    let says = |date: &str| asks(format!("say {date}"), json!({"snapshot": true}));
    shop.case(says("2026-12-30"));
    shop.passes(&["--record", "--update"]);
    let mut case = says("2026-12-31");
    shop.case(case.clone());
    assert_has(&shop.fails(&[]), &[r"mask: ['\d{4}-\d\d-\d\d']"]);
    case["mask"] = r"\d{4}-\d\d-\d\d".into();
    shop.case(case.clone());
    shop.replays();
    // A mask must not keep a miss from hiding a key.
    case["mask"] = r"\d{4}".into();
    case["input"] = "say sk-Zq81LmPw4711aa77KdXv2abcdEFGH".into();
    shop.case(case.clone());
    let miss = shop.fails(&[]);
    assert!(
        miss.contains("say [redacted]") && !miss.contains("Zq81"),
        "{miss}"
    );
    case["mask"] = r"\d*".into();
    shop.case(case);
    assert_has(&shop.tm(&["check"]).exits(2).stdout, &["matches any text"]);
}

#[test]
fn a_refresh_that_fails_keeps_the_recording() {
    let shop = Shop::new();
    shop.case(asks("say yes", json!({"contains": "yes"})));
    let recording = shop.round_trip();
    shop.case(asks("say no", json!({"contains": "yes"})));
    assert_has(&shop.fails(&["--refresh"]), &["contains: "]);
    assert_eq!(shop.recording(), recording);
}

#[test]
fn a_read_after_a_new_write_is_sent_anew() {
    let shop = Shop::new();
    let expect = json!({"contains": "paid"});
    shop.case(asks(LOOK_UP, expect.clone()));
    shop.passes(&["--record", "--allow-writes"]);
    shop.case(asks(json!(["call send", LOOK_UP]), expect));
    shop.passes(&["--refresh", "--allow-writes"]);
    assert_eq!(shop.traffic()[0], 3);
}

#[test]
fn a_hook_that_now_reads_headers_gets_real_ones() {
    let shop = Shop::new();
    shop.case(asks(LOOK_UP, json!({"error": false})));
    shop.passes(&["--record"]);
    shop.append(
        "tools/get.yaml",
        "postprocess: return response.headers.date ?? 'none'\n",
    );
    shop.passes(&["--refresh"]);
    assert_has(&shop.recording(), &["Found moment"]);
}

#[test]
fn a_new_write_is_not_sent_under_an_old_random_key() {
    let shop = Shop::new();
    let tool = "description: Pay\nhandler: |\n  return (await ctx.fetch('/one', {service: 'billing', json: {key: ctx.crypto.randomUUID()}})).status";
    shop.write("tools/pay.yaml", tool);
    shop.case(json!({"tool": "pay", "expect": {"result": 200}}));
    shop.passes(&["--record", "--allow-writes"]);
    shop.edit("tools/pay.yaml", "/one", "/two");
    assert_has(
        &shop.fails(&["--refresh", "--allow-writes"]),
        &["was not sent", "--record"],
    );
    assert_eq!(shop.traffic()[0], 1);
}

#[test]
fn an_outage_is_not_saved() {
    let api = Server::start(|request| match request.target.as_str() {
        "/invoices/B" => Response::new(503, "").header("retry-after", "0"),
        _ => billing(request),
    });
    let shop = Shop::of(api, Server::start(obedient));
    shop.case(asks(LOOK_UP, json!({"error": false})));
    let recording = shop.round_trip();
    shop.case(asks(r#"call get {"id":"B"}"#, json!({"error": false})));
    assert_has(&shop.fails(&["--refresh"]), &["answered 503"]);
    assert_eq!(shop.recording(), recording);
}
