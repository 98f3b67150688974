//! What write.py put in the store.

use serde_json::{Value, json};
use toolmill_testkit::{Project, Served, assert_has};

/// What reads comes before what writes.
pub fn assert_all(project: Project, known: &Value) {
    let id = |name: &str| known[name].as_str().unwrap();
    agents(&project);
    runs(&project, id("toolRun"), id("failedRun"), id("nestedRun"));
    ledger(&project);
    team(&project, id("session"));
    approvals(&project, id("proposal"));
    let served = Served::start(project);
    server(&served, id("token"), id("revokedToken"), id("cookie"));
    chat(&served.project, id("chat"));
}

/// Later releases may add fields.
#[track_caller]
fn assert_holds(actual: &Value, expected: Value) {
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

fn tm(project: &Project, line: &str) -> Value {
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

fn runs(project: &Project, tool: &str, failed: &str, nested: &str) {
    let all = tm(project, "runs -n 100");
    let listed = all["runs"].as_array().unwrap().iter();
    assert_eq!(
        listed.filter(|run| run["status"] != "interrupted").count(),
        26
    );
    for run in all["runs"].as_array().unwrap() {
        let trace = project.json(0, &["inspect", run["debugId"].as_str().unwrap()]);
        assert_holds(
            &trace,
            json!({"name": run["name"], "runStatus": run["status"]}),
        );
    }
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

fn ledger(project: &Project) {
    assert_holds(
        &tm(project, "usage --by user")["rows"],
        json!([
            {"key": "", "calls": 17},
            {"key": "42", "runs": 1, "usage": {"total_tokens": 240}, "cost": 0.0008},
            {"key": "7", "runs": 2, "usage": {"total_tokens": 360}, "cost": 0.0012},
        ]),
    );
    assert_holds(
        &tm(project, "usage --by day")["rows"],
        json!([{"calls": 22, "usage": {"prompt_tokens": 2200, "completion_tokens": 440}}]),
    );
}

fn team(project: &Project, session: &str) {
    assert_holds(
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
    assert_holds(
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
    assert_holds(
        &tm(project, "approvals list --all")["approvals"],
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

fn server(served: &Served, token: &str, revoked: &str, cookie: &str) {
    let stranger = served.stranger();
    let admin = stranger.with_token(token);
    let get = |path: &str| admin.ok(&format!("GET /api/v1/{path}"), &Value::Null);
    stranger.with_token(revoked).get("/api/v1/me").is(401);
    let cookie = format!("tm_session_{}={cookie}", served.address.port());
    stranger.with("cookie", &cookie).get("/api/v1/me").is(200);
    let mut results = get("test-results");
    results["reports"].as_array_mut().unwrap().truncate(2);
    assert_holds(
        &results,
        json!({"reports": [{"passed": 1}, {"passed": 10, "failed": 0}], "cases": [{"name": "remembers"}]}),
    );
    // Only the store has this agent's file.
    admin.ok("POST /api/v1/revisions/rollback", &json!({"to": "2"}));
    assert_eq!(
        get("agents/extra")["agent"]["customSystemPrompt"],
        "Only in the second revision."
    );
}
