//! Models that stop, fail or want a key.

use serde_json::{Value, json};
use toolmill_testkit::model::{self, reply, says};
use toolmill_testkit::{Project, Response, Server, assert_has};

use crate::support::*;

fn retrying(model: &Server) -> Project {
    workspace_with(&model::settings(model).replace("retries: 0", "retries: 2"))
}

/// `default` is small-1 and falls back to `spare`, which is spare-1 and falls back to `default`.
fn with_fallback(model: &Server) -> Project {
    let settings = model::settings(model).replace("stream: false", "fallback: spare");
    workspace_with(&(settings + "  spare: {provider: mock, model: spare-1, fallback: default}\n"))
}

fn models_asked(model: &Server) -> Value {
    model
        .requests()
        .iter()
        .map(|it| it.json()["model"].take())
        .collect()
}

fn send_call() -> Value {
    json!({"index": 0, "id": "c0", "function": {"name": "send", "arguments": r#"{"id":"a"}"#}})
}

#[test]
fn a_cut_off_a_refusal_and_a_safety_stop_are_no_answers() {
    let api = ok_api();
    for (message, reason, stop, said) in [
        (
            json!({"content": "Half a", "tool_calls": [send_call()]}),
            "length",
            "length",
            "cut off",
        ),
        (
            json!({"refusal": "I cannot."}),
            "stop",
            "refusal",
            "refused",
        ),
        (
            json!({"content": ""}),
            "content_filter",
            "safety",
            "safety filter",
        ),
    ] {
        let model = Server::replying([reply(message, reason)]);
        let project = with_fallback(&model).with("tools/send.yaml", api_tool(&api, "POST"));
        let reply = ask(&project, 1);
        assert_has(&reply["error"], &[said]);
        assert_eq!(
            [&reply["stop"], &reply["answer"]],
            [&json!(stop), &Value::Null]
        );
        assert_eq!(reply["usage"]["total_tokens"], 15);
        assert_eq!(model.requests().len(), 1);
    }
    assert!(api.requests().is_empty());
}

#[test]
fn retries_are_bounded_and_in_the_trace() {
    let limited = Response::new(429, "slow down").header("retry-after", "0");
    let model = Server::replying([limited, outage(), says("Hello."), outage()]);
    let project = retrying(&model);
    let reply = ask(&project, 0);
    let notes = ["retry 1 of 2 after HTTP 429", "retry 2 of 2 after HTTP 503"];
    assert_has(&trace(&project, &reply)["turns"][0]["notes"], &notes);
    assert_has(&view(&project, &reply), &notes);
    assert_has(
        &ask(&project, 1)["error"],
        &["after 3 attempts", "fallback"],
    );
    assert_eq!(model.requests().len(), 6);
}

#[test]
fn a_broken_stream_never_runs_a_tool_twice() {
    let api = ok_api();
    let call = json!({"choices": [{"index": 0, "delta": {"tool_calls": [send_call()]}}]});
    let (broken, whole) = (
        stream(std::slice::from_ref(&call)),
        stream(&[call, ending("tool_calls")]),
    );
    let model = Server::replying([broken.clone(), whole, broken, says("Sent.")]);
    let project = retrying(&model).with("tools/send.yaml", api_tool(&api, "POST"));
    assert_eq!(ask(&project, 0)["answer"], "Sent.");
    assert_eq!((model.requests().len(), api.requests().len()), (4, 1));
}

#[test]
fn a_stream_that_fails_after_text_fails_the_run() {
    let error = json!({"error": {"type": "server_error", "message": "melted"}});
    for (events, said) in [
        (vec![delta("Half")], "before its reply was complete"),
        (vec![delta("Half"), error], "melted"),
    ] {
        let model = Server::replying([stream(&events)]);
        let shown = retrying(&model).tm(&["test-chat", "clerk", "Hi"]).exits(1);
        assert_eq!(shown.stdout, "Half\n");
        assert_has(&shown.stderr, &[said, "budgets count an estimate"]);
        assert_eq!(model.requests().len(), 1);
    }
}

#[test]
fn a_fallback_takes_over_one_call_with_the_history_so_far() {
    let quota = Response::json(429, json!({"error": {"code": "insufficient_quota"}}));
    for failure in [outage(), quota, stream(&[delta("Half")])] {
        let model = Server::replying([echo_call(), failure, says("Done.")]);
        let project = with_fallback(&model);
        let shown = project.tm(&["test-chat", "clerk", "Hi", "--json"]).exits(0);
        assert_has(&shown.stderr, &["Falling back to the preset 'spare'"]);
        let reply = shown.json();
        assert_eq!([&reply["model"], &reply["answer"]], ["spare-1", "Done."]);
        assert_eq!(column(&reply["toolCalls"], "tool"), json!(["echo"]));
        assert_eq!(
            column(&last_messages(&model), "role"),
            json!(["system", "user", "assistant", "tool"])
        );
        assert_eq!(
            column(&trace(&project, &reply)["turns"], "model"),
            json!(["small-1", "small-1", "spare-1"])
        );
    }
}

#[test]
fn each_call_starts_again_at_the_first_preset() {
    let model = Server::replying([outage(), echo_call(), says("Done.")]);
    assert_eq!(ask(&with_fallback(&model), 0)["model"], "small-1");
    assert_eq!(
        models_asked(&model),
        json!(["small-1", "spare-1", "small-1"])
    );
}

#[test]
fn a_loop_of_fallbacks_tries_each_preset_once() {
    let model = Server::replying([outage()]);
    assert_has(
        &ask(&with_fallback(&model), 1)["error"],
        &["The fallback 'spare' failed too"],
    );
    assert_eq!(models_asked(&model), json!(["small-1", "spare-1"]));
}

#[test]
fn a_bad_key_or_a_refused_request_does_not_fall_back() {
    for status in [400, 401, 403, 404] {
        let model = Server::replying([Response::new(status, "no")]);
        assert_has(
            &ask(&with_fallback(&model), 1)["error"],
            &[&format!("HTTP {status}")],
        );
        assert_eq!(models_asked(&model), json!(["small-1"]));
    }
}

#[test]
fn a_built_in_provider_names_its_key_when_missing_and_when_rejected() {
    for provider in ["openai", "anthropic", "gemini", "openrouter"] {
        let variable = format!("{}_API_KEY", provider.to_uppercase());
        let model = Server::replying([Response::new(401, "no")]);
        let project = workspace_with(&format!(
            "providers:\n  {provider}: {{base_url: '{}'}}\npresets:\n  default: {{provider: {provider}, model: m}}",
            model.url
        ));
        assert_has(&ask(&project, 2)["error"], &[&variable, "not set"]);
        assert!(model.requests().is_empty());
        project.write(".env", format!("{variable}=wrong-key-123"));
        assert_has(&ask(&project, 1)["error"], &[&variable, "rejected"]);
        assert_eq!(model.requests().len(), 1);
    }
}

#[test]
fn an_account_needs_and_sends_only_its_own_key() {
    let model = Server::replying([says("Hello."), Response::new(401, "no")]);
    let keys = "api_key: '{{ secrets.MAIN_KEY }}', headers: {X-Project: '{{ env.PROJECT }}'}, accounts: {team: {api_key: '{{ secrets.TEAM_KEY }}'}}";
    let project = workspace_with(&model::settings(&model).replace("retries: 0", keys))
        .with(".env", "TEAM_KEY=team-key-456\nPROJECT=p1")
        .with("agents/team.md", agent("account: team"))
        .with("agents/lost.md", agent("account: other"));
    project.json(0, &["test-chat", "team", "Hi"]);
    let request = &model.requests()[0];
    assert_eq!(request.header("authorization"), Some("Bearer team-key-456"));
    assert_eq!(request.header("x-project"), Some("p1"));
    assert_has(
        &project.json(1, &["test-chat", "team", "Hi"])["error"],
        &["TEAM_KEY"],
    );
    assert_has(&ask(&project, 2)["error"], &["MAIN_KEY"]);
    assert_has(
        &project.json(2, &["test-chat", "lost", "Hi"])["error"],
        &["no account 'other'", "team"],
    );
}
