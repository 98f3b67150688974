//! `tm login`, and the other kinds of `auth` of a server at a URL.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use serde_json::json;
use toolmill_testkit::{Mcp, Output, Project, Running, assert_has};

use crate::issuer::{Issuer, form};

const SERVER: &str = "mcp_servers: {s: {url: 'URL/mcp'}}";
const ECHO: &[&str] = &["test-tool", "s__echo", "--verbose"];

fn logged_in(issuer: &Issuer) -> Project {
    let project = issuer.project(SERVER);
    issuer.log_in(&project, &["s"]);
    project
}

fn login_files(issuer: &Issuer) -> Vec<PathBuf> {
    let files = issuer
        .data
        .path("toolmill/logins")
        .read_dir()
        .into_iter()
        .flatten();
    let files = files.map(|it| it.unwrap().path());
    files
        .filter(|it| it.extension().unwrap() == "json")
        .collect()
}

#[track_caller]
fn fails(output: Output, parts: &[&str]) {
    assert_ne!(output.code, Some(0));
    assert_has(&(output.stdout + &output.stderr), parts);
}

#[test]
fn a_login_is_asked_for_kept_private_used_and_ended() {
    let issuer = Issuer::start();
    let project = issuer.project(SERVER);
    fails(issuer.tm(&project, ECHO), &["401", "Run `tm login s`"]);
    assert_has(
        &issuer.log_in(&project, &["s"]).stdout,
        &["Logged in to s", "read"],
    );
    let resource = format!("{}/mcp", issuer.server.url);
    assert_eq!(issuer.state().consent["resource"], resource);
    assert_eq!(form(&issuer.requests_to("/token")[0])["resource"], resource);
    let [file] = login_files(&issuer).try_into().unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    assert_has(
        &issuer.tm(&project, ECHO).exits(0).stdout,
        &["you are [redacted]"],
    );
    project.write(
        "tests/t.yaml",
        "cases: [{name: c, tool: s__echo, expect: {contains: [you]}}]",
    );
    issuer
        .tm(&project, &["test", "--record", "--allow-writes"])
        .exits(0);
    assert!(!(project.stored_text() + &project.read("recordings/t/c.json")).contains("zq7x"));

    assert_has(
        &issuer.tm(&project, &["logout", "s"]).exits(0).stdout,
        &["Logged out"],
    );
    assert_eq!(
        form(&issuer.requests_to("/revocation")[0])["token"],
        "zq7x-refresh-1"
    );
    assert!(login_files(&issuer).is_empty());
    fails(issuer.tm(&project, ECHO), &["Run `tm login s`"]);
    issuer.tm(&project, &["test", "--replay"]).exits(0);
    assert_eq!(
        issuer.tm(&project, &["logout", "s", "--json"]).json()["wasLoggedIn"],
        false
    );
}

#[test]
fn a_token_does_not_follow_an_edited_url() {
    let issuer = Issuer::start();
    logged_in(&issuer);
    let edited = issuer.project(&SERVER.replace("/mcp", "/other/mcp"));
    fails(issuer.tm(&edited, ECHO), &["Run `tm login s`"]);
    assert_eq!(
        issuer.requests_to("/other/mcp")[0].header("authorization"),
        None
    );
}

#[test]
fn processes_that_find_a_token_expired_refresh_it_once() {
    let issuer = Issuer::start();
    issuer.state().next_life = Some(0);
    let project = logged_in(&issuer);
    let start = |_| Running::start(&mut issuer.command(&project, &["tools", "show", "s__echo"]));
    for mut process in Vec::from_iter((0..6).map(start)) {
        process.output().exits(0);
    }
    let [_, refresh] = issuer.requests_to("/token").try_into().unwrap();
    assert_eq!(form(&refresh)["client_id"], "new-client");
    assert_eq!(
        form(&refresh)["resource"],
        format!("{}/mcp", issuer.server.url)
    );
}

#[test]
fn a_running_tm_renews_a_refused_token_and_follows_a_new_login() {
    let issuer = Issuer::start();
    let project = logged_in(&issuer);
    let mut client = Mcp::start(&mut issuer.command(&project, &["mcp"]));
    let echo = || json!({"tool": "s__echo"});
    for generation in [2, 3] {
        issuer.state().refuses_access_token = true;
        assert_eq!(
            client.ok("test_tool", echo())["result"],
            "you are [redacted]"
        );
        assert_eq!(issuer.state().generation, generation);
    }
    issuer.state().generation += 1;
    let error = client.error("test_tool", echo());
    assert_has(&error, &["invalid_grant", "Run `tm login s`"]);
    assert!(!error.contains("may have taken effect"), "{error}");
    issuer.log_in(&project, &["s"]);
    client.ok("test_tool", echo());
}

#[test]
fn a_missing_scope_is_named_and_added_to_those_of_the_login() {
    let issuer = Issuer::start();
    let project = issuer.project(SERVER);
    issuer.log_in(&project, &["s", "--scope", "extra"]);
    let write = || issuer.tm(&project, &["test-tool", "s__write"]);
    fails(write(), &["Run `tm login s --scope write`."]);
    issuer.log_in(&project, &["s", "--scope", "write"]);
    assert_eq!(issuer.state().consent["scope"], "read extra write");
    write().exits(0);
}

#[test]
fn no_code_is_redeemed_after_a_refusal_or_from_another_issuer() {
    let issuer = Issuer::start();
    let project = issuer.project(SERVER);
    for (answer, said) in [
        ("error=access_denied", "access_denied"),
        ("code=the-code&iss=https://other.test", "issuer mismatch"),
    ] {
        fails(issuer.log_in_with(&project, &["s"], answer), &[said]);
    }
    for (metadata, said) in [
        (json!({"issuer": "https://other.test"}), "issuer mismatch"),
        (
            json!({"authorization_endpoint": "file:///page"}),
            "neither https nor",
        ),
        (
            json!({"code_challenge_methods_supported": ["plain"]}),
            "PKCE",
        ),
        (json!({"registration_endpoint": null}), "set `client_id`"),
    ] {
        issuer.state().metadata = metadata;
        fails(issuer.tm(&project, &["login", "s"]), &[said]);
    }
    assert!(issuer.requests_to("/token").is_empty() && login_files(&issuer).is_empty());
}

#[test]
fn without_a_browser_the_last_address_is_pasted() {
    let issuer = Issuer::start();
    let project = issuer.project(SERVER);
    let mut command = issuer.command(&project, &["login", "s", "--no-browser"]);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut login = command.spawn().unwrap();
    let mut told = BufReader::new(login.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let back = issuer.consent(&told.find(|line| line.starts_with("http")).unwrap());
    writeln!(
        login.stdin.take().unwrap(),
        "the-code\n{back}&code=the-code"
    )
    .unwrap();
    assert!(login.wait().unwrap().success());
    assert!(told.any(|line| line.contains("not this login's address")));
    issuer.tm(&project, ECHO).exits(0);
}

#[test]
fn a_service_logs_in_with_a_client_that_was_registered_beforehand() {
    for place in [
        "issuer: 'URL'",
        "authorization_url: 'URL/authorization', token_url: 'URL/token'",
    ] {
        let issuer = Issuer::start();
        let client = "client_id: app, client_secret: '{{ secrets.KEY }}', client_auth: body";
        let grant = format!("{place}, {client}, scopes: [a], params: {{audience: crm}}");
        let project = issuer
            .project(&format!("services: {{crm: {{base_url: 'URL/api', auth: {{authorization_code: {{{grant}}}}}}}}}"))
            .with(".env", "KEY=zq7x-client-key")
            .with("tools/me.yaml", "description: Me\nrequest: {service: crm, path: /me}");
        let me = || issuer.tm(&project, &["test-tool", "me", "--verbose"]);
        fails(me(), &["Run `tm login crm`"]);
        issuer.log_in(&project, &["crm"]);
        let consent = issuer.state().consent.clone();
        assert_eq!(
            [
                &consent["client_id"],
                &consent["scope"],
                &consent["audience"]
            ],
            ["app", "a", "crm"]
        );
        assert!(!consent.contains_key("resource"));
        issuer.state().refuses_access_token = true;
        assert!(!(me().exits(0).stdout + &project.stored_text()).contains("zq7x"));
        let sent: [_; 2] = issuer.requests_to("/token").try_into().unwrap();
        for fields in sent.iter().map(form) {
            assert_eq!(fields["client_secret"], "zq7x-client-key");
            assert!(!fields.contains_key("resource"));
        }
        assert!(issuer.requests_to("/registration").is_empty());
    }
}

#[test]
fn only_a_person_logs_in_and_only_to_what_takes_a_login() {
    let issuer = Issuer::start();
    let project = issuer.project(
        "services: {crm: {base_url: 'URL'}}\nmcp_servers: {tickets: {url: 'URL/mcp'}, local: {command: x}}",
    );
    for verb in ["login", "logout"] {
        let mut command = issuer.command(&project, &[verb, "tickets"]);
        fails(
            Output::of(command.env("TM_AGENT_ID", "a"), ""),
            &["Only a person"],
        );
    }
    for (name, said) in [
        ("crm", "authorization_code"),
        ("local", "needs a `url`"),
        ("tikets", "Did you mean `tickets`"),
    ] {
        fails(issuer.tm(&project, &["login", name]).exits(2), &[said]);
    }
    assert!(issuer.server.requests().is_empty());
}

#[test]
fn a_server_takes_a_services_fixed_credentials() {
    for (auth, header) in [
        ("bearer: zq7x-token", "Bearer zq7x-token"),
        ("basic: {username: a, password: b}", "Basic YTpi"),
    ] {
        let issuer = Issuer::start();
        let project = issuer.project(&format!(
            "mcp_servers: {{s: {{url: 'URL/mcp', auth: {{{auth}}}}}}}"
        ));
        fails(issuer.tm(&project, ECHO), &["401", "Check its `auth`"]);
        let [request] = issuer.server.requests().try_into().unwrap();
        assert_eq!(request.header("authorization"), Some(header));
    }
}

#[test]
fn a_server_takes_a_services_fetched_credentials_and_renews_them() {
    for auth in [
        "oauth2: {token_url: 'URL/token', client_id: app, client_secret: x}",
        "login: {request: {url: 'URL/token', form: {grant_type: password}}, token: .access_token}",
    ] {
        let issuer = Issuer::start();
        let project = issuer.project(&format!(
            "mcp_servers: {{s: {{url: 'URL/mcp', auth: {{{auth}}}}}}}"
        ));
        let mut client = Mcp::start(&mut project.command(&["mcp"]));
        for (is_refused, fetches) in [(false, 1), (false, 1), (true, 2)] {
            issuer.state().refuses_access_token = is_refused;
            let reply = client.ok("test_tool", json!({"tool": "s__echo"}));
            assert_eq!(reply["result"], "you are [redacted]");
            assert_eq!(issuer.requests_to("/token").len(), fetches);
        }
    }
}

#[test]
fn auth_needs_a_url_and_no_header_in_its_place() {
    for (entry, said) in [
        (
            "command: x, auth: {bearer: a}",
            "does not go with `command`",
        ),
        (
            "url: 'https://a.test', headers: {Authorization: a}, auth: {bearer: a}",
            "Authorization header",
        ),
        (
            "url: 'https://a.test', auth: {login: {request: {path: /s}}}",
            "whole `url`",
        ),
    ] {
        fails(
            Project::new(&format!("mcp_servers: {{s: {{{entry}}}}}")).tm(&["check"]),
            &[said],
        );
    }
}
