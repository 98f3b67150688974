use serde_json::json;
use toolmill_testkit::{Response, Server};

use crate::support::*;

#[test]
fn bearer_and_basic_set_the_header_and_never_show() {
    for (auth, header) in [
        ("{bearer: '{{ secrets.KEY }}'}", "Bearer k3y-0123456789"),
        ("{bearer: '{{ env.KEY }}'}", "Bearer k3y-0123456789"),
        (
            "{bearer: written-in-the-file}",
            "Bearer written-in-the-file",
        ),
        (
            "{basic: {username: me, password: '{{ env.KEY }}'}}",
            "Basic bWU6azN5LTAxMjM0NTY3ODk=",
        ),
        (
            "{basic: {username: '{{ env.KEY }}'}}",
            "Basic azN5LTAxMjM0NTY3ODk6",
        ),
    ] {
        let echo = Server::start(|it| Response::json(200, json!(it.headers)));
        let rig = Rig::over(echo, GET).service(&format!("auth: {auth}"));
        assert_eq!(rig.sent(&[]).header("authorization"), Some(header));
        rig.never_shows(0, &[], &[KEY, header.split_once(' ').unwrap().1]);
    }
}

#[test]
fn a_tools_own_authorization_wins() {
    let rig = Rig::new("request: {service: api, headers: {authorization: Token own-token-1}}")
        .service("auth: {bearer: '{{ secrets.KEY }}'}");
    assert_eq!(
        rig.sent(&[]).header("authorization"),
        Some("Token own-token-1")
    );
    rig.never_shows(0, &[], &["own-token-1"]);
}

fn token(number: u32, seconds: u32) -> Response {
    Response::json(
        200,
        json!({"access_token": format!("access-token-{number}"), "expires_in": seconds}),
    )
}

fn with_oauth(rig: Rig, issuer: &Server) -> Rig {
    rig.service(&format!(
        "auth: {{oauth2: {{token_url: '{}/token', client_id: app, client_secret: '{{{{ secrets.KEY }}}}', scopes: [a, b]}}}}",
        issuer.url
    ))
}

fn tokens_sent(rig: &Rig) -> Vec<String> {
    let requests = rig.api.requests();
    let headers = requests
        .iter()
        .map(|it| it.header("authorization").unwrap());
    headers
        .map(|it| it.replace("Bearer access-token-", ""))
        .collect()
}

#[test]
fn a_token_is_fetched_once_and_never_recorded() {
    let issuer = Server::replying([token(1, 3600)]);
    let echo = Server::start(|it| Response::json(200, json!(it.headers)));
    let tool = handler("await Promise.all([ctx.fetch('/a'), ctx.fetch('/b')])") + GET;
    let rig = with_oauth(Rig::over(echo, &tool), &issuer);
    rig.run(0, &[]);
    assert_eq!(tokens_sent(&rig), ["1", "1", "1"]);
    let [asked] = issuer.requests().try_into().unwrap();
    assert_eq!(asked.text(), "grant_type=client_credentials&scope=a%20b");
    assert_eq!(
        asked.header("authorization"),
        Some("Basic YXBwOmszeS0wMTIzNDU2Nzg5")
    );
    rig.never_shows(
        0,
        &[],
        &[KEY, "access-token-1", "client_credentials", "/token"],
    );
}

#[test]
fn a_token_is_fetched_in_a_dry_run_too() {
    let issuer = Server::replying([token(1, 3600)]);
    let rig = with_oauth(Rig::new("request: {service: api, method: POST}"), &issuer);
    assert_eq!(rig.run(0, &["--dry-run"])["response"]["stubbed"], true);
    assert_eq!((issuer.requests().len(), rig.seen().len()), (1, 0));
}

#[test]
fn an_expired_token_is_replaced() {
    let issuer = Server::replying([token(1, 0), token(2, 3600)]);
    let rig = with_oauth(Rig::new(&(handler("await ctx.fetch('/')") + GET)), &issuer);
    rig.run(0, &[]);
    assert_eq!(tokens_sent(&rig), ["1", "2"]);
}

#[test]
fn a_kept_token_that_is_refused_is_replaced_once_for_a_read() {
    for (second, expected) in [
        ("request: {service: api}", &["1", "1", "2"][..]),
        ("request: {service: api, method: POST}", &["1", "1"]),
        (
            "handler: \"await ctx.fetch('/', {service: 'api'})\"",
            &["1", "1", "2"],
        ),
        (
            "handler: \"await ctx.fetch('/', {service: 'api', json: {}})\"",
            &["1", "1"],
        ),
    ] {
        let issuer = Server::replying([token(1, 3600), token(2, 3600)]);
        let tool = handler("await ctx.call('second').catch(() => {})") + GET;
        let rig = Rig::replying([ok(), Response::new(401, "")], &tool).tool("second", second);
        let rig = with_oauth(rig, &issuer);
        rig.run(0, &[]);
        assert_eq!(tokens_sent(&rig), expected, "{second}");
    }
}

#[test]
fn the_secret_moves_to_the_body_if_the_header_is_refused() {
    let issuer = Server::replying([Response::new(401, ""), token(1, 3600)]);
    with_oauth(Rig::new(GET), &issuer).run(0, &[]);
    assert!(
        issuer.requests()[1]
            .text()
            .ends_with(&format!("&client_id=app&client_secret={KEY}"))
    );
}

#[test]
fn without_a_token_the_api_is_not_called() {
    let echo = Server::start(|it| Response::new(400, format!("invalid_client {}", it.text())));
    let rig = with_oauth(Rig::new(GET), &echo);
    rig.fails(
        &[],
        1,
        "api_call",
        &["`api`", "400", "invalid_client", "client_secret"],
    );
    rig.never_shows(1, &[], &[KEY]);
    let rig = with_oauth(rig, &Server::replying([ok()]));
    rig.fails(&[], 1, "api_call", &["no `access_token`"]);
    assert_eq!(rig.seen(), [""; 0]);
}

#[test]
fn a_user_chooses_the_host_of_a_token_url_only_within_allow_hosts() {
    let issuer = Server::replying([token(1, 3600)]);
    let at = |port: u16| format!("http://{{{{ user.id }}}}:{port}");
    let auth = format!(
        "auth: {{oauth2: {{token_url: '{}/token', client_id: app, client_secret: '{{{{ secrets.KEY }}}}'}}}}",
        at(issuer.port)
    );
    let rig = Rig::new(GET).service(&auth);
    let user = ["--user=127.0.0.1"];
    rig.fails(&user, 2, "api_call", &["in the host of its `token_url`"]);

    let settings = format!(
        "services:\n  api:\n    base_url: '{}'\n    {auth}",
        at(rig.api.port)
    );
    rig.project.write("tm.yaml", settings);
    let own_url = format!("request: {{service: api, url: '{}/'}}", at(rig.api.port));
    let rig = rig.tool("t", &own_url);
    rig.fails(&user, 2, "api_call", &["allow_hosts"]);
    assert_eq!((issuer.requests().len(), rig.seen().len()), (0, 0));
    let rig = rig.tool("t", &format!("allow_hosts: [127.0.0.1]\n{own_url}"));
    rig.run(0, &user);
    assert_eq!(tokens_sent(&rig), ["1"]);
}

#[test]
fn a_token_url_that_is_a_secret_is_not_named_in_an_error() {
    let issuer = Server::replying([Response::new(200, "").then_stall()]);
    let rig = Rig::new(GET)
        .variable("ISSUER", &format!("{}/token", issuer.url))
        .service("timeout: 50ms\n    auth: {oauth2: {token_url: '{{ secrets.ISSUER }}', client_id: app, client_secret: x}}");
    let error = rig.fails(&[], 1, "api_call", &["[redacted]"]).to_string();
    assert!(!error.contains(&issuer.url), "{error}");
}

#[test]
fn the_echo_of_any_credential_header_that_sign_adds_is_hidden() {
    let echo = Server::start(|it| Response::json(200, json!(it.headers)));
    let sign =
        "return {'Proxy-Authorization': 'Basic proxy-' + 12345678, Cookie: `a=${2 ** 40}; b=c`}";
    let rig = Rig::over(
        echo,
        &format!("request: {{service: api, sign: {}}}", json!(sign)),
    );
    rig.never_shows(0, &[], &["proxy-12345678", "1099511627776"]);
}

#[test]
fn links_to_the_origin_of_a_secret_token_url_stay_whole() {
    let api = Server::start(|it| match it.target.as_str() {
        "/token" => token(1, 3600),
        _ => Response::json(
            200,
            json!(format!("http://{}/1.pdf", it.header("host").unwrap())),
        ),
    });
    let url = api.url.clone();
    let rig = Rig::over(api, GET)
        .variable("ISSUER", &format!("{url}/token"))
        .service(
            "auth: {oauth2: {token_url: '{{ secrets.ISSUER }}', client_id: app, client_secret: x}}",
        );
    assert_eq!(rig.result(&[]), format!("{url}/1.pdf"));
}
