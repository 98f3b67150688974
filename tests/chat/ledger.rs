//! What is booked, and `tm usage`.

use serde_json::json;
use toolmill_testkit::model::says;
use toolmill_testkit::{Response, Server, assert_has};

use crate::support::*;

const PRICE: &str = "prices: {small-1: {input: 1, output: 2}}\n";

#[test]
fn failed_runs_and_runs_with_no_user_are_booked() {
    let model = Server::replying([says("A"), says("B"), echo_call(), outage()]);
    let project = workspace(&model, PRICE);
    assert_eq!(project.tm(&["usage"]).exits(0).stdout, "No model calls.\n");
    project.json(0, &["test-chat", "clerk", "Hi", "--user", "42"]);
    project.json(
        0,
        &[
            "call",
            "run_agent_test",
            "agentKey=clerk",
            "input=Hi",
            "userId:=42",
        ],
    );
    let failed = ask(&project, 1);
    assert_eq!(failed["usage"]["total_tokens"], 15);
    assert_eq!(column(&failed["toolCalls"], "tool"), json!(["echo"]));
    let rows = usage(&project, "user");
    assert_eq!(column(&rows, "key"), json!(["", "42"]));
    assert_eq!(column(&rows, "runs"), json!([1, 2]));
    assert_eq!(column(&rows, "usage/total_tokens"), json!([15, 30]));
    assert_eq!(
        [0, 1].map(|row| rows[row]["cost"].as_f64()),
        [Some(0.00002), Some(0.00004)]
    );
    let table = project.tm(&["usage", "--by", "user"]).exits(0).stdout;
    let lines: Vec<_> = table
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    let expected = [
        "USER RUNS CALLS IN OUT TOTAL CACHED THINKING COST",
        "(no user) 1 2 10 5 15 0 0 $0.000020",
        "42 2 2 20 10 30 0 0 $0.000040",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn a_call_keeps_the_price_that_held_then() {
    let model = Server::replying([says("A")]);
    let project = workspace(&model, PRICE);
    ask(&project, 0);
    project.edit("tm.yaml", "input: 1,", "input: 101,");
    assert_eq!(ask(&project, 0)["cost"].as_f64(), Some(0.00102));
    assert_eq!(usage(&project, "model")[0]["cost"].as_f64(), Some(0.00104));
}

#[test]
fn one_unpriced_call_makes_a_sum_null() {
    let model = Server::replying([says("A")]);
    let project = workspace(&model, PRICE)
        .with("agents/other.md", agent("model: unknown-1"))
        .with(
            "agents/clerk.md",
            handler("await ctx.ask(input); return ctx.agent('other', input)"),
        );
    assert!(ask(&project, 0)["cost"].is_null());
    let rows = usage(&project, "model");
    assert_eq!(
        [0, 1].map(|row| rows[row]["cost"].as_f64()),
        [Some(0.00002), None]
    );
    assert_eq!(column(&usage(&project, "day"), "cost"), json!([null]));
    assert_has(
        &project.tm(&["usage", "--by", "model", "--csv"]).stdout,
        &[
            "small-1,1,1,10,5,15,0,0,0,0.00002\n",
            "unknown-1,1,1,10,5,15,0,0,0,\n",
        ],
    );
}

#[test]
fn days_are_grouped_and_both_bounds_are_included() {
    let (project, _model) = setup([says("A")]);
    for _ in 0..3 {
        ask(&project, 0);
    }
    database(&project)
        .execute("UPDATE ledger SET day = '2020-03-0' || id", [])
        .unwrap();
    let days = |bounds: &[&str]| {
        column(
            &project.json(0, &[&["usage", "--by", "day"], bounds].concat())["rows"],
            "key",
        )
    };
    assert_eq!(
        days(&["--since", "2020-03-02"]),
        json!(["2020-03-02", "2020-03-03"])
    );
    assert_eq!(days(&["--until", "2020-03-01"]), json!(["2020-03-01"]));
    let swapped = project.json(
        2,
        &["usage", "--since", "2020-03-02", "--until", "2020-03-01"],
    );
    assert_has(&swapped["error"], &["Swap"]);
}

#[test]
fn csv_keeps_a_spreadsheet_from_changing_or_running_a_user_id() {
    let (project, _model) = setup([says("A")]);
    let marked = [
        "=1+1",
        "+1",
        "-1",
        "@x",
        "\t=1",
        "007",
        "1e5",
        "9007199254740993",
        "1-2",
        "TRUE",
        "Mar-1",
    ];
    let kept = ["42", "ann", "mark1", "may", "o\"x, y"];
    for id in marked.iter().chain(&kept) {
        project.json(0, &["test-chat", "clerk", "Hi", &format!("--user={id}")]);
    }
    let text = project
        .tm(&["usage", "--by", "user", "--csv"])
        .exits(0)
        .stdout;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    assert_eq!(&reader.headers().unwrap()[0], "user");
    let mut ids: Vec<_> = reader
        .records()
        .map(|row| row.unwrap()[0].to_owned())
        .collect();
    let mut expected = marked.map(|id| format!("'{id}")).to_vec();
    expected.extend(kept.map(str::to_owned));
    ids.sort();
    expected.sort();
    assert_eq!(ids, expected);
}

#[test]
fn missing_and_absurd_counts_break_nothing() {
    let with = |usage| {
        Response::json(
            200,
            json!({"choices": [{"message": {"content": "A"}, "finish_reason": "stop"}], "usage": usage}),
        )
    };
    let huge = json!({"prompt_tokens": u64::MAX, "completion_tokens": u64::MAX});
    let (project, _model) = setup([with(json!(null)), with(huge)]);
    assert_has(
        &project.tm(&["test-chat", "clerk", "Hi"]).exits(0).stderr,
        &["no token counts"],
    );
    ask(&project, 0);
    ask(&project, 0);
    assert_eq!(usage(&project, "agent")[0]["calls"], 3);
}
