//! `tm score`.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use toolmill_testkit::{Project, Served, assert_has, column};

use crate::support::*;

const LOOKS_UP: &str = "calls: [{tool: getInvoice}]\nrequests: [{method: get}]\njq: .calls[0].result.status == \"paid\"\n";

fn score(project: &Project, code: i32, expect: &str, filters: &[&str]) -> Value {
    project.write("quality.yaml", expect);
    project.json(
        code,
        &[&["score", "--expect", "quality.yaml"], filters].concat(),
    )
}

#[test]
fn stored_runs_are_scored_without_running_again() {
    let mock = start_mock();
    let project = &workspace(&mock);
    let [_, overdue, ..] =
        ["See paid-1", "See overdue-2", "Hi", "Crash"].map(|it| chat(project, it));
    let sent = mock.requests().len();
    let report = score(project, 1, LOOKS_UP, &[]);
    assert_eq!(
        column(&report["runs"], "passed"),
        json!([false, false, false, true])
    );
    for (run, words) in ["The run failed", "calls:", "jq:"].into_iter().enumerate() {
        assert_has(&report["runs"][run]["failures"][0], &[words]);
    }
    let shown = project.tm(&["score", "--expect", "quality.yaml"]).exits(1);
    assert_has(&shown.stdout, &[&overdue, "quality: 1 passed, 3 failed"]);
    assert_has(
        &project.tm(&["runs"]).stdout,
        &["(passed quality)", "(failed quality)"],
    );
    assert_has(
        &project.tm(&["inspect", &overdue]).stdout,
        &["score quality  failed", "jq:"],
    );

    // The same name replaces a score, and another adds one.
    let only = ["--search", "overdue"];
    assert_eq!(
        score(project, 0, "expect: {contains: overdue}", &only)["passed"],
        1
    );
    score(
        project,
        1,
        "max_tokens: 1",
        &[&only[..], &["--name", "cheap"]].concat(),
    );
    let scores = &project.json(0, &["inspect", &overdue])["scores"];
    assert_eq!(column(scores, "name"), json!(["cheap", "quality"]));
    assert_eq!(column(scores, "passed"), json!([false, true]));
    score(project, 0, "error: refused", &["--status", "error"]);
    assert_eq!(mock.requests().len(), sent);
}

#[test]
fn the_calls_of_nested_runs_count() {
    let mock = start_mock();
    let handler =
        "description: Asks the clerk.\nhandler: return await ctx.agent('clerk', 'See paid-1')\n";
    let project = &workspace(&mock).with("tools/delegate.yaml", handler);
    project.json(0, &["test-tool", "delegate"]);
    score(project, 0, LOOKS_UP, &["--tool", "delegate"]);
    score(
        project,
        1,
        "not_called: getInvoice",
        &["--tool", "delegate"],
    );
}

#[test]
fn a_judge_grades_what_passes_the_rest_and_a_run_without_a_grade_has_no_score() {
    let mock = start_mock();
    let project = &workspace(&mock);
    let messages = ["See paid-1", "See overdue-2", "See draft-3", "Hi"];
    let [_, _, draft, _] = messages.map(|it| chat(project, it));
    let sent = mock.requests().len();
    let judged = "contains: found\njudge: It is good news.";
    let report = score(project, 1, judged, &[]);
    assert_eq!(
        column(&report["runs"], "passed"),
        json!([false, null, false, true])
    );
    assert_has(
        &report["runs"][2]["failures"][0],
        &["judge: It is bad news."],
    );
    assert_eq!([&report["unscored"], &report["tokens"]], [1, 30]);
    let asked = &mock.requests()[sent..];
    assert_eq!(asked.len(), 3);
    assert!(asked.iter().any(|it| it.text().contains("See paid-1")));
    assert_eq!(project.json(0, &["inspect", &draft]).get("scores"), None);
    // The judge's own runs are not scored.
    assert_eq!(score(project, 0, "error: false", &[])["passed"], 4);
}

#[test]
fn a_sample_is_drawn_from_all_that_match() {
    let mock = start_mock();
    let project = &workspace(&mock);
    for message in ["Hi", "Ho", "Hey", "Crash"] {
        chat(project, message);
    }
    let mut drawn = BTreeSet::new();
    // The chance that 40 draws miss one of three runs is below 1e-18.
    for _ in 0..40 {
        let report = score(
            project,
            0,
            "contains: hello",
            &["--sample", "2", "--status", "success"],
        );
        assert_eq!(report["passed"], 2);
        drawn.extend([0, 1].map(|at| report["runs"][at]["debugId"].to_string()));
        if drawn.len() == 3 {
            break;
        }
    }
    assert_eq!(drawn.len(), 3);
    assert_eq!(
        score(project, 1, "error: false", &["-n", "2"])["hasMore"],
        true
    );
}

#[test]
fn a_mistake_is_refused_with_its_place_and_scores_nothing() {
    let mock = start_mock();
    let served = Served::start(workspace(&mock));
    let project = &served.project;
    let id = chat(project, "Hi");
    let laptop = Project::empty();
    for (expect, words) in [
        ("", "expects nothing"),
        ("expect:", "expects nothing"),
        ("- contains: hello", "quality.yaml:1"),
        ("contains: hello\ncontain: x", "quality.yaml:2"),
        ("expect: {contains: hello}\njudge: Kind", "quality.yaml:2"),
        ("not_called: getInvoices", "no tool `getInvoices`"),
        ("snapshot: true", "only for a test case"),
        ("same_state_as: []", "only for a test case"),
        ("matches: '('", "quality.yaml:1"),
        ("judge: Kind\njudge_preset: nobody", "no preset `nobody`"),
    ] {
        assert_has(&score(project, 2, expect, &[])["error"], &[words]);
        laptop.write("quality.yaml", expect);
        let there = served.tm(&laptop, &["score", "--expect", "quality.yaml"]);
        assert_has(&there.exits(2).stderr, &[words]);
    }
    let unmatched = score(project, 2, "error: false", &["--user", "nobody"]);
    assert_has(&unmatched["error"], &["No run matches"]);
    let missing = project.json(2, &["score", "--expect", "none.yaml"]);
    assert_has(&missing["error"], &["none.yaml cannot be read"]);
    assert_eq!(project.json(0, &["inspect", &id]).get("scores"), None);
}

#[test]
fn a_server_scores_its_runs_with_its_own_judge() {
    let mock = start_mock();
    let served = Served::start(workspace(&mock));
    let [paid, _] = ["See paid-1", "See overdue-2"].map(|it| chat(&served.project, it));
    let laptop = Project::empty().with("news.yaml", "judge: It is good news.");
    let report = served.tm(&laptop, &["score", "--expect", "news.yaml", "--json"]);
    assert_eq!(
        column(&report.exits(1).json()["runs"], "passed"),
        json!([false, true])
    );
    let stored = &served.project.json(0, &["inspect", &paid])["scores"][0];
    assert_eq!([&stored["name"], &stored["author"]], ["news", "token:root"]);
    let seen = served.client("viewer").get("/api/v1/runs").is(200).json();
    assert!(!seen.to_string().contains("bad news"), "{seen}");
}

#[test]
fn the_judge_of_a_later_message_sees_what_came_before() {
    let mock = start_mock();
    let served = Served::start(workspace(&mock));
    let route = "POST /api/v1/agents/clerk/runs";
    let first = served.admin.ok(route, &json!({"input": "See paid-1"}));
    served.admin.ok(
        route,
        &json!({"input": "Thanks", "previousId": first["debugId"]}),
    );
    score(&served.project, 0, "judge: It is polite.", &["-n", "1"]);
    let asked = mock.requests().pop().unwrap().json();
    assert_has(&asked, &["See paid-1", "I found", "Thanks"]);
}

#[test]
fn a_redacted_answer_does_not_pass_for_one_without_the_secret() {
    let mock = start_mock();
    let project = &workspace(&mock);
    // Its status, which the model repeats, has the shape of a key.
    chat(project, &format!("See ghp_{}-1", "aB3dE6".repeat(6)));
    let report = score(project, 1, "not_contains: ghp_", &[]);
    assert_has(&report["runs"][0]["failures"][0], &["cannot be checked"]);
}
