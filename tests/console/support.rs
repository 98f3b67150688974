use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};
use toolmill_testkit::{Answer, Client, Project, Response, Served, Server, model};

pub const NOTHING: &Value = &Value::Null;

/// The model echoes, and never ends its answer to `hang`, which is also what
/// `look and hang` gets from its tool. `more` is added to tm.yaml.
pub fn serve(more: &str) -> (Served, Server) {
    let server = Server::start(|request| {
        let body = request.json();
        let last = body["messages"].as_array().unwrap().last().unwrap();
        match last["content"].as_str().unwrap() {
            "hang" | r#"{"text":"hang"}"# => Response::new(200, "{").then_stall(),
            "look and hang" => model::calls(&[("echo", json!({"text": "hang"}))]),
            "look" => model::calls(&[("echo", json!({"text": "looked"}))]),
            text => model::says(&format!("You said {text}")),
        }
    });
    let echo = "description: Echo\neffect: read\nparameters: {properties: {text: {type: string}}}\nhandler: 'return args'";
    let cases = "cases: [{name: passes, tool: echo, expect: {error: false}}, {name: misses, tool: echo, expect: {result: {text: x}}}]";
    let project = Project::new(&(model::settings(&server) + more))
        .with("tools/echo.yaml", echo)
        .with("tests/echo.yaml", cases)
        .with(
            "agents/clerk.md",
            "---\ntools: [echo]\n---\nYou are the clerk.",
        );
    (Served::start(project), server)
}

pub fn publish(served: &Served, path: &str, text: &str) {
    served.project.write(path, text);
    served.project.json(0, &["sync"]);
}

/// What one of the console's own pages sends.
pub fn own_page(served: &Served) -> Client {
    served.stranger().with("origin", &served.url)
}

pub fn sign_in(client: &Client, proof: Value) -> Answer {
    client.ask("POST /console/sign-in", &proof)
}

/// `name=value`.
pub fn cookie(answer: &Answer) -> &str {
    let set = answer.header("set-cookie").unwrap();
    set.split(';').next().unwrap()
}

/// Signed in with `token`. It sends the cookie, and no Origin.
pub fn browser(served: &Served, token: &str) -> Client {
    let answer = sign_in(&own_page(served), json!({"token": token})).is(200);
    served.stranger().with("cookie", cookie(&answer))
}

/// A client that sends one submission, under a key of its own.
pub fn submitting(client: &Client) -> Client {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let key = format!("{:016}", COUNT.fetch_add(1, Ordering::Relaxed));
    client.clone().with("idempotency-key", &key)
}

pub fn token(served: &Served, role: &str) -> String {
    served.new_token(json!({"name": role, "role": role}))
}

/// The id of a running session of the clerk.
pub fn session(served: &Served) -> String {
    let asked = (served.admin).ok("POST /api/v1/sessions", &json!({"agentId": "clerk"}));
    let id = asked["sessionId"].as_str().unwrap().to_owned();
    let decision = format!("POST /api/v1/approvals/{id}/decision");
    served.admin.ok(&decision, &json!({"approve": true}));
    (served.admin).ok(
        &format!("GET /api/v1/sessions/{id}?waitSeconds=120"),
        NOTHING,
    );
    id
}
