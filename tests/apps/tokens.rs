//! What a token of the role `app` is, and what its agents can do.

use serde_json::json;
use toolmill_testkit::{Project, assert_has, column};

use crate::support::*;

#[test]
fn a_token_of_the_role_app_and_only_that_names_its_agents() {
    let project = Project::new("").with("agents/support.md", "Hi.");
    let create = |code, flags: &str| {
        project.json(
            code,
            &Vec::from_iter(format!("token create web {flags}").split(' ')),
        )
    };
    for (flags, part) in [
        ("--role app", "Name each with --runs"),
        (
            "--role admin --runs support",
            "Only a token of the role app",
        ),
        (
            "--role app --runs support --agent support",
            "acts as no agent",
        ),
        ("--role app --runs Support!", "cannot be a key"),
    ] {
        assert_has(&create(2, flags)["error"], &[part]);
    }
    let made = create(0, "--role app --runs support --runs shop-* --runs typo");
    assert_eq!(made["runs"], json!(["support", "shop-*", "typo"]));
    assert_eq!(made["warnings"], json!(["There is no agent 'typo' yet."]));
    assert_has(
        &project.tm(&["token", "list"]).stdout,
        &["app", "support, shop-*, typo"],
    );
}

#[test]
fn an_applications_agent_has_no_workbench_tools_and_its_hooks_still_start_others() {
    let scene = Scene::with("", |project| {
        project.write("agents/support.md", "---\ntools: [ask, 'tm__*']\n---\nHi.");
        project.write(
            "tools/ask.yaml",
            "description: Ask\nhandler: \"return ctx.agent('internal', 'Hello')\"",
        );
    });
    let reply = scene.app.ok(RUN, &json!({"input": "do tm__list_runs ask"}));
    assert_eq!(
        column(&reply["toolCalls"], "status"),
        json!(["error", "success"])
    );
    assert_eq!(
        column(&scene.seen()["tools"], "function/name"),
        json!(["ask"])
    );
    scene
        .app
        .ask(RUN, &json!({"input": "Hi", "trace": true}))
        .is(403);
}

#[test]
fn a_revoked_token_loses_its_stream_and_its_successor_has_its_runs() {
    let scene = Scene::start();
    let mut events = scene
        .app
        .send(RUN, &json!({"input": "do held", "stream": true}))
        .events();
    let id = events.next().unwrap().data["debugId"].take();
    scene.served.admin.ok("DELETE /api/v1/tokens/web", NOTHING);
    assert!(events.all(|event| event.name.as_deref() != Some("done")));
    let route = format!("GET /api/v1/runs/{}/answer", id.as_str().unwrap());
    for (runs, status) in [("support", 200), ("internal", 403)] {
        let token = scene
            .served
            .new_token(json!({"name": "web", "role": "app", "runs": [runs]}));
        scene
            .served
            .stranger()
            .with_token(&token)
            .ask(&route, NOTHING)
            .is(status);
        scene.served.admin.ok("DELETE /api/v1/tokens/web", NOTHING);
    }
}
