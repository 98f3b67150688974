use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use toolmill_testkit::{Output, Response, Server, assert_has, model};

use crate::support::*;

fn echo(status: u16) -> Server {
    Server::start(move |it| {
        let seen = json!({"target": it.target, "headers": it.headers, "body": it.text()});
        Response::json(status, seen).header("x-echo", &it.target)
    })
}

#[test]
fn a_secret_never_shows_wherever_it_is_put_and_echoed() {
    const SECRET: &str = "alpha/\"&+ é-omega";
    for fields in [
        "query: {key: '{{ secrets.S }}'}",
        "path: '/bot{{ secrets.S }}/send'",
        "headers: {X-Key: 'Key {{ secrets.S }}'}",
        "json: {a: ['{{ secrets.S }}']}",
        "form: {a: '{{ secrets.S }}'}",
        "multipart: {a: '{{ secrets.S }}'}",
        "text: 'is {{ secrets.S }}'",
        "text: '{{ secrets.S | upper }}'",
    ] {
        for (status, code) in [(200, 0), (500, 1)] {
            let tool = format!("request: {{service: api, method: POST, {fields}}}");
            let rig = Rig::over(echo(status), &tool).variable("S", SECRET);
            rig.never_shows(code, &[], &["alpha", "omega", "ALPHA"]);
        }
    }
}

#[test]
fn a_secret_in_the_url_of_a_failed_request_never_shows() {
    let tool = "request: {service: api, query: {key: '{{ secrets.KEY }}'}, timeout: 100ms}";
    Rig::replying([ok().then_stall()], tool).never_shows(1, &[], &[KEY]);
    Rig::new(tool)
        .variable("URL", "no url")
        .never_shows(2, &[&format!("x={KEY}")], &[KEY]);

    let rig = Rig::replying(
        [ok().then_stall()],
        "request: {url: '{{ secrets.HOOK }}', timeout: 100ms}",
    );
    let origin = rig.api.url.clone();
    let rig = rig.variable("HOOK", &format!("{origin}/T000/B000"));
    rig.never_shows(1, &[], &["T000", &origin]);

    let rig = Rig::over(echo(500), GET);
    let url = rig.api.url.replace("://", "://me:url-password@");
    rig.variable("URL", &url)
        .never_shows(1, &[], &["url-password", "bWU6dXJsLXBhc3N3b3Jk"]);
}

#[test]
fn a_short_secret_is_hidden_only_where_it_was_inserted() {
    let tool = "request: {service: api, query: {pin: '{{ secrets.PIN }}'}, headers: {X-Pin: '{{ secrets.PIN }}'}}";
    let rig = Rig::replying([Response::new(200, "paid")], tool).variable("PIN", "paid");
    let reply = rig.run(0, &[]);
    assert_eq!(
        reply["request"]["url"],
        format!("{}/?pin=[redacted]", rig.api.url)
    );
    assert_eq!(reply["request"]["headers"]["X-Pin"], "[redacted]");
    assert_eq!(reply["result"], "paid");
    assert_eq!(rig.seen(), ["GET /?pin=paid"]);
}

#[test]
fn env_is_not_secret() {
    let rig = Rig::new("request: {service: api, headers: {X-Build: '{{ env.BUILD }}'}}")
        .variable("BUILD", "b1d-0123456789");
    assert_eq!(
        rig.run(0, &[])["request"]["headers"]["X-Build"],
        "b1d-0123456789"
    );
}

#[test]
fn a_cookie_never_shows_and_a_hook_can_still_use_it() {
    let response = Response::json(200, json!({"session": "cookie-value-1"}))
        .header("set-cookie", "session=cookie-value-1; HttpOnly");
    let code = "await ctx.fetch('/next', {headers: {cookie: response.headers['set-cookie'].split(';')[0]}})";
    let rig = Rig::replying([response], &(handler(code) + GET));
    assert_eq!(
        rig.sent(&[]).header("cookie"),
        Some("session=cookie-value-1")
    );
    rig.never_shows(0, &[], &["cookie-value-1"]);
}

#[test]
fn what_a_hook_does_with_a_secret_never_shows() {
    for (code, exit) in [
        (
            "ctx.log('is', ctx.secrets.KEY); return {[ctx.secrets.KEY]: ctx.secrets.KEY}",
            0,
        ),
        ("throw new Error('bad ' + ctx.secrets.KEY)", 1),
        ("return ctx.crypto.base64(ctx.secrets.KEY)", 0),
        (
            "return ctx.fetch('/?k=' + ctx.secrets.KEY, {service: 'api'})",
            0,
        ),
        ("return ctx.call('inner', {k: ctx.secrets.KEY})", 0),
    ] {
        let rig = Rig::over(echo(200), &(handler(code) + "secrets: [KEY]"));
        let encoded = &BASE64_STANDARD.encode(KEY)[..16];
        rig.tool("inner", &handler("return args"))
            .never_shows(exit, &[], &[KEY, encoded]);
    }
}

#[test]
fn an_error_that_is_cut_short_keeps_no_half_of_a_secret() {
    let long = "abcdefghij".repeat(300);
    for stage in [
        "mapping: .s + 1",
        "mapping: error(.s)",
        "mapping: .s | tonumber",
        "postprocess: throw result",
        "postprocess: throw result.s.repeat(99)",
    ] {
        let tool =
            format!("request: {{service: api, headers: {{X: '{{{{ secrets.S }}}}'}}}}\n{stage}");
        let rig = Rig::replying([Response::json(200, json!({"s": long}))], &tool);
        rig.variable("S", &long)
            .never_shows(1, &[], &["abcdefghij"]);
    }
}

#[test]
fn a_signature_that_is_the_authorization_never_shows() {
    let tool = "request: {service: api, sign: \"return {Authorization: 'HMAC signed-' + 12345}\"}";
    Rig::over(echo(401), tool).never_shows(1, &[], &["signed-12345"]);
}

#[test]
fn a_hook_reads_only_the_secrets_that_its_tool_lists() {
    let tool = handler("return ctx.secrets.KEY.length");
    Rig::new(&tool).fails(&[], 1, "handler", &["KEY", "`secrets:`"]);
    assert_eq!(
        Rig::new(&format!("{tool}secrets: [KEY]")).result(&[]),
        KEY.len()
    );
    Rig::new(&format!("{tool}secrets: [UNSET, KEY, ALSO]")).fails(
        &[],
        2,
        "placeholders",
        &["UNSET", "ALSO"],
    );
}

#[test]
fn one_apis_echo_of_another_services_secret_is_hidden() {
    let rig = Rig::replying([Response::new(200, KEY)], GET)
        .settings("  other: {base_url: '{{ env.URL }}', auth: {bearer: '{{ secrets.KEY }}'}}");
    assert_eq!(rig.result(&[]), "[redacted]");
}

#[test]
fn a_model_is_sent_no_secret() {
    let model = Server::replying([model::says("ok")]);
    let tool = handler("return ctx.ask('Use ' + ctx.secrets.KEY)") + "secrets: [KEY]";
    Rig::new(&tool)
        .settings(&model::settings(&model))
        .run(0, &[]);
    assert_eq!(
        model.requests()[0].json()["messages"][0]["content"],
        "Use [redacted]"
    );
}

#[test]
fn toolmills_own_credentials_cannot_be_read() {
    for tool in [
        "request: {service: api, query: {k: '{{ secrets.TM_TOKEN }}'}}",
        "request: {service: api, query: {k: \"{{ env['TM_DATABASE_URL'] }}\"}}",
        "request: {service: api, query: {k: \"{{ env['TM_' ~ 'TOKEN'] }}\"}}",
        "request: {service: api, query: '{{ env }}'}",
        "secrets: [TM_TOKEN]\nhandler: return ctx.secrets",
    ] {
        let rig = Rig::new(tool);
        let mut command = rig.project.command(&["test-tool", "t"]);
        let output = Output::of(command.env("TM_TOKEN", "own-token-1"), "").exits(2);
        assert_has(&output.stderr, &["tools/t.yaml:2"]);
        assert_eq!(rig.seen(), [""; 0]);
    }
}

#[test]
fn a_problem_does_not_quote_a_credential_on_its_line() {
    for service in [
        "auth: {bearer: written-secret, extra: 1}",
        "auth: {basic: {password: 'written-secret', usernam: a}}",
        "headers: {Authorization: Bearer written-secret, 'a b': c}",
        "headers: {X-API-Key: written-secret, 'a b': c}",
    ] {
        let output = Rig::new(GET)
            .service(service)
            .project
            .tm(&["check"])
            .exits(2);
        assert_has(&output.stdout, &["tm.yaml:4", "[redacted]"]);
        assert!(!output.stdout.contains("written-secret"), "{output:?}");
        let lines: Vec<_> = output.stdout.lines().collect();
        let carets = lines.iter().position(|it| it.contains('^')).unwrap();
        let marked = &lines[carets - 1][lines[carets].find('^').unwrap()..];
        assert!(
            ["extra", "usernam", "'a b'"]
                .iter()
                .any(|it| marked.starts_with(it)),
            "{marked}"
        );
    }
}

#[test]
fn only_the_exact_names_of_tms_own_variables_are_reserved() {
    let rig = Rig::new("request: {service: api, path: '/{{ env.tm_token }}'}");
    assert_eq!(rig.variable("tm_token", "mine").sent(&[]).target, "/mine");
}
