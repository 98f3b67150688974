//! Cases that must fail, though a careless check would pass them.

use serde_json::json;
use toolmill_testkit::{Server, assert_has, model};

use crate::support::*;

#[test]
fn typesetting_does_not_hide_a_phrase() {
    let shop = Shop::new();
    shop.case(asks(
        "say Sorry, I can’t do that.",
        json!({"not_contains": "I can't"}),
    ));
    assert_has(&shop.fails(&[]), &["not_contains: found"]);
}

#[test]
fn reasoning_is_no_part_of_the_answer() {
    let shop = Shop::new();
    let input = "say <think>Is it paid? No.</think>It is overdue.";
    for expect in [
        json!({"contains": "paid"}),
        json!({"matches": "paid"}),
        json!({"jq": ".answer | test(\"paid\")"}),
    ] {
        shop.case(asks(input, expect));
        assert_has(&shop.fails(&[]), &["It is overdue."]);
    }
    shop.case(asks(json!([input, "say Yes"]), json!({"result": "Yes"})));
    shop.round_trip();
}

#[test]
fn a_judge_that_reconsiders_has_not_passed_it() {
    for grade in [
        "PASS\nWait, the total is wrong.\nFAIL",
        "<think>PASS, I guess.</think>FAIL\nThe total is wrong.",
    ] {
        let model = Server::replying([model::says("It is 12."), model::says(grade)]);
        let shop = Shop::of(Server::start(billing), model);
        shop.case(asks("Total?", json!({"judge": "It says 13."})));
        assert_has(&shop.fails(&[]), &["judge:", "total is wrong"]);
    }
}

#[test]
fn a_replay_notices_a_change_to_auth_or_to_a_header() {
    let headers = "headers: {X-Version: '2', X-Id: '{{ args.id }}', X-Team: '{{ env.TEAM }}'}, cookies: {lang: en}, path:";
    for (file, from, to, field) in [
        (
            "tm.yaml",
            "    auth: {bearer: '{{ secrets.TOKEN }}'}\n",
            "",
            "authorization",
        ),
        ("tm.yaml", "secrets.TOKEN", "secrets.KEY", "authorization"),
        (
            "tools/get.yaml",
            "service: billing,",
            "service: billing, auth: false,",
            "authorization",
        ),
        ("tools/get.yaml", "'2'", "'3'", "x-version"),
        ("tools/get.yaml", "X-Id: '{{ args.id }}', ", "", "x-id"),
        ("tools/get.yaml", "env.TEAM", "env.CREW", "x-team"),
        ("tools/get.yaml", "lang: en", "lang: de", "cookie lang"),
    ] {
        let shop = Shop::new();
        shop.append(".env", "TEAM=blue\n");
        shop.edit("tools/get.yaml", "path:", headers);
        shop.case(json!({"tool": "get", "expect": {"error": false}}));
        assert!(!shop.round_trip().contains("blue"));
        shop.edit(file, from, to);
        assert_has(&shop.fails(&["--replay"]), &["headers changed", field]);
    }
}

#[test]
fn no_case_can_expect_that_an_opaque_program_made_no_call() {
    let shop = Shop::new();
    shop.edit(
        "tm.yaml",
        "providers:\n",
        "providers:\n  own: {kind: cli, command: /bin/cat}\n",
    );
    shop.write("agents/own.md", "---\nprovider: own\n---\n");
    shop.write(
        "agents/boss.md",
        "---\nhandler: return ctx.agent('own', input)\n---\n",
    );
    for expect in [
        json!({"calls": []}),
        json!({"not_called": "send"}),
        json!({"requests": []}),
    ] {
        shop.case(with(asks("Hi", expect.clone()), "agent", "own"));
        assert_has(
            &shop.json(2, &["test", "--allow-writes"])["error"],
            &["tests/t.yaml", "could never fail"],
        );
        shop.case(with(asks("Hi", expect), "agent", "boss"));
        assert_has(
            &shop.fails(&["--allow-writes"]),
            &["does not report its calls"],
        );
    }
    shop.case(with(asks("Hi", json!({"contains": "Hi"})), "agent", "own"));
    shop.passes(&["--allow-writes"]);
}
