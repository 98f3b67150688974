use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Response, Server, assert_has, model};

use crate::support::{Shop, asks, billing, column};

/// Only the model `large-1`, or a prompt with "Agree", gives the expected answer.
fn shop() -> Shop {
    let model = Server::start(|request| {
        let agrees = ["large-1", "Agree"]
            .iter()
            .any(|it| request.text().contains(it));
        model::says(if agrees { "yes" } else { "no" })
    });
    let shop = Shop::of(Server::start(billing), model);
    shop.append("tm.yaml", "  large: {provider: mock, model: large-1, stream: false}\nprices: {large-1: {input: 100000, output: 200000}}\n");
    shop.write("agents/keen.md", "Agree.");
    shop.case(asks("well?", json!({"contains": "yes"})));
    shop
}

fn near(value: &Value, expected: f64) -> bool {
    (value.as_f64().unwrap() - expected).abs() < 1e-4
}

#[test]
fn two_agents_run_live_on_the_same_cases() {
    let shop = shop();
    shop.fails(&["--record"]);
    let recording = shop.recording();
    let report = shop.json(0, &["compare", "clerk", "keen"]);
    assert_eq!(column(&report["sides"], "passes"), json!([0, 5]));
    assert_eq!(report["better"], "keen");
    assert_eq!(report["couldBeChance"], false);
    assert!(near(&report["pValue"], 2.0 / 252.0), "{report}");
    assert!(near(&report["sides"][1]["interval"][0], 0.2065), "{report}");
    assert_eq!(shop.traffic(), [0, 11]);
    assert_eq!(shop.recording(), recording);
    let shown = shop.tm(&["compare", "keen", "clerk"]).exits(0).stdout;
    assert_has(
        &shown,
        &[
            "5/5 100%",
            "21% to 100%",
            "TOKENS/RUN",
            "TIME/RUN",
            r#"expected "yes""#,
            "keen passes these cases more often (p = 0.008)",
        ],
    );
}

#[test]
fn too_few_runs_could_be_chance() {
    let shop = shop();
    let arguments = ["compare", "clerk", "keen", "--repeat", "2"];
    let report = shop.json(0, &arguments);
    assert_eq!(column(&report["sides"], "passes"), json!([0, 2]));
    assert_eq!(
        [&report["couldBeChance"], &report["better"]],
        [&json!(true), &Value::Null]
    );
    assert_has(
        &shop.tm(&arguments).stdout,
        &["could be chance (p = 0.333)"],
    );
}

#[test]
fn presets_are_compared_with_tokens_and_cost() {
    let shop = shop();
    for first in ["default", "preset:default", "clerk"] {
        let report = shop.json(0, &["compare", first, "large"]);
        assert_eq!(report["better"], "large");
        assert!(report["sides"][0]["meanCost"].is_null());
        assert!(near(&report["sides"][1]["meanCost"], 2.0), "{report}");
        assert!(near(&report["sides"][1]["meanTokens"], 15.0), "{report}");
    }
}

#[test]
fn a_proposal_is_tried_and_not_applied() {
    let shop = shop();
    let mut mcp = Mcp::start(&mut shop.command(&["mcp"]));
    mcp.ok(
        "agents_save",
        json!({"name": "helper", "customSystemPrompt": "Doubt."}),
    );
    shop.edit("tests/t.yaml", "clerk", "helper");
    let proposal = json!({"agentId": "helper", "systemPrompt": "Agree.", "reason": "kinder"});
    let reply = mcp.ok("update_agent_system_prompt", proposal);
    let id = reply["versionId"].as_str().unwrap();
    assert_eq!(shop.json(0, &["compare", "helper", id])["better"], id);
    assert_has(&shop.fails(&[]), &[r#"in "no""#]);

    shop.json(0, &["approvals", "reject", id]);
    assert_has(
        &shop.json(2, &["compare", "helper", id])["error"],
        &["no agent, preset or pending proposal"],
    );
}

#[test]
fn nothing_to_compare_is_an_error() {
    let shop = shop();
    assert_has(
        &shop.json(2, &["compare", "clerk", "nobody"])["error"],
        &["'nobody'"],
    );
    shop.case(json!({"tool": "get", "expect": {"error": false}}));
    assert_has(
        &shop.json(2, &["compare", "clerk", "keen"])["error"],
        &["No agent case"],
    );
    assert_eq!(shop.traffic(), [0, 0]);
}

#[test]
fn a_budget_that_runs_out_makes_no_winner_of_equal_sides() {
    let shop = shop();
    shop.edit(
        "tm.yaml",
        "  large:",
        "  twin: {provider: mock, model: large-1, stream: false}\n  large:",
    );
    shop.append(
        "tm.yaml",
        "budgets: [{scope: workspace, period: day, tokens: 300}]\n",
    );
    let arguments = ["compare", "large", "twin", "--repeat", "20", "--jobs", "1"];
    let report = shop.json(0, &arguments);
    assert_eq!(report["better"], Value::Null);
    for (field, count) in [("runs", 10), ("passes", 10), ("outages", 10)] {
        assert_eq!(column(&report["sides"], field), json!([count, count]));
    }
    let shown = shop.tm(&arguments).exits(1).stdout;
    assert_has(
        &shown,
        &[
            "twin had 20 outages",
            "is spent",
            "Nothing could be compared",
        ],
    );
}

#[test]
fn the_sides_take_turns_and_a_providers_outage_is_no_failure() {
    let model = Server::start(
        |request| match request.json()["messages"][0]["content"].as_str() {
            Some("Agree.") => Response::json(503, json!({})),
            _ => model::says("yes"),
        },
    );
    let shop = Shop::of(Server::start(billing), model);
    shop.write("agents/keen.md", "Agree.");
    shop.case(asks("well?", json!({"contains": "yes"})));
    let report = shop.json(1, &["compare", "clerk", "keen", "--jobs", "1"]);
    assert_eq!(column(&report["sides"], "outages"), json!([0, 5]));
    assert_eq!(report["better"], Value::Null);
    let requests = shop.model.requests();
    let is_keen = requests
        .iter()
        .map(|request| request.text().contains("Agree."));
    assert_eq!(Vec::from_iter(is_keen.take(4)), [false, true, true, false]);
}

#[test]
fn repeats_do_not_narrow_the_interval_and_cases_do() {
    let shop = shop();
    let lower_bound = |repeat| {
        shop.json(0, &["compare", "clerk", "keen", "--repeat", repeat])["sides"][1]["interval"][0]
            .take()
    };
    assert_eq!(lower_bound("1"), lower_bound("9"));
    let case = |number: u32| {
        crate::support::with(
            asks("well?", json!({"contains": "yes"})),
            "name",
            format!("c{number}"),
        )
    };
    shop.cases((0..5).map(case).collect());
    assert!(near(&lower_bound("1"), 0.5655));
}
