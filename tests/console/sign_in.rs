//! Links, cookies, and requests that other sites' pages make.

use serde_json::json;
use toolmill_api::{Caller, Role};
use toolmill_testkit::{Client, Running, Served, assert_has};
use toolmill_workbench::sign_in::sign_in_code;

use crate::support::{NOTHING, browser, cookie, own_page, serve, sign_in, token};

/// As another replica would make it.
fn code(served: &Served) -> String {
    let runtime = toolmill_workbench::open(served.project.root(), None, "tm".into());
    let cx = runtime.request(Caller::person(Role::Admin)).unwrap();
    sign_in_code(&cx).unwrap()
}

fn let_time_pass(served: &Served, minutes: i64) {
    let store = rusqlite::Connection::open(served.project.path(".tm/store.db")).unwrap();
    let sql = "UPDATE sign_ins SET expires_at = expires_at - ?1";
    store.execute(sql, [minutes * 60_000_000]).unwrap();
}

#[test]
fn a_link_works_once_among_all_replicas() {
    let (served, _model) = serve("");
    let mut other = Running::start(&mut served.project.command(&[
        "serve",
        "--json",
        "--listen",
        "127.0.0.1:0",
    ]));
    let url = other.json_line()["url"].as_str().unwrap().to_owned();
    let address = url.trim_start_matches("http://").parse().unwrap();
    let replicas = [own_page(&served), Client::new(address).with("origin", &url)];
    let code = code(&served);
    let tries = (replicas.iter().cycle().take(8))
        .map(|it| it.send("POST /console/sign-in", &json!({"code": code})));
    let mut answers = Vec::from_iter(Vec::from_iter(tries).into_iter().map(|it| it.answer()));
    answers.sort_by_key(|answer| answer.status);
    assert_eq!(
        Vec::from_iter(answers.iter().map(|it| it.status)),
        [200, 401, 401, 401, 401, 401, 401, 401]
    );
    for replica in &replicas {
        let me = replica
            .with("cookie", cookie(&answers[0]))
            .ok("GET /api/v1/me", NOTHING);
        assert_eq!(me["role"], "admin");
    }
    let listed = &served.project.json(0, &["token", "list"])["tokens"][0];
    assert_has(&listed["name"], &["console-"]);
    assert!(listed["expiresAt"].is_string());
    assert!(!served.project.stored_text().contains(&code));
}

#[test]
fn links_and_sign_ins_expire() {
    let (served, _model) = serve("");
    let (code, browser) = (code(&served), browser(&served, &served.token));
    let_time_pass(&served, 11);
    sign_in(&own_page(&served), json!({"code": code})).is(401);
    browser.get("/runs").is(200);
    let_time_pass(&served, 24 * 60);
    browser.get("/runs").is(303);
}

#[test]
fn no_link_is_printed_into_a_log() {
    let (mut served, _model) = serve("");
    served.admin.get("/runs").is(200);
    let printed = format!("{:?}", served.process.stop());
    assert!(
        printed.contains("Listening on") && !printed.contains("sign-in#"),
        "{printed}"
    );
}

#[test]
fn no_secret_works_in_the_place_of_another() {
    let (served, _model) = serve("");
    let (page, code) = (own_page(&served), code(&served));
    let answer = sign_in(&page, json!({"token": served.token})).is(200);
    let (name, secret) = cookie(&answer).split_once('=').unwrap();
    for wrong in [secret, &code] {
        page.with_token(wrong).get("/api/v1/me").is(401);
        sign_in(&page, json!({"token": wrong})).is(401);
    }
    for wrong in [&served.token, &code] {
        page.with("cookie", &format!("{name}={wrong}"))
            .get("/api/v1/me")
            .is(401);
    }
    sign_in(&page, json!({"code": secret})).is(401);
    // Other programs on the host, and other servers of ours, have cookies too.
    let browser = page.with("cookie", &format!("a=é; tm_session_1=old; {name}={secret}"));
    browser.get("/api/v1/me").is(200);
    browser.get("/metrics").is(401);
    browser
        .mcp("/mcp", "tools/list", json!({}))
        .answer()
        .is(401);
    assert!(!served.project.stored_text().contains(secret));
}

#[test]
fn the_cookie_is_out_of_scripts_reach_and_secure_behind_tls() {
    let (served, _model) = serve("");
    let set = |page: Client| {
        let answer = sign_in(&page, json!({"token": served.token})).is(200);
        answer.header("set-cookie").unwrap().to_owned()
    };
    let plain = set(own_page(&served));
    assert_has(&plain, &["; HttpOnly", "; SameSite=Lax", "; Max-Age=86400"]);
    assert!(!plain.contains("Secure") && !plain.contains(&served.token));
    let behind_tls = set(served
        .stranger()
        .with("host", "localhost")
        .with("origin", "https://localhost"));
    assert_has(&behind_tls, &["__Host-", "; Secure", "; Path=/"]);
}

#[test]
fn signing_out_ends_the_cookie_and_revoking_ends_its_browsers() {
    let (served, _model) = serve("");
    let token = token(&served, "member");
    let [leaving, staying] = [(); 2].map(|()| browser(&served, &token));
    let left = leaving
        .with("origin", &served.url)
        .ask("POST /console/sign-out", NOTHING);
    assert_has(left.is(200).header("set-cookie").unwrap(), &["Max-Age=0"]);
    let sent_away = leaving.get("/runs?status=error").is(303);
    assert_eq!(
        sent_away.header("location"),
        Some("/sign-in?next=%2Fruns%3Fstatus%3Derror")
    );
    assert_eq!(
        staying.ok("GET /api/v1/me", NOTHING)["name"],
        "token:member"
    );
    served.admin.ok("DELETE /api/v1/tokens/member", NOTHING);
    staying.get("/api/v1/me").is(401);
}

#[test]
fn a_cookie_changes_nothing_without_proof_of_the_same_origin() {
    let (plain, model) = serve("");
    let Served { project, .. } = plain;
    project.json(0, &["token", "revoke", "root"]);
    let served = Served::start_with(project, |it| {
        it.args(["--allow-host", "tm.example"]);
    });
    let browser = browser(&served, &served.token);
    let own = browser.with("origin", &served.url);
    let named = browser.with("host", "tm.example");
    let foreign = [
        browser.clone(),
        browser.with("origin", "null"),
        browser.with("origin", "https://other.example"),
        // Another port is the same site, so the browser does send the cookie.
        browser.with("origin", "http://127.0.0.1:1"),
        named.with("origin", "https://tm.example:8443"),
        named
            .with("origin", "http://tm.example")
            .with("sec-fetch-site", "same-site"),
    ];
    for (route, body) in [
        ("POST /api/v1/agents", json!({"name": "Forged"})),
        ("DELETE /api/v1/tokens/root", json!({})),
        ("POST /console/agents/clerk/chat", json!({"input": "Hi"})),
        ("POST /console/tools/echo/runs", json!({})),
        ("POST /console/sign-in", json!({"token": served.token})),
        ("POST /console/sign-out", json!({})),
    ] {
        for (index, client) in foreign.iter().enumerate() {
            assert_eq!(
                client.ask(route, &body).status,
                403,
                "{route} by client {index}"
            );
        }
    }
    assert!(model.requests().is_empty());
    assert_eq!(served.admin.ok("GET /api/v1/agents", NOTHING)["count"], 1);
    let from_elsewhere = browser.with("sec-fetch-site", "same-site");
    from_elsewhere.get("/api/v1/tools").is(403);
    from_elsewhere.get("/tools").is(403);
    from_elsewhere
        .with("sec-fetch-mode", "navigate")
        .get("/tools")
        .is(200);
    // The last is behind a proxy that puts its own Host.
    for client in [
        own,
        named.with("origin", "https://tm.example"),
        browser.with("origin", "https://tm.example"),
    ] {
        client.ok("POST /api/v1/agents", &json!({"name": "Meant"}));
    }
    served
        .stranger()
        .with("host", "other.example")
        .get("/sign-in")
        .is(403);
}

#[test]
fn a_browser_keeps_no_sign_in_from_another_port() {
    let (served, _model) = serve("");
    let page = own_page(&served);
    let from_port = |port: u16| {
        let answer = sign_in(&page, json!({"code": code(&served)})).is(200);
        let (_, secret) = cookie(&answer).split_once('=').unwrap();
        format!("tm_session_{port}={secret}")
    };
    let viewer = json!({"token": token(&served, "viewer")});
    for (route, body) in [
        ("POST /console/sign-out", NOTHING),
        ("POST /console/sign-in", &viewer),
    ] {
        let browser = page.with("cookie", &[1, 2].map(from_port).join("; "));
        browser.ok(route, body);
        browser.get("/api/v1/me").is(401);
    }
}

#[test]
fn the_hosts_own_cookie_counts_before_a_planted_one_and_a_proxys_password() {
    let (served, _model) = serve("");
    let [own, planted] = ["member", "viewer"].map(|role| {
        let proof = json!({"token": token(&served, role)});
        cookie(&sign_in(&own_page(&served), proof)).to_owned()
    });
    let behind_proxy = served.stranger().with("authorization", "Basic YTpi");
    behind_proxy.get("/runs").is(303);
    let browser = behind_proxy.with("cookie", &format!("__Host-{own}; {planted}"));
    assert_eq!(browser.ok("GET /api/v1/me", NOTHING)["role"], "member");
    browser.ask("POST /console/sign-out", NOTHING).is(403);
}
