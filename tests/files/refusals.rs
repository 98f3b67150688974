//! Files that cannot be taken, and models that cannot take them.

use serde_json::json;
use toolmill_testkit::{Response, Served, Server, assert_has, model};

use crate::support::*;

/// A model that answers a request with an image in it with `status` and `words`.
fn text_only(status: u16, words: &'static str) -> Server {
    Server::start(move |request| {
        if request.text().contains("image_url") {
            return Response::json(status, json!({"error": {"message": words}}));
        }
        obedient(request)
    })
}

const REFUSALS: [(u16, &str); 4] = [
    (400, "unknown variant `image_url`, expected `text`"),
    (404, "No endpoints found that support image input"),
    (500, "image input is not supported"),
    (422, "content must be a string"),
];

#[test]
fn a_text_only_model_goes_on_without_the_image_of_a_tool() {
    for (status, words) in REFUSALS {
        let (api, model) = (api(), text_only(status, words));
        let project = workspace(&api, &model);
        let reply = project.json(0, &["test-chat", "clerk", "call chart raw"]);
        assert!(last_request(&api).body == chart());
        assert_has(&last_request(&model).text(), &["You cannot see it"]);
        assert_has(
            &trace(&project, &reply)["turns"][1]["notes"][0],
            &["takes_files: false"],
        );
    }
}

#[test]
fn the_file_of_a_user_is_never_left_out() {
    for (status, words) in REFUSALS {
        let (api, model) = (api(), text_only(status, words));
        let reply = ask_with_image(&Served::start(workspace(&api, &model)), "Look");
        assert_has(
            &reply["error"],
            &[words, "attached file", "takes files of that type"],
        );
        assert_eq!(model.requests().len(), 1);
    }
}

#[test]
fn a_preset_that_takes_no_files_is_sent_none() {
    let (api, model) = (api(), Server::start(obedient));
    let settings =
        model::settings(&model).replace("stream: false", "stream: false, takes_files: false");
    let served = Served::start(workspace_with(&api, &settings));
    assert_has(
        &ask_with_image(&served, "Look")["error"],
        &["'shot.png'", "takes_files: false"],
    );
    assert!(model.requests().is_empty());
    assert_eq!(
        ask(&served, json!({"input": "call chart"})).json()["answer"],
        "Done."
    );
    assert!(!has_bytes(&last_request(&model).text(), &chart()));
}

#[test]
fn what_reads_only_text_says_so_before_it_starts() {
    let api = api();
    for (agent, reason) in [
        ("provider: local", "embedded model reads only text"),
        ("provider: shell", "coding CLI"),
        ("program: {command: [/bin/true]}", "the agent is a program"),
    ] {
        let settings =
            "providers: {shell: {kind: cli, command: /bin/true, takes: {prompt: ['{{ value }}']}}}";
        let project =
            workspace_with(&api, settings).with("agents/clerk.md", format!("---\n{agent}\n---\n"));
        let reply = ask_with_image(&Served::start(project), "Look");
        assert_has(&reply["error"], &["'shot.png' cannot be sent", reason]);
    }
}

#[test]
fn a_file_must_be_what_it_says_and_within_the_limit() {
    let (api, model) = (api(), Server::start(obedient));
    let settings = model::settings(&model) + "limits: {attachment_size: 1KiB}";
    let served = Served::start(workspace_with(&api, &settings));
    let small = base64(&png()[..100]);
    let file = |content_type: &str, base64: &str| json!({"name": "a.png", "contentType": content_type, "base64": base64});
    for (file, reason) in [
        (
            file("image/png", &base64(b"<svg onload=alert(1)>")),
            "not an image or a PDF",
        ),
        (
            file("text/html", &small),
            "labelled text/html, but its bytes are image/png",
        ),
        (
            file("image/png", "data:image/png;base64,AAAA"),
            "not valid base64",
        ),
        (file("image/png", ""), "is empty"),
        (file("", &base64(&png())), "limits.attachment_size"),
    ] {
        let answer = ask(&served, json!({"input": "Look", "files": [file]}));
        assert_has(&answer.json()["error"], &["'a.png'", reason]);
    }
    assert!(model.requests().is_empty());

    let alone = json!({"input": "", "files": [file("IMAGE/PNG; x=1", &small)]});
    assert_eq!(ask(&served, alone).json()["answer"], "Done.");
    // A tool's file above the limit is no error.
    assert_eq!(
        ask(&served, json!({"input": "call chart"})).json()["answer"],
        "Done."
    );
    assert!(!has_bytes(&last_request(&model).text(), &chart()));
}
