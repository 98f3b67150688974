use serde_json::{Value, json};
use toolmill_testkit::{Server, assert_has, model};

use crate::support::{LOOK_UP, Shop, asks, billing, column, with};

/// Runs `case` with each expectation. A row with an empty message must pass.
#[track_caller]
fn judged(shop: &Shop, case: &Value, rows: Value) {
    let rows = rows.as_array().unwrap();
    let case_of = |(index, row): (usize, &Value)| {
        with(
            with(case.clone(), "expect", row[0].clone()),
            "name",
            index.to_string(),
        )
    };
    shop.cases(rows.iter().enumerate().map(case_of).collect());
    let report = shop.json(1, &["test"]);
    assert_eq!(report["cases"].as_array().unwrap().len(), rows.len());
    for (row, case) in rows.iter().zip(report["cases"].as_array().unwrap()) {
        let message = row[1].as_str().unwrap();
        let status = if message.is_empty() {
            "passed"
        } else {
            "failed"
        };
        assert_eq!(case["status"], status, "{row}: {case}");
        assert_has(&case["failures"][0], &[message]);
    }
}

#[test]
fn calls_are_in_order_with_a_subset_of_their_arguments() {
    let input = r#"call get {"id":"A"}; get {"id":"none"}; send {"to":"kim"}"#;
    let rows = json!([
        [{"calls": [{"tool": "get", "args": {"id": "A"}}, {"tool": "send"}]}, ""],
        [{"calls": [{"tool": "get", "args": {"id": "none"}, "status": "error"}]}, ""],
        [{"calls": [{"tool": "send"}, {"tool": "get"}]}, "did not come after"],
        [{"calls": [{"tool": "send"}, {"tool": "send"}]}, "did not come after"],
        [{"calls": [{"tool": "send", "args": {"to": "lee"}}]}, r#".args.to: expected "lee", saw "kim""#],
        [{"calls": [{"tool": "send", "status": "error"}]}, r#".status: expected "error", saw "success""#],
        [{"calls": [{"tool": "idle"}]}, "there was none"],
        [{"calls": []}, "calls: expected none, and saw"],
        [{"not_called": ["idle"]}, ""],
        [{"not_called": "se*"}, r#"not_called: send was called with {"to":"kim"}"#],
    ]);
    let shop = Shop::new();
    shop.handler("idle", "return 1");
    judged(&shop, &asks(input, json!({})), rows);
}

#[test]
fn an_answer_is_checked_by_text_pattern_filter_and_schema() {
    let rows = json!([
        [{"contains": ["ÉTÉ", "paid"], "not_contains": "due", "calls": []}, ""],
        [{"contains": ["paid", "due"]}, r#"contains: expected "due" in "#],
        [{"not_contains": "PAID"}, r#"not_contains: found "PAID" in "#],
        [{"matches": "\"n\": \\d+"}, ""],
        [{"matches": "PAID"}, "matches: /PAID/ is not found"],
        [{"jq": [".result.n == 3", ".usage.total_tokens == 15"]}, ""],
        [{"jq": ".result.n > 3"}, "to give true, and it gave false"],
        [{"jq": ".answer"}, "to give true, and it gave \""],
        [{"jq": "empty"}, "to give true, and it gave null"],
        [{"jq": ".answer + 1"}, "and it failed: "],
        [{"result": {"n": 3.0}}, ""],
        [{"result": {"n": "3"}}, r#".n: expected "3", saw 3"#],
        [{"schema": {"properties": {"n": {"type": "integer"}}, "required": ["n"]}}, ""],
        [{"schema": {"properties": {"n": {"maximum": 2}}}}, "schema: "],
        [{"error": false}, ""],
        [{"error": true}, "error: expected the run to fail"],
    ]);
    let case = asks(r#"say {"n": 3, "note": "paid en été"}"#, json!({}));
    judged(&Shop::new(), &case, rows);
}

#[test]
fn a_result_is_a_subset_whose_lists_match_by_position_and_length() {
    let rows = json!([
        [{"result": {"status": "paid", "lines": [1, 2]}}, ""],
        [{"result": {"lines": [1]}}, ".lines[1]: expected nothing, saw 2"],
        [{"result": {"lines": [2, 1]}}, ".lines[0]: expected 2, saw 1"],
        [{"result": {"due": null}}, ".due: expected null, saw nothing"],
        [{"result": null}, "expected null, saw {"],
        [{"contains": "12.5"}, ""],
    ]);
    judged(&Shop::new(), &json!({"tool": "get"}), rows);
}

#[test]
fn a_tool_error_fails_a_case_that_does_not_expect_it() {
    let rows = json!([
        [{"error": true}, ""],
        [{"error": "No such invoice"}, ""],
        [{"error": "answered 503"}, r#"error: expected "answered 503" in: GET"#],
        [{"error": false}, "The run failed: GET"],
        [{"not_contains": "paid"}, "answered 404"],
    ]);
    judged(
        &Shop::new(),
        &json!({"tool": "get", "args": {"id": "none"}}),
        rows,
    );
}

#[test]
fn the_request_of_a_stubbed_write_can_be_expected() {
    let whole = json!({"tool": "send", "service": "billing", "method": "post", "path": "/send",
        "query": {"copies": 2}, "body": {"to": "kim"}, "stubbed": true});
    let rows = json!([
        [{"requests": [whole]}, ""],
        [{"requests": [{"body": {"to": "lee"}}]}, r#".body.to: expected "lee", saw "kim""#],
        [{"requests": [{"stubbed": false}]}, ".stubbed: expected false, saw true"],
        [{"requests": []}, "requests: expected none"],
    ]);
    let shop = Shop::new();
    judged(&shop, &json!({"tool": "send"}), rows);
    assert_eq!(shop.traffic(), [0, 0]);
}

#[test]
fn ceilings_cover_the_whole_run_and_an_unknown_cost_fails() {
    let (shop, case) = (Shop::new(), asks(LOOK_UP, json!({})));
    let rows = json!([
        [{"max_tokens": 30}, ""],
        [{"max_tokens": 29}, "max_tokens: expected at most 29, and it used 30"],
        [{"max_cost": 100}, "a model has no price"],
    ]);
    judged(&shop, &case, rows);
    shop.append(
        "tm.yaml",
        "prices: {small-1: {input: 100000, output: 100000}}\n",
    );
    let rows = json!([
        [{"max_cost": 3.5}, ""],
        [{"max_cost": 2.5}, "max_cost: expected at most $2.5, and it cost $3"],
    ]);
    judged(&shop, &case, rows);
}

#[test]
fn a_judge_passes_fails_or_gives_no_grade() {
    let rows = json!([
        [{"judge": "It is polite"}, ""],
        [{"judge": "It is long"}, "judge: It is too curt.\n  rubric: It is long"],
        [{"judge": "It is a muddle"}, "neither PASS nor FAIL"],
    ]);
    judged(&Shop::new(), &asks("hello", json!({})), rows);
}

#[test]
fn a_judge_is_recorded_and_its_tokens_are_not_the_cases() {
    let shop = Shop::new();
    shop.append(
        "tm.yaml",
        "  strict: {provider: mock, model: large-1, stream: false}\n",
    );
    let expect = json!({"judge": "It is polite", "judge_preset": "strict", "max_tokens": 15});
    shop.case(asks("hello", expect));
    assert_has(&shop.round_trip(), &["You grade", "large-1", "PASS"]);
    let sent = shop.model.requests()[1].json();
    assert_has(
        &sent["messages"][1]["content"],
        &["It is polite", "Message 1 was hello"],
    );

    shop.edit("tests/t.yaml", "It is polite", "It is very polite");
    assert_has(&shop.fails(&[]), &["The recording lacks", "very polite"]);
}

#[test]
fn a_conversation_keeps_its_history_and_all_its_calls() {
    let shop = Shop::new();
    let expect = json!({"calls": [{"tool": "get"}], "matches": "^Message 3 was bye$", "not_contains": "hello"});
    shop.case(asks(["hello", LOOK_UP, "bye"], expect));
    assert_eq!(shop.round_trip().matches("You are the clerk").count(), 1);
    assert_eq!(shop.traffic(), [1, 4]);
}

#[test]
fn min_pass_counts_runs_live_and_replayed() {
    let answers = ["yes", "no", "yes", "yes"].map(model::says);
    let shop = Shop::of(Server::start(billing), Server::replying(answers));
    let case = with(asks("well?", json!({"contains": "yes"})), "repeat", 4);
    shop.case(with(case.clone(), "min_pass", 3));
    shop.round_trip();
    let report = shop.passes(&[]);
    assert_eq!(
        [&report["cases"][0]["runs"], &report["cases"][0]["passes"]],
        [4, 3]
    );

    shop.case(case.clone());
    assert_has(
        &shop.fails(&[]),
        &[
            "3 of 4 runs passed, and 4 must",
            r#"expected "yes" in "no""#,
        ],
    );
    shop.case(with(case, "repeat", 5));
    assert_has(
        &shop.fails(&[]),
        &["has 4 of the case's 5 repeats", "--record"],
    );
    assert_eq!(shop.traffic(), [0, 4]);
}

#[test]
fn a_mock_replaces_the_response_and_needs_no_variable() {
    let shop = Shop::new();
    shop.write(".env", "");
    shop.append("tools/get.yaml", "mapping: '{state: .status}'\npostprocess: 'return {...result, left: response.headers[\"x-left\"]}'");
    let mocked = |name: &str, mock: Value, expect: Value| json!({"name": name, "tool": "get", "mocks": {"get": mock}, "expect": expect});
    shop.cases(json!([
        mocked(
            "stages",
            json!({"headers": {"X-Left": "4"}, "body": {"status": "due"}}),
            json!({"result": {"state": "due", "left": "4"}})
        ),
        mocked(
            "status",
            json!({"status": 503}),
            json!({"error": "answered 503"})
        ),
        mocked(
            "timeout",
            json!({"timeout": true}),
            json!({"error": "timed out"})
        ),
    ]));
    for flags in [&[][..], &["--replay"], &["--record"], &["--replay"]] {
        assert_eq!(
            column(&shop.passes(flags)["cases"], "passes"),
            json!([1, 1, 1])
        );
    }
    assert_eq!(shop.traffic(), [0, 0]);
}

#[test]
fn a_sequence_of_mocks_starts_anew_in_each_run_and_its_last_repeats() {
    let shop = Shop::new();
    let filter = r#"[.calls[] | .result // .status] == ["error", "error", 7, 7]"#;
    let mocks = json!({"get": [{"timeout": true}, {"status": 500}, {"body": 7}]});
    let case = with(asks([LOOK_UP; 4], json!({"jq": filter})), "mocks", mocks);
    shop.case(with(case, "repeat", 2));
    assert!(!shop.round_trip().contains(r#""kind": "http""#));
    assert_eq!(shop.traffic()[0], 0);
}
