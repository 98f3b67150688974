//! Cases that an agent runs through `tm__run_tests` and `tm__compare`.

use serde_json::{Value, json};
use toolmill_testkit::assert_has;

use crate::support::*;

/// A shop with the agent `tester`, which has every operation.
fn with_tester() -> Shop {
    let shop = Shop::new();
    let agent = "---\ntools: ['*', 'tm__*']\n---\nYou test.";
    shop.write("agents/tester.md", agent);
    shop
}

/// The trace of a run in which the tester calls one operation.
fn trace_of_call(shop: &Shop, call: &str, flags: &[&str]) -> Value {
    let input = format!("call {call}");
    let run = shop.json(0, &[&["test-chat", "tester", &input], flags].concat());
    shop.json(0, &["inspect", run["debugId"].as_str().unwrap()])
}

#[test]
fn a_suite_is_not_bound_by_the_limit_on_nested_runs() {
    let shop = with_tester();
    let case = |n| json!({"name": format!("c{n}"), "tool": "get", "expect": {"error": false}});
    shop.cases((0..120).map(case).collect());
    let trace = trace_of_call(&shop, "tm__run_tests", &[]);
    let report = &trace["toolCalls"][0]["result"];
    assert_eq!([&report["passed"], &report["failed"]], [120, 0]);
}

#[test]
fn the_failures_of_a_report_that_is_cut_come_first() {
    let shop = with_tester();
    shop.append("tm.yaml", "limits: {tool_result_size: 2KiB}\n");
    let case = |n| json!({"name": format!("c{n}"), "tool": "get", "expect": {"error": n == 19}});
    shop.cases((0..20).map(case).collect());
    let answer = shop.json(0, &["test-chat", "tester", "call tm__run_tests"])["answer"].take();
    assert_has(&answer, &["c19", "expected the run to fail", "[Cut:"]);
}

#[test]
fn replayed_tokens_are_not_added_to_the_calling_run() {
    let shop = with_tester();
    shop.case(asks("hello", json!({"error": false})));
    shop.passes(&["--record"]);
    let trace = trace_of_call(&shop, "tm__run_tests", &[]);
    let case = &trace["toolCalls"][0]["result"]["cases"][0];
    assert_eq!(case["source"], "replayed");
    assert_eq!(case["tokens"], 15);
    // Its own two turns.
    assert_eq!(trace["usage"]["total_tokens"], 30);
    assert_eq!(trace.get("nestedRuns"), None);
    let replayed = shop.json(0, &["inspect", case["debugId"].as_str().unwrap()]);
    assert_eq!(replayed.get("parentId"), None);
}

#[test]
fn live_cases_count_against_the_budgets_of_the_calling_agent_and_its_user() {
    let shop = with_tester();
    let budgets = "budgets:
  - {scope: user, id: kim, period: day, tokens: 1000}
  - {scope: agent, id: tester, period: day, tokens: 1000}
";
    shop.append("tm.yaml", budgets);
    shop.case(asks("hello", json!({"error": false})));
    trace_of_call(&shop, "tm__run_tests", &["--user", "kim"]);
    // 45 tokens are spent: two turns of the tester, and one of the case.
    for (budget, flags) in [("kim", &["--user", "kim"][..]), ("tester", &[])] {
        let line = format!("id: {budget}, period: day, tokens: ");
        shop.edit("tm.yaml", &format!("{line}1000"), &format!("{line}45"));
        let refused = shop.json(1, &[&["test-chat", "tester", "hi"], flags].concat());
        assert_has(&refused["error"], &[budget, "45 of 45 tokens"]);
    }
}

#[test]
fn an_agent_compares_two_sides_with_a_bounded_repeat() {
    let shop = with_tester();
    shop.case(asks("hello", json!({"error": false})));
    let compare = |repeat: u32| {
        let args = json!({"a": "clerk", "b": "default", "repeat": repeat});
        trace_of_call(&shop, &format!("tm__compare {args}"), &[])["toolCalls"][0].take()
    };
    let sides = &compare(2)["result"]["sides"];
    assert_eq!(column(sides, "passes"), json!([2, 2]));
    assert_has(&compare(11)["error"], &["at most 10"]);
}
