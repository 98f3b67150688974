//! `auth.login`.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;
use toolmill_testkit::{Mcp, Request, Response, Server, assert_has};

use crate::support::*;

const REQUEST: &str = "request: {path: /session, json: {user: robot, word: '{{ secrets.KEY }}'}}";

/// An API that numbers its sessions, echoes headers, and refuses the first session at `/late`.
fn api() -> Server {
    let sessions = AtomicU32::new(0);
    Server::start(move |request| match request.target.as_str() {
        "/session" => {
            let number = sessions.fetch_add(1, Ordering::SeqCst) + 1;
            Response::json(
                200,
                json!({"data": {"pass": format!("session-no-{number}")}}),
            )
        }
        "/late" if credential(request) == "Bearer session-no-1" => Response::new(401, ""),
        _ => Response::json(
            200,
            json!({"echo": credential(request).replace("Bearer", "")}),
        ),
    })
}

fn credential(request: &Request) -> &str {
    request.header("authorization").unwrap_or_default()
}

fn with_login(rig: Rig) -> Rig {
    rig.service(&format!(
        "headers: {{X-Tenant: acme}}\n    auth: {{login: {{{REQUEST}, token: .data.pass}}}}"
    ))
}

#[test]
fn parallel_calls_share_one_login_which_nothing_shows() {
    let tool = handler("await Promise.all([ctx.fetch('/a'), ctx.fetch('/b')])") + GET;
    let rig = with_login(Rig::over(api(), &tool));
    rig.run(0, &[]);
    let [login, calls @ ..] = &rig.api.requests()[..] else {
        panic!("no request")
    };
    assert_eq!(login.method, "POST");
    assert_eq!(login.json(), json!({"user": "robot", "word": KEY}));
    assert_eq!(login.header("x-tenant"), Some("acme"));
    assert_eq!(
        Vec::from_iter(calls.iter().map(credential)),
        ["Bearer session-no-1"; 3]
    );
    rig.never_shows(0, &[], &[KEY, "session-no", "/session"]);
}

#[test]
fn a_401_ends_the_session_and_only_a_read_is_repeated() {
    for (method, expected) in [
        (
            "GET",
            &[
                "POST /session",
                "GET /",
                "GET /late",
                "POST /session",
                "GET /late",
            ][..],
        ),
        ("POST", &["POST /session", "GET /", "POST /late"]),
    ] {
        let late = format!("request: {{service: api, path: /late, method: {method}}}");
        let rig = with_login(Rig::over(api(), GET).tool("late", &late));
        let mut client = Mcp::start(&mut rig.project.command(&["mcp"]));
        client.ok("test_tool", json!({"tool": "t"}));
        let reply = client.call("test_tool", json!({"tool": "late"}));
        assert_eq!(rig.seen(), expected);
        assert_eq!(reply.to_string().contains("logs in anew"), method == "POST");
        client.ok("test_tool", json!({"tool": "late"}));
    }
}

#[test]
fn without_a_token_the_cookies_of_a_login_form_are_used() {
    let api = Server::start(|request| match request.target.as_str() {
        "/session" => redirect(302, "/home")
            .header("set-cookie", "old=gone; Max-Age=0")
            .header("set-cookie", "u=zq7x-crumb; Path=/; Secure")
            .header("set-cookie", "b=2"),
        _ => Response::json(200, json!({"echo": request.header("cookie")})),
    });
    let rig = Rig::over(api, "request: {service: api, cookies: {theme: dark}}")
        .service("auth: {login: {request: {path: /session, form: {word: '{{ secrets.KEY }}'}}}}");
    assert_eq!(
        rig.sent(&[]).header("cookie"),
        Some("theme=dark; u=zq7x-crumb; b=2")
    );
    assert_eq!(rig.seen(), ["POST /session", "GET /"]);
    assert_eq!(rig.api.requests()[0].text(), format!("word={KEY}"));
    rig.never_shows(0, &[], &[KEY, "zq7x"]);
}

#[test]
fn a_dry_run_logs_in_and_a_replay_or_a_mock_does_not() {
    let rig =
        with_login(Rig::over(api(), "request: {service: api, method: POST}").tool("get", GET));
    assert_eq!(rig.run(0, &["--dry-run"])["response"]["stubbed"], true);
    assert_eq!(rig.seen(), ["POST /session"]);
    let cases = "cases:
  - {name: live, tool: get, expect: {contains: [echo]}}
  - {name: mocked, tool: t, mocks: {t: {body: fine}}, expect: {result: fine}}";
    rig.project.write("tests/t.yaml", cases);
    rig.project.json(0, &["test", "--record"]);
    let recording = rig.project.read("recordings/t/live.json");
    assert!(
        !recording.contains("session") && !recording.contains(KEY),
        "{recording}"
    );
    rig.project.write(".env", "");
    assert_eq!(rig.project.json(0, &["test", "--replay"])["passed"], 2);
    assert_eq!(rig.seen(), ["POST /session", "POST /session", "GET /"]);
}

#[test]
fn end_users_never_share_a_session() {
    let rig = Rig::over(api(), GET).service(
        "auth: {login: {request: {path: /session, json: {as: '{{ user.id }}'}}, token: .data.pass}}",
    );
    let case = |(name, user)| json!({"name": name, "tool": "t", "user": user, "expect": {"contains": ["echo"]}});
    let cases = [("a", "ada"), ("b", "bob"), ("c", "ada")].map(case);
    rig.project
        .write("tests/t.yaml", json!({"cases": cases}).to_string());
    rig.project.json(0, &["test", "--jobs", "1"]);
    let requests = rig.api.requests();
    let sent = requests.iter().map(|it| it.text() + credential(it));
    let [first, second] = ["Bearer session-no-1", "Bearer session-no-2"];
    let expected = [r#"{"as":"ada"}"#, first, r#"{"as":"bob"}"#, second, first];
    assert_eq!(Vec::from_iter(sent), expected);
}

#[test]
fn a_login_that_fails_says_why_and_is_tried_once_for_parallel_calls() {
    for (response, said) in [
        (
            Response::new(403, format!("wrong: {KEY}")),
            "403 Forbidden: 'wrong: [redacted]'",
        ),
        (
            Response::json(200, json!({"data": "zq7x-misplaced"})),
            "has the fields [\"data\"]",
        ),
    ] {
        let tool =
            handler("await Promise.all(['/a', '/b'].map(it => ctx.fetch(it, {service: 'api'})))");
        let rig = with_login(Rig::replying([response], &tool));
        let reply = rig.run(1, &[]);
        assert_has(&reply["error"], &["`api` could not log in", said]);
        assert!(!reply.to_string().contains("zq7x"));
        assert_eq!(rig.seen(), ["POST /session"]);
    }
    let rig = Rig::new(GET).service(&format!("auth: {{login: {{{REQUEST}}}}}"));
    rig.fails(&[], 1, "api_call", &["no cookie", "`auth.login.token`"]);
}

#[test]
fn mistakes_in_a_login_are_found_by_check() {
    for (auth, said) in [
        ("login: {token: .a}", "`request` is missing"),
        ("login: {request: {json: {}}}", "where the login goes"),
        ("login: {request: {path: /s}, token: '.a |'}", "token"),
        (
            "login: {request: {path: /s, json: {}, text: a}}",
            "more than one body",
        ),
        ("login: {request: {path: /s}}, bearer: a", "exactly one of"),
        (
            "authorization_code: {client_secret: a}",
            "needs `client_id`",
        ),
        (
            "authorization_code: {token_url: 'https://a.test'}",
            "needs `authorization_url`",
        ),
        (
            "authorization_code: {redirect_uri: 'https://a.test/back'}",
            "cannot listen",
        ),
        (
            "authorization_code: {client_id: '{{ user.id }}'}",
            "cannot read `user`",
        ),
    ] {
        let rig = Rig::new(GET).service(&format!("auth: {{{auth}}}"));
        let output = rig.project.tm(&["check"]);
        assert_ne!(output.code, Some(0), "{auth}");
        assert_has(&(output.stdout + &output.stderr), &[said]);
    }
}

#[test]
fn a_plain_cookie_beside_the_session_does_not_vanish_from_results() {
    let facts = json!({"zone": "America/Los_Angeles", "company": "northwind"});
    let answer = facts.clone();
    let api = Server::start(move |request| match request.target.as_str() {
        "/session" => Response::json(200, json!({}))
            .header("set-cookie", "sid=zq7x-crumb")
            .header("set-cookie", "tz=America/Los_Angeles")
            .header("set-cookie", "company=northwind"),
        _ => Response::json(200, json!({"facts": answer, "echo": "zq7x-crumb"})),
    });
    let rig = Rig::over(api, GET).service(&format!("auth: {{login: {{{REQUEST}}}}}"));
    assert_eq!(rig.run(0, &[])["result"]["facts"], facts);
    rig.never_shows(0, &[], &["zq7x"]);
}
