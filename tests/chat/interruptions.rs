//! What is seen while a run is under way, and what a signal leaves of it.

use std::fs::File;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use toolmill_testkit::model::{self, calls, says};
use toolmill_testkit::{Project, Response, Server, assert_has, wait_until};

use crate::support::*;

/// `tm` with an open stdin, writing to the files `stdout` and `stderr`.
struct Running(Child);

impl Running {
    fn start(project: &Project, args: &[&str]) -> Self {
        let file = |name| File::create(project.path(name)).unwrap();
        let mut command = project.command(args);
        command
            .stdin(Stdio::piped())
            .stdout(file("stdout"))
            .stderr(file("stderr"));
        Self(command.spawn().unwrap())
    }

    fn type_in(&mut self, lines: &str) {
        self.0
            .stdin
            .as_mut()
            .unwrap()
            .write_all(lines.as_bytes())
            .unwrap();
    }

    /// The exit code after the signal.
    fn end_by(&mut self, signal: &str) -> Option<i32> {
        let kill = format!("kill -{signal} {}", self.0.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
        wait_until("tm ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn wait_for(project: &Project, file: &str, text: &str) {
    wait_until(&format!("{file} has {text}"), || {
        String::from_utf8_lossy(&std::fs::read(project.path(file)).unwrap()).contains(text)
    });
}

/// A stream that reports 7 tokens, says "Once upon" and never ends.
fn endless() -> Response {
    let counted = json!({"choices": [], "usage": {"prompt_tokens": 6, "completion_tokens": 1}});
    stream(&[counted, delta("Once "), delta("upon")]).then_stall()
}

#[test]
fn text_shows_before_the_stream_ends_and_a_signal_keeps_it_and_its_tokens() {
    // Under nohup, tm would inherit that hangups are ignored. A handler here gives it the default.
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _hangups = runtime.block_on(async { signal(SignalKind::hangup()).unwrap() });
    for signal in ["INT", "TERM", "HUP"] {
        let model = Server::replying([echo_call(), endless()]);
        let project = workspace_with(&model::settings(&model).replace(", stream: false", ""));
        let mut tm = Running::start(&project, &["test-chat", "clerk", "Hi"]);
        wait_for(&project, "stdout", "Once upon");
        assert_eq!(model.requests()[0].json()["stream"], true);
        assert_eq!(tm.end_by(signal), Some(1));
        assert_has(
            &project.read("stderr"),
            &["cancelled", "22 tokens", "debugId"],
        );
        let trace = last_trace(&project, "clerk");
        assert_eq!(trace["runStatus"], "cancelled");
        assert_eq!(trace["turns"][1]["text"], "Once upon");
        assert_eq!(usage(&project, "agent")[0]["usage"]["total_tokens"], 22);
    }
}

/// `clerk` calls `echo`, which ends, and `get`, which never does.
fn stuck_in_a_tool() -> (Project, Server) {
    let api = Server::replying([Response::new(200, "").then_stall()]);
    let (project, _model) = setup([calls(&[
        ("echo", json!({"word": "hi"})),
        ("get", json!({"id": "a"})),
    ])]);
    (project.with("tools/get.yaml", api_tool(&api, "GET")), api)
}

#[test]
fn a_call_shows_as_it_starts_and_ctrl_c_keeps_its_request() {
    let (project, api) = stuck_in_a_tool();
    let mut tm = Running::start(&project, &["test-chat", "clerk", "Hi"]);
    wait_for(&project, "stderr", r#"→ get {"id":"a"}"#);
    wait_for(&project, "stderr", "✓ echo");
    wait_until("the API is called", || !api.requests().is_empty());
    assert_eq!(tm.end_by("INT"), Some(1));
    let trace = last_trace(&project, "clerk");
    assert_eq!(
        column(&trace["toolCalls"], "status"),
        json!(["success", "cancelled"])
    );
    assert_eq!(
        column(&trace["history"], "role"),
        json!(["user", "assistant", "tool"])
    );
    assert_eq!(trace["usage"]["total_tokens"], 15);
    assert_has(
        &view(&project, &trace),
        &["cancelled", &format!("GET {}/a", api.url)],
    );
}

#[test]
fn ctrl_c_reaches_a_nested_run_and_json_is_still_printed() {
    let (project, api) = stuck_in_a_tool();
    project.write(
        "agents/boss.md",
        handler("return ctx.agent('clerk', input)"),
    );
    let mut tm = Running::start(&project, &["test-chat", "boss", "Hi", "--json"]);
    wait_until("the API is called", || !api.requests().is_empty());
    assert_eq!(tm.end_by("INT"), Some(1));
    let reply = serde_json::from_str(&project.read("stdout")).unwrap();
    let outer = trace(&project, &reply);
    assert_eq!(reply["usage"]["total_tokens"], 15);
    assert_eq!(
        trace(&project, &outer["nestedRuns"][0])["runStatus"],
        "cancelled"
    );
}

#[test]
fn kill_9_loses_the_trace_but_not_the_calls_that_were_booked() {
    let (project, api) = stuck_in_a_tool();
    let mut tm = Running::start(&project, &["test-chat", "clerk", "Hi"]);
    wait_until("the API is called", || !api.requests().is_empty());
    assert_eq!(tm.end_by("KILL"), None);
    assert_eq!(project.json(0, &["runs"])["count"], 0);
    assert_eq!(usage(&project, "agent")[0]["usage"]["total_tokens"], 15);
}

#[test]
fn a_signal_ends_a_piped_chat_before_its_next_line() {
    let (project, model) = setup([endless(), says("A2")]);
    let mut tm = Running::start(&project, &["test-chat", "clerk"]);
    tm.type_in("Q1\nQ2\n");
    wait_for(&project, "stdout", "Once upon");
    assert_eq!(tm.end_by("INT"), Some(1));
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_signal_ends_a_chat_that_waits_for_a_line() {
    for signal in ["INT", "TERM"] {
        let (project, _model) = setup([says("A1")]);
        let mut tm = Running::start(&project, &["test-chat", "clerk"]);
        tm.type_in("Q1\n");
        wait_for(&project, "stderr", "debugId");
        assert_eq!(tm.end_by(signal), Some(1));
    }
}

#[test]
fn a_chat_follows_edits_to_the_files() {
    let (project, model) = setup([says("A")]);
    let mut tm = Running::start(&project, &["test-chat", "clerk"]);
    tm.type_in("Q1\n");
    wait_for(&project, "stderr", "debugId");
    project.write("agents/clerk.md", "Be brief.");
    tm.type_in("Q2\n/exit\n");
    assert!(tm.0.wait().unwrap().success());
    assert_eq!(
        column(&last_messages(&model), "content"),
        json!(["Be brief.", "Q1", "A", "Q2"])
    );
}

fn with_budget(model: &Server, tokens: u32) -> Project {
    workspace(
        model,
        &format!("budgets: [{{scope: workspace, period: day, tokens: {tokens}}}]"),
    )
}

#[test]
fn a_call_cancelled_in_its_reasoning_or_in_a_tool_call_counts_against_the_budget() {
    let words = "many words ".repeat(300);
    let call = json!([{"index": 0, "id": "c", "function": {"name": "echo", "arguments": words}}]);
    for written in [
        json!({"reasoning_content": words}),
        json!({"tool_calls": call}),
    ] {
        let event = json!({"choices": [{"index": 0, "delta": written}]});
        let model = Server::replying([stream(&[event, delta("Seen")]).then_stall()]);
        let project = with_budget(&model, 500);
        let mut tm = Running::start(&project, &["test-chat", "clerk", "Hi"]);
        wait_for(&project, "stdout", "Seen");
        assert_eq!(tm.end_by("INT"), Some(1));
        assert_has(&ask(&project, 1)["error"], &["is spent"]);
    }
}

#[test]
fn a_call_cancelled_before_any_reply_counts_its_prompt() {
    let model = Server::replying([Response::new(200, "").then_stall()]);
    let project = with_budget(&model, 5);
    let mut tm = Running::start(&project, &["test-chat", "clerk", "Hi"]);
    wait_until("the model is called", || !model.requests().is_empty());
    assert_eq!(tm.end_by("TERM"), Some(1));
    assert_has(&ask(&project, 1)["error"], &["is spent"]);
}

#[test]
fn the_call_of_a_killed_process_counts_as_its_estimate() {
    let model = Server::replying([endless()]);
    let project = with_budget(&model, 500);
    let mut tm = Running::start(&project, &["test-chat", "clerk", "Hi"]);
    wait_for(&project, "stdout", "Once upon");
    assert_eq!(tm.end_by("KILL"), None);
    let lapsed = database(&project).execute("UPDATE reservations SET expires_at = 0", []);
    assert_eq!(lapsed, Ok(3));
    assert_has(&ask(&project, 1)["error"], &["is spent"]);
}

#[cfg(target_os = "linux")]
#[test]
fn under_nohup_a_hangup_ends_nothing() {
    let (project, _model) = setup([says("A1"), says("A2")]);
    let mut command = Command::new("/usr/bin/nohup");
    command
        .args([env!("CARGO_BIN_EXE_tm"), "test-chat", "clerk"])
        .current_dir(project.root())
        .env_clear();
    let file = |name| File::create(project.path(name)).unwrap();
    command
        .stdin(Stdio::piped())
        .stdout(file("stdout"))
        .stderr(file("stderr"));
    let mut tm = Running(command.spawn().unwrap());
    tm.type_in("Q1\n");
    wait_for(&project, "stderr", "debugId");
    assert!(toolmill_testkit::signal("HUP", &tm.0.id().to_string()));
    tm.type_in("Q2\n/exit\n");
    assert!(tm.0.wait().unwrap().success());
    assert_eq!(project.read("stdout"), "A1\nA2\n");
}

#[test]
fn a_run_cancelled_in_its_first_call_does_not_say_that_its_model_has_no_price() {
    let model = Server::replying([Response::new(200, "").then_stall()]);
    let project = workspace(&model, "prices: {small-1: {input: 1, output: 2}}\n");
    let mut tm = Running::start(&project, &["test-chat", "clerk", "Hi"]);
    wait_until("the model is called", || !model.requests().is_empty());
    assert_eq!(tm.end_by("INT"), Some(1));
    let shown = view(&project, &last_trace(&project, "clerk"));
    assert!(
        shown.contains("estimate") && !shown.contains("no price"),
        "{shown}"
    );
}
