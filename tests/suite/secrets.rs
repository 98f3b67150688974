use serde_json::json;
use toolmill_testkit::{Response, Server, assert_has};

use crate::support::{LOOK_UP, MODEL_KEY, Shop, TOKEN, asks, billing, files_in, obedient};

/// Records and replays the case, and looks for `secrets` in all that would be committed.
#[track_caller]
fn keeps_out(shop: &Shop, secrets: &[&str]) {
    let mut committed = shop.round_trip();
    committed.extend(files_in(&shop.path("snapshots")).into_values());
    for secret in secrets {
        assert!(!committed.contains(secret), "{secret} is in:\n{committed}");
    }
}

fn sent(shop: &Shop) -> String {
    let each = shop.api.requests().into_iter();
    each.map(|it| format!("{} {:?} {}", it.target, it.headers, it.text()))
        .collect()
}

#[test]
fn echoed_credentials_and_cookies_stay_out() {
    let api = Server::start(|request| {
        Response::json(
            200,
            json!({"you": request.header("authorization"), "session": "cookie-value-0123456789"}),
        )
        .header("set-cookie", "session=cookie-value-0123456789; HttpOnly")
        .header("set-cookie", "k=zq7")
    });
    let shop = Shop::of(api, Server::start(obedient));
    shop.append("tools/get.yaml", "postprocess: |\n  const cookie = response.headers['set-cookie'].split(';')[0];\n  return (await ctx.fetch('/next', {headers: {cookie}})).body");
    shop.case(asks(
        LOOK_UP,
        json!({"contains": "Bearer [redacted]", "snapshot": true}),
    ));
    keeps_out(&shop, &[TOKEN, MODEL_KEY, "cookie-value", "zq7"]);
    assert_has(&sent(&shop), &[TOKEN, "session=cookie-value"]);
}

#[test]
fn secrets_long_and_short_stay_out_of_the_base_url_path_query_and_body() {
    for secret in ["zq7x", "zq7x/long+secret=value"] {
        for status in [200, 403] {
            let api = Server::replying([Response::json(status, json!({}))]);
            let shop = Shop::of(api, Server::start(obedient));
            shop.append(
                ".env",
                &format!("S={secret}\nHOOK={}/zq7x-hook\n", shop.api.url),
            );
            shop.edit(
                "tm.yaml",
                "'{{ env.API }}'",
                "'{{ secrets.HOOK }}'\n    query: {key: '{{ secrets.S }}'}",
            );
            shop.write("tools/find.yaml", "description: Find\neffect: read\nsecrets: [S]\nrequest: {service: billing, method: POST, path: '/{{ secrets.S }}/find', json: {key: 'k-{{ secrets.S }}', coded: '{{ secrets.S | b64encode }}'}}\npostprocess: |\n  await ctx.fetch('/more', {form: {key: ctx.secrets.S}})");
            let tool =
                json!({"tool": "find", "expect": {"error": status != 200, "snapshot": true}});
            for case in [tool, asks("call find", json!({"snapshot": true}))] {
                shop.case(case);
                keeps_out(&shop, &["zq7x", "enE3e", &shop.api.url]);
            }
            assert_has(
                &sent(&shop),
                &["/zq7x-hook/zq7x", "key=zq7x", "k-zq7x", "enE3e"],
            );
        }
    }
}

#[test]
fn a_credential_that_is_read_through_env_stays_out() {
    for auth in [
        "auth: {bearer: '{{ env.S }}'}",
        "auth: {basic: {username: robot, password: '{{ env.S }}'}}",
        "headers: {X-Key: '{{ env.S }}'}",
    ] {
        let shop = Shop::new();
        shop.append(".env", "S=zq7x\n");
        shop.edit("tm.yaml", "auth: {bearer: '{{ secrets.TOKEN }}'}", auth);
        shop.case(json!({"tool": "get", "expect": {"snapshot": true}}));
        keeps_out(&shop, &["zq7x", "cm9ib3Q6"]);
        assert!(
            ["zq7x", "cm9ib3Q6"]
                .iter()
                .any(|it| sent(&shop).contains(it))
        );
    }
}

#[test]
fn a_password_in_a_base_url_stays_out() {
    for password in ["zq7x", "zq7x-long-password"] {
        let shop = Shop::new();
        shop.edit(
            ".env",
            "API=http://",
            &format!("API=http://robot:{password}@"),
        );
        shop.edit("tm.yaml", "auth: {bearer: '{{ secrets.TOKEN }}'}", "");
        shop.case(asks(
            r#"call get {"id":"none"}"#,
            json!({"contains": "404", "snapshot": true}),
        ));
        keeps_out(&shop, &["zq7x"]);
        assert_has(&sent(&shop), &["Basic cm9ib3Q6"]);
    }
}

#[test]
fn oauth2_leaves_no_trace_and_is_not_needed_again() {
    let api = Server::start(|request| match request.target.as_str() {
        "/token" => Response::json(
            200,
            json!({"access_token": "access-zq7x-token", "token_type": "bearer"}),
        ),
        _ => billing(request),
    });
    let shop = Shop::of(api, Server::start(obedient));
    let grant = "oauth2: {token_url: '{{ env.API }}/token', client_id: '{{ env.ID }}', client_secret: '{{ secrets.TOKEN }}'}";
    shop.edit("tm.yaml", "bearer: '{{ secrets.TOKEN }}'", grant);
    shop.append(".env", "ID=robot-id\n");
    shop.case(json!({"tool": "get", "expect": {"snapshot": true}}));
    keeps_out(&shop, &["zq7x", TOKEN, "robot-id", "/token"]);
    assert_has(&sent(&shop), &["Bearer access-zq7x-token"]);
}

#[test]
fn a_signature_replays_without_its_key() {
    let shop = Shop::new();
    shop.write("tools/signed.yaml", "description: Signed\nsecrets: [TOKEN]\nrequest:\n  service: billing\n  path: /signed\n  sign: \"return {'X-Sign': 'zq7x' + ctx.crypto.hmacSha256(ctx.secrets.TOKEN, request.path + Date.now())}\"");
    shop.case(json!({"tool": "signed", "expect": {"snapshot": true}}));
    keeps_out(&shop, &["zq7x", TOKEN, "chance"]);
    assert_has(&sent(&shop), &["zq7x"]);
}
