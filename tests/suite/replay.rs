use serde_json::{Value, json};
use toolmill_testkit::{Response, Server, assert_has};

use crate::support::{LOOK_UP, Shop, asks, billing, obedient, serial, with};

#[test]
fn a_replay_matches_on_no_host() {
    let shop = Shop::new();
    shop.edit("tm.yaml", "{{ env.API }}", &shop.api.url);
    shop.case(asks(
        r#"call get {"id":"A"}; get {"id":"none"}"#,
        json!({"contains": ["paid", "404"]}),
    ));
    shop.round_trip();

    let other = Server::start(billing);
    shop.edit(
        "tm.yaml",
        &format!("'{}'", shop.api.url),
        &format!("'{}'", other.url),
    );
    shop.edit("tm.yaml", "{{ env.MODEL }}", &other.url);
    shop.replays();
    assert!(other.requests().is_empty());
}

#[test]
fn the_path_is_that_below_the_base_url_and_variables_are_the_recorded_ones() {
    let shop = Shop::new();
    shop.edit("tm.yaml", "{{ env.API }}'", "{{ env.API }}/v1'");
    shop.write("tools/find.yaml", "description: Find\nrequest: {service: billing, path: /find, query: {in: '{{ env.REGION }}', by: \"{{ env.ORDER | default('id') }}\"}}");
    shop.append(".env", "REGION=eu\n");
    let request = json!({"path": "/find", "query": {"in": "eu", "by": "id"}});
    shop.case(json!({"tool": "find", "expect": {"requests": [request]}}));
    shop.round_trip();
    shop.edit("tm.yaml", "/v1'", "/v2'");
    shop.append(".env", "REGION=us\nORDER=date\n");
    assert_eq!(shop.passes(&[])["cases"][0]["source"], "replayed");
}

#[test]
fn posts_are_told_apart_by_their_bodies_whatever_the_order_of_keys() {
    let shop = Shop::new();
    let search = |order: &str, body: &str| {
        let code = format!(
            "const found = {{}}; for (const q of {order}) found[q] = (await ctx.fetch('/search', {{service: 'billing', json: {body}}})).body.got; return found"
        );
        shop.handler("search", &code);
    };
    search("['a', 'b']", "{q, page: 1}");
    let result = json!({"a": r#"{"q":"a","page":1}"#, "b": r#"{"q":"b","page":1}"#});
    shop.case(json!({"tool": "search", "expect": {"result": result}}));
    shop.round_trip();
    search("['b', 'a']", "{page: 1, q}");
    shop.replays();
    // As some formatters would write it.
    shop.edit("recordings/t/c.json", "\"page\": 1", "\"page\": 1.0");
    shop.replays();
}

#[test]
fn every_kind_of_body_replays() {
    let api = Server::start(|request| match request.target.as_str() {
        "/form" => Response::new(204, ""),
        "/multipart" => Response::new(200, [0, 255, 1]).header("content-type", "image/png"),
        _ => Response::new(200, "plain"),
    });
    let shop = Shop::of(api, Server::start(obedient));
    shop.handler("post", "const all = []; for (const [kind, body] of Object.entries({form: {a: [1, 2]}, multipart: {f: {filename: 'f', base64: 'AP8B'}}, text: 'a\\nb'})) all.push((await ctx.fetch('/' + kind, {service: 'billing', [kind]: body})).body); return all");
    shop.case(json!({"tool": "post", "expect": {"result": [null, {"base64": "AP8B"}, "plain"]}}));
    assert_has(&shop.round_trip(), &["/multipart"]);
}

#[test]
fn long_integers_keep_every_digit() {
    const BIG: u128 = (1 << 64) + 1;
    let api = Server::start(|request| Response::json(200, request.json()));
    let shop = Shop::of(api, Server::start(obedient));
    shop.write("tools/big.yaml", "description: Big\neffect: read\nparameters: {properties: {n: {type: integer}}}\nrequest: {service: billing, method: POST, path: /big, json: {n: '{{ args.n }}'}}\npostprocess: 'return {next: result.n + 1n}'");
    let expect =
        json!({"calls": [{"tool": "big", "args": {"n": BIG}}], "contains": (BIG + 1).to_string()});
    shop.case(asks(format!(r#"call big {{"n":{BIG}}}"#), expect));
    assert_has(&shop.round_trip(), &[&format!("\"n\": {BIG}")]);

    shop.edit(
        "tests/t.yaml",
        &format!("\"n\": {BIG}"),
        &format!("\"n\": {}", BIG + 2),
    );
    assert_has(
        &shop.fails(&[]),
        &[&format!("expected {}, saw {BIG}", BIG + 2)],
    );
    shop.append("tools/big.yaml", "\npreprocess: 'return {n: args.n + 1n}'");
    assert_has(
        &shop.fails(&[]),
        &[&format!(".body.n: recorded {BIG}, now {}", BIG + 1)],
    );
}

#[test]
fn a_hooks_clock_and_random_numbers_are_replayed() {
    let shop = Shop::new();
    shop.handler("draw", "const drawn = [Date.now(), new Date().toISOString(), Math.random(), Math.random(), ctx.crypto.randomUUID()]; await ctx.fetch('/log', {service: 'billing', json: drawn}); return drawn");
    shop.case(asks(["call draw", "call draw"], json!({"snapshot": true})));
    assert_has(&shop.round_trip(), &[r#""kind": "chance""#]);
    let sent = shop.api.requests();
    assert_ne!(sent[0].json()[4], sent[1].json()[4]);
}

#[test]
fn equal_parallel_calls_replay_whichever_ended_first() {
    let shop = Shop::new();
    shop.write(
        "tools/ticket.yaml",
        "description: Draw\nrequest: {service: billing, path: /serial}",
    );
    shop.case(asks(
        "call ticket; ticket; ticket",
        json!({"contains": "serial"}),
    ));
    let mut recording: Value = serde_json::from_str(&shop.round_trip()).unwrap();
    let clips = recording["takes"][0].as_array_mut().unwrap();
    assert_eq!([&clips[1]["kind"], &clips[3]["kind"]], ["http", "http"]);
    clips.swap(1, 3);
    shop.write("recordings/t/c.json", recording.to_string());
    shop.replays();
}

#[test]
fn headers_are_kept_for_a_hook_that_reads_them() {
    let api = Server::start(|request| billing(request).header("x-page", &serial().to_string()));
    let shop = Shop::of(api, Server::start(obedient));
    shop.case(json!({"tool": "get", "expect": {"snapshot": true}}));
    assert!(!shop.round_trip().contains("x-page"));
    shop.append(
        "tools/get.yaml",
        "postprocess: return response.headers['x-page'].trim()",
    );
    assert_has(&shop.round_trip(), &["x-page"]);
}

#[test]
fn handlers_nested_agents_and_what_hooks_ask_for_all_replay() {
    let shop = Shop::new();
    shop.handler("inner", "return [await ctx.ask('one'), (await ctx.call('get', {id: 'B'})).id, (await ctx.fetch('/invoices/C', {service: 'billing'})).body.id]");
    shop.write("agents/boss.md", "---\ntools: [get]\nhandler: |\n  return [await ctx.ask('two'), (await ctx.call('get', {id: 'D'})).id, await ctx.agent('clerk', input)].join()\n---\nYou lead.");
    let expect = json!({
        "contains": r#"was two,D,Found ["Message 1 was one","B","C"]"#,
        "calls": [{"tool": "get", "args": {"id": "D"}}, {"tool": "inner"}, {"tool": "get", "args": {"id": "B"}}],
        "jq": ".usage.total_tokens == 60 and (.requests | length) == 3",
    });
    shop.case(with(asks("call inner", expect), "agent", "boss"));
    shop.round_trip();
    shop.edit("agents/clerk.md", "the clerk", "a clerk");
    assert_has(&shop.fails(&[]), &["prompt changed", "You are a clerk"]);
}

#[test]
fn a_fallback_replays() {
    let model = Server::start(|request| match request.json()["model"] == "small-1" {
        true => Response::new(503, "busy"),
        false => obedient(request),
    });
    let shop = Shop::of(Server::start(billing), model);
    shop.edit(
        "tm.yaml",
        "stream: false}",
        "stream: false, fallback: spare}\n  spare: {provider: mock, model: spare-1, stream: false}",
    );
    shop.case(asks(LOOK_UP, json!({"contains": "paid"})));
    assert_has(&shop.round_trip(), &[r#""transient": true"#, "spare-1"]);
}

#[test]
fn notes_are_the_recorded_ones_and_a_replay_adds_none() {
    let shop = Shop::new();
    shop.edit("agents/clerk.md", "tools:", "memory: true\ntools:");
    shop.json(
        0,
        &[
            "test-chat",
            "clerk",
            r#"call remember {"note":"likes tea"}"#,
            "--user",
            "7",
        ],
    );
    let case = asks(
        [r#"call remember {"note":"has a cat"}"#, "hello"],
        json!({"contains": "hello"}),
    );
    shop.case(with(case, "user", "7"));
    shop.passes(&["--record", "--allow-writes"]);
    assert_has(&shop.recording(), &["- likes tea", "- has a cat"]);
    shop.replays();
    shop.json(0, &["test-chat", "clerk", "hello", "--user", "7"]);
    assert!(
        !shop
            .model
            .requests()
            .last()
            .unwrap()
            .text()
            .contains("has a cat")
    );
}

#[test]
fn a_workbench_tool_is_played_and_not_run() {
    let shop = Shop::new();
    shop.edit("agents/clerk.md", "'*'", "tm__list_agents");
    shop.case(asks(
        "call tm__list_agents",
        json!({"contains": "clerk", "not_contains": "newcomer"}),
    ));
    assert_has(&shop.round_trip(), &[r#""kind": "tool""#]);
    shop.write("agents/newcomer.md", "Hello");
    shop.replays();
    assert_has(&shop.fails(&["--live"]), &[r#"found "newcomer""#]);
}

#[test]
fn a_replay_is_stored_but_not_booked_or_bound_by_budgets() {
    let shop = Shop::new();
    shop.case(asks(LOOK_UP, json!({"contains": "paid"})));
    shop.passes(&["--record"]);
    let booked = shop.json(0, &["usage"])["rows"].take();
    assert_eq!(booked[0]["calls"], 2);
    shop.append(
        "tm.yaml",
        "budgets: [{scope: workspace, period: month, usd: 1, tokens: 1}]\n",
    );

    let case = shop.passes(&[])["cases"][0].take();
    assert_eq!(case["tokens"], 30);
    assert_has(
        &shop.json(0, &["inspect", case["debugId"].as_str().unwrap()]),
        &["Found"],
    );
    assert_has(&shop.fails(&["--live"]), &["budget"]);
    assert_eq!(shop.json(0, &["usage"])["rows"], booked);
}
