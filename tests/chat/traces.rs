//! `tm inspect`, `tm runs` and the store.

use serde_json::json;
use toolmill_testkit::assert_has;
use toolmill_testkit::model::{self, says};

use crate::support::*;

#[test]
fn a_trace_has_the_whole_run() {
    let (project, _model) = setup([echo_call(), says("Done.")]);
    let reply = ask(&project, 0);
    let trace = trace(&project, &reply);
    assert_eq!(trace["systemPrompt"], "You are the clerk.");
    assert_eq!(trace["presetConfig"]["model"], "small-1");
    assert_eq!(
        column(&trace["history"], "role"),
        json!(["user", "assistant", "tool", "assistant"])
    );
    assert_eq!(
        column(&trace["turns"], "usage/total_tokens"),
        json!([15, 15])
    );
    assert_has(
        &column(&trace["toolCalls"][0]["stages"], "stage"),
        &["arguments", "handler"],
    );
    let shown = view(&project, &reply);
    let mut rest = shown.as_str();
    for part in [
        "agent clerk",
        "success",
        "You are the clerk.",
        "Hi",
        "calls echo",
        "tool echo",
        "\"echo\":\"hi\"",
        "Done.",
        "30 tokens",
    ] {
        assert_has(rest, &[part]);
        rest = rest.split_once(part).unwrap().1;
    }
}

#[test]
fn inspecting_a_failed_run_succeeds_and_an_unknown_one_does_not() {
    let (project, _model) = setup([outage()]);
    let id = ask(&project, 1)["debugId"].as_str().unwrap().to_lowercase();
    let shown = project.tm(&["inspect", &id]).exits(0);
    assert_has(&shown.stdout, &["error", "HTTP 503"]);
    assert_eq!(shown.stderr, "");
    assert_has(
        &project.json(2, &["inspect", "nope"])["error"],
        &["Run not found", "tm runs"],
    );
}

#[test]
fn the_view_shortens_long_text_and_spells_out_control_characters() {
    let answer = format!("\u{1b}[2J{}the end", "line\n".repeat(100));
    let (project, _model) = setup([says(&answer)]);
    let reply = ask(&project, 0);
    let shown = view(&project, &reply);
    assert_has(&shown, &["\\u{1b}[2J", "--verbose"]);
    assert!(!shown.contains("the end"));
    let whole = project.tm(&["inspect", reply["debugId"].as_str().unwrap(), "-v"]);
    assert_has(&whole.stdout, &["the end"]);
}

#[test]
fn the_view_counts_a_chats_earlier_messages_even_if_the_run_could_not_start() {
    for (budgets, code) in [
        ("", 0),
        ("budgets: [{scope: workspace, period: day, tokens: 1}]", 1),
    ] {
        let model = toolmill_testkit::Server::replying([says("A")]);
        let project = workspace(&model, budgets);
        chat(&project, "Q1\nQ2\n").exits(code);
        assert_has(
            &view(&project, &last_trace(&project, "clerk")),
            &["2 earlier messages", "Q2"],
        );
    }
}

#[test]
fn runs_are_listed_newest_first_and_filtered() {
    let (project, _model) = setup([says("Hello."), outage()]);
    assert_eq!(project.tm(&["runs"]).exits(0).stdout, "No runs.\n");
    let first = project.json(
        0,
        &["test-chat", "clerk", "Hi", "--user", "ann", "--dry-run"],
    );
    ask(&project, 1);
    project.json(0, &["test-tool", "echo", "word=a"]);
    for (filter, expected) in [
        (&[][..], json!(["echo", "clerk", "clerk"])),
        (&["--agent", "clerk"], json!(["clerk", "clerk"])),
        (&["--tool", "echo"], json!(["echo"])),
        (&["--user", "ann"], json!(["clerk"])),
        (&["--status", "error"], json!(["clerk"])),
        (&["-n", "1"], json!(["echo"])),
    ] {
        let listed = project.json(0, &[&["runs"], filter].concat());
        assert_eq!(column(&listed["runs"], "name"), expected, "{filter:?}");
    }
    let table = project.tm(&["runs"]).exits(0).stdout;
    assert_has(
        table.lines().last().unwrap(),
        &[
            first["debugId"].as_str().unwrap(),
            "success (dry)",
            "ann",
            "15",
            "no price",
        ],
    );
    assert_has(&project.tm(&["runs", "-n", "2"]).stdout, &["older runs"]);
}

#[test]
fn a_newer_store_is_refused_before_any_call() {
    let (project, model) = setup([says("Hello.")]);
    ask(&project, 0);
    database(&project)
        .pragma_update(None, "user_version", 99)
        .unwrap();
    for args in [&["test-chat", "clerk", "Hi"][..], &["runs"], &["usage"]] {
        assert_has(
            &project.json(2, args)["error"],
            &["format version 99", "upgrade tm"],
        );
    }
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn an_entry_that_the_store_refuses_takes_no_other_along() {
    let (project, _model) = setup([says("One."), says("Two."), says("Three.")]);
    ask(&project, 0);
    let refusal = "CREATE TRIGGER closed BEFORE INSERT ON ledger
                   BEGIN SELECT raise(ABORT, 'no more bookings'); END";
    database(&project).execute_batch(refusal).unwrap();
    let shown = project.tm(&["test-chat", "clerk", "Hi"]).exits(0);
    assert_has(&shown.stderr, &["not booked", "no more bookings"]);
    assert!(!shown.stderr.contains("not stored"), "{}", shown.stderr);
    assert_eq!(project.json(0, &["runs"])["count"], 2);
    assert_eq!(ask(&project, 0)["stored"], false);
}

#[test]
fn a_store_that_cannot_be_made_costs_the_trace_but_stops_a_budgeted_run() {
    let (project, model) = setup([says("Hello.")]);
    project.write(".tm", "a file in the folder's place");
    let shown = project.tm(&["test-chat", "clerk", "Hi"]).exits(0);
    assert_has(&shown.stderr, &["not booked", "not stored"]);
    project.write(
        "tm.yaml",
        project.read("tm.yaml") + "budgets: [{scope: user, period: day, tokens: 99}]",
    );
    assert_has(&ask(&project, 1)["error"], &[".tm"]);
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn runs_are_found_by_their_calls_their_words_and_their_time() {
    let bad_call = model::calls(&[("echo", json!({"word": 404}))]);
    let (project, _model) = setup([echo_call(), says("Done."), bad_call, says("Ärger 100%")]);
    for input in ["First one", "Second one"] {
        project.json(0, &["test-chat", "clerk", input, "--user", "Kim"]);
    }
    project.json(0, &["test-tool", "echo", "word=請求書を送る"]);
    let found = |filters: &[&str]| {
        let list = project.json(0, &[&["runs"], filters].concat());
        column(&list["runs"], "input")
    };
    let (first, second, direct) = ("First one", "Second one", "word: 請求書を送る");
    let today = jiff::Timestamp::now().strftime("%F").to_string();
    for (filters, expected) in [
        (&["--called", "echo"][..], vec![direct, second, first]),
        (&["--called", "ech"], vec![]),
        (&["--tool-failed"], vec![second]),
        (&["--tool-failed", "--called", "other"], vec![]),
        (&["--search", "ONE kim"], vec![second, first]),
        (&["--search", "ärger 404"], vec![second]),
        (&["--search", "%"], vec![second]),
        (&["--search", "書を"], vec![direct]),
        (
            &["--since", "1h", "--until", &today, "--agent", "clerk"],
            vec![second, first],
        ),
        (&["--until", "1h"], vec![]),
        (&["--since", "2999-01-31T09:30"], vec![]),
    ] {
        assert_eq!(found(filters), json!(expected), "{filters:?}");
    }
    assert_has(
        &project.tm(&["runs"]).exits(0).stdout,
        &["success (tool failed)", second],
    );
    for (filters, words) in [
        (&["--since", "2026"][..], "not a day, a time or an age"),
        (&["--since", "1h", "--until", "2h"], "Swap its two ends"),
    ] {
        assert_has(
            &project.json(2, &[&["runs"], filters].concat())["error"],
            &[words],
        );
    }
}
