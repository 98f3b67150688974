//! Lists and calls that take several requests, and results that say two things.

use serde_json::{Value, json};
use toolmill_testkit::{Project, Response, Server, model};

use crate::support::*;

/// A workspace whose server `s` gives what `answer` makes of a request's method and parameters.
fn served_by(answer: fn(&str, &Value) -> Value) -> (Project, Server) {
    let server = Server::start(move |request| {
        let message = request.json();
        let result = match message["method"].as_str().unwrap() {
            "server/discover" => json!({"supportedVersions": ["2026-07-28"]}),
            method => answer(method, &message["params"]),
        };
        Response::json(
            200,
            json!({"jsonrpc": "2.0", "id": message["id"], "result": result}),
        )
    });
    (
        project_with(&format!("{{url: '{}'}}", server.url), ""),
        server,
    )
}

fn tool_names(project: &Project) -> Value {
    toolmill_testkit::column(&project.json(0, &["tools", "list", "s__"])["tools"], "name")
}

#[test]
fn an_empty_cursor_leads_on_unless_it_leads_nowhere() {
    let (project, _server) = served_by(|_, params| match params["cursor"].as_str() {
        None => json!({"tools": [{"name": "a"}], "nextCursor": ""}),
        Some(_) => json!({"tools": [{"name": "b"}]}),
    });
    assert_eq!(tool_names(&project), json!(["s__a", "s__b"]));
    let (project, _server) = served_by(|_, _| json!({"tools": [{"name": "a"}], "nextCursor": ""}));
    assert_eq!(tool_names(&project), json!(["s__a"]));
}

#[test]
fn a_call_is_sent_again_with_the_state_that_the_server_gave() {
    let (project, _server) = served_by(|method, params| {
        match (method, params["requestState"].as_str()) {
            ("tools/list", _) => json!({"tools": [{"name": "slow"}, {"name": "asks"}]}),
            _ if params["name"] == "asks" => {
                json!({"resultType": "input_required", "requestState": "s", "inputRequests": {"a": {"method": "roots/list"}}})
            }
            (_, None) => json!({"resultType": "input_required", "requestState": "one"}),
            (_, Some("one")) => {
                json!({"resultType": "input_required", "requestState": "two", "inputRequests": {}})
            }
            (_, Some(state)) => {
                json!({"resultType": "complete", "structuredContent": [state, params["arguments"]]})
            }
        }
    });
    assert_eq!(
        result(&project, &["s__slow", "n=1"]),
        json!(["two", {"n": "1"}])
    );
    fails(&project, 1, &["s__asks"], &["asks for input"]);
}

#[test]
fn a_model_gets_text_that_differs_from_the_structured_result_also_in_a_replay() {
    for (text, structured, shown) in [
        (
            "2 more are hidden",
            json!({"n": 1}),
            r#"{"text":"2 more are hidden","result":{"n":1}}"#,
        ),
        ("{ \"n\": 1.0 }", json!({"n": 1}), r#"{"n":1}"#),
        ("hello", json!({"result": "hello"}), r#"{"result":"hello"}"#),
    ] {
        let model = Server::replying([
            model::calls(&[("s__echo", json!({"text": "canned"}))]),
            model::says("Done."),
        ]);
        let answer =
            json!({"content": [{"type": "text", "text": text}], "structuredContent": structured});
        let project = project_with(&entry("old", ""), &model::settings(&model))
            .with("canned", answer.to_string())
            .with("agents/a.md", "---\ntools: [s__echo]\n---\n")
            .with(
                "tests/t.yaml",
                "cases: [{name: c, agent: a, input: Hi, expect: {contains: Done}}]",
            );
        project.json(0, &["test", "--record"]);
        assert_eq!(model.requests()[1].json()["messages"][2]["content"], shown);
        project.json(0, &["test", "--replay"]);
        assert_eq!(result(&project, &["s__echo", "text=canned"]), structured);
    }
}
