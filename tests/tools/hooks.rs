use serde_json::json;
use toolmill_testkit::{Response, Server, assert_has, model};

use crate::support::*;

#[test]
fn a_hook_that_returns_nothing_leaves_its_value() {
    let tool = format!(
        "{OPEN}preprocess: await 1\nrequest: {{service: api, query: '{{{{ args }}}}'}}\npostprocess: ctx.log(1)\n"
    );
    let rig = Rig::new(&tool);
    assert_eq!(rig.result(&["a=1"]), json!({"ok": true}));
    assert_eq!(rig.seen(), ["GET /?a=1"]);
    assert_eq!(
        Rig::new(&(tool + "handler: return null")).result(&[]),
        json!(null)
    );
}

#[test]
fn ctx_holds_the_runs_facts_and_nothing_of_the_system() {
    let code = "ctx.log('n', {a: 1}); return [ctx.vars, ctx.user, ctx.dryRun, args.d, ctx.crypto.md5('a'), ctx.crypto.base64('é'), typeof process, typeof std, typeof os]";
    let rig = Rig::new(&handler(code)).settings("vars: {region: eu}");
    let reply = rig.run(
        0,
        &["d:=0.10000000000000000001", "--user", "u1", "--verbose"],
    );
    let expected = json!([{"region": "eu"}, {"id": "u1"}, false, 0.1, "0cc175b9c0f1b6a831c399e269772661", "w6k=", "undefined", "undefined", "undefined"]);
    assert_eq!(reply["result"], expected);
    assert_eq!(reply["logs"], json!([r#"n {"a":1}"#]));
}

#[test]
fn a_throw_names_the_stage_the_file_and_the_line() {
    for stage in ["preprocess", "postprocess", "handler"] {
        let rig = Rig::new(&format!(
            "{GET}\n{stage}: |\n  const a = 1;\n  throw new Error('boom');"
        ));
        rig.fails(&[], 1, stage, &["tools/t.yaml:5", "boom"]);
    }
    let rig = Rig::new("handler: {file: h.js}");
    rig.project.write("h.js", "// one\n\nreturn args.a.b;");
    rig.fails(&[], 1, "handler", &["h.js:3", "TypeError"]);
}

#[test]
fn a_misuse_says_what_to_do() {
    for (code, advice) in [
        ("await fetch('/')", "ctx.fetch"),
        ("require('fs')", "cannot load modules"),
        ("await ctx.fetch('/')", "`service`"),
        (
            "await ctx.fetch('/', {service: 'apj'})",
            "Did you mean `api`?",
        ),
        (
            "await ctx.fetch('/', {service: 'api', body: 1})",
            "no option `body`",
        ),
        (
            "await ctx.fetch('/', {service: 'api', json: 1, text: 'a'})",
            "not several",
        ),
        ("await ctx.call('missing')", "Tool not found"),
        ("await ctx.call('t', 5)", "object"),
        ("await new Promise(() => {})", "nothing will ever settle"),
        ("const a = {}; a.a = a; return a", "circular"),
    ] {
        Rig::new(&handler(code)).fails(&[], 1, "handler", &[advice]);
    }
    Rig::new(&format!("{GET}\npreprocess: return 1")).fails(
        &[],
        1,
        "preprocess",
        &["must return an object"],
    );
}

#[test]
fn fetch_sends_with_the_services_credentials_and_returns_any_status() {
    let code = "const r = await ctx.fetch('/a', {service: 'api', method: 'PUT', query: {q: 'a b'}, headers: {'X-A': 1}, form: {f: '{{ env.KEY }}'}}); return [r.status, r.headers['x-id'], r.body, r.stubbed]";
    let missing = Response::json(404, json!({"e": 1})).header("X-Id", "7");
    let rig = Rig::replying([missing], &handler(code)).service("auth: {bearer: abc}");
    let reply = rig.run(0, &[]);
    assert_eq!(reply["result"], json!([404, "7", {"e": 1}, false]));
    assert_eq!([&reply["request"], &reply["response"]], [&json!(null); 2]);
    assert_eq!(rig.seen(), ["PUT /a?q=a%20b"]);
    let sent = &rig.api.requests()[0];
    assert_eq!(sent.text(), "f=%7B%7B%20env.KEY%20%7D%7D");
    assert_eq!(
        [sent.header("authorization"), sent.header("x-a")],
        [Some("Bearer abc"), Some("1")]
    );
}

#[test]
fn fetch_obeys_the_limits() {
    let rig = Rig::new(&handler("await ctx.fetch('/', {service: 'api'})"))
        .settings("limits: {response_size: 4}");
    rig.fails(&[], 1, "handler", &["limits.response_size"]);
}

#[test]
fn call_runs_the_whole_pipeline() {
    let inner = "parameters: {properties: {n: {type: integer, default: 2}}}\nrequest: {service: api, path: '/{{ args.n }}'}\nmapping: .ok";
    let code =
        "return [await ctx.call('inner'), await ctx.call('inner', {n: 'x'}).catch(e => e.message)]";
    let rig = Rig::new(&handler(code)).tool("inner", inner);
    let result = rig.result(&[]);
    assert_eq!(result[0], true);
    assert_has(&result[1], &["Invalid argument `n`"]);
    assert_eq!(rig.seen(), ["GET /2"]);
    assert_has(&rig.view(&[]).stdout, &["ctx.call inner", "/2"]);
}

#[test]
fn nesting_has_a_limit_that_can_be_set() {
    let rig = Rig::new(&handler(
        "return args.n ? 1 + await ctx.call('t', {n: args.n - 1}) : 0",
    ));
    assert_eq!(rig.result(&["n:=4"]), 4);
    rig.fails(&["n:=5"], 1, "handler", &["limit of 4", "limits.max_depth"]);
    assert_eq!(
        rig.settings("limits: {max_depth: 16}").result(&["n:=16"]),
        16
    );
}

#[test]
fn ask_uses_a_preset_and_is_counted() {
    let model = Server::replying([model::says("spam")]);
    let settings =
        model::settings(&model) + "  large: {provider: mock, model: large-1, stream: false}";
    let code = "return [await ctx.ask('a'), await ctx.ask('b', {preset: 'large'})]";
    let rig = Rig::new(&handler(code)).settings(&settings);
    let reply = rig.run(0, &["--verbose"]);
    assert_eq!(reply["result"], json!(["spam", "spam"]));
    assert_eq!(reply["usage"]["total_tokens"], 30);
    assert_eq!(model.requests()[1].json()["model"], "large-1");
    assert_eq!(
        rig.project.json(0, &["usage"])["rows"][0]["usage"]["total_tokens"],
        30
    );
}

#[test]
fn a_runaway_is_stopped_and_the_run_is_stored() {
    const TIME: (&str, &str) = ("script_time: 200ms", "limits.script_time");
    const MEMORY: (&str, &str) = (
        "script_time: 1h, script_memory: 16MiB",
        "limits.script_memory",
    );
    for (stage, code, (limit, named)) in [
        ("handler", "for (;;) try { for (;;); } catch {}", TIME),
        ("handler", "for (;;) await null", TIME),
        ("preprocess", "/(a+)+$/.test('a'.repeat(64) + 'b')", TIME),
        (
            "postprocess",
            "const a = []; for (;;) a.push('x'.repeat(1e6) + a.length)",
            MEMORY,
        ),
        (
            "handler",
            "const f = () => 1 + f(); f()",
            ("script_time: 1h", "stack"),
        ),
        ("mapping", "last(repeat(1))", TIME),
        ("mapping", "[range(1e12)]", MEMORY),
    ] {
        let rig = Rig::new(&format!("{GET}\n{stage}: {}", json!(code)))
            .settings(&format!("limits: {{{limit}}}"));
        rig.fails(&[], 1, stage, &[named]);
        assert_eq!(rig.project.json(0, &["runs"])["count"], 1);
    }
}

#[test]
fn a_caller_outlives_a_runaway_that_it_called() {
    let rig = Rig::new(&handler("return ctx.call('hog').catch(() => 'alive')"))
        .tool(
            "hog",
            &handler("const a = []; for (;;) a.push('x'.repeat(1e6) + a.length)"),
        )
        .settings("limits: {script_time: 1h, script_memory: 16MiB}");
    assert_eq!(rig.result(&[]), "alive");
}

#[test]
fn earlier_filters_leave_a_worker_its_memory() {
    let code = "let sum = 0; for (let n = 0; n < 100; n++) sum += await ctx.call('counts', {}); return sum";
    let rig = Rig::new(&handler(code))
        .tool(
            "counts",
            &format!("{GET}\nmapping: '[range(9) | {{n: \"n\\(.)\"}}] | length'"),
        )
        .settings("limits: {script_time: 1h, script_memory: 8MiB}");
    assert_eq!(rig.result(&[]), 900);
}

#[test]
fn a_mistyped_limit_stops_a_tool_that_would_run_without_it() {
    let rig = Rig::new(&handler("return 1")).settings("limits: {script_memory: 16 MiBs}");
    assert_has(&rig.run(2, &[])["error"], &["tm.yaml", "not a size"]);
}
