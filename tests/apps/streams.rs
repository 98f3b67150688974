//! Streamed and detached runs on REST.

use serde_json::{Value, json};
use toolmill_testkit::{Client, Event, Project, assert_has, wait_until};

use crate::support::*;

fn names(events: &[Event]) -> String {
    let mut names = Vec::from_iter(events.iter().map(|it| it.name.as_deref().unwrap()));
    names.dedup();
    names.join(" ")
}

fn text(events: &[Event]) -> String {
    events
        .iter()
        .filter_map(|it| it.data["text"].as_str())
        .collect()
}

fn follow(client: &Client, id: &Value) -> Vec<Event> {
    let route = format!("GET /api/v1/runs/{}/events", id.as_str().unwrap());
    client.begin(&route).events().collect()
}

#[test]
fn a_stream_has_text_and_calls_and_only_an_admin_sees_inside_them() {
    let scene = Scene::start();
    for (client, is_admin) in [(&scene.app, false), (&scene.served.admin, true)] {
        let events = Vec::from_iter(
            client
                .send(RUN, &json!({"input": "do look", "stream": true}))
                .events(),
        );
        assert_eq!(names(&events), "start text tool_call tool_result text done");
        assert_eq!(text(&events), "One moment.\n\nAll done.");
        let done = &events.last().unwrap().data;
        assert_eq!(
            (&done["answer"], &done["debugId"]),
            (&json!("All done."), &events[0].data["debugId"])
        );
        assert_eq!(done["toolCalls"][0]["args"].is_object(), is_admin);
        let all = Value::from_iter(events.iter().map(|it| it.data.clone()));
        assert_eq!(all.to_string().contains("4711"), is_admin);
    }
}

#[test]
fn a_stream_is_picked_up_on_another_replica_with_nothing_lost_or_repeated() {
    let scene = Scene::start();
    let (_process, replica) = scene.served.replica();
    let body = json!({"input": "do held send", "stream": true});
    let mut events = Vec::from_iter(scene.app.send(RUN, &body).events().take(2));
    let route = format!(
        "GET /api/v1/runs/{}/events",
        events[0].data["debugId"].as_str().unwrap()
    );
    let replica = replica.with_token(&scene.token);
    let mut rest = replica
        .with("last-event-id", events[1].id.as_ref().unwrap())
        .begin(&route)
        .events();
    // These come while the run is held.
    events.extend(rest.by_ref().take(2));
    assert_eq!(names(&events), "start text tool_call");
    scene.release();
    events.extend(rest);
    assert_eq!(text(&events), "One moment.\n\nOne moment.\n\nAll done.");
    let ids = Vec::from_iter(events.iter().filter_map(|it| it.id.clone()));
    assert_eq!(
        ids,
        Vec::from_iter((1..events.len()).map(|id| id.to_string()))
    );
    assert_eq!(events.last().unwrap().data["answer"], "All done.");

    let again = follow(&replica, &events[0].data["debugId"]);
    assert_eq!(
        (names(&again), text(&again)),
        (names(&events), text(&events))
    );
    replica
        .with("last-event-id", "x")
        .begin(&route)
        .answer()
        .is(400);
}

#[test]
fn a_detached_run_is_found_at_once_and_gives_its_answer_later() {
    let scene = Scene::start();
    let started = scene
        .app
        .ask(RUN, &json!({"input": "do held", "wait": false}))
        .is(202)
        .json();
    let route = format!("GET /api/v1/runs/{}", started["debugId"].as_str().unwrap());
    for client in [&scene.app, &scene.served.admin] {
        assert_eq!(client.ok(&route, NOTHING)["runStatus"], "running");
    }
    scene.release();
    assert_eq!(
        text(&follow(&scene.app, &started["debugId"])),
        "One moment.\n\nAll done."
    );
    let read = scene.app.ok(&route, NOTHING);
    assert_eq!(
        (&read["runStatus"], &read["answer"]),
        (&json!("success"), &json!("All done."))
    );
    assert!(read["systemPrompt"].is_null() && read["toolCalls"].is_null());
    scene
        .app
        .ask(RUN, &json!({"input": "Hi", "wait": false, "stream": true}))
        .is(400);
}

#[test]
fn a_run_is_cancelled_from_another_replica() {
    let scene = Scene::start();
    let (_process, replica) = scene.served.replica();
    let mut events = scene
        .app
        .send(RUN, &json!({"input": "do held send", "stream": true}))
        .events();
    let id = events.next().unwrap().data["debugId"].take();
    let cancel = format!("POST /api/v1/runs/{}/cancel", id.as_str().unwrap());
    let replica = replica.with_token(&scene.token);
    assert_eq!(replica.ok(&cancel, NOTHING)["wasRunning"], true);
    let done = events.last().unwrap().data;
    assert_eq!(
        (&done["status"], &done["code"]),
        (&json!("error"), &json!("failed"))
    );
    assert_eq!(replica.ok(&cancel, NOTHING)["wasRunning"], false);
    assert_eq!(scene.count("/send"), 0);
}

#[test]
fn the_stream_of_a_run_whose_process_died_ends_with_that() {
    let mut scene = Scene::start();
    let (_process, replica) = scene.served.replica();
    let body = json!({"input": "do send held", "stream": true});
    let started = scene.app.send(RUN, &body).events().next().unwrap().data;
    scene.wait_for_held();
    scene.served.process.kill();
    let events = follow(&replica.with_token(&scene.token), &started["debugId"]);
    assert_has(
        &events.last().unwrap().data["error"],
        &["process ended", "had made a write"],
    );
}

#[test]
fn the_stream_of_a_run_that_is_taken_over_ends_with_its_answer() {
    let mut scene = Scene::start();
    let (_process, replica) = scene.served.replica();
    let body = json!({"input": "do send held", "wait": false});
    let started = scene.app.ask(RUN, &body).is(202).json();
    scene.wait_for_held();
    scene.served.process.kill();
    scene.release();
    let events = follow(&replica.with_token(&scene.token), &started["debugId"]);
    assert_eq!(events.last().unwrap().data["answer"], "All done.");
    assert_eq!(scene.count("/send"), 1);
}

#[test]
fn a_remote_chat_shows_the_run_as_it_happens_and_ctrl_c_cancels_it() {
    let scene = Scene::start();
    let laptop = Project::empty();
    let chat = |text| {
        let mut command = scene
            .served
            .command(&laptop, &["test-chat", "support", text, "--remote"]);
        toolmill_testkit::Running::start(command.env("TM_TOKEN", &scene.token))
    };
    let mut running = chat("do held send");
    assert_eq!(running.line().trim(), "One moment.");
    running.tells("→ held");
    toolmill_testkit::signal("INT", &running.id());
    assert_has(&running.output().exits(1).stderr, &["cancelled"]);
    scene.wait_for_runs(&["cancelled"]);

    let mut running = chat("do held send");
    wait_until("it is held", || scene.count("/held") == 2);
    scene.release();
    assert_has(&running.output().exits(0).stdout, &["All done."]);
}

#[test]
fn a_file_is_attached_here_and_on_a_server() {
    let scene = Scene::start();
    let project = &scene.served.project;
    project.write("shot.png", b"\x89PNG\r\n\x1a\n\0\0\0\r");
    let args = ["test-chat", "support", "Look", "--file", "shot.png"];
    for flags in [&[][..], &["--remote"]] {
        scene
            .served
            .tm(project, &[&args[..], flags].concat())
            .exits(0);
        assert_has(&scene.seen(), &[PNG, "shot.png"]);
    }
    assert_eq!(scene.count("/v1/chat/completions"), 2);
    for (file, part) in [
        ("none.png", "cannot be read"),
        ("tm.yaml", "not an image or a PDF"),
    ] {
        let output = project.tm(&["test-chat", "support", "Look", "--file", file]);
        assert_has(&output.exits(2).stderr, &[file, part]);
    }
}
