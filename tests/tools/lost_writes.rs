//! Every reader learns what became of a write.

use serde_json::{Value, json};
use toolmill_testkit::{Response, Server, assert_has, model};

use crate::support::*;

const POST: &str = "request: {service: api, method: POST, path: /x, json: {a: 1}}";
const WENT_OUT: &str = "The write went out";

/// What a model that calls the tool is told.
fn told_to_a_model(rig: &Rig) -> Value {
    let server = Server::replying([model::calls(&[("t", json!({}))]), model::says("Done.")]);
    let project = &rig.project;
    project.write(
        "tm.yaml",
        project.read("tm.yaml") + &model::settings(&server),
    );
    project.write("agents/a.md", "---\ntools: [t]\n---\n");
    project.json(0, &["test-chat", "a", "Go"]);
    server.requests()[1].json()["messages"]
        .as_array()
        .unwrap()
        .last()
        .unwrap()["content"]
        .clone()
}

#[test]
fn a_post_that_is_redirected_to_its_proper_address_was_lost() {
    for status in [301, 302] {
        let rig = Rig::replying([redirect(status, "/x/")], POST);
        rig.fails(&[], 1, "api_call", &["The write was lost", "/x/"]);
        assert_has(&told_to_a_model(&rig), &["error", "The write was lost"]);
        assert_eq!(rig.seen(), ["POST /x"; 2]);
    }
}

#[test]
fn a_302_to_another_page_is_followed_with_a_warning_and_a_303_without() {
    let leading_on = |status| {
        let api = Server::start(move |request| match &*request.method {
            "POST" => redirect(status, "/login"),
            _ => ok(),
        });
        Rig::over(api, POST)
    };
    let rig = leading_on(302);
    assert_has(
        &rig.run(0, &[])["warning"],
        &["may not have been carried out"],
    );
    assert_has(&rig.view(&[]).stdout, &["may not have been carried out"]);
    assert_has(&told_to_a_model(&rig), &["\"warning\":", "\"result\":"]);
    assert_eq!(leading_on(303).run(0, &[])["warning"], Value::Null);
}

#[test]
fn a_failure_after_a_write_says_that_the_write_went_out() {
    let fetch = "await ctx.fetch('/x', {service: 'api', method: 'POST'}); throw Error('boom')";
    for (tool, stage) in [
        (
            format!("{POST}\npostprocess: throw Error('boom')"),
            "postprocess",
        ),
        (format!("{POST}\nhandler: throw Error('boom')"), "handler"),
        (format!("{POST}\nmapping: error(\"boom\")"), "mapping"),
        (handler(fetch), "handler"),
        (
            handler("await ctx.call('inner', {}); throw Error('boom')"),
            "handler",
        ),
    ] {
        let rig = Rig::replying([Response::json(201, json!({"id": 1}))], &tool).tool("inner", POST);
        rig.fails(&[], 1, stage, &["boom", WENT_OUT, "/x answered 201"]);
        assert_has(&told_to_a_model(&rig), &[WENT_OUT]);
    }
}

#[test]
fn nothing_is_said_of_a_write_that_was_refused_or_held_back_or_of_a_read() {
    let throws = "\npostprocess: throw Error('boom')";
    for (rig, args) in [
        (Rig::replying([Response::new(422, "")], POST), &[][..]),
        (Rig::new(&format!("{POST}{throws}")), &["--dry-run"]),
        (Rig::new(&format!("{GET}{throws}")), &[]),
    ] {
        assert!(!rig.run(1, args)["error"].to_string().contains(WENT_OUT));
    }
}
