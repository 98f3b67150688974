//! Expectations on a whole job: its final state, its turns and its exact calls.

use serde_json::{Value, json};
use toolmill_testkit::assert_has;

use crate::fakes::{faked, faked_shop};
use crate::support::{Shop, asks, failures, with};

const SEND_TWO: &str = r#"call send {"to":"kim"}; send {"to":"lee"}"#;

fn send(to: impl Into<Value>) -> Value {
    json!({"tool": "send", "args": {"to": to.into()}})
}

/// Runs a case for each of `rows`, whose failure must be the row's text. An empty one passes.
#[track_caller]
fn assert_verdicts(shop: &Shop, rows: &[(Value, &str)]) {
    let named = |(index, (case, _)): (usize, &(Value, &str))| {
        with(case.clone(), "name", format!("c{index}"))
    };
    shop.cases(rows.iter().enumerate().map(named).collect());
    let report = shop.json(1, &["test"]);
    for (index, (case, expected)) in rows.iter().enumerate() {
        let seen = failures(&json!({"cases": [report["cases"][index]]}));
        assert_eq!(seen, *expected, "{case}");
    }
}

#[test]
fn a_state_that_differs_shows_the_smallest_difference_and_its_call() {
    let shop = faked_shop();
    let state = |subset: Value| json!({"state": {"billing": subset}});
    let close = r#"call api {"path":"/invoices/B","method":"PATCH","json":{"status":"void"}}; send {"to":"kim"}"#;
    assert_verdicts(
        &shop,
        &[
            (faked(SEND_TWO, state(json!({"sent": ["kim", "lee"]}))), ""),
            (
                faked(
                    SEND_TWO,
                    json!({"same_state_as": [send("kim"), send("lee")]}),
                ),
                "",
            ),
            (
                faked(r#"call get {"id":"A"}"#, json!({"same_state_as": []})),
                "",
            ),
            (
                faked(SEND_TWO, json!({"jq": ".state.billing.sent | length == 2"})),
                "",
            ),
            (
                faked(
                    close,
                    state(json!({"invoices": [{"status": "paid"}, {"status": "paid"}]})),
                ),
                "state: that of billing differs\n  .invoices[0].status: expected \"paid\", saw \"open\"\n    no call changed it\n  .invoices[1].status: expected \"paid\", saw \"void\"\n    changed by api {\"path\":\"/invoices/B\",\"method\":\"PATCH\",\"json\":{\"status\":\"void\"}}",
            ),
            (
                faked(SEND_TWO, json!({"same_state_as": [send("lee")]})),
                "same_state_as: the state of billing differs\n  .sent[0]: expected nothing, saw \"kim\"\n    changed by send {\"to\":\"kim\"}, and not as send {\"to\":\"lee\"} would",
            ),
            (
                faked("Hello", json!({"same_state_as": [send("kim")]})),
                "same_state_as: the state of billing differs\n  .sent[0]: expected \"kim\", saw nothing\n    no call changed it, as send {\"to\":\"kim\"} would",
            ),
        ],
    );
    assert_eq!(shop.traffic()[0], 0);
}

#[test]
fn a_reference_call_that_cannot_be_made_does_not_pass_for_no_change() {
    let shop = faked_shop();
    let other = format!(
        "description: Other\nrequest: {{url: '{}/other'}}",
        shop.api.url
    );
    shop.write("tools/other.yaml", other);
    for (call, part) in [
        (json!({"tool": "send", "args": {"too": "kim"}}), "too"),
        (json!({"tool": "other"}), "a service that has no fake"),
    ] {
        shop.case(faked("Hello", json!({"same_state_as": [call]})));
        assert_has(&shop.fails(&["--allow-writes"]), &["cannot be made", part]);
    }
    assert_eq!(shop.traffic()[0], 0);

    let refused = json!({"tool": "api", "args": {"path": "/invoices/Z"}});
    shop.edit(
        "tools/api.yaml",
        "return {status, body}",
        "throw new Error(status)",
    );
    let expect = json!({"same_state_as": [{"tool": "get", "args": {"id": "Z"}}, refused]});
    shop.case(faked("Hello", expect.clone()));
    assert_has(&shop.fails(&[]), &["its call of api failed", "404"]);
    shop.case(faked(r#"call api {"path":"/invoices/Z"}"#, expect));
    shop.passes(&[]);
}

#[test]
fn a_credential_in_a_state_is_not_quoted() {
    let shop = faked_shop();
    let password = "SeCrEt0123456789abcdefghij";
    let body = json!({"note": "x".repeat(140), "password": password});
    let input = format!("call api {}", json!({"path": "/invoices", "json": body}));
    let filter = ".state.billing.invoices[2].password[0:12]";
    shop.case(faked(input, json!({"same_state_as": [], "jq": filter})));
    let failures = shop.fails(&[]);
    assert_has(&failures, &[".invoices[2]", "jq: "]);
    assert!(!failures.contains("SeCrEt"), "{failures}");
}

#[test]
fn a_row_of_data_seeds_a_state_with_a_number() {
    let shop = faked_shop();
    shop.write("tests/rows.csv", "total\n12\n");
    let state = json!({"invoices": [{"id": "A", "total": "{{ row.total | int }}"}]});
    shop.case(json!({"tool": "get", "data": "rows.csv", "fakes": {"billing": {"state": state}}, "expect": {"jq": ".result.total == 12"}}));
    shop.passes(&[]);
}

#[test]
fn exact_and_forbidden_calls_are_matched_in_any_order() {
    let shop = Shop::new();
    let case = |expect: Value| asks(SEND_TWO, expect);
    assert_verdicts(
        &shop,
        &[
            (
                case(json!({"only_calls": [{"tool": "send"}, send("kim")]})),
                "",
            ),
            (case(json!({"not_called": [send("ann"), "get"]})), ""),
            (
                case(json!({"only_calls": [send("lee")]})),
                "only_calls: the calls differ\n  send {\"to\":\"kim\"} was not expected",
            ),
            (
                case(json!({"only_calls": [send("kim"), send("kim"), {"tool": "get"}]})),
                "only_calls: the calls differ\n  send {\"to\":\"lee\"} differs from what was expected\n    .args.to: expected \"kim\", saw \"lee\"\n  get {} was not called",
            ),
            (
                case(json!({"not_called": {"tool": "s*", "args": {"to": {"$matches": "^l"}}}})),
                "not_called: send was called with {\"to\":\"lee\"}",
            ),
        ],
    );
}

#[test]
fn matchers_work_anywhere_in_a_subset() {
    let shop = Shop::new();
    let rows = [
        (
            "status",
            json!({"$any_of": ["open", {"$matches": "^pa"}]}),
            true,
        ),
        ("status", json!({"$any_of": ["open"]}), false),
        ("total", json!({"$near": [12.4, 0.1]}), true),
        ("total", json!({"$near": [12.3, 0.1]}), false),
        ("status", json!({"$near": [0, 1e9]}), false),
        ("lines", json!([1, {"$near": [2, 0]}]), true),
        ("lines", json!({"$matches": "1"}), false),
        ("missing", json!({"$absent": true}), true),
        ("missing", json!({"$matches": ".*"}), false),
        ("id", json!({"$absent": true}), false),
        ("id", json!({"$ref": "A"}), false),
    ];
    let case = |(index, (key, value, _)): (usize, &(&str, Value, bool))| json!({"name": index.to_string(), "tool": "get", "expect": {"result": {*key: value}}});
    shop.cases(rows.iter().enumerate().map(case).collect());
    let report = shop.json(1, &["test"]);
    for (index, row) in rows.iter().enumerate() {
        assert_eq!(
            report["cases"][index]["status"] == "passed",
            row.2,
            "{row:?}"
        );
    }
}

#[test]
fn a_turn_is_checked_alone_and_on_the_state_of_its_time() {
    let shop = faked_shop();
    let unchanged = json!({"not_called": ["send"], "same_state_as": []});
    let turn = |say: &str, expect: &Value| json!({"say": say, "expect": expect});
    let once = json!({"only_calls": [send("ann")], "judge": "polite"});
    let send_one = r#"call send {"to":"ann"}"#;
    assert_verdicts(
        &shop,
        &[
            (
                faked(
                    json!([turn("Hello", &unchanged), SEND_TWO, turn(send_one, &once)]),
                    Value::Null,
                ),
                "",
            ),
            (
                faked(
                    json!([
                        "Hello",
                        turn(send_one, &json!({"not_called": "send"})),
                        "Bye"
                    ]),
                    json!({"contains": "Bye"}),
                ),
                "turn 2: not_called: send was called with {\"to\":\"ann\"}",
            ),
        ],
    );
}

#[test]
fn a_result_replaces_a_whole_tool_and_an_answer_a_nested_agent() {
    let shop = Shop::new();
    shop.handler("broken", "throw new Error('it ran')");
    shop.handler("boss", "return ctx.agent('clerk', 'call broken')");
    let mocks = json!({"broken": {"result": null}, "get": [{"result": "no {{ args.id }}"}, {"body": "a response"}]});
    let expect = json!({"contains": "Found null and no A and a response and As told"});
    let case = asks(
        r#"call broken; get {"id":"A"}; get {"id":"B"}; boss"#,
        expect,
    );
    shop.case(with(
        with(case, "mocks", mocks),
        "agent_mocks",
        json!({"clerk": "As told"}),
    ));
    shop.passes(&["--record"]);
    assert_eq!(shop.traffic(), [0, 2]);
    shop.replays();
}

#[test]
fn check_finds_expectations_that_do_not_parse_or_cannot_fail() {
    let shop = faked_shop();
    let result = |value: Value| asks("Hi", json!({"result": {"a": [value]}}));
    for (case, part) in [
        (result(json!({"$matches": "("})), "bad regular expression"),
        (
            asks(
                "Hi",
                json!({"not_called": {"tool": "send", "args": {"too": 1}}}),
            ),
            "no argument `too`",
        ),
        (
            asks("Hi", json!({"not_called": send(json!({"$anyof": [1]}))})),
            "is no matcher",
        ),
        (result(json!({"$near": 1})), "[NUMBER, TOLERANCE]"),
        (result(json!({"$any_of": []})), "[VALUE, ...]"),
        (result(json!({"$absent": false})), "{$absent: true}"),
        (result(json!({"$absent": true, "b": 1})), "stands alone"),
        (asks("Hi", json!({"same_state_as": []})), "could never fail"),
        (
            asks("Hi", json!({"state": {"billing": {"sent": []}}})),
            "no fake `billing`",
        ),
        (
            faked("Hi", json!({"state": {"billing": {}}})),
            "says nothing",
        ),
        (faked("Hi", json!({"state": {}})), "has no expectation"),
        (faked("Hi", json!({"not_called": []})), "has no expectation"),
        (
            faked(
                "Hi",
                json!({"same_state_as": [send(json!({"$matches": "a"}))]}),
            ),
            "take no matcher",
        ),
        (
            faked(
                json!([{"say": "Hi", "expect": {}}]),
                json!({"error": false}),
            ),
            "expects nothing",
        ),
        (
            faked(json!([{"say": "Hi"}]), Value::Null),
            "has no expectation",
        ),
        (
            with(asks("Hi", json!({"error": false})), "fakes", "biling"),
            "no fake `biling`",
        ),
        (
            with(
                asks("Hi", json!({"error": false})),
                "simulate",
                json!({"preset": "default"}),
            ),
            "`goal` is missing",
        ),
    ] {
        shop.case(case);
        let checked = shop.json(2, &["check"]);
        assert_eq!(checked["errors"], 1, "{checked}");
        assert_has(checked["problems"][0]["message"].as_str().unwrap(), &[part]);
    }
    shop.case(result(json!({"$anyof": [1]})));
    assert_has(
        &shop.json(0, &["check"])["problems"].to_string(),
        &["Did you mean `$any_of`"],
    );
}

#[test]
fn a_reference_call_has_the_secrets_of_the_cases_user() {
    let shop = faked_shop();
    let own = "services:\n  own: {base_url: '{{ env.API }}', auth: {bearer: '{{ user.secrets.MINE }}'}}\n";
    shop.edit("tm.yaml", "services:\n", own);
    shop.append(".env", "MINE=token-of-kim-123456\n");
    let mine = "description: Mine\nrequest: {service: own, path: /mine}";
    shop.write("tools/mine.yaml", mine);
    let expect = json!({"same_state_as": [{"tool": "mine"}]});
    let case = with(faked("call mine {}", expect), "user", "kim");
    shop.case(with(case, "user_secrets", json!(["MINE"])));
    shop.passes(&[]);
    assert_eq!(shop.traffic()[0], 1);
}
