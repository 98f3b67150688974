//! Agents with their own logic, and runs within runs.

use serde_json::json;
use toolmill_testkit::model::{calls, says};
use toolmill_testkit::{Server, assert_has};

use crate::support::*;

#[test]
fn a_handler_asks_calls_and_delegates() {
    let model = Server::replying([says("asked"), says("delegated")]);
    let code = "ctx.log('starting');
        const asked = await ctx.ask(input);
        const {echo} = await ctx.call('echo', {word: asked});
        return `${echo}, ${await ctx.agent('clerk', 'Go on')}, for ${ctx.user.id}`";
    let project = workspace(&model, "prices: {small-1: {input: 1, output: 2}}")
        .with("agents/boss.md", handler(code));
    let shown = project
        .tm(&["test-chat", "boss", "Hi", "--user", "ann"])
        .exits(0);
    assert_eq!(shown.stdout, "asked, delegated, for ann\n");
    let first = model.requests()[0].json();
    assert_eq!(
        column(&first["messages"], "content"),
        json!(["You are the clerk.", "Hi"])
    );
    assert!(first.get("tools").is_none());

    let outer = last_trace(&project, "boss");
    assert_eq!(outer["usage"]["total_tokens"], 30);
    assert_eq!(outer["cost"].as_f64(), Some(0.00004));
    let inner = trace(&project, &outer["nestedRuns"][0]);
    assert_eq!(
        [&inner["parentId"], &inner["userId"]],
        [&outer["debugId"], &outer["userId"]]
    );
    let [outer_id, inner_id] = [&outer, &inner].map(|run| run["debugId"].as_str().unwrap());
    assert_has(
        &view(&project, &outer),
        &[
            "ctx.ask",
            "tool echo",
            "starting",
            "nested agent clerk",
            inner_id,
        ],
    );
    assert_has(
        &view(&project, &inner),
        &[&format!("started by {outer_id}")],
    );

    assert_eq!(
        column(&usage(&project, "agent"), "usage/total_tokens"),
        json!([15, 15])
    );
    let by_user = &usage(&project, "user")[0];
    assert_eq!([&by_user["runs"], &by_user["calls"]], [1, 2]);
}

#[test]
fn a_handler_needs_no_model_until_it_asks() {
    let project =
        workspace_with("").with("agents/clerk.md", handler("return {length: input.length}"));
    let reply = ask(&project, 0);
    assert_eq!(reply["answer"], r#"{"length":2}"#);
    assert_eq!(reply["cost"].as_f64(), Some(0.0));
}

#[test]
fn a_handler_that_fails_says_where_and_why() {
    let (project, _model) = setup([outage()]);
    project.write("agents/other.md", "Help.");
    for (code, said) in [
        ("throw new Error('boom')", "boom"),
        ("ctx.log(1)", "returned nothing"),
        ("return ctx.agent('nope', input)", "Agent not found: 'nope'"),
        (
            "return ctx.agent('other', input)",
            "The agent 'other' failed",
        ),
        ("return ctx.ask(input)", "HTTP 503"),
        (
            "return ctx.ask(input, {preset: 'nope'})",
            "Preset not found",
        ),
        ("return ctx.ask(input, {model: 'x'})", "one option"),
        ("return ctx.call('echo', {})", "word"),
    ] {
        project.write("agents/clerk.md", handler(code));
        assert_has(&ask(&project, 1)["error"], &["agents/clerk.md", said]);
    }
}

#[test]
fn a_handler_is_bound_by_its_tool_list_and_may_catch_that() {
    let code = r#"handler: 'try { return await ctx.call("echo", {word: "a"}) } catch (e) { return e.message }'"#;
    let project = workspace_with("").with("agents/clerk.md", agent(code));
    assert_has(&ask(&project, 0)["answer"], &["'echo' is not allowed"]);
}

#[test]
fn nesting_stops_at_the_depth_limit() {
    let project = workspace_with("limits: {max_depth: 2}")
        .with(
            "agents/clerk.md",
            handler("return ctx.agent('clerk', input)"),
        )
        .with("agents/caller.md", handler("return ctx.call('back')"))
        .with(
            "tools/back.yaml",
            "description: Back\nhandler: return ctx.agent('caller', 'Hi')",
        );
    for key in ["clerk", "caller"] {
        assert_has(
            &project.json(1, &["test-chat", key, "Hi"])["error"],
            &["limit of 2", "max_depth"],
        );
        assert_eq!(project.json(0, &["runs", "--agent", key])["count"], 3);
    }
}

#[test]
fn a_dry_run_reaches_a_handlers_requests_and_nested_runs() {
    let api = ok_api();
    let (project, _model) = setup([calls(&[("send", json!({"id": "a"}))]), says("Sent.")]);
    let code = format!(
        "await ctx.fetch('{}', {{method: 'POST'}}); await ctx.call('send', {{id: 'b'}}); return ctx.agent('clerk', input)",
        api.url
    );
    project.write("tools/send.yaml", api_tool(&api, "POST"));
    project.write("agents/boss.md", handler(&code));
    project.json(0, &["test-chat", "boss", "Hi", "--dry-run"]);
    assert!(api.requests().is_empty());
    let inner = last_trace(&project, "clerk");
    assert_eq!(inner["toolCalls"][0]["result"], json!({"dry_run": true}));
    project.json(0, &["test-chat", "boss", "Hi"]);
    assert_eq!(api.requests().len(), 2);
}

#[test]
fn what_a_tools_hook_asks_is_counted_and_is_not_the_answer() {
    let model = Server::replying([calls(&[("label", json!({}))]), says("spam"), says("Done.")]);
    let project = workspace(&model, "  tiny: {provider: mock, model: tiny-1}\n").with(
        "tools/label.yaml",
        "description: Label\nhandler: \"return ctx.ask('Spam?', {preset: 'tiny'})\"",
    );
    assert_eq!(
        project.tm(&["test-chat", "clerk", "Hi"]).exits(0).stdout,
        "Done.\n"
    );
    assert_eq!(
        model.requests()[1].json()["messages"],
        json!([{"role": "user", "content": "Spam?"}])
    );
    let trace = last_trace(&project, "clerk");
    assert_eq!(trace["usage"]["total_tokens"], 45);
    assert_has(
        &view(&project, &trace),
        &["ctx.ask", "Spam?", "mock/tiny-1"],
    );
    project.json(0, &["test-tool", "label"]);
    let rows = usage(&project, "agent");
    assert_eq!(column(&rows, "key"), json!(["", "clerk"]));
    assert_eq!(column(&rows, "usage/total_tokens"), json!([15, 45]));
}
