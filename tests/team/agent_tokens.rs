//! What a token that is bound to an agent sees, and what its hooks may do.

use serde_json::{Value, json};
use toolmill_testkit::{Client, Output, Served, assert_has};

use crate::support::*;

fn serve_agents() -> (Served, Outside) {
    let outside = Outside::start();
    let project = outside
        .workspace("")
        .with(
            "tools/askOps.yaml",
            "description: Ask\nhandler: return ctx.agent('clerk', 'look')",
        )
        .with("agents/web.md", "---\ntools: [askOps, version]\n---\n")
        .with(
            "agents/auditor.md",
            "---\ntools: [tm__inspect_agent_debug]\n---\n",
        )
        .with(
            "tests/t.yaml",
            "cases: [{name: c, tool: echo, expect: {error: true}}]",
        );
    (Served::start(project), outside)
}

fn bound_to(served: &Served, agent: &str) -> Client {
    let token = served.new_token(json!({"name": agent, "role": "admin", "agent": agent}));
    served.stranger().with_token(&token)
}

fn names_of_runs(client: &Client) -> Value {
    column(&client.ok("GET /api/v1/runs", NOTHING)["runs"], "name")
}

#[test]
fn an_agent_sees_only_the_runs_that_it_started() {
    let (served, _outside) = serve_agents();
    let [web, auditor] = ["web", "auditor"].map(|agent| bound_to(&served, agent));
    let of_admin = served
        .admin
        .ok("POST /api/v1/agents/clerk/runs", &json!({"input": "look"}));
    served.admin.ask("POST /api/v1/test-runs", NOTHING);
    let own = web.ok("POST /api/v1/tools/version/runs", NOTHING);
    let path = |run: &Value| format!("/api/v1/runs/{}", run["debugId"].as_str().unwrap());

    assert_eq!(names_of_runs(&web), json!(["version"]));
    web.get(&path(&own)).is(200);
    assert_has(
        &web.get(&path(&of_admin)).is(404).json()["error"],
        &["tm__inspect_agent_debug"],
    );
    web.get(&format!("{}/test", path(&of_admin))).is(404);
    let continued = json!({"input": "What was it?", "previousId": of_admin["debugId"]});
    web.ask("POST /api/v1/agents/clerk/runs", &continued)
        .is(404);
    assert_eq!(
        web.ok("GET /api/v1/test-results", NOTHING)["cases"],
        json!([])
    );
    let log = web.ok("GET /api/v1/events", NOTHING).to_string();
    assert!(log.contains("version") && !log.contains("looked"), "{log}");

    auditor.get(&path(&of_admin)).is(200);
    assert_eq!(names_of_runs(&auditor), names_of_runs(&served.admin));
}

#[test]
fn an_agent_that_a_hook_starts_keeps_its_tools_and_its_trace_is_not_the_callers() {
    let (served, _outside) = serve_agents();
    let web = bound_to(&served, "web");
    assert_eq!(result(&web, "askOps"), "You said {\"text\":\"looked\"}");
    assert_eq!(names_of_runs(&web), json!(["askOps"]));
    assert!(
        !web.ok("GET /api/v1/events", NOTHING)
            .to_string()
            .contains("looked")
    );
}

#[test]
fn an_agent_that_another_runs_directly_is_bounded_and_the_reply_says_so() {
    let (served, _outside) = serve_agents();
    let reply =
        bound_to(&served, "web").ok("POST /api/v1/agents/clerk/runs", &json!({"input": "look"}));
    assert_has(&reply["toolCalls"][0]["error"], &["not allowed"]);
    assert_has(&reply["warnings"][0], &["echo, send"]);
}

#[test]
fn a_reference_works_only_for_the_token_and_the_user_that_got_it() {
    let outside = Outside::start();
    let login = returning("{access_token: `handed-out-1`}");
    let check = "description: Check\nparameters: {properties: {text: {type: string}}}\nhandler: return args.text === 'handed-out-1'";
    let served = Served::start(
        outside
            .workspace("")
            .with("tools/login.yaml", login)
            .with("tools/check.yaml", check),
    );
    let got = served
        .admin
        .ok("POST /api/v1/tools/login/runs", &json!({"userId": "ada"}));
    let check = |client: &Client, user: &str| {
        let call = json!({"args": {"text": got["result"]["access_token"]}, "userId": user});
        client.ask("POST /api/v1/tools/check/runs", &call).json()
    };
    assert_eq!(check(&served.admin, "ada")["result"], true);
    for refused in [
        check(&served.admin, "eve"),
        check(&served.client("member"), "ada"),
    ] {
        assert_has(&refused["error"], &["is not known here"]);
    }
}

#[test]
fn the_steps_of_an_agent_that_a_hook_starts_are_shown_only_to_a_person() {
    let (served, _outside) = serve_agents();
    let project = &served.project;
    project.write(
        "tools/askOps.yaml",
        "description: Ask\nhandler: await ctx.agent('clerk', 'look'); return 'done'",
    );
    project.write(
        "agents/web.md",
        "---\ntools: [askOps]\nhandler: return ctx.call('askOps', {})\n---\n",
    );
    let mut command = project.command(&["test-chat", "web", "Hi"]);
    assert_has(&Output::of(&mut command, "").exits(0).stderr, &["looked"]);
    let shown = Output::of(command.env("TM_AGENT_ID", "web"), "").exits(0);
    assert!(!shown.stderr.contains("looked"), "{}", shown.stderr);
}
