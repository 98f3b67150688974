use serde_json::json;
use toolmill_testkit::{Server, assert_has, model};

use crate::support::*;

#[test]
fn only_reads_leave_the_process() {
    for (method, effect, is_sent) in [
        ("GET", "", true),
        ("HEAD", "", true),
        ("OPTIONS", "", true),
        ("POST", "", false),
        ("put", "", false),
        ("PATCH", "", false),
        ("DELETE", "", false),
        ("PURGE", "", false),
        ("GET", "write", false),
        ("POST", "read", true),
        ("GET", "read", true),
        ("DELETE", "read", false),
    ] {
        let rig = Rig::new(&format!(
            "request: {{service: api, method: {method}}}\neffect: {effect}"
        ));
        let reply = rig.run(0, &["--dry-run"]);
        assert_eq!(rig.seen().len(), usize::from(is_sent), "{method} {effect}");
        assert_eq!(
            [&reply["dryRun"], &reply["response"]["stubbed"]],
            [true, !is_sent]
        );
        assert_eq!(
            reply["note"].is_string(),
            (method, effect) == ("POST", "read")
        );
    }
}

#[test]
fn the_view_says_what_was_held_back_and_what_was_let_through() {
    let post = "request: {service: api, method: POST}";
    let held = Rig::new(post).view(&["--dry-run"]).exits(0);
    assert_has(&held.stdout, &["dry run", "the request was not sent"]);
    let sent = Rig::new(&format!("{post}\neffect: read"))
        .view(&["--dry-run"])
        .exits(0);
    assert_has(&sent.stdout, &["sent in a dry run", "`effect: read`"]);
}

#[test]
fn only_a_declared_stub_goes_through_mapping() {
    let tool = "request: {service: api, method: POST}\nmapping: '[.id, $status]'\npostprocess: return [result, response.stubbed, ctx.dryRun]\n";
    let reply = Rig::new(tool).run(0, &["--dry-run"]);
    assert_eq!(
        reply["response"],
        json!({"status": 200, "body": {"dry_run": true}, "stubbed": true})
    );
    assert_eq!(reply["result"], json!([{"dry_run": true}, true, true]));

    let rig = Rig::new(&format!(
        "{tool}dry_run_response: {{status: 202, body: {{id: 7}}}}"
    ));
    assert_eq!(rig.result(&["--dry-run"]), json!([[7, 202], true, true]));
    assert_eq!(rig.result(&[]), json!([[null, 200], false, false]));

    let rig = Rig::new(&format!("{tool}dry_run_response: {{status: 422}}"));
    rig.fails(&["--dry-run"], 1, "api_call", &["422", "dry_run_response"]);
}

#[test]
fn no_hook_can_write() {
    let code = "await ctx.fetch('/read'); ctx.dryRun = false; await ctx.fetch('/write', {method: 'post'}); await ctx.call('writer')";
    let hooks = format!(
        "preprocess: &h \"{code}\"\nrequest: {{service: api, method: POST, sign: *h}}\npostprocess: *h\nhandler: *h\n"
    );
    let own_post = [&["GET /read"; 2][..], &["POST /"], &["GET /read"; 2]].concat();
    for (effect, expected) in [
        ("", vec!["GET /read"; 4]),
        ("read", own_post),
        ("write", vec![]),
    ] {
        let rig = Rig::new(&format!("{hooks}effect: {effect}")).tool(
            "writer",
            &(handler("await ctx.fetch('/', {method: 'PUT'})")
                + "request: {service: api, method: DELETE}"),
        );
        rig.run(0, &["--dry-run"]);
        assert_eq!(rig.seen(), expected, "effect: {effect}");
    }
}

#[test]
fn a_called_tool_that_posts_to_read_is_reported() {
    let rig = Rig::new(&handler("return ctx.call('search')")).tool(
        "search",
        "request: {service: api, method: POST}\neffect: read",
    );
    assert_has(&rig.run(0, &["--dry-run"])["note"], &["`effect: read`"]);
    assert_eq!(rig.seen(), ["POST /"]);
}

#[test]
fn a_hook_sees_that_its_request_was_stubbed() {
    let rig = Rig::new(&handler(
        "return ctx.fetch('/', {service: 'api', json: {}})",
    ));
    let expected =
        json!({"status": 200, "headers": {}, "body": {"dry_run": true}, "stubbed": true});
    assert_eq!(rig.result(&["--dry-run"]), expected);
}

#[test]
fn model_calls_are_sent() {
    let model = Server::replying([model::says("Yes.")]);
    let rig = Rig::new(&(handler("return ctx.ask('Spam?')") + "effect: write"))
        .settings(&model::settings(&model));
    assert_eq!(rig.result(&["--dry-run"]), "Yes.");
}
