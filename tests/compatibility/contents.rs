//! What write.py has put in every store. Lists go on with what later fixtures added.

use serde_json::{Value, json};
use toolmill_testkit::{Project, Served, assert_has};

use crate::Totals;

/// What reads comes before what writes.
pub fn assert_all(project: Project, known: &Value, totals: &Totals) {
    let id = |name: &str| known[name].as_str().unwrap();
    agents(&project);
    every_run(&project, totals);
    runs(&project, id("toolRun"), id("failedRun"), id("nestedRun"));
    ledger(&project, totals);
    team(&project, id("session"));
    approvals(&project, id("proposal"));
    let served = Served::start(project);
    test_results(&served, totals);
    server(&served, id("token"), id("revokedToken"), id("cookie"));
    chat(&served.project, id("chat"));
}

/// Later releases may add fields.
#[track_caller]
pub fn assert_holds(actual: &Value, expected: Value) {
    fn holds(actual: &Value, expected: &Value) -> bool {
        match (actual, expected) {
            (Value::Object(actual), Value::Object(fields)) => (fields.iter())
                .all(|(name, it)| actual.get(name).is_some_and(|actual| holds(actual, it))),
            (Value::Array(actual), Value::Array(items)) => {
                actual.len() == items.len() && actual.iter().zip(items).all(|(a, b)| holds(a, b))
            }
            _ => actual == expected,
        }
    }
    assert!(
        holds(actual, &expected),
        "expected {expected} in {actual:#}"
    );
}

/// The list `actual` may have more items after these.
#[track_caller]
fn assert_starts(actual: &Value, expected: Value) {
    let count = expected.as_array().unwrap().len();
    let first = actual.as_array().unwrap().iter().take(count).cloned();
    assert_holds(&first.collect(), expected);
}

pub fn tm(project: &Project, line: &str) -> Value {
    project.json(0, &Vec::from_iter(line.split(' ')))
}

fn agents(project: &Project) {
    assert_holds(
        &tm(project, "agents show auditor")["agent"],
        json!({
            "name": "Auditor", "kind": "saved", "version": 2, "role": "qa",
            "customSystemPrompt": "Audit {{ twice }}, é.", "alwaysMemorize": true,
            "toolNames": ["getInvoice"], "skillIds": ["refunds"],
        }),
    );
    assert_holds(
        &tm(project, "agents show coder")["agent"],
        json!({"provider": "shell", "cliOptions": ["approved"], "envVars": {"MODE": "fast"}}),
    );
    assert_holds(
        &tm(project, "agents show draft")["agent"],
        json!({"kind": "sandbox", "modelPresetKey": "warm", "owner": "user"}),
    );
    assert_holds(
        &tm(project, "call list_presets search=warm")["presets"],
        json!([{"name": "Warm", "model": "small-2", "temperature": 0.5}]),
    );
    assert_holds(
        &tm(project, "agents history auditor")["versions"],
        json!([{"action": "created", "author": "user"}, {"action": "changed", "reason": "Why"}]),
    );
    assert_eq!(
        tm(project, "agents diff auditor")["changes"][0]["before"],
        "Audit."
    );
    assert_holds(
        &tm(project, "agents notes auditor")["notes"],
        json!([{"userId": "42", "text": "Likes tea"}]),
    );
}

fn every_run(project: &Project, totals: &Totals) {
    let all = tm(project, "runs -n 100");
    let listed = all["runs"].as_array().unwrap().iter();
    assert_eq!(
        listed.filter(|run| run["status"] != "interrupted").count(),
        totals.runs
    );
    for run in all["runs"].as_array().unwrap() {
        let trace = project.json(0, &["inspect", run["debugId"].as_str().unwrap()]);
        assert_holds(
            &trace,
            json!({"name": run["name"], "runStatus": run["status"]}),
        );
    }
}

fn runs(project: &Project, tool: &str, failed: &str, nested: &str) {
    let request = json!({"headers": {"X-Region": "eu", "Authorization": "Bearer [redacted]"}});
    assert_holds(
        &project.json(0, &["inspect", tool])["toolCalls"],
        json!([{
            "args": {"id": "inv-1"},
            "exchanges": [{"request": request, "response": {"status": 200}}],
            "result": {"id": "INV-1", "serial": 9_007_199_254_740_993_u64},
        }]),
    );
    assert_holds(
        &project.json(0, &["inspect", failed]),
        json!({"runStatus": "error", "toolCalls": [{"stage": "api_call"}]}),
    );
    assert_holds(
        &project.json(0, &["inspect", nested]),
        json!({"answer": "Routed. Noted: Hello", "nestedRuns": [{"name": "clerk", "cost": 0.0004}]}),
    );
}

fn ledger(project: &Project, totals: &Totals) {
    assert_starts(
        &tm(project, "usage --by user")["rows"],
        json!([
            {"key": "", "calls": totals.calls_without_user},
            {"key": "42", "runs": 1, "usage": {"total_tokens": 240}, "cost": 0.0008},
            {"key": "7", "runs": 2, "usage": {"total_tokens": 360}, "cost": 0.0012},
        ]),
    );
    let calls = totals.calls;
    assert_holds(
        &tm(project, "usage --by day")["rows"],
        json!([{"calls": calls, "usage": {"prompt_tokens": calls * 100, "completion_tokens": calls * 20}}]),
    );
}

fn team(project: &Project, session: &str) {
    assert_starts(
        &tm(project, "token list --all")["tokens"],
        json!([
            {"name": "admin", "role": "admin", "state": "active"},
            {"name": "old", "role": "member", "agent": "clerk", "state": "revoked"},
        ]),
    );
    assert_holds(
        &tm(project, "revisions")["revisions"],
        json!([
            {"number": 3, "isCurrent": true},
            {"reason": "Second", "changes": {"added": ["agents/extra.md"]}},
            {"reason": "First"},
        ]),
    );
    assert_starts(
        &tm(project, "logs --kind token")["events"],
        json!([{"action": "created", "actor": "user"}, {"action": "created"}, {"action": "revoked"}]),
    );
    let screen = project.json(0, &["sessions", "read", session]);
    assert_holds(&screen, json!({"agentId": "clerk", "author": "user"}));
    assert_has(&screen["output"], &["> Good morning\nNoted: Good morning"]);
}

fn chat(project: &Project, last: &str) {
    assert_holds(
        &project.json(0, &["inspect", last]),
        json!({"userId": "7", "answer": "Noted: Thanks", "history": [
            {"role": "user"}, {"toolCalls": [{"name": "getInvoice"}]}, {"role": "tool"},
            {"role": "assistant"}, {"content": "Thanks"}, {"content": "Noted: Thanks"},
        ]}),
    );
    // It reads the tapes of both messages.
    let saved = project.json(0, &["inspect", last, "--save-test"]);
    assert_holds(&saved, json!({"replays": true}));
}

fn approvals(project: &Project, proposal: &str) {
    let mut listed = tm(project, "approvals list --all")["approvals"].take();
    let is_of_no_run = |approval: &Value| approval["debugId"].is_null();
    listed.as_array_mut().unwrap().retain(is_of_no_run);
    assert_holds(
        &listed,
        json!([
            {"kind": "prompt", "state": "pending", "proposed": "Audit thrice."},
            {"kind": "launch", "state": "approved", "decidedBy": "user"},
            {"kind": "spawn", "state": "approved", "prompt": "Good morning"},
        ]),
    );
    assert_eq!(tm(project, "test-chat coder Hi")["answer"], "approved Hi");
    project.json(0, &["approvals", "approve", proposal]);
    tm(project, "agents rollback gone");
    for (key, prompt) in [("auditor", "Audit thrice."), ("gone", "Was here.")] {
        assert_holds(
            &project.json(0, &["agents", "show", key])["agent"],
            json!({"customSystemPrompt": prompt, "version": 3}),
        );
    }
}

fn test_results(served: &Served, totals: &Totals) {
    let results = served.admin.ok("GET /api/v1/test-results", &Value::Null);
    assert_holds(&results["cases"], json!([{"name": "remembers"}]));
    let newest = totals.reports.iter();
    let newest = newest.map(|passed| json!({"passed": passed, "failed": 0}));
    assert_starts(&results["reports"], newest.collect());
}

fn server(served: &Served, token: &str, revoked: &str, cookie: &str) {
    let stranger = served.stranger();
    let admin = stranger.with_token(token);
    let get = |path: &str| admin.ok(&format!("GET /api/v1/{path}"), &Value::Null);
    stranger.with_token(revoked).get("/api/v1/me").is(401);
    let cookie = format!("tm_session_{}={cookie}", served.address.port());
    stranger.with("cookie", &cookie).get("/api/v1/me").is(200);
    // Only the store has this agent's file.
    admin.ok("POST /api/v1/revisions/rollback", &json!({"to": "2"}));
    assert_eq!(
        get("agents/extra")["agent"]["customSystemPrompt"],
        "Only in the second revision."
    );
}
