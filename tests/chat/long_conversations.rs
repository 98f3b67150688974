//! Conversations that outgrow their model's context window.

use serde_json::{Value, json};
use toolmill_testkit::{Project, Request, Response, Server, assert_has, model};

use crate::support::*;

/// The bytes of messages that the model takes, which are about 4,000 tokens.
const WINDOW: usize = 16_000;

fn is_for_summary(request: &Request) -> bool {
    request.text().contains("You keep the record")
}

/// Calls `read` or `write` if the user names one, and answers at length. It refuses a longer conversation than it takes.
fn limited_model() -> Server {
    Server::start(|request| {
        let messages = request.json()["messages"].take();
        if messages.to_string().len() > WINDOW {
            let error = json!({"code": "context_length_exceeded", "message": "Too much."});
            return Response::json(400, json!({"error": error}));
        }
        let last = messages.as_array().unwrap().last().unwrap();
        let words = Vec::from_iter(last["content"].as_str().unwrap().rsplit([' ', '\n']));
        match words[..] {
            _ if is_for_summary(request) => model::says("They went through some ids."),
            [id, tool @ ("read" | "write"), ..] if request.text().contains("search_tools") => {
                model::calls(&[("call_tool", json!({"name": tool, "arguments": {"id": id}}))])
            }
            [id, tool @ ("read" | "write"), ..] => model::calls(&[(tool, json!({"id": id}))]),
            _ => model::says(&"Here is what I found. ".repeat(30)),
        }
    })
}

fn workspace_for(model: &Server, preset: &str) -> Project {
    let api = Server::start(|request| {
        let lines = "Some line of an order. ".repeat(150);
        Response::json(200, json!({"path": request.target, "lines": lines}))
    });
    workspace_with(
        &model::settings(model).replace("stream: false", &format!("stream: false{preset}")),
    )
    .with("tools/read.yaml", api_tool(&api, "GET"))
    .with("tools/write.yaml", api_tool(&api, "POST"))
}

fn lines(count: usize) -> Vec<String> {
    let line = |at| format!("{} id-{at}", if at == 1 { "write" } else { "read" });
    (0..count).map(line).collect()
}

fn turns(model: &Server) -> Vec<Vec<Value>> {
    let requests = model
        .requests()
        .into_iter()
        .filter(|it| !is_for_summary(it));
    requests
        .map(|it| it.json()["messages"].as_array().unwrap().clone())
        .collect()
}

fn refused(model: &Server) -> usize {
    let sizes = model
        .requests()
        .into_iter()
        .map(|it| it.json()["messages"].to_string().len());
    sizes.filter(|size| *size > WINDOW).count()
}

#[test]
fn old_results_are_cut_before_anything_is_summarised() {
    let model = limited_model();
    let project = workspace_for(&model, ", context_window: 4000");
    chat(&project, &lines(3).join("\n")).exits(0);
    assert!(!model.requests().iter().any(is_for_summary));
    let results = turns(&model)
        .pop()
        .unwrap()
        .into_iter()
        .filter(|it| it["role"] == "tool");
    let are_cut = Vec::from_iter(results.map(|it| it.to_string().contains("Cut to save room")));
    assert_eq!(are_cut, [true, true, false]);
}

#[test]
fn a_summary_lists_the_writes_of_a_tool_search_under_their_own_names() {
    let model = limited_model();
    let project = workspace_for(&model, ", context_window: 4000")
        .with("agents/clerk.md", agent("tools: ['*']\ntool_search: true"));
    chat(&project, &lines(30).join("\n")).exits(0);
    let opening = turns(&model).pop().unwrap()[1]["content"].take();
    assert_has(&opening, &[r#"- write {"id":"id-1"} → {"path":"/id-1""#]);
    assert!(!opening.to_string().contains("call_tool"), "{opening}");
}

#[test]
fn a_long_chat_fits_keeps_its_writes_and_seldom_changes_its_start() {
    let model = limited_model();
    let project = workspace_for(&model, ", context_window: 4000");
    chat(&project, &lines(30).join("\n")).exits(0);
    assert_eq!(refused(&model), 0);
    let sent = turns(&model);
    let changes = sent
        .windows(2)
        .filter(|it| !it[1].starts_with(&it[0]))
        .count();
    assert!(
        (1..=sent.len() / 3).contains(&changes),
        "{changes} of {}",
        sent.len()
    );
    let opening = &sent.last().unwrap()[1]["content"];
    assert_has(
        opening,
        &[
            "They went through some ids.",
            r#"- write {"id":"id-1"} → {"path":"/id-1""#,
        ],
    );
    assert!(!opening.to_string().contains("- read"));

    let trace = last_trace(&project, "clerk");
    assert_eq!(trace["history"].as_array().unwrap().len(), 120);
    assert!(
        !column(&trace["history"], "content")
            .to_string()
            .contains("Cut to save room")
    );
    let seen = column(&trace["compactedHistory"], "content");
    let text = |it: &Value| json!(it["content"].as_str().unwrap_or_default());
    let last_sent = Vec::from_iter(sent.last().unwrap()[1..].iter().map(text));
    assert!(seen.as_array().unwrap().starts_with(&last_sent));
    assert_has(
        &view(&project, &trace),
        &["was compacted", "They went through some ids."],
    );
    assert_eq!(
        usage(&project, "agent")[0]["usage"]["total_tokens"],
        15 * model.requests().len()
    );
}

#[test]
fn a_refusal_starts_compaction_where_no_window_is_known() {
    let model = limited_model();
    let project = workspace_for(&model, "");
    chat(&project, &lines(20).join("\n")).exits(0);
    assert!(refused(&model) > 0 && model.requests().iter().any(is_for_summary));

    let before = model.requests().len();
    let reply = project.json(1, &["test-chat", "clerk", &"word ".repeat(WINDOW)]);
    assert_has(&reply["error"], &["Too much", "too much for the model"]);
    assert_eq!(model.requests().len(), before + 1);
}

#[test]
fn a_history_many_times_the_unknown_window_is_summarised_in_parts() {
    let model = limited_model();
    let project = workspace_for(&model, "");
    let earlier = ["user", "assistant"].into_iter().cycle().take(200);
    let earlier = earlier.map(|role| json!({"role": role, "text": "And on it goes. ".repeat(40)}));
    let input = json!([{"say": "So?", "earlier": Value::from_iter(earlier)}]);
    let case = json!({"name": "long", "agent": "clerk", "input": input, "expect": {"contains": "I found"}});
    project.write("tests/long.yaml", json!({"cases": [case]}).to_string());
    project.tm(&["test", "--record"]).exits(0);
    project.tm(&["test", "--replay"]).exits(0);
}

#[test]
fn a_correction_does_not_take_the_place_of_the_request() {
    let model = Server::start(|request| match request.text() {
        _ if is_for_summary(request) => model::says("It has begun."),
        text if text.contains("does not fit") => model::says("{}"),
        text if text.contains("tool_call_id") => model::says(&"Not JSON at all. ".repeat(200)),
        _ => model::calls(&[("echo", json!({"word": "and on ".repeat(200)}))]),
    });
    let project = workspace_for(&model, ", context_window: 2000");
    project.write(
        "agents/clerk.md",
        agent("tools: [echo]\noutput_schema: {type: object}"),
    );
    project.json(0, &["test-chat", "clerk", "Do the job"]);
    assert_has(
        &turns(&model).pop().unwrap()[1]["content"],
        &["It has begun.", "Do the job"],
    );
}

#[test]
fn one_long_job_is_summarised_and_keeps_its_request() {
    let model = Server::start(|request| match request.text().matches("step-").count() {
        _ if is_for_summary(request) => model::says("It has begun."),
        _ if request.text().contains("It has begun.") => model::says("Done."),
        step => model::calls(&[(
            "echo",
            json!({"word": format!("step-{step} {}", "and on ".repeat(200))}),
        )]),
    });
    let project = workspace_for(&model, ", context_window: 2000");
    assert_eq!(
        project.json(0, &["test-chat", "clerk", "Do the job"])["answer"],
        "Done."
    );
    let sent = turns(&model).pop().unwrap();
    assert_has(&sent[1]["content"], &["It has begun.", "Do the job"]);
    assert!(sent[2]["tool_calls"].is_array() && sent.last().unwrap()["role"] == "tool");
}

#[test]
fn the_window_comes_with_an_imported_price() {
    let model = limited_model();
    let project = workspace_for(&model, "");
    project.edit("tm.yaml", "mock", "openai");
    let entry = json!({"litellm_provider": "openai", "mode": "chat", "max_input_tokens": 4000, "input_cost_per_token": 0, "output_cost_per_token": 0});
    project.write("catalogue.json", json!({"small-1": entry}).to_string());
    project.tm(&["prices", "import", "catalogue.json"]).exits(0);
    chat(&project, &lines(8).join("\n")).exits(0);
    assert_eq!(refused(&model), 0);
}

#[test]
fn a_compacted_chat_is_recorded_saved_and_replayed() {
    for preset in [", context_window: 4000", ""] {
        let model = limited_model();
        let project = workspace_for(&model, preset);
        let case = json!({"name": "long", "agent": "clerk", "input": lines(20), "expect": {"error": false}});
        project.write("tests/long.yaml", json!({"cases": [case]}).to_string());
        project.tm(&["test", "--record"]).exits(0);
        chat(&project, &lines(20).join("\n")).exits(0);
        assert!(model.requests().iter().any(is_for_summary));
        let last = last_trace(&project, "clerk");
        project
            .tm(&["inspect", last["debugId"].as_str().unwrap(), "--save-test"])
            .exits(0);
        let before = model.requests().len();
        assert_has(
            &project.tm(&["test", "--replay"]).exits(0).stdout,
            &["2 passed"],
        );
        assert_eq!(model.requests().len(), before);
    }
}
