//! A client sends back only text, and the model still gets its earlier tool calls.

use serde_json::{Value, json};
use toolmill_testkit::{Client, assert_has, column};

use crate::support::*;

const WITH_CALL: [&str; 6] = ["system", "user", "assistant", "tool", "assistant", "user"];
const TEXT_ONLY: [&str; 4] = ["system", "user", "assistant", "user"];

/// The roles of the messages that the model gets for `body`.
fn roles(scene: &Scene, client: &Client, body: Value) -> Value {
    client.ok(CHAT, &body);
    column(&scene.seen()["messages"], "role")
}

#[test]
fn only_the_same_token_and_user_continue_a_stored_conversation() {
    let scene = Scene::start();
    let (app, next) = (&scene.app, ["do look", " All  done.\n", "And now?"]);
    let first = app.ask(CHAT, &chat(Some("ada"), &["do look"])).is(200);
    for (client, user) in [
        (app, Some("bob")),
        (app, None),
        (&scene.other_app(), Some("ada")),
    ] {
        assert_eq!(roles(&scene, client, chat(user, &next)), json!(TEXT_ONLY));
    }
    let edited = ["do look", "Not done.", "And now?"];
    assert_eq!(
        roles(&scene, app, chat(Some("ada"), &edited)),
        json!(TEXT_ONLY)
    );

    let second = app.ask(CHAT, &chat(Some("ada"), &next)).is(200);
    assert_eq!(column(&scene.seen()["messages"], "role"), json!(WITH_CALL));
    assert_has(&scene.seen()["messages"][3]["content"], &["4711"]);
    let trace = scene.trace(second.header("x-debug-id").unwrap());
    assert_eq!(trace["previousId"], first.header("x-debug-id").unwrap());
}

#[test]
fn a_streamed_answer_is_recognised_as_its_client_got_it() {
    let scene = Scene::start();
    let body = with(chat(None, &["do look"]), json!({"stream": true}));
    let said = streamed_text(&chunks(scene.app.ask(CHAT, &body)));
    let next = || chat(None, &["do look", &said, "And now?"]);
    assert_eq!(roles(&scene, &scene.app, next()), json!(WITH_CALL));

    // Now either of two users without an id could be the one who goes on.
    chunks(scene.app.ask(CHAT, &body));
    assert_eq!(roles(&scene, &scene.app, next()), json!(TEXT_ONLY));
}

#[test]
fn what_an_unnamed_user_got_with_their_secret_is_given_to_nobody() {
    let scene = Scene::start();
    let secrets = json!({"user_secrets": {"KEY": "key-of-somebody"}});
    scene.app.ok(CHAT, &with(chat(None, &["do mine"]), secrets));
    let next = chat(None, &["do mine", "All done.", "And now?"]);
    assert_eq!(roles(&scene, &scene.app, next), json!(TEXT_ONLY));
}

#[test]
fn the_same_words_with_another_file_or_about_another_unnamed_user_are_another_conversation() {
    let scene = Scene::start();
    let request = |user: Option<&str>, system: &str, file: Option<&str>, goes_on: bool| {
        let url = |file| json!({"url": format!("data:image/png;base64,{PNG}{file}")});
        let image = file.map(|file| json!({"type": "image_url", "image_url": url(file)}));
        let parts = Value::from_iter(
            [json!({"type": "text", "text": "See"})]
                .into_iter()
                .chain(image),
        );
        let answer = json!({"role": "assistant", "content": "You said something with a file"});
        let rest = [answer, json!({"role": "user", "content": "And?"})];
        let start = [
            json!({"role": "system", "content": system}),
            json!({"role": "user", "content": parts}),
        ];
        let messages = Value::from_iter(
            start
                .into_iter()
                .chain(rest.into_iter().filter(|_| goes_on)),
        );
        let answer = scene.app.ask(
            CHAT,
            &json!({"model": "support", "user": user, "messages": messages}),
        );
        let trace = scene.trace(answer.is(200).header("x-debug-id").unwrap());
        trace[if goes_on { "previousId" } else { "debugId" }].clone()
    };
    let [first, second] =
        ["AAAA", "BBBB"].map(|file| request(Some("ada"), "Hi", Some(file), false));
    assert_eq!(request(Some("ada"), "Hello", Some("AAAA"), true), first);
    assert_eq!(request(Some("ada"), "Hi", None, true), second);
    assert!(request(Some("ada"), "Hi", Some("CCCC"), true).is_null());

    let unnamed = request(None, "It is Ada", Some("AAAA"), false);
    for (system, file) in [
        ("It is Bob", Some("AAAA")),
        ("It is Ada", Some("BBBB")),
        ("It is Ada", None),
    ] {
        assert!(request(None, system, file, true).is_null());
    }
    assert_eq!(request(None, "It is Ada", Some("AAAA"), true), unnamed);
}

#[test]
fn the_known_start_of_a_conversation_keeps_its_calls() {
    let scene = Scene::start();
    scene.app.ok(CHAT, &chat(Some("ada"), &["do look"]));
    let texts = [
        "do look",
        "All done.",
        "Asked elsewhere",
        "Answered elsewhere",
        "And now?",
    ];
    let expected = [&WITH_CALL[..], &["assistant", "user"]].concat();
    assert_eq!(
        roles(&scene, &scene.app, chat(Some("ada"), &texts)),
        json!(expected)
    );
}

#[test]
fn the_model_hears_of_the_writes_of_a_run_that_failed() {
    let scene = Scene::start();
    scene
        .app
        .ask(CHAT, &chat(Some("ada"), &["do send fail"]))
        .is(400);
    for rest in [&["One mo", "Well?"][..], &["", "Hello?", "Hello.", "Well?"]] {
        let body = chat(Some("ada"), &[&["do send fail"], rest].concat());
        let seen = roles(&scene, &scene.app, body);
        assert_eq!(seen.as_array().unwrap()[..6], WITH_CALL.map(Value::from));
    }
}

#[test]
fn a_credential_in_an_earlier_turn_or_a_system_message_is_not_stored() {
    let scene = Scene::start();
    let [early, told] = ["a1B2", "z9Y8"].map(|part| format!("ghp_{}", part.repeat(9)));
    let mut body = chat(None, &[&format!("Use {early}"), "I will.", "Hi"]);
    let system = json!({"role": "system", "content": format!("Use {told}")});
    body["messages"].as_array_mut().unwrap().insert(0, system);
    scene.app.ok(CHAT, &body);
    let stored = scene.served.project.stored_text();
    assert!(stored.contains("I will.") && !stored.contains(&early) && !stored.contains(&told));
}

#[test]
fn a_chat_with_system_messages_and_a_greeting_becomes_a_case_that_replays() {
    let scene = Scene::start();
    let said = |role, text| json!({"role": role, "content": text});
    let mut messages = vec![
        said("system", "It is Monday."),
        said("assistant", "Welcome."),
        said("user", "do look"),
    ];
    scene.app.ok(
        CHAT,
        &json!({"model": "support", "user": "ada", "messages": messages}),
    );
    messages[0] = said("system", "It is Tuesday.");
    messages.extend([said("assistant", "All done."), said("user", "Thanks")]);
    let last = scene.app.ask(
        CHAT,
        &json!({"model": "support", "user": "ada", "messages": messages}),
    );
    let project = &scene.served.project;
    project
        .tm(&[
            "inspect",
            last.header("x-debug-id").unwrap(),
            "--save-test",
            "chat",
        ])
        .exits(0);
    assert_has(
        &project.read("tests/chat.yaml"),
        &["Monday", "Tuesday", "Welcome."],
    );
    project.tm(&["test", "--replay"]).exits(0);
}

#[test]
fn notes_are_one_named_users_alone() {
    let scene = Scene::with("", |project| {
        project.write(
            "agents/support.md",
            "---\nmemory: true\n---\nYou are the support.",
        );
    });
    for user in [Some("ada"), None] {
        scene.app.ok(CHAT, &chat(user, &["do remember"]));
    }
    for (user, has_note) in [(Some("ada"), true), (Some("bob"), false), (None, false)] {
        scene.app.ok(CHAT, &chat(user, &["Hi"]));
        assert_eq!(
            scene.seen().to_string().contains("Likes teal"),
            has_note,
            "{user:?}"
        );
        assert_eq!(scene.seen()["tools"].is_null(), user.is_none());
    }
}
