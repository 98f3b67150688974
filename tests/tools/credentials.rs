//! Values that only their name or their shape shows to be secret, and the hosts of secret URLs.

use serde_json::json;
use toolmill_testkit::{Mcp, Response, Server, assert_has};

use crate::support::*;

const JWT: &str = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhZGEifQ.c2lnbmF0dXJlLW9mLWFkYQ";

#[test]
fn a_credential_is_hidden_in_every_form_of_response() {
    let key = format!("sk-proj-{}", "a1B2".repeat(8));
    for (response, secret) in [
        (
            Response::json(200, json!({"data": [{"accessToken": "a1-b2-c3-d4"}]})),
            "a1-b2-c3-d4",
        ),
        (
            Response::json(200, json!({"user": {"password": "Zq7!"}})),
            "Zq7!",
        ),
        (Response::json(200, json!({"session": JWT})), JWT),
        (
            Response::json(200, json!({"note": format!("Use {key} now")})),
            &key,
        ),
        (
            Response::json(200, json!({"dsn": "postgres://app:pg-pass-123@db/app"})),
            "pg-pass-123",
        ),
        (
            Response::new(200, "scope=all&access_token=form-value-1"),
            "form-value-1",
        ),
        (
            Response::new(200, "<r><ApiKey>xml-value-12</ApiKey></r>"),
            "xml-value-12",
        ),
        (
            ok().header("x-auth-token", "header-value-1"),
            "header-value-1",
        ),
    ] {
        Rig::replying([response], GET).never_shows(0, &[], &[secret]);
    }
}

#[test]
fn a_credential_stays_hidden_when_a_mapping_or_a_hook_moves_it() {
    let login = Response::json(200, json!({"refresh_token": "moved-value-1"}));
    let tool = format!(
        "{GET}\nmapping: '{{a: .refresh_token}}'\nhandler: 'console.log(result.a); return `got ${{result.a}}`'"
    );
    let rig = Rig::replying([login], &tool);
    rig.never_shows(0, &[], &["moved-value-1"]);
    assert_eq!(rig.result(&[]), "got [redacted]");
}

#[test]
fn a_credential_that_is_sent_is_hidden_wherever_it_came_from() {
    let tool =
        "parameters: {properties: {pin: {type: string, format: password}, code: {type: string}}}
request:
  service: api
  method: POST
  path: /
  query: {api_key: '{{ env.PLAIN }}', k: '{{ env.OTHER_TOKEN }}'}
  json: {number: '{{ args.pin }}', client_secret: '{{ args.code }}'}";
    let rig = Rig::new(tool)
        .variable("PLAIN", "plain-value-1")
        .variable("OTHER_TOKEN", "other-value-1");
    let args = ["pin=x9081z", "code=code-value-1"];
    rig.never_shows(
        0,
        &args,
        &["plain-value-1", "other-value-1", "x9081z", "code-value-1"],
    );
    assert_has(&rig.view(&args).stdout, &["OTHER_TOKEN"]);
    assert_eq!(
        rig.sent(&args).target,
        "/?api_key=plain-value-1&k=other-value-1"
    );
}

#[test]
fn redact_and_reveal_name_fields_and_the_tool_has_the_last_word() {
    let person = json!({"firstName": "Ada", "age": 36, "home": {"city": "Turin"}, "api_key": "demo-key-123", "role": "boss"});
    let rig = Rig::replying(
        [Response::json(200, person)],
        &format!("{GET}\nredact: [home]\nreveal: [age]"),
    )
    .settings("redact: [first_name, age]\nreveal: [api_key]");
    let shown = json!({"firstName": "[redacted]", "age": 36, "home": {"city": "[redacted]"}, "api_key": "demo-key-123", "role": "boss"});
    assert_eq!(rig.result(&[]), shown);
    rig.never_shows(0, &[], &["Turin", "\"Ada\""]);
}

#[test]
fn reveal_never_shows_a_secret_of_the_workspace() {
    let echo = Response::json(200, json!({"api_key": KEY}));
    let rig = Rig::replying([echo], &format!("{GET}\nreveal: [api_key]"));
    rig.service("auth: {bearer: '{{ secrets.KEY }}'}")
        .never_shows(0, &[], &[KEY]);
}

#[test]
fn a_mistyped_redact_list_stops_the_tool() {
    for settings in ["redact: email", "redcat: [email]", "redact: [email"] {
        let rig = Rig::new(&handler("return {email: 'ada@example.com'}")).settings(settings);
        assert_has(&rig.run(2, &[])["error"], &["tm.yaml"]);
    }
}

#[test]
fn the_cursor_that_paginate_names_stays_visible() {
    let pages = [json!({"data": [1], "token": JWT}), json!({"data": [2]})];
    let paginate = "paginate: {style: cursor, items: .data, next: .token, param: token}";
    let rig = Rig::replying(
        pages.map(|page| Response::json(200, page)),
        &format!("{GET}\n{paginate}"),
    );
    assert_has(&rig.run(0, &[])["request"]["url"], &[JWT]);
}

#[test]
fn an_mcp_client_passes_on_a_reference() {
    let rig = Rig::replying(
        [Response::json(
            200,
            json!({"access_token": "passed-value-1"}),
        )],
        GET,
    )
    .tool(
        "next",
        &format!("{OPEN}request: {{service: api, path: '/{{{{ args.id }}}}'}}"),
    );
    let mut client = Mcp::start(&mut rig.project.command(&["mcp", "--tools"]));
    let mut call = |name: &str, args| {
        client.request("tools/call", json!({"name": name, "arguments": args}))["result"].take()
    };
    let login = call("t", json!({}));
    assert_has(&login["content"][1]["text"], &["pass the text unchanged"]);
    let reference = &login["structuredContent"]["access_token"];
    assert_eq!(call("next", json!({"id": reference}))["isError"], false);
    let made_up = call("next", json!({"id": "[redacted:abcdefgh]"}));
    assert_has(&made_up["content"][0]["text"], &["is not known here"]);
    assert_eq!(rig.seen(), ["GET /", "GET /passed-value-1"]);
    assert!(!rig.project.stored_text().contains("passed-value-1"));
}

#[test]
fn the_host_of_a_secret_url_is_not_in_the_note_on_a_redirect() {
    let elsewhere = Server::replying([ok()]);
    for location in ["/moved", &elsewhere.url] {
        let api = Server::replying([redirect(302, location), ok()]);
        let hosts = [api.port, elsewhere.port].map(|port| format!(":{port}"));
        let url = format!("{}/hook/abc", api.url);
        let rig = Rig::over(api, "request: {url: '{{ secrets.HOOK }}'}").variable("HOOK", &url);
        let notes = rig.run(0, &["--verbose"])["exchanges"][0]["notes"].take();
        assert_has(&notes, &["redirected (302) to GET [redacted]"]);
        rig.never_shows(0, &[], &[&format!("127.0.0.1{}", hosts[0])]);
        assert!(!notes.to_string().contains(&hosts[1]));
    }
}
