//! An agent in our own loop that has `tm__*` tools.

use serde_json::{Value, json};
use toolmill_testkit::{Project, Server, assert_has, model};

use crate::support::*;

/// A model that makes the calls that the user's message lists as JSON, then answers with their results.
fn obedient() -> Server {
    Server::start(|request| {
        let messages = request.json()["messages"].as_array().cloned().unwrap();
        let results: Vec<_> = messages.iter().filter(|it| it["role"] == "tool").collect();
        let orders = messages.last().unwrap()["content"].as_str().unwrap();
        match serde_json::from_str::<Vec<(&str, Value)>>(orders) {
            Ok(calls) if results.is_empty() => model::calls(&calls),
            _ => model::says(
                &results
                    .iter()
                    .map(|it| it["content"].as_str().unwrap())
                    .collect::<String>(),
            ),
        }
    })
}

fn with_builder(model: &Server) -> Project {
    let project = workspace(model);
    project
        .tm(&[
            "agents",
            "save",
            "--name",
            "Builder",
            "--tools",
            "getInvoice,tm__*",
        ])
        .exits(0);
    project
}

fn order(project: &Project, key: &str, calls: Value, flags: &[&str]) -> Value {
    project.json(
        0,
        &[&["test-chat", key, &calls.to_string()], flags].concat(),
    )
}

#[test]
fn it_calls_workbench_tools_as_itself() {
    let model = obedient();
    let project = with_builder(&model);
    let calls = json!([
        ["tm__agents_save", {"name": "Child", "toolNames": "getInvoice,sendInvoice"}],
        ["tm__agents_save", {"agentId": "builder", "toolNames": "*"}],
        ["tm__test_tool", {"tool": "sendInvoice"}],
    ]);
    let reply = order(&project, "builder", calls, &[]);
    assert_eq!(
        column(&reply["toolCalls"], "status"),
        json!(["success", "error", "error"])
    );
    assert_has(&reply["toolCalls"][1]["error"], &["its own record"]);
    let child = shown(&project, "child");
    assert_eq!(
        (&child["owner"], &child["toolNames"]),
        (&json!("agent:builder"), &json!(["getInvoice"]))
    );
}

#[test]
fn a_star_does_not_reach_the_workbench() {
    let model = obedient();
    let project = workspace(&model).with("agents/all.md", "---\ntools: ['*']\n---\n");
    let reply = order(&project, "all", json!([["tm__list_agents", {}]]), &[]);
    assert_has(&reply["toolCalls"][0]["error"], &["not allowed"]);
}

#[test]
fn a_dry_run_holds_back_changes_and_lets_lists_through() {
    let model = obedient();
    let project = with_builder(&model);
    let calls = json!([["tm__agents_save", {"name": "Child"}], ["tm__list_agents", {}]]);
    assert_has(
        &order(&project, "builder", calls, &["--dry-run"])["answer"],
        &[r#"{"dry_run":true}"#, "clerk"],
    );
    assert_eq!(version_count(&project), 1);
}

#[test]
fn an_agent_that_it_starts_cannot_change_it_or_exceed_its_tools() {
    let model = obedient();
    let project = with_builder(&model).with("agents/child.md", "---\ntools: ['*', 'tm__*']\n---\n");
    let inner = json!([["tm__delete_agent", {"agentKey": "builder"}], ["sendInvoice", {}]]);
    let calls = json!([["tm__run_agent_test", {"agentKey": "child", "input": inner.to_string()}]]);
    let reply = order(&project, "builder", calls, &["--user", "7"]);
    assert_has(
        &reply["answer"],
        &["an agent that started it", "'sendInvoice' is not allowed"],
    );
    assert_eq!(reply["usage"]["total_tokens"], 60);

    let trace = project.json(0, &["inspect", reply["debugId"].as_str().unwrap()]);
    let nested = project.json(
        0,
        &[
            "inspect",
            trace["nestedRuns"][0]["debugId"].as_str().unwrap(),
        ],
    );
    assert_eq!(
        (&nested["parentId"], &nested["userId"]),
        (&reply["debugId"], &json!("7"))
    );
}

#[test]
fn it_reaches_only_the_runs_of_its_own_user() {
    let model = obedient();
    let project = with_builder(&model);
    let private =
        project.json(0, &["test-chat", "clerk", "My secret", "--user", "1"])["debugId"].take();
    let calls = json!([
        ["tm__inspect_agent_debug", {"debugId": private}],
        ["tm__run_agent_test", {"agentKey": "clerk", "input": "Hi", "userId": 1}],
        ["tm__list_runs", {"userId": 1}],
    ]);
    let reply = order(&project, "builder", calls, &["--user", "2"]);
    assert_has(&reply["answer"], &["Run not found", "same user"]);
    // The list has at most the run that is asking.
    let (_, listed) = reply["answer"]
        .as_str()
        .unwrap()
        .split_once(r#""runs":["#)
        .unwrap();
    assert!(
        !listed.contains(r#""name":"clerk""#) && !listed.contains("My secret"),
        "{listed}"
    );
}

#[test]
fn an_agent_that_runs_itself_stops_at_the_depth_limit() {
    let model = Server::start(
        |request| match request.text().contains(r#""role":"tool""#) {
            true => model::says("Done."),
            false => model::calls(&[(
                "tm__run_agent_test",
                json!({"agentKey": "builder", "input": "Again"}),
            )]),
        },
    );
    let project = with_builder(&model);
    project.json(0, &["test-chat", "builder", "Go"]);
    assert_eq!(project.json(0, &["runs"])["count"], 5);
    assert_has(
        &model.requests()[5].text(),
        &["nested deeper than the limit of 4"],
    );
}

#[test]
fn runs_that_multiply_stop_at_a_total() {
    let model = Server::start(
        |request| match request.text().contains(r#""role":"tool""#) {
            true => model::says("Done."),
            false => model::calls(&vec![
                (
                    "tm__run_agent_test",
                    json!({"agentKey": "builder", "input": "Again"})
                );
                3
            ]),
        },
    );
    let project = with_builder(&model);
    project.write(
        "tm.yaml",
        project.read("tm.yaml") + "limits: {max_nested_runs: 7}",
    );
    project.json(0, &["test-chat", "builder", "Go"]);
    assert_eq!(project.json(0, &["runs"])["count"], 8);
}

#[test]
fn a_model_is_shown_a_trace_with_its_large_values_cut() {
    let (project, _model) = setup();
    project.write("tools/big.yaml", "handler: return 'x'.repeat(1e6)");
    let mut mcp = person(&project);
    let id = mcp.ok("test_tool", json!({"tool": "big"}))["debugId"].take();
    let trace = mcp
        .ok("inspect_agent_debug", json!({"debugId": id}))
        .to_string();
    assert!(trace.len() < 200_000 && trace.contains("[Cut:"));
    let whole = project.json(0, &["inspect", id.as_str().unwrap()]);
    assert_eq!(
        whole["toolCalls"][0]["result"].as_str().unwrap().len(),
        1_000_000
    );
}
