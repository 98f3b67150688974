//! Whatever a client does, a write is made once.

use serde_json::json;
use toolmill_testkit::assert_has;

use crate::support::*;

#[test]
fn a_run_that_has_not_written_ends_when_its_client_leaves() {
    for (route, body) in [
        (RUN, json!({"input": "do held send"})),
        (
            CHAT,
            with(chat(None, &["do held send"]), json!({"stream": true})),
        ),
    ] {
        let scene = Scene::start();
        scene.leave(scene.app.send(route, &body));
        scene.wait_for_runs(&["cancelled"]);
        assert_eq!(scene.count("/send"), 0);
    }
}

#[test]
fn a_run_that_has_written_finishes_without_its_client() {
    for (route, body) in [
        (RUN, json!({"input": "do send held send"})),
        (
            CHAT,
            with(chat(None, &["do send held send"]), json!({"stream": true})),
        ),
    ] {
        let scene = Scene::start();
        scene.leave(scene.app.send(route, &body));
        scene.release();
        scene.wait_for_runs(&["success"]);
        assert_eq!(scene.count("/send"), 2);
    }
}

#[test]
fn a_tool_that_has_written_finishes_without_its_client() {
    let scene = Scene::with("", |project| {
        let code =
            "for (const tool of ['send', 'held', 'send']) await ctx.call(tool, {}); return 1";
        project.write(
            "tools/job.yaml",
            format!("description: A job\nhandler: \"{code}\""),
        );
    });
    let request = scene
        .served
        .admin
        .send("POST /api/v1/tools/job/runs", &json!({}));
    scene.wait_for_held();
    drop(request);
    // A run is stored a while after its last step, by when the server has seen the connection close.
    toolmill_testkit::wait_until("the held call is stored", || {
        scene
            .served
            .admin
            .ok("GET /api/v1/runs?called=held", NOTHING)["count"]
            == 1
    });
    scene.release();
    scene.wait_for_runs(&["success"]);
    assert_eq!(scene.count("/send"), 2);
}

#[test]
fn the_retry_of_a_request_that_timed_out_gets_the_first_runs_answer() {
    let scene = Scene::start();
    let body = chat(Some("ada"), &["do send held"]);
    let first = scene.app.send(CHAT, &body);
    scene.wait_for_held();
    // The retry may well come before the server has noticed that the first client is gone.
    let retry = scene.app.send(CHAT, &body);
    scene.leave(first);
    scene.release();
    let answer = retry.answer();
    assert_eq!(answer.header("idempotent-replayed"), Some("true"));
    assert_eq!(content(answer), "All done.");
    assert_eq!(scene.count("/send"), 1);

    scene.app.ok(
        CHAT,
        &chat(Some("ada"), &["do send held", "All done.", "And now?"]),
    );
    assert_has(&scene.seen(), &["4711"]);
    // Once it has its answer, the same words are a new request.
    scene.app.ok(CHAT, &body);
    assert_eq!(scene.count("/send"), 2);
}

#[test]
fn a_request_that_says_it_is_a_retry_repeats_no_write() {
    let scene = Scene::start();
    let retrying = scene.app.with("x-stainless-retry-count", "1");
    for text in ["do send", "do look"] {
        scene.app.ok(CHAT, &chat(None, &[text]));
        assert_eq!(
            content(retrying.ask(CHAT, &chat(None, &[text]))),
            "All done."
        );
    }
    assert_eq!((scene.count("/send"), scene.count("/look")), (1, 2));
}

#[test]
fn a_retry_after_a_crash_is_told_of_the_write() {
    let mut scene = Scene::start();
    let body = chat(None, &["do send held"]);
    let _first = scene.app.send(CHAT, &body);
    scene.wait_for_held();
    scene.served.process.kill();
    scene.served.start_again();
    assert_has(
        &refusal(scene.app.ask(CHAT, &body), 400),
        &["had made a write"],
    );
    assert_eq!(scene.count("/send"), 1);
}

#[test]
fn requests_with_one_key_share_one_run_on_any_replica() {
    let scene = Scene::start();
    let (_process, replica) = scene.served.replica();
    let clients = [scene.app.clone(), replica.with_token(&scene.token)];
    let clients = clients.map(|it| it.with("idempotency-key", "order-1"));
    let body = json!({"input": "do held send"});
    let sent = Vec::from_iter(clients.iter().cycle().take(8).map(|it| it.send(RUN, &body)));
    scene.wait_for_held();
    scene.release();
    let replies = Vec::from_iter(sent.into_iter().map(|it| it.answer().is(200).json()));
    for reply in replies.iter().chain([&clients[1].ok(RUN, &body)]) {
        assert_eq!(
            (&reply["debugId"], &reply["answer"]),
            (&replies[0]["debugId"], &json!("All done."))
        );
    }
    assert_eq!(scene.count("/send"), 1);

    let other = clients[0].ask(RUN, &json!({"input": "Hi"})).is(400);
    assert_has(&other.json()["error"], &["another request"]);
    scene
        .other_app()
        .with("idempotency-key", "order-1")
        .ok(RUN, &body);
    assert_eq!(scene.count("/send"), 2);
}

#[test]
fn a_key_gives_a_failure_again_only_if_the_run_wrote() {
    let scene = Scene::start();
    for (text, status) in [("do send fail", 400), ("do look fail", 422)] {
        let client = scene.app.with("idempotency-key", text);
        for _ in 0..2 {
            refusal(client.ask(CHAT, &chat(None, &[text])), status);
        }
    }
    assert_eq!((scene.count("/send"), scene.count("/look")), (1, 2));
}

#[test]
fn a_stream_with_a_key_goes_on_and_is_given_again() {
    let scene = Scene::start();
    let client = scene.app.with("idempotency-key", "k");
    let body = with(chat(None, &["do held send"]), json!({"stream": true}));
    scene.leave(client.send(CHAT, &body));
    scene.release();
    assert_eq!(streamed_text(&chunks(client.ask(CHAT, &body))), "All done.");
    assert_eq!(scene.count("/send"), 1);
}

#[test]
fn the_same_request_is_recognised_however_it_is_spelt() {
    let scene = Scene::start();
    let client = scene.app.with("idempotency-key", "k");
    let first =
        json!({"input": "do send", "userId": "ada", "userSecrets": {"KEY": "the-old-login"}});
    let id = client.ok(RUN, &first)["debugId"].take();
    let again = json!({"wait": false, "userSecrets": {"KEY": "a-renewed-login"}, "userId": "ada", "input": "do send"});
    let repeat = client.ask(RUN, &again).is(202).json();
    assert_eq!(
        [&repeat["debugId"], &repeat["runStatus"]],
        [&id, &json!("success")]
    );
    for other in [json!({"userId": "bob"}), json!({"dryRun": true})] {
        client.ask(RUN, &with(first.clone(), other)).is(400);
    }
    assert_eq!(scene.count("/send"), 1);

    // Only their secrets tell unnamed users apart.
    let retrying = scene.app.with("x-stainless-retry-count", "1");
    for key in ["key-of-ada", "key-of-bob", "key-of-ada"] {
        let secrets = json!({"user_secrets": {"KEY": key}});
        retrying.ok(CHAT, &with(chat(None, &["do send"]), secrets));
    }
    assert_eq!(scene.count("/send"), 3);
    for user in ["ada", "bob"] {
        let named = json!({"safety_identifier": user});
        retrying.ok(CHAT, &with(chat(Some(""), &["do send"]), named));
    }
    assert_eq!(scene.count("/send"), 5);
}

#[test]
fn the_answer_of_a_failed_run_says_whether_it_wrote() {
    let scene = Scene::start();
    for (text, has_written) in [("do send fail", json!(true)), ("do look fail", json!(null))] {
        let failed = scene.app.ask(CHAT, &chat(None, &[text]));
        let id = failed.header("x-debug-id").unwrap();
        let route = format!("GET /api/v1/runs/chatcmpl-{id}/answer");
        assert_eq!(scene.app.ok(&route, NOTHING)["hasWritten"], has_written);
    }
}
