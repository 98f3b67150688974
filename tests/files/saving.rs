//! A stored run with files, as a test.

use serde_json::json;
use toolmill_testkit::{Served, Server, assert_has};

use crate::support::*;

#[test]
fn a_conversation_with_a_file_becomes_a_case_that_replays() {
    let (api, model) = (api(), Server::start(obedient));
    let served = Served::start(workspace(&api, &model));
    let first = ask_with_image(&served, "call raw");
    let shown = served
        .project
        .tm(&["inspect", first["debugId"].as_str().unwrap()]);
    assert_has(&shown.stdout, &["file shot.png", "image/png"]);

    let last = ask(
        &served,
        json!({"input": "call chart", "previousId": first["debugId"]}),
    )
    .json();
    let id = last["debugId"].as_str().unwrap();
    let saved = served
        .project
        .json(0, &["inspect", id, "--save-test", "seen"]);
    assert_eq!(saved["replays"], true, "{saved}");
    let case = served.project.read("tests/seen.yaml");
    assert_has(&case, &["shot.png", ".png.base64"]);
    assert!(!has_bytes(&case, &png()));
}
