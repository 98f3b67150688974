use serde_json::{Value, json};
use toolmill_testkit::{Mcp, Project, Server, assert_has, model};

use crate::support::*;

/// The agent `a` has `tools`, and `more` adds servers.
pub fn with_agent(model: &Server, tools: &str, more: &str) -> Project {
    project_with(
        &entry("old", ""),
        &format!("{more}\n{}", model::settings(model)),
    )
    .with("tools/own.yaml", "description: Ours\nhandler: return 1")
    .with("agents/a.md", format!("---\ntools: {tools}\n---\nHelp."))
}

fn offered(model: &Server) -> Vec<Value> {
    let request = model.requests().pop().unwrap().json();
    let tools = request["tools"].as_array().into_iter().flatten();
    tools.map(|it| it["function"]["name"].clone()).collect()
}

#[test]
fn an_agent_calls_what_its_list_names_and_reads_no_base64() {
    let calls = [
        ("s__echo", json!({"count": 1})),
        ("s__image", json!({})),
        ("s__write", json!({})),
    ];
    let model = Server::replying([model::calls(&calls), model::says("Done")]);
    let project = with_agent(
        &model,
        "['s__e*', s__image]",
        "  idle: {command: no-such-program}",
    );
    let reply = project.json(0, &["test-chat", "a", "Go"]);
    assert_eq!(offered(&model), ["s__echo", "s__env", "s__image"]);
    assert_has(&reply["toolCalls"][2]["error"], &["not allowed"]);
    assert_eq!(called(&project).len(), 2);
    let sent = model.requests()[1].text();
    assert!(
        sent.contains("image/png") && !sent.contains("UElYRUxT"),
        "{sent}"
    );
}

#[test]
fn a_bare_star_neither_reaches_a_server_nor_grants_one() {
    let model = Server::replying([model::says("Done")]);
    let project = with_agent(&model, "['*']", "");
    project.json(0, &["test-chat", "a", "Go"]);
    assert_eq!(offered(&model), ["own"]);
    let mut agent = Mcp::start(project.command(&["mcp"]).env("TM_AGENT_ID", "a"));
    assert_has(
        &agent.error("test_tool", json!({"tool": "s__pid"})),
        &["Access denied"],
    );
    let saved = agent.ok(
        "agents_save",
        json!({"name": "B", "toolNames": ["s__*", "own"]}),
    );
    assert_eq!(saved["agent"]["toolNames"], json!(["own"]));
    let mut agent = Mcp::start(project.command(&["mcp", "--tools"]).env("TM_AGENT_ID", "a"));
    let listed = agent.request("tools/list", json!({}));
    assert_eq!(listed["result"]["tools"].as_array().unwrap().len(), 1);
    assert!(starts(&project).is_empty());
}

#[test]
fn a_run_does_not_start_without_a_server_or_a_tool_that_it_names() {
    let model = Server::replying([model::says("Done")]);
    let project = with_agent(&model, "['gone__*']", "  gone: {command: no-such-program}");
    assert_has(
        &project.json(1, &["test-chat", "a", "Go"])["error"],
        &["`gone` could not be started"],
    );
    let project = with_agent(&model, "[s__ecoh]", "");
    assert_has(
        &project.json(2, &["test-chat", "a", "Go"])["error"],
        &["`s__echo`"],
    );
    assert!(model.requests().is_empty());
}

#[test]
fn saving_starts_nothing_and_checks_against_a_server_that_runs() {
    let project = project();
    let mut client = workbench(&project);
    let asked = json!({"name": "A", "toolNames": ["s__echo", "s__ecoh", "other__x"]});
    let saved = client.ok("agents_save", asked.clone());
    assert_eq!(saved["agent"]["toolNames"], json!(["s__echo", "s__ecoh"]));
    assert!(starts(&project).is_empty());
    client.ok("list_tools", json!({}));
    let saved = client.ok("agents_save", asked);
    assert_eq!(saved["agent"]["toolNames"], json!(["s__echo"]));
    assert_has(&saved["droppedOverrides"], &["Did you mean `s__echo`"]);
}

#[test]
fn browser_access_gives_the_tools_of_the_server_named_browser() {
    let model = Server::replying([model::says("Done")]);
    let browser = format!("  browser: {}", entry("old", ""));
    for (more, has_browser) in [(browser.as_str(), true), ("", false)] {
        let project = with_agent(&model, "[]", more);
        project.json(0, &["call", "agents_save", "name=B", "browserAccess:=true"]);
        let told = project.tm(&["test-chat", "b", "Go"]).exits(0).stderr;
        assert_eq!(
            offered(&model).contains(&json!("browser__echo")),
            has_browser
        );
        assert_eq!(told.contains("without a browser"), !has_browser);
    }
}
