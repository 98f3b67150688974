//! A coding agent with only `tm mcp` improves a file agent's prompt, and a person approves it.

use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Request, Response, Server, assert_has, model};

use crate::support::{Shop, asks, billing, column, obedient, with};

const FILE: &str = "agents/clerk.md";
const HIDDEN: [&str; 2] = ["walrus", "narwhal"];

/// It thanks the user only if its prompt says so.
fn literal(request: &Request) -> Response {
    let body = request.json();
    let messages = body["messages"].as_array().unwrap();
    let [prompt, last] =
        [&messages[0], messages.last().unwrap()].map(|it| it["content"].as_str().unwrap());
    match (last.starts_with("call "), prompt.contains("Say thanks")) {
        (true, _) => obedient(request),
        (_, true) => model::says(&format!("Thanks for {last}")),
        (_, false) => model::says(&format!("Noted: {last}")),
    }
}

fn shop() -> Shop {
    let shop = Shop::of(Server::start(billing), Server::start(literal));
    let case =
        |name: &str, input: &str| with(asks(input, json!({"contains": "thanks"})), "name", name);
    let rows = with(
        case("about {{ row.word }}", "{{ row.word }}"),
        "data",
        "rows.csv",
    );
    shop.write("tests/rows.csv", "word\nnarwhal\n");
    let held_out =
        [case("unseen", r#"call get {"id":"walrus"}"#), rows].map(|it| with(it, "holdout", true));
    shop.cases(json!([
        case("open", "a question"),
        held_out[0],
        held_out[1]
    ]));
    shop
}

#[track_caller]
fn assert_hidden(reply: &impl ToString) {
    let text = reply.to_string();
    assert!(!HIDDEN.iter().any(|word| text.contains(word)), "{text}");
}

fn propose(shop: &Shop, prompt: &str) -> String {
    let mut mcp = Mcp::start(&mut shop.command(&["mcp"]));
    let reply = mcp.ok(
        "update_agent_system_prompt",
        json!({"agentId": "clerk", "systemPrompt": prompt}),
    );
    reply["versionId"].as_str().unwrap().to_owned()
}

#[test]
fn an_agent_tests_tries_compares_and_proposes_and_a_person_approves() {
    let shop = shop();
    let before = shop.read(FILE);
    let mut mcp = Mcp::start(&mut shop.command(&["mcp"]));

    let report = mcp.call("run_tests", json!({"mode": "live"}));
    assert_hidden(&report);
    let names = column(&report["cases"], "name").to_string();
    assert_has(&names, &[r#"["open","unseen","held-out row 1 of line "#]);
    assert_eq!(report["failed"], 3);
    assert_has(
        &report["cases"][0]["failures"].to_string(),
        &["Noted: a question"],
    );
    let trace = mcp.ok(
        "inspect_agent_debug",
        json!({"debugId": report["cases"][0]["debugId"]}),
    );
    assert_has(&trace.to_string(), &["You are the clerk."]);

    let prompt = "You are the clerk.\nSay thanks.";
    let tried = mcp.ok(
        "compare",
        json!({"a": "clerk", "b": "clerk", "prompt": prompt}),
    );
    assert_hidden(&tried);
    assert_eq!(
        column(&tried["cases"], "passes"),
        json!([[0, 5], [0, 5], [0, 5]])
    );
    assert_eq!(tried["better"], "clerk (new prompt)");

    let proposal =
        json!({"agentId": "clerk", "systemPrompt": prompt, "reason": "It never thanks."});
    let id = mcp.ok("update_agent_system_prompt", proposal)["versionId"].take();
    assert_hidden(&mcp.ok("compare", json!({"a": id, "b": "clerk", "repeat": 2})));
    // This narrower one must not take its place.
    mcp.ok(
        "compare",
        json!({"a": "clerk", "b": id, "filter": "open", "repeat": 10}),
    );
    assert_eq!(shop.read(FILE), before);

    let shown = shop.tm(&["approvals", "list"]).exits(0).stdout;
    assert_has(
        &shown,
        &[
            "Say thanks.",
            "It never thanks.",
            "6 of 6 runs pass, from 0",
            "unseen (held out): 2 of 2, from 0",
            "approving writes agents/clerk.md",
        ],
    );
    assert_hidden(&shop.json(0, &["approvals", "list"]));
    shop.tm(&["approvals", "approve", id.as_str().unwrap()])
        .exits(0);
    assert_eq!(shop.read(FILE), before + "\nSay thanks.\n");
    assert_eq!(mcp.ok("run_tests", json!({}))["passed"], 3);
}

#[test]
fn what_a_person_ran_of_held_out_cases_is_theirs_alone() {
    let shop = shop();
    let report = shop.json(1, &["test", "--allow-writes"]);
    assert_has(&report["cases"].to_string(), &HIDDEN);
    let id = report["cases"][1]["debugId"].as_str().unwrap();
    assert_has(&shop.tm(&["inspect", id]).exits(0).stdout, &["walrus"]);

    let mut mcp = Mcp::start(&mut shop.command(&["mcp"]));
    assert_has(
        &mcp.error("inspect_agent_debug", json!({"debugId": id})),
        &["not found"],
    );
    assert_eq!(
        mcp.ok("list_runs", json!({}))["runs"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_hidden(&shop.tm(&["logs", "--json"]).exits(0).stdout);
    assert_has(
        &mcp.error("run_tests", json!({"filter": "narwhal"})),
        &["No case matches"],
    );

    shop.tm(&["test", "narwhal"]).exits(1);
    assert!(shop.stored_text().contains("(held out)"));

    let mut as_agent = shop.command(&["test"]);
    let output = toolmill_testkit::Output::of(as_agent.env("TM_AGENT_ID", "clerk"), "").exits(1);
    assert_hidden(&(output.stdout + &output.stderr));
}

#[test]
fn a_mistake_in_a_file_with_held_out_cases_quotes_nothing_to_an_agent() {
    let shop = shop();
    let mut mcp = Mcp::start(&mut shop.command(&["mcp"]));
    for text in [
        "cases: [{name: a, agent: clerk, holdout: true, input: walrus, expect: {contians: a}}]",
        "cases: [{name: '{{ row.word }}', agent: clerk, holdout: true, data: rows.csv, input: a}]",
        "cases:\n  - holdout: true\n    input: Refund: walrus",
    ] {
        shop.write("tests/t.yaml", text);
        let reply = mcp.call("run_tests", json!({}));
        assert_hidden(&reply);
        assert_has(&reply.to_string(), &["tests/t.yaml", "held-out cases"]);
    }
    let refusal = mcp.error("compare", json!({"a": "git:HEAD", "b": "clerk"}));
    assert_has(&refusal, &["Only a person"]);
}

#[test]
fn approving_changes_only_the_prompt_whatever_the_file_is_like() {
    let shop = shop();
    for (before, prompt, after) in [
        (
            "\u{feff}---\r\n# Note\r\ntools: [get]\r\n---\r\n\r\nOld\r\n",
            "One\nTwo",
            "\u{feff}---\r\n# Note\r\ntools: [get]\r\n---\r\n\r\nOne\r\nTwo\r\n",
        ),
        ("---\n---", "New", "---\n---\nNew\n"),
        (
            "Old",
            "---\ntools: ['*']\n---\nNew",
            "---\n---\n---\ntools: ['*']\n---\nNew\n",
        ),
        (
            "For {{ user.id }}",
            "Only for {{user.id}}",
            "Only for {{user.id}}\n",
        ),
    ] {
        shop.write(FILE, before);
        shop.tm(&["approvals", "approve", &propose(&shop, prompt)])
            .exits(0);
        assert_eq!(shop.read(FILE), after);
    }
}

#[test]
fn a_proposal_adds_no_placeholder_and_lapses_if_the_prompt_changes_first() {
    let shop = shop();
    let mut mcp = Mcp::start(&mut shop.command(&["mcp"]));
    let prompt = "Say {{ vars.plan }}";
    for (tool, args) in [
        (
            "update_agent_system_prompt",
            json!({"agentId": "clerk", "systemPrompt": prompt}),
        ),
        (
            "compare",
            json!({"a": "clerk", "b": "clerk", "prompt": prompt}),
        ),
    ] {
        assert_has(&mcp.error(tool, args), &["adds the placeholder"]);
    }

    let id = propose(&shop, "New");
    shop.edit(FILE, "the clerk", "my own");
    let edited = shop.read(FILE);
    assert_has(
        &shop.tm(&["approvals", "approve", &id]).exits(2).stderr,
        &["has lapsed"],
    );
    assert_eq!(shop.read(FILE), edited);
    assert_eq!(
        shop.json(0, &["approvals", "list"])["approvals"],
        Value::Array(Vec::new())
    );
}

#[test]
fn a_proposal_shows_the_command_that_compares_it() {
    let shop = shop();
    let id = propose(&shop, "New");
    let shown = shop.tm(&["approvals", "list"]).exits(0).stdout;
    assert_has(&shown, &[&format!("`tm compare clerk {id}`")]);
}
