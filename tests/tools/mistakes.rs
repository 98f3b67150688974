//! Mistakes that would otherwise succeed and do nothing, and secrets that turn up late.

use serde_json::json;
use toolmill_testkit::{Project, Response, Server, assert_has};

fn with_tool(lines: &str) -> Project {
    Project::new("").with("tools/t.yaml", format!("description: T\n{lines}"))
}

#[test]
fn check_names_them() {
    for (lines, code, expected) in [
        ("handler: '(result) => result.id'", 0, "never calls it"),
        (
            "handler: 'async function handler(args, ctx) { return 1 }'",
            0,
            "never calls it",
        ),
        ("handler: 'args => { return 1 }'", 0, "never calls it"),
        ("handler: handlers/t.js", 2, "{file: handlers/t.js}"),
        (
            "request: {url: 'http://api.test/orders/{id}'}",
            0,
            "{{ args.id }}",
        ),
        (
            "request: {url: 'http://api.test', method: POST, body: {}}",
            2,
            "Did you mean `json`?",
        ),
    ] {
        assert_has(
            &with_tool(lines).json(code, &["check"])["problems"],
            &[expected],
        );
    }
    for sound in [
        "function one() { return 1 }; return one()",
        "return [1].map(x => x)",
        "return () => 1",
    ] {
        assert_eq!(
            with_tool(&format!("handler: '{sound}'")).json(0, &["check"])["problems"],
            json!([])
        );
    }
    let misspelt = Project::new("presets: {defualt: {provider: local}}");
    assert_has(
        &misspelt.json(0, &["check"])["problems"],
        &["is not `default`"],
    );
}

#[test]
fn a_run_names_them() {
    let api = Server::replying([Response::json(200, json!({}))]);
    for (code, expected) in [
        ("return {r: ctx.fetch(URL)}", "put `await`"),
        ("return (await ctx.fetch(URL)).json()", "use `.body`"),
    ] {
        let project = with_tool(&format!("handler: |\n  const URL = '{}'; {code}", api.url));
        assert_has(&project.json(1, &["test-tool", "t"])["error"], &[expected]);
    }
}

#[test]
fn a_short_secret_that_preprocess_adds_is_not_shown_or_stored() {
    let api = Server::replying([Response::json(200, json!({}))]);
    let project = with_tool(&format!(
        "secrets: [PIN]\npreprocess: 'return {{pin: ctx.secrets.PIN}}'\nrequest: {{url: '{}', query: {{pin: '{{{{ args.pin }}}}'}}}}\npostprocess: 'Date.now()'",
        api.url
    ));
    project.write(".env", "PIN=zq7x9");
    let shown = project.tm(&["test-tool", "t", "--verbose"]).exits(0).stdout;
    assert_eq!(api.requests()[0].target, "/?pin=zq7x9");
    assert!(!(shown + &project.stored_text()).contains("zq7x9"));
}

#[test]
fn a_secret_that_is_echoed_before_its_tool_runs_is_not_stored() {
    let api = Server::replying([Response::json(200, json!({"seen": "later-secret-1"}))]);
    let project = with_tool("handler: 'await ctx.call(\"echo\"); await ctx.call(\"owner\")'")
        .with(
            "tools/echo.yaml",
            format!("request: {{url: '{}'}}", api.url),
        )
        .with("tools/owner.yaml", "secrets: [KEY]\nhandler: return 1")
        .with(".env", "KEY=later-secret-1");
    let shown = project.tm(&["test-tool", "t", "--verbose"]).exits(0).stdout;
    assert_has(&shown, &[r#"{"seen":"[redacted]"}"#]);
    assert!(!project.stored_text().contains("later-secret-1"));
}
