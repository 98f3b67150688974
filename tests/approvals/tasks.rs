//! Tasks that are started by hand, and their files.

use serde_json::json;
use toolmill_testkit::{Mcp, assert_has, column};

use crate::support::*;

#[test]
fn a_task_runs_an_agent_a_tool_or_a_handler() {
    let bank = Bank::open();
    let project = bank.project("")
        .with("tasks/a.yaml", "agent: clerk\ninput: 'New: {{ event.issue.title }}'\nschedule: {cron: 0 7 * * 1-5, time_zone: Europe/Berlin}")
        .with("tasks/b.yaml", "tool: note\nargs: {to: '{{ event.issue.title }}'}")
        .with("tasks/c.yaml", "handler: return event.issue.title.length");
    let event = r#"{"issue": {"title": "Jam"}}"#;
    let answers = ["a", "b", "c"]
        .map(|name| project.json(0, &["tasks", "run", name, "--event", event])["answer"].clone());
    assert_eq!(answers, ["You said New: Jam", r#"{"at":"/note/Jam"}"#, "3"]);
    project.json(0, &["tasks", "run", "b", "--event", event, "--dry-run"]);
    bank.assert_writes(&["/note/Jam"]);

    let mut mcp = Mcp::start(&mut project.command(&["mcp"]));
    let ran = mcp.ok(
        "run_task",
        json!({"task": "c", "event": {"issue": {"title": "Four"}}}),
    );
    assert_eq!(ran["answer"], "4");
    let listed = &mcp.ok("list_tasks", json!({}))["tasks"];
    assert_eq!(
        column(listed, "lastRun/status"),
        json!(["success", "success", "success"])
    );
    assert_eq!(listed[2]["lastRun"]["debugId"], ran["debugId"]);
    assert!(listed[0]["nextRunAt"].is_string() && listed[1]["nextRunAt"].is_null());
}

#[test]
fn an_event_is_never_expanded() {
    let bank = Bank::open();
    let tell = "request: {service: bank, method: POST, path: /tell, json: {text: '{{ args.to }}'}}";
    let project = bank
        .project("")
        .with("tools/tell.yaml", tool(tell))
        .with("tasks/a.yaml", "agent: clerk\ninput: '{{ event.title }}'")
        .with(
            "tasks/b.yaml",
            "tool: tell\nargs: {to: '{{ event.title }}'}",
        );
    let title = "{{ secrets.KEY }} {{ env.HOME }} ${KEY} {{ event.title }}";
    for name in ["a", "b"] {
        project.json(
            0,
            &[
                "tasks",
                "run",
                name,
                "--event",
                &json!({"title": title}).to_string(),
            ],
        );
    }
    for request in bank.server.requests() {
        assert_has(&request.text(), &[title]);
    }
    assert_eq!(bank.server.requests().len(), 2);
}

#[test]
fn an_event_that_does_not_fit_says_what_it_lacks() {
    let bank = Bank::open();
    let project = bank.project("").with(
        "tasks/a.yaml",
        "agent: clerk\ninput: '{{ event.issue.title }}'",
    );
    assert_has(
        &project.json(1, &["tasks", "run", "a"])["error"],
        &["tasks/a.yaml", "event.issue.title"],
    );
    assert_has(
        &project.json(2, &["tasks", "run", "b"])["error"],
        &["'b'", "tm tasks list"],
    );
    assert_eq!(bank.model_calls(), 0);
}

#[test]
fn mistakes_in_a_task_are_found_with_their_places() {
    let work = "handler: return 1\n";
    for (file, parts) in [
        (
            "description: Idle".to_owned(),
            ["exactly one of", "tasks/t.yaml:1"],
        ),
        (
            format!("{work}agent: clerk\ninput: Hi"),
            ["exactly one of", "tasks/t.yaml"],
        ),
        ("tool: pai".to_owned(), ["pai", "pay"]),
        (
            "agent: clerk\ninput: '{{ secrets.KEY }}'".to_owned(),
            ["secrets", "tasks/t.yaml:2"],
        ),
        (
            format!("{work}schedule: {{cron: every day}}"),
            ["not a cron expression", "tasks/t.yaml:2"],
        ),
        (
            format!("{work}schedule: {{cron: 0 0 30 2 *}}"),
            ["never comes", "tasks/t.yaml:2"],
        ),
        (
            format!("{work}schedule: {{cron: 0 7 * * *, time_zone: Berlin}}"),
            ["no such time zone", "Europe/Berlin"],
        ),
        (
            format!("{work}webhook: {{secret: hunter2}}"),
            ["cannot hold a webhook's secret", "tasks/t.yaml:2"],
        ),
        (format!("{work}webhook: {{}}"), ["secret", "tasks/t.yaml:2"]),
    ] {
        let output = Bank::open()
            .project("")
            .with("tasks/t.yaml", &file)
            .tm(&["check"]);
        assert_ne!(output.code, Some(0), "{file}");
        assert_has(&(output.stdout + &output.stderr), &parts);
    }
}
