use serde_json::json;
use toolmill_testkit::assert_has;

use crate::support::{Shop, column};

/// Both commands stop at the file, and nothing runs.
#[track_caller]
fn refused(shop: &Shop, text: &str, message: &str) {
    shop.write("tests/t.yaml", text);
    for command in ["test", "check"] {
        let output = shop.tm(&[command]);
        let shown = format!("{text}\n{}{}", output.stdout, output.stderr);
        assert_eq!(output.code, Some(2), "{shown}");
        assert_has(
            &(output.stdout + &output.stderr),
            &["tests/t.yaml:", message],
        );
    }
    assert_eq!(shop.traffic(), [0, 0]);
}

#[test]
fn a_misspelt_or_empty_expectation_cannot_pass() {
    let shop = Shop::new();
    shop.write(
        "tests/a.yaml",
        "cases: [{name: sound, tool: get, expect: {error: false}}]",
    );
    for (expect, message) in [
        ("", "has no expectation"),
        ("expect:", "has no expectation"),
        ("expect: {}", "has no expectation"),
        ("expects: {contains: a}", "`expect`"),
        ("expect: {contain: a}", "`contains`"),
        ("expect: {contains: []}", "has no expectation"),
        ("expect: {contains: }", "has no expectation"),
        ("expect: {contains: ['']}", "empty text"),
        ("expect: {snapshot: false}", "has no expectation"),
        ("expect: {result: {}}", "has no expectation"),
        ("expect: {judge_preset: default}", "has no expectation"),
        ("expect: {judge: a, judge_preset: x}", "no preset `x`"),
        ("expect: {contains: a, judge: ' '}", "empty text"),
        ("expect: {schema: {}}", "empty schema"),
        ("expect: {schema: {requierd: [id]}}", "requierd"),
        ("expect: {not_called: [sned]}", "no tool `sned`"),
        ("expect: {not_called: ['x*']}", "no tool `x*`"),
        ("expect: {calls: [{tool: get, arg: {id: A}}]}", "`args`"),
        ("expect: {calls: [{args: {id: A}}]}", "`tool`"),
        ("expect: {requests: [{paht: /a}]}", "`path`"),
        ("expect: {matches: '(a'}", "bad regular expression"),
        ("expect: {jq: '.a |'}", "jq"),
        ("expect: {max_tokens: many}", "max_tokens"),
    ] {
        let text = format!("cases:\n  - name: c\n    tool: get\n    {expect}\n");
        refused(&shop, &text, message);
    }
}

#[test]
fn a_broken_file_stops_everything() {
    let shop = Shop::new();
    for (keys, message) in [
        ("tool: get", "`name`"),
        ("name: c", "no agent and no tool"),
        ("name: c, agent: clerc, input: a", "no agent `clerc`"),
        ("name: c, agent: clerk", "`input`"),
        ("name: c, agent: clerk, input: []", "`input`"),
        ("name: c, agent: clerk, input: a, args: {}", "has no `args`"),
        ("name: c, tool: get, input: a", "has no `input`"),
        (
            "name: c, tool: get, agent: clerk",
            "both an agent and a tool",
        ),
        ("name: c, tool: get, repeat: 0", "repeat"),
        (
            "name: c, tool: get, repeat: 2, min_pass: 3",
            "more than `repeat`",
        ),
        ("name: c, tool: get, repeat: 2, min_pass: 0", "min_pass"),
        ("name: c, tool: get, mocks: {gte: {}}", "no tool `gte`"),
        ("name: c, tool: get, mocks: {get: []}", "not a mock"),
        ("name: c, tool: get, mocks: {get: {staus: 500}}", "`status`"),
        (
            "name: c, tool: get, mocks: {get: [{staus: 500}]}",
            "`status`",
        ),
    ] {
        refused(
            &shop,
            &format!("cases: [{{{keys}, expect: {{error: false}}}}]"),
            message,
        );
    }
    let case = "{name: c, expect: {error: false}}";
    refused(
        &shop,
        &format!("tool: get\ncases: [{case}, {case}]"),
        "two cases are named 'c'",
    );
    refused(&shop, "cases: [", "error");
    refused(&shop, "", "no cases");
    assert_eq!(shop.json(2, &["test"])["status"], "error");
}

#[test]
fn finding_no_case_is_an_error() {
    let shop = Shop::new();
    assert_has(
        &shop.tm(&["test"]).exits(2).stderr,
        &["No case found", "--save-test"],
    );
    shop.case(json!({"tool": "get", "expect": {"error": false}}));
    assert_has(
        &shop.json(2, &["test", "other"])["error"],
        &["No case matches 'other'"],
    );
}

#[test]
fn a_filter_picks_by_name_file_or_subject() {
    let shop = Shop::new();
    let expect = "expect: {error: false}";
    shop.write("tests/one.yaml", format!("agent: clerk\ncases:\n- {{name: Hi, input: a, {expect}}}\n- {{name: Hi again, input: b, {expect}}}\n- {{name: reads, tool: get, {expect}}}"));
    shop.write(
        "tests/deep/two.yml",
        format!("tool: send\ncases: [{{name: writes, {expect}}}]"),
    );
    for (filter, names) in [
        ("hi", json!(["Hi", "Hi again"])),
        ("tests/one.yaml:Hi", json!(["Hi"])),
        ("./tests/deep", json!(["writes"])),
        ("clerk", json!(["Hi", "Hi again"])),
        ("get", json!(["reads"])),
    ] {
        assert_eq!(
            column(&shop.passes(&[filter])["cases"], "name"),
            names,
            "{filter}"
        );
    }
}
