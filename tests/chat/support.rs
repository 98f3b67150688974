use std::sync::{Condvar, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
pub use toolmill_testkit::column;
use toolmill_testkit::{Output, Project, Response, Server, model};

pub const ECHO: &str = "description: Repeat a word
effect: read
parameters: {properties: {word: {type: string}}, required: [word]}
handler: 'return {echo: args.word}'";

/// The agent `clerk`, which has every tool, and the tool `echo`.
pub fn workspace_with(settings: &str) -> Project {
    Project::new(settings)
        .with("agents/clerk.md", agent("name: The Clerk\ntools: ['*']"))
        .with("tools/echo.yaml", ECHO)
}

/// `more` is appended to tm.yaml, after the default preset.
pub fn workspace(model: &Server, more: &str) -> Project {
    workspace_with(&(model::settings(model) + more))
}

pub fn setup(replies: impl Into<Vec<Response>>) -> (Project, Server) {
    let model = Server::replying(replies);
    (workspace(&model, ""), model)
}

pub fn agent(front_matter: &str) -> String {
    format!("---\n{front_matter}\n---\nYou are the clerk.")
}

pub fn handler(code: &str) -> String {
    agent(&format!("tools: ['*']\nhandler: {}", json!(code)))
}

/// A tool that sends `method` to the path `/{id}` of `api`.
pub fn api_tool(api: &Server, method: &str) -> String {
    let url = format!("{}/{{{{ args.id }}}}", api.url);
    format!(
        "description: Use the API\nparameters: {{properties: {{id: {{type: string}}}}, required: [id]}}\nrequest: {{method: {method}, url: '{url}'}}\n"
    )
}

pub fn ok_api() -> Server {
    Server::replying([Response::json(200, json!({"ok": true}))])
}

pub fn echo_call() -> Response {
    model::calls(&[("echo", json!({"word": "hi"}))])
}

pub fn outage() -> Response {
    Response::json(503, json!({"error": {"message": "down"}})).header("retry-after", "0")
}

/// The reply of `clerk` to "Hi".
#[track_caller]
pub fn ask(project: &Project, code: i32) -> Value {
    project.json(code, &["test-chat", "clerk", "Hi"])
}

/// A chat with `clerk` over a pipe.
pub fn chat(project: &Project, lines: &str) -> Output {
    Output::of(&mut project.command(&["test-chat", "clerk"]), lines)
}

/// The trace of anything that has a `debugId`.
#[track_caller]
pub fn trace(project: &Project, run: &Value) -> Value {
    project.json(0, &["inspect", run["debugId"].as_str().unwrap()])
}

#[track_caller]
pub fn view(project: &Project, run: &Value) -> String {
    let shown = project.tm(&["inspect", run["debugId"].as_str().unwrap()]);
    shown.exits(0).stdout
}

#[track_caller]
pub fn last_trace(project: &Project, agent: &str) -> Value {
    let runs = project.json(0, &["runs", "--agent", agent]);
    trace(project, &runs["runs"][0])
}

#[track_caller]
pub fn usage(project: &Project, by: &str) -> Value {
    project.json(0, &["usage", "--by", by])["rows"].take()
}

/// The messages of the model's latest request.
pub fn last_messages(model: &Server) -> Value {
    model.requests().last().unwrap().json()["messages"].take()
}

pub fn database(project: &Project) -> rusqlite::Connection {
    rusqlite::Connection::open(project.path(".tm/store.db")).unwrap()
}

/// An `openai-chat` event with more text.
pub fn delta(text: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {"content": text}}]})
}

/// The `openai-chat` event that ends a turn of 15 tokens.
pub fn ending(reason: &str) -> Value {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 5});
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage})
}

pub fn stream(events: &[Value]) -> Response {
    let body: String = events.iter().map(|it| format!("data: {it}\n\n")).collect();
    Response::new(200, body).header("content-type", "text/event-stream")
}

/// A barrier that gives up, so that requests which do not overlap fail a test and do not hang it.
#[derive(Default)]
pub struct Meeting {
    arrived: Mutex<usize>,
    changed: Condvar,
}

impl Meeting {
    pub fn wait_for(&self, count: usize) -> bool {
        let mut arrived = self.arrived.lock().unwrap();
        *arrived += 1;
        self.changed.notify_all();
        let patience = Duration::from_secs(120);
        let waited = (self.changed).wait_timeout_while(arrived, patience, |it| *it < count);
        !waited.unwrap().1.timed_out()
    }
}
