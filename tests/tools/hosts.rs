//! Where a request may go, and what it may take along.

use toolmill_testkit::{Server, assert_has};

use crate::support::*;

const CREDENTIALS: &str =
    "    auth: {bearer: '{{ secrets.KEY }}'}\n    headers: {X-Api-Key: plain, Accept: text/csv}";

#[test]
fn a_redirect_within_the_origin_keeps_the_credentials() {
    for (status, method, body) in [
        (302, "GET", ""),
        (303, "GET", ""),
        (307, "POST", "hi"),
        (308, "POST", "hi"),
    ] {
        let tool = "request: {service: api, method: POST, path: /a/b, text: hi}";
        let rig = Rig::replying([redirect(status, "c?d=1"), ok()], tool).settings(CREDENTIALS);
        let sent = rig.sent(&[]);
        assert_eq!(
            [&*sent.method, &sent.target, &sent.text()],
            [method, "/a/c?d=1", body]
        );
        assert_eq!(
            sent.header("authorization"),
            Some(&*format!("Bearer {KEY}"))
        );
    }
}

#[test]
fn another_origin_gets_no_credentials() {
    let other = Server::replying([ok()]);
    let rig = Rig::replying([redirect(302, &other.url)], GET).settings(CREDENTIALS);
    assert_has(
        &rig.view(&[]).exits(0).stdout,
        &["another origin, without credentials"],
    );
    let sent = &other.requests()[0];
    let headers = ["authorization", "x-api-key", "referer", "accept"].map(|name| sent.header(name));
    assert_eq!(headers, [None, None, None, Some("text/csv")]);
}

#[test]
fn a_redirect_that_would_carry_a_secret_away_is_refused() {
    let other = Server::replying([ok()]);
    for fields in [
        "query: {key: '{{ secrets.KEY }}'}",
        "query: {key: '{{ secrets.SHORT }}'}",
        "method: POST, json: {key: '{{ secrets.KEY }}'}",
        "method: POST, json: {key: '{{ secrets.SHORT }}'}",
        "method: POST, form: {key: '{{ secrets.SHORT }}'}",
    ] {
        let url = other.url.clone();
        let api = Server::start(move |it| redirect(307, &format!("{url}{}", it.target)));
        let rig = Rig::over(api, &format!("request: {{service: api, {fields}}}"));
        rig.variable("SHORT", "p@s\"s")
            .fails(&[], 1, "api_call", &["secret to another origin"]);
    }
    assert_eq!(other.requests().len(), 0);
}

#[test]
fn a_loop_or_another_scheme_is_not_followed() {
    for (location, reason) in [("/", "loop"), ("file:///tm.yaml", "not an http")] {
        Rig::replying([redirect(302, location)], GET).fails(&[], 1, "api_call", &[reason]);
    }
}

fn fetcher(allowed: &str) -> String {
    format!("{OPEN}allow_hosts: [{allowed}]\nrequest: {{url: '{{{{ args.url }}}}'}}")
}

#[test]
fn an_argument_supplies_a_host_only_within_allow_hosts() {
    let other = Server::replying([ok()]);
    let (url, own) = (&other.url, format!("'127.0.0.1:{}'", other.port));
    for allowed in ["127.0.0.1", "'127.0.*'", &own] {
        Rig::new(&fetcher(allowed)).run(0, &[&format!("url={url}/a")]);
    }
    for (allowed, given) in [
        ("", url.clone()),
        ("'127.0.0.1:1'", url.clone()),
        ("'*.api.test'", format!("{url}/x.api.test")),
        ("api.test", url.replace("://", "://api.test@")),
    ] {
        Rig::new(&fetcher(allowed)).fails(
            &[&format!("url={given}")],
            2,
            "api_call",
            &["allow_hosts"],
        );
    }
    assert_eq!(other.requests().len(), 3);
}

#[test]
fn an_argument_cannot_extend_a_host() {
    let other = Server::replying([ok()]);
    let rig = Rig::new(&format!(
        "{OPEN}request: {{url: '{{{{ env.URL }}}}{{{{ args.rest }}}}'}}"
    ));
    rig.fails(
        &[&format!("rest=@127.0.0.1:{}", other.port)],
        2,
        "api_call",
        &["host"],
    );
    assert_eq!(other.requests().len(), 0);
}

#[test]
fn allow_hosts_also_bounds_redirects_and_hooks() {
    let other = Server::replying([ok()]);
    let rig = Rig::replying([redirect(302, &other.url)], GET);
    let allowed = format!("'127.0.0.1:{}'", rig.api.port);
    let urls = [&rig.api.url, &other.url].map(|url| format!("url={url}"));
    let rig = rig.tool("t", &fetcher(&allowed));
    rig.fails(&[&urls[0]], 1, "api_call", &["redirect", "allow_hosts"]);

    let hook = handler("await ctx.fetch(args.url)") + &format!("allow_hosts: [{allowed}]");
    let rig = rig.tool("t", &hook);
    for url in &urls {
        rig.fails(&[url], 1, "handler", &["allow_hosts"]);
    }
    assert_eq!(other.requests().len(), 0);
}

#[test]
fn a_services_credentials_go_only_to_its_origin() {
    let other = Server::replying([ok()]);
    let url = format!("url={}", other.url);
    for (tool, code, stage) in [
        (
            format!("{OPEN}request: {{service: api, url: '{{{{ args.url }}}}'}}"),
            2,
            "api_call",
        ),
        (
            handler("await ctx.fetch(args.url, {service: 'api'})"),
            1,
            "handler",
        ),
    ] {
        Rig::new(&tool)
            .settings(CREDENTIALS)
            .fails(&[&url], code, stage, &["not at the origin"]);
    }
    assert_eq!(other.requests().len(), 0);

    let tool = handler("await ctx.fetch(args.url)") + GET;
    Rig::new(&tool).settings(CREDENTIALS).run(0, &[&url]);
    assert_eq!(other.requests()[0].header("authorization"), None);
}
