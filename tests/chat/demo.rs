use serde_json::json;
use toolmill_testkit::model::{calls, says};
use toolmill_testkit::{Output, Project, Response, Server, assert_has};

use crate::support::*;

fn looks_it_up() -> Server {
    Server::replying([
        calls(&[("getInvoice", json!({"id": "INV-2026-001"}))]),
        says("Yes, it is paid."),
    ])
}

#[test]
fn it_tests_a_tool_dry_runs_a_write_and_lets_the_model_answer() {
    let model = looks_it_up();
    let shown = Project::empty()
        .tm(&["demo", "--base-url", &model.url, "--model", "x"])
        .exits(0);
    assert_has(
        &shown.stdout,
        &[
            "tm test-tool getInvoice",
            "the request was not sent",
            "Yes, it is paid.",
            "Next:",
        ],
    );
    assert_has(&shown.stderr, &["✓ getInvoice", "30 tokens", "debugId"]);
    assert!(!shown.stdout.contains("guess") && !shown.stdout.contains("demo-token"));
    assert_has(&last_messages(&model)[3]["content"], &["paid"]);
}

#[test]
fn its_copy_stays_as_a_sound_workspace_with_the_trace() {
    let (project, model) = (Project::empty(), looks_it_up());
    let reply = project.json(0, &["demo", "--base-url", &model.url, "--model", "x"]);
    assert_eq!(
        column(&reply["steps"], "status"),
        json!(["success", "success", "success", "success"])
    );
    let (root, id) = (
        reply["workspace"].as_str().unwrap(),
        reply["steps"][3]["debugId"].as_str().unwrap(),
    );
    assert_eq!(
        project.json(0, &["-C", root, "inspect", id])["answer"],
        "Yes, it is paid."
    );
    assert_eq!(
        project.json(0, &["-C", root, "check"])["problems"],
        json!([])
    );
}

#[test]
fn an_answer_without_a_tool_is_called_a_guess() {
    let model = Server::replying([says("Surely.")]);
    let shown = Project::empty()
        .tm(&["demo", "--base-url", &model.url, "--model", "x"])
        .exits(0);
    assert_has(&shown.stdout, &["Surely.", "a guess"]);
}

#[test]
fn without_its_model_it_says_why_and_how_to_go_on() {
    let project = Project::empty();
    let why = if cfg!(feature = "local-model") {
        "HF_HUB_OFFLINE"
    } else {
        "without the embedded model"
    };
    let shown = project.tm(&["demo"]).exits(1);
    assert_has(&shown.stdout, &["the request was not sent"]);
    assert_has(
        &shown.stderr,
        &["The model gave no answer", why, "--base-url"],
    );
    assert!(project.json(1, &["demo"])["steps"][3]["answer"].is_null());
}

#[test]
fn a_built_in_provider_needs_a_model_and_its_key() {
    let (project, model) = (
        Project::empty(),
        Server::replying([Response::new(401, "no")]),
    );
    let args = [
        "demo",
        "--provider",
        "anthropic",
        "--base-url",
        &model.url,
        "--model",
        "x",
    ];
    assert_has(&project.json(2, &args[..5])["error"], &["--model"]);
    assert_has(&project.json(2, &args)["error"], &["ANTHROPIC_API_KEY"]);
    Output::of(
        project
            .command(&args)
            .env("ANTHROPIC_API_KEY", "wrong-key-123"),
        "",
    )
    .exits(1);
    assert_eq!(
        model.requests()[0].header("x-api-key"),
        Some("wrong-key-123")
    );
}
