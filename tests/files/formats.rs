//! Where each wire format gets a file. `checks/providers` tries the same against the SDKs' types.

use serde_json::{Value, json};
use toolmill_testkit::{Response, Served, Server, assert_has, model};

use crate::support::*;

/// A turn that calls `chart` and `report`, and then an answer.
fn turns(kind: &str) -> [Response; 2] {
    let both = |call: fn(&str) -> Value| ["chart", "report"].map(call);
    let bodies = match kind {
        "openai-chat" => {
            let calls = ["chart", "report"].map(|name| (name, json!({})));
            return [model::calls(&calls), model::says("Done.")];
        }
        "openai" => [
            json!({"status": "completed", "output": both(|name| json!({"type": "function_call", "call_id": name, "name": name, "arguments": "{}"}))}),
            json!({"status": "completed", "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}]}),
        ],
        "anthropic" => [
            json!({"type": "message", "stop_reason": "tool_use", "content": both(|name| json!({"type": "tool_use", "id": name, "name": name, "input": {}}))}),
            json!({"type": "message", "stop_reason": "end_turn", "content": [{"type": "text", "text": "Done."}]}),
        ],
        _ => [
            json!(both(
                |name| json!({"functionCall": {"name": name, "args": {}}})
            )),
            json!([{"text": "Done."}]),
        ]
        .map(
            |parts| json!({"candidates": [{"finishReason": "STOP", "content": {"parts": parts}}]}),
        ),
    };
    bodies.map(|body| Response::json(200, body))
}

/// Checks that the second request has the user's image and PDF, and then those of the tools, at `places`.
#[track_caller]
fn assert_places(kind: &str, name: &str, places: [&str; 4]) -> Value {
    let (api, model) = (api(), Server::replying(turns(kind)));
    let settings = format!(
        "providers: {{p: {{kind: {kind}, base_url: '{}'}}}}\npresets: {{default: {{provider: p, model: {name}, stream: false}}}}",
        model.url
    );
    let served = Served::start(workspace_with(&api, &settings));
    let files = [upload("shot.png", &png()), upload("terms", &pdf())];
    let reply = ask(&served, json!({"input": "Compare", "files": files})).json();
    assert_eq!(reply["answer"], "Done.", "{reply}");
    let sent = last_request(&model);
    assert_has(
        &sent.text(),
        &["Compare", "shot.png", "chart.png", "attachment:"],
    );
    let body = sent.json();
    let (image, document) = ("image/png", "application/pdf");
    let files = [
        (png(), image),
        (pdf(), document),
        (chart(), image),
        (pdf(), document),
    ];
    for (place, (bytes, content_type)) in places.into_iter().zip(files) {
        let found = body
            .pointer(place)
            .and_then(Value::as_str)
            .unwrap_or_default();
        let url = format!("data:{content_type};base64,");
        let (holder, _) = place.rsplit_once('/').unwrap();
        assert!(found.trim_start_matches(&url) == base64(&bytes), "{place}");
        assert!(
            body.pointer(holder)
                .unwrap()
                .to_string()
                .contains(content_type),
            "{place}"
        );
    }
    assert!(sent.body.len() < 6 * SIZE, "a file was sent twice");
    body
}

#[test]
fn chat_completions_get_the_files_of_tools_after_all_the_results() {
    let places = [
        "/messages/1/content/0/image_url/url",
        "/messages/1/content/1/file/file_data",
        "/messages/5/content/1/image_url/url",
        "/messages/5/content/3/file/file_data",
    ];
    let body = assert_places("openai-chat", "m", places);
    let roles = toolmill_testkit::column(&body["messages"], "role");
    assert_eq!(
        roles,
        json!(["system", "user", "assistant", "tool", "tool", "user"])
    );
    assert_eq!(
        body["messages"][1]["content"][1]["file"]["filename"],
        "terms.pdf"
    );
}

#[test]
fn responses_get_them_in_the_output_of_the_call() {
    let places = [
        "/input/0/content/0/image_url",
        "/input/0/content/1/file_data",
        "/input/3/output/0/image_url",
        "/input/4/output/0/file_data",
    ];
    assert_places("openai", "m", places);
}

#[test]
fn anthropic_gets_them_in_the_result() {
    let places = [
        "/messages/0/content/0/source/data",
        "/messages/0/content/1/source/data",
        "/messages/2/content/0/content/0/source/data",
        "/messages/2/content/1/content/0/source/data",
    ];
    let body = assert_places("anthropic", "m", places);
    let types = toolmill_testkit::column(&body["messages"][0]["content"], "type");
    assert_eq!(types, json!(["image", "document", "text"]));
}

#[test]
fn gemini_gets_them_in_the_response_from_version_3_and_after_it_before() {
    let mut places = [
        "/contents/0/parts/0/inlineData/data",
        "/contents/0/parts/1/inlineData/data",
        "/contents/2/parts/0/functionResponse/parts/0/inlineData/data",
        "/contents/2/parts/1/functionResponse/parts/0/inlineData/data",
    ];
    assert_places("gemini", "gemini-3-pro", places);
    places[2] = "/contents/2/parts/3/inlineData/data";
    places[3] = "/contents/2/parts/5/inlineData/data";
    assert_places("gemini", "gemini-2.5-pro", places);
}
