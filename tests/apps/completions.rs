//! OpenAI's format.

use serde_json::json;
use toolmill_testkit::{assert_has, column};

use crate::support::*;

#[test]
fn a_completion_has_the_answer_the_tokens_and_the_id_of_its_run() {
    let scene = Scene::start();
    let body = with(
        chat(Some("ada"), &["do look"]),
        json!({"temperature": 2, "tools": []}),
    );
    let answer = scene.app.ask(CHAT, &body).is(200);
    let (id, reply) = (answer.header("x-debug-id").unwrap(), answer.json());
    let message = json!({"role": "assistant", "content": "All done.", "refusal": null});
    assert_eq!(reply["choices"][0]["message"], message);
    assert_eq!(
        (&reply["object"], &reply["model"]),
        (&json!("chat.completion"), &json!("support"))
    );
    assert_eq!(reply["usage"]["total_tokens"], 30);
    assert_eq!(scene.trace(id)["userId"], "ada");
    assert!(scene.seen()["temperature"].is_null());
}

#[test]
fn a_stream_has_all_the_text_and_none_of_the_calls() {
    let scene = Scene::start();
    let options = json!({"stream": true, "stream_options": {"include_usage": true}});
    let answer = scene
        .app
        .ask(CHAT, &with(chat(None, &["do look"]), options));
    assert!(!answer.text.contains("tool_calls") && answer.header("x-debug-id").is_some());
    let all = chunks(answer);
    assert_eq!(streamed_text(&all), "One moment.\n\nAll done.");
    let [first, .., last, usage] = &all[..] else {
        unreachable!()
    };
    assert_eq!(first["choices"][0]["delta"]["role"], "assistant");
    assert_eq!(last["choices"][0]["finish_reason"], "stop");
    assert_eq!(
        (&usage["choices"], &usage["usage"]["total_tokens"]),
        (&json!([]), &json!(30))
    );
}

#[test]
fn the_stream_of_a_handler_is_exactly_its_answer() {
    let scene = Scene::with("", |project| {
        project.write("agents/support.md", "---\nhandler: 'return input'\n---\n");
    });
    for text in ["One line", "Two\nlines\n"] {
        let body = with(chat(None, &[text]), json!({"stream": true}));
        assert_eq!(streamed_text(&chunks(scene.app.ask(CHAT, &body))), text);
    }
}

#[test]
fn system_messages_follow_the_prompt_and_are_no_template() {
    let scene = Scene::start();
    let messages = json!([
        {"role": "system", "content": "Be {{ vars.brief }}."},
        {"role": "developer", "content": [{"type": "text", "text": "Use French."}]},
        {"role": "user", "content": "Hi"},
    ]);
    scene
        .app
        .ok(CHAT, &json!({"model": "support", "messages": messages}));
    let system = "You are the support.\n\nBe {{ vars.brief }}.\n\nUse French.";
    assert_eq!(
        column(&scene.seen()["messages"], "content"),
        json!([system, "Hi"])
    );
}

#[test]
fn images_and_documents_reach_the_model() {
    let scene = Scene::start();
    let parts = json!([
        {"type": "text", "text": "What is this?"},
        {"type": "image_url", "image_url": {"url": format!("data:image/jpeg;base64,{PNG}")}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0xLjQK"}},
    ]);
    scene.app.ok(
        CHAT,
        &json!({"model": "support", "messages": [{"role": "user", "content": parts}]}),
    );
    assert_has(
        &scene.seen(),
        &["What is this?", PNG, "JVBERi0xLjQK", "a.pdf"],
    );
}

#[test]
fn what_cannot_be_done_is_refused_in_the_shape_of_openai_and_starts_nothing() {
    let scene = Scene::start();
    let hi = || chat(None, &["Hi"]);
    let said = |message| json!({"model": "support", "messages": [message, {"role": "user", "content": "Hi"}]});
    let part = |part| said(json!({"role": "user", "content": [part]}));
    let image = |url| part(json!({"type": "image_url", "image_url": {"url": url}}));
    for (body, status, part) in [
        (
            with(hi(), json!({"tools": [{"type": "function"}]})),
            400,
            "Leave `tools` out",
        ),
        (with(hi(), json!({"n": 2})), 400, "Leave `n` out"),
        (
            with(hi(), json!({"response_format": {"type": "json_object"}})),
            400,
            "`output_schema`",
        ),
        (
            with(hi(), json!({"user_secrets": {"KEY": 12345678}})),
            400,
            "not an object of texts",
        ),
        (
            with(hi(), json!({"user": "u".repeat(201)})),
            400,
            "longer than 200",
        ),
        (
            with(hi(), json!({"model": "supply"})),
            404,
            "Use GET /v1/models",
        ),
        (
            with(hi(), json!({"model": "internal"})),
            403,
            "may not run the agent 'internal'",
        ),
        (
            with(hi(), json!({"model": "absent"})),
            403,
            "may not run the agent 'absent'",
        ),
        (json!({"model": "support"}), 400, "missing field `messages`"),
        (json!([]), 400, "Send a JSON object"),
        (
            chat(None, &[]),
            400,
            "does not end with a message of the user",
        ),
        (
            chat(None, &["Hi", "Hello"]),
            400,
            "does not end with a message of the user",
        ),
        (chat(None, &[" "]), 400, "The message is empty"),
        (
            with(chat(None, &[" "]), json!({"stream": true})),
            400,
            "The message is empty",
        ),
        (
            said(json!({"role": "tool", "content": "1"})),
            400,
            "messages[0]: An agent calls its own tools",
        ),
        (
            said(json!({"role": "user", "content": 1})),
            400,
            "messages[0]: Its `content`",
        ),
        (
            part(json!({"type": "input_audio"})),
            400,
            "text, image_url or file",
        ),
        (
            part(json!({"type": "file", "file": {"file_id": "f"}})),
            400,
            "`file.file_data`",
        ),
        (
            image(format!("{}/look", scene.outside.url)),
            400,
            "fetches no image",
        ),
        (
            image("data:image/png;base64,PGh0bWw+".to_owned()),
            400,
            "not an image or a PDF",
        ),
    ] {
        assert_has(&refusal(scene.app.ask(CHAT, &body), status), &[part]);
    }
    assert_has(
        &refusal(scene.served.stranger().ask(CHAT, &hi()), 401),
        &["token"],
    );
    refusal(scene.served.client("member").ask(CHAT, &hi()), 403);
    refusal(scene.app.ask("POST /v1/embeddings", &hi()), 404);
    assert!(scene.outside.requests().is_empty());
}

#[test]
fn a_failed_run_is_an_error_that_no_client_retries() {
    let scene = Scene::start();
    let stream = json!({"stream": true});
    for (body, status) in [
        (chat(None, &["do send fail"]), 400),
        (with(chat(None, &["do fail"]), stream.clone()), 422),
    ] {
        let answer = scene.app.ask(CHAT, &body);
        assert!(answer.header("x-debug-id").is_some());
        assert_has(&refusal(answer, status), &["failing or overloaded"]);
    }
    let all = chunks(
        scene
            .app
            .ask(CHAT, &with(chat(None, &["do send fail"]), stream)),
    );
    assert_has(
        &all.last().unwrap()["error"]["message"],
        &["failing or overloaded"],
    );
    assert!(
        all.iter()
            .all(|it| it["choices"][0]["finish_reason"].is_null())
    );
}

#[test]
fn an_error_quotes_no_provider_and_no_handler_to_an_application() {
    let scene = Scene::with("", |project| {
        let code = "throw Error(JSON.stringify(await ctx.call('send', {})))";
        project.write(
            "agents/supply.md",
            format!("---\ntools: [send]\nhandler: \"{code}\"\n---\n"),
        );
    });
    for (key, private, told) in [
        ("support", "down", "failing or overloaded"),
        ("supply", "4711", "own code failed"),
    ] {
        let (route, body) = (
            format!("POST /api/v1/agents/{key}/runs"),
            json!({"input": "do send fail"}),
        );
        assert_has(&scene.served.admin.ask(&route, &body).text, &[private]);
        let reply = scene.app.ask(&route, &body).is(422).json();
        let id = reply["debugId"].as_str().unwrap();
        let read = scene.app.ok(&format!("GET /api/v1/runs/{id}"), NOTHING);
        assert_eq!(
            (&reply["error"], &reply["hasWritten"]),
            (&read["error"], &json!(true))
        );
        assert_has(&reply["error"], &[told, "had made a write", id]);
        assert!(
            !reply["error"].to_string().replace(id, "").contains(private),
            "{reply}"
        );
    }
}

#[test]
fn the_models_are_the_agents_that_the_token_may_run() {
    let scene = Scene::start();
    let sandbox = json!({"key": "supply", "name": "S", "systemPrompt": "Hi."});
    scene
        .served
        .admin
        .ok("POST /api/v1/sandbox/agents", &sandbox);
    assert_eq!(
        column(&scene.app.ok("GET /v1/models", NOTHING)["data"], "id"),
        json!(["support"])
    );
    let all = scene.served.admin.ok("GET /v1/models", NOTHING);
    assert_eq!(
        column(&all["data"], "id"),
        json!(["internal", "supply", "support"])
    );
    assert_eq!(
        scene.app.ok("GET /v1/models/support", NOTHING)["object"],
        "model"
    );
    refusal(scene.app.get("/v1/models/internal"), 404);
    refusal(
        scene
            .app
            .ask(CHAT, &with(chat(None, &["Hi"]), json!({"model": "supply"}))),
        403,
    );
}
