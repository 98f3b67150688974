//! Feedback on a run.

use serde_json::json;
use toolmill_testkit::{Project, Served, assert_has, column};

use crate::support::*;

#[test]
fn feedback_replaces_its_authors_earlier_one_and_shows_with_the_run() {
    let mock = start_mock();
    let served = Served::start(workspace(&mock));
    let project = &served.project;
    let [liked, disliked, _] = ["Hi", "See overdue-1", "Bye"].map(|it| chat(project, it));
    let rate = |id: &str, body| served.admin.ok(&feedback_route(id), &body);
    rate(&liked.to_lowercase(), json!({"rating": "up"}));
    rate(&disliked, json!({"rating": "up", "comment": "Fine"}));
    let reply = rate(
        &disliked,
        json!({"rating": "down", "comment": "Rude\u{1b}[2J"}),
    );
    assert_eq!(reply["feedback"]["author"], "token:root");

    for (rating, id) in [("up", &liked), ("down", &disliked)] {
        let runs = listed(project, &["--feedback", rating]);
        assert_eq!(column(&runs, "debugId"), json!([id]));
        assert_eq!(column(&runs[0]["feedback"], "rating"), json!([rating]));
    }
    assert_has(
        &project.tm(&["runs"]).exits(0).stdout,
        &["(rated up)", "(rated down)"],
    );
    let nowhere = Project::empty();
    let args = ["inspect", &disliked];
    for shown in [project.tm(&args), served.tm(&nowhere, &args)] {
        let text = shown.exits(0).stdout;
        assert_has(&text, &["feedback  down  token:root", "Rude"]);
        assert!(!text.contains('\u{1b}') && !text.contains("Fine"), "{text}");
    }
    assert_eq!(
        project.json(0, &args)["feedback"],
        json!([reply["feedback"]])
    );
    let over_mcp = project.json(0, &["call", "list_runs", "feedback=down"]);
    assert_eq!(over_mcp["runs"][0]["feedback"], json!([reply["feedback"]]));

    let second = served.client("admin");
    second.ok(&feedback_route(&disliked), &json!({"rating": "up"}));
    assert_eq!(
        column(&listed(project, &["--feedback", "up"]), "debugId"),
        json!([disliked, liked])
    );
}

#[test]
fn a_comment_is_redacted_bounded_and_kept_from_viewers() {
    let mock = start_mock();
    let served = Served::start(workspace(&mock));
    let route = &feedback_route(&chat(&served.project, "Hi"));
    for (body, words) in [
        (json!({}), "`rating`"),
        (json!({"rating": "sideways"}), "`rating`"),
        (json!({"rating": "up", "comment": "x".repeat(4001)}), "4000"),
    ] {
        assert_has(
            &served.admin.ask(route, &body).is(400).json()["error"],
            &[words],
        );
    }
    let up = json!({"rating": "up"});
    served.admin.ask(&feedback_route("01NONE"), &up).is(404);

    let pasted = format!("ghp_{}", "aB3dE6gH9".repeat(4));
    let comment = format!("It showed {SECRET} and {pasted} to me");
    let reply = served
        .admin
        .ok(route, &json!({"rating": "down", "comment": comment}));
    assert_eq!(
        reply["feedback"]["comment"],
        "It showed [redacted] and [redacted] to me"
    );
    let stored = served.project.stored_text();
    assert!(!stored.contains(SECRET) && !stored.contains(&pasted));

    let viewer = served.client("viewer");
    viewer.ask(route, &up).is(403);
    let seen = viewer.get("/api/v1/runs?feedback=down").is(200).json();
    let feedback = seen["runs"][0]["feedback"][0].as_object().unwrap();
    assert_eq!(
        Vec::from_iter(feedback.keys()),
        ["rating", "author", "createdAt"]
    );
}

#[test]
fn reviews_move_with_the_store_and_are_pruned_with_their_run() {
    let mock = start_mock();
    let served = Served::start(workspace(&mock).with("greets.yaml", "contains: hello"));
    let project = &served.project;
    let body = json!({"rating": "up", "comment": "Kind"});
    served
        .admin
        .ok(&feedback_route(&chat(project, "Hi")), &body);
    project.json(0, &["score", "--expect", "greets.yaml"]);

    let copy = workspace(&mock).with("all.jsonl", project.tm(&["store", "export"]).stdout);
    copy.json(0, &["store", "import", "all.jsonl"]);
    let runs = listed(&copy, &["--feedback", "up"]);
    assert_eq!(runs, listed(project, &[]));
    assert_eq!(runs[0]["scores"][0]["passed"], true);

    copy.json(0, &["store", "prune", "--older-than", "1ms"]);
    let rows = &copy.json(0, &["store", "export", "left.jsonl"])["rows"];
    assert_eq!([&rows["runs"], &rows["feedback"], &rows["scores"]], [0; 3]);
}
