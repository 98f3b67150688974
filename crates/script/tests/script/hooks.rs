use serde_json::json;
use toolmill_script::{ScriptError, check_js};

use crate::support::{
    CRAMPED, EchoHost, HASTY, PATIENT, assert_fails, engine, parse, returned, run, run_on, run_with,
};

#[tokio::test]
async fn returning_nothing_differs_from_returning_null() {
    assert_eq!(run("args.x = 1 // no return").await, Ok(None));
    assert_eq!(returned("return null").await, "null");
}

#[tokio::test]
async fn ctx_has_the_callers_data_and_guards_secrets() {
    assert_eq!(
        returned("return [ctx.vars.region, ctx.dryRun, ctx.secrets.KEY, ctx.secrets]").await,
        r#"["eu",true,"hunter2",{"KEY":"hunter2"}]"#
    );
    assert_fails(
        run("return ctx.secrets.OTHER").await,
        "OTHER is not available to this hook: list it under `secrets:`",
    );
}

#[tokio::test]
async fn a_body_may_reuse_the_name_of_a_parameter() {
    let body = "const args = 5; return args";
    assert_eq!(check_js(body, &["args", "ctx"]), Ok(()));
    assert_eq!(returned(body).await, "5");
}

#[tokio::test]
async fn values_cross_intact() {
    let text = r#"{"z":9007199254740993,"a":[-123456789012345678901234567890123456789012345,9007199254740991],"__proto__":{"x":1},"s":"9007199254740993 \u0000😀\\ud800"}"#;
    let body = "return [await ctx.call('echo', args), typeof args.z, typeof args.a[1], args.x, JSON.stringify([args.z + 1n])]";
    let result = run_on(&engine(), body, &parse(text), &EchoHost::default(), PATIENT).await;
    assert_eq!(
        result.unwrap().unwrap().to_string(),
        format!(r#"[{text},"bigint","number",null,"[9007199254740994]"]"#)
    );
}

#[tokio::test]
async fn what_json_lacks_is_converted() {
    assert_eq!(
        returned(r#"return [1.5 * 2, 10.50, NaN, 1 / 0, {a: undefined}, new Date(0), "a\ud800"]"#)
            .await,
        r#"[3,10.5,null,null,{},"1970-01-01T00:00:00.000Z","a�"]"#
    );
    assert_fails(
        run(r#"ctx.log("\ud800"); ctx.crypto.md5("\ud800"); throw new Error("a\ud800")"#).await,
        "a�",
    );
}

#[tokio::test]
async fn results_are_bounded() {
    let nested = |depth| format!("let v = 0; for (let i = 0; i < {depth}; i++) v = [v]; return v");
    assert!(run(&nested(128)).await.is_ok());
    assert_fails(run(&nested(129)).await, "more than 128 levels");
    assert_fails(
        run("const a = {}; a.a = a; return a").await,
        "contains itself",
    );
    assert_fails(
        run("return Array(65).fill('a'.repeat(1 << 20))").await,
        "larger than 64 MiB",
    );
}

#[tokio::test]
async fn errors_carry_the_line_in_the_body() {
    for (body, message, line) in [
        ("throw new Error('no')", "no", Some(1)),
        (
            "await 0\n\nargs.a.b",
            "TypeError: cannot read property 'b' of undefined",
            Some(3),
        ),
        ("\nawait ctx.fetch('fail')", "connection refused", Some(2)),
        (
            "\nctx.crypto.sha256(1)",
            "TypeError: the data must be a string or a Uint8Array, but its type is number",
            Some(2),
        ),
        ("throw 'plain'", "plain", None),
        ("throw {code: 4}", r#"the hook threw {"code":4}"#, None),
        ("throw null", "the hook threw null", None),
    ] {
        assert_eq!(
            run(body).await,
            Err(ScriptError::Failed {
                message: message.to_owned(),
                line
            }),
            "{body}"
        );
    }
}

#[test]
fn checking_compiles_and_runs_nothing() {
    assert_eq!(
        check_js(
            "while (true) await ctx.fetch('/') // forever",
            &["args", "ctx"]
        ),
        Ok(())
    );
    let error = check_js("const a = 1\nlet b = ;", &["ctx"]).unwrap_err();
    assert_eq!((error.line, error.offset), (Some(2), Some(20)), "{error}");
    let error = check_js("if (a) {\nb()", &["ctx"]).unwrap_err();
    assert!(
        error.message.contains("not balanced") && error.line == Some(2),
        "{error:?}"
    );
    for escape in [
        "}); for (;;); (function(){",
        "} for (;;); {",
        "}, x() {",
        "} + function () {",
    ] {
        assert!(check_js(escape, &["ctx"]).is_err(), "{escape}");
    }
    assert!(check_js(&"[".repeat(100_000), &[]).is_err());
}

#[tokio::test]
async fn logs_are_shown_and_bounded() {
    let host = EchoHost::default();
    run_with(
        "ctx.log('a', {b: 1n}, undefined); console.warn(new Error('c'))",
        &host,
    )
    .await
    .unwrap();
    assert_eq!(
        *host.lines.lock().unwrap(),
        [r#"a {"b":1} undefined"#, "Error: c"]
    );

    let host = EchoHost::default();
    run_with("for (let i = 0; i < 2000; i++) console.log(i)", &host)
        .await
        .unwrap();
    let lines = host.lines.into_inner().unwrap();
    assert_eq!((lines.len(), lines[999].as_str()), (1001, "999"));
    assert!(lines[1000].contains("dropped"));
}

#[tokio::test]
async fn crypto_matches_published_vectors() {
    let jefe = "'Jefe', 'what do ya want for nothing?'";
    for (call, expected) in [
        ("md5('abc')", "900150983cd24fb0d6963f7d28e17f72"),
        ("sha1('abc')", "a9993e364706816aba3e25717850c26c9cd0d89d"),
        (
            "sha256('abc', 'base64')",
            "ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0=",
        ),
        (
            "hash('SHA-256', new Uint8Array([0, 97, 98, 99]).subarray(1), 'base64url')",
            "ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qctBD_YfIAFa0",
        ),
        ("sha512('abc').slice(0, 16)", "ddaf35a193617aba"),
        (
            &format!("hmacSha256({jefe})"),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
        ),
        (
            &format!("hmac('md5', {jefe})"),
            "750c783e6ab0b503eaa86e310a5db738",
        ),
        (
            "base64(ctx.crypto.md5('abc', 'bytes'))",
            "kAFQmDzST7DWlj99KOF/cg==",
        ),
        ("fromBase64(ctx.crypto.base64url('é?>'))", "é?>"),
        (
            "randomUUID().replace(/^[0-9a-f]{8}-.{4}-4.{3}-[89ab].{3}-.{12}$/, 'ok')",
            "ok",
        ),
    ] {
        assert_eq!(
            run(&format!("return ctx.crypto.{call}")).await,
            Ok(Some(json!(expected))),
            "{call}"
        );
    }
    assert_fails(run("ctx.crypto.hmacSha256(null, 'a')").await, "key is null");
    assert_fails(
        run("ctx.crypto.md5('a', 'utf8')").await,
        "unknown encoding `utf8`",
    );
}

#[tokio::test]
async fn the_outside_world_is_absent() {
    assert_fails(run("await fetch('/')").await, "use `await ctx.fetch");
    assert_fails(run("require('fs')").await, "cannot load modules");
    assert_fails(run("await import('fs')").await, "could not load module");
    assert_fails(run("setTimeout(() => {}, 1)").await, "no timers");
    assert_eq!(
        returned(
            "return [typeof process, typeof std, typeof os, typeof start, typeof native].join()"
        )
        .await,
        r#""undefined,undefined,undefined,undefined,undefined""#
    );
}

#[tokio::test]
async fn stuck_hooks_fail_clearly() {
    assert_fails(
        run("await new Promise(() => {})").await,
        "nothing will ever settle",
    );
    assert_fails(
        run("const f = () => f() + 1; f()").await,
        "too much recursion",
    );
}

#[tokio::test]
async fn limits_stop_a_hook_and_the_engine_lives() {
    let (engine, host) = (engine(), EchoHost::default());
    let endless = [
        "for (;;) try { for (;;); } catch {}",
        "for (;;) await 0",
        "await ctx.fetch('/'); /(a+)+b/.test('a'.repeat(99))",
        "Array.prototype.indexOf.call({length: 2 ** 50}, 1)",
    ];
    for body in endless {
        let outcome = run_on(&engine, body, &json!({}), &host, HASTY).await;
        assert_eq!(
            outcome,
            Err(ScriptError::TimeLimit(HASTY.compute)),
            "{body}"
        );
    }
    let greedy = [
        "new Uint8Array(1 << 30)",
        "const a = []; for (;;) a.push('a'.repeat(1e5))",
        "let a; for (;;) a = {a}",
    ];
    for body in greedy {
        let outcome = run_on(&engine, body, &json!({}), &host, CRAMPED).await;
        assert_eq!(
            outcome,
            Err(ScriptError::MemoryLimit(CRAMPED.memory)),
            "{body}"
        );
    }
    assert_eq!(
        run_on(&engine, "return 1", &json!({}), &host, CRAMPED).await,
        Ok(Some(json!(1)))
    );
}
