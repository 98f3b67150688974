use serde_json::json;
use toolmill_testkit::model::{self, calls, reply, says};
use toolmill_testkit::{Project, Response, Server, assert_has};

use crate::support::*;

const TOKEN: &str = "tok-5f2c9a71-billing";
const KEY: &str = "key-0123456789-model";

/// The key is read through `env`, so only its being a key makes it secret.
fn keyed(model: &Server) -> Project {
    let settings =
        model::settings(model).replace("retries: 0", "retries: 0, api_key: '{{ env.MODEL_KEY }}'");
    workspace_with(&settings).with(".env", format!("MODEL_KEY={KEY}\nAPI_TOKEN={TOKEN}\n"))
}

/// Runs `clerk` in both views, and returns what the first printed on stdout.
#[track_caller]
fn run_without_leaks(project: &Project, model: &Server, message: &str, code: i32) -> String {
    let shown = project.tm(&["test-chat", "clerk", message]).exits(code);
    let as_json = project.json(code, &["test-chat", "clerk", message]);
    let mut texts = vec![
        shown.stdout.clone(),
        shown.stderr,
        as_json.to_string(),
        project.stored_text(),
    ];
    texts.extend(model.requests().iter().map(|request| request.text()));
    for text in texts {
        assert!(!text.contains(TOKEN) && !text.contains(KEY), "{text}");
    }
    shown.stdout
}

#[test]
fn a_secret_in_a_result_an_error_or_the_message_reaches_nothing() {
    let api = Server::start(|request| {
        let status = if request.target.starts_with("/bad") {
            400
        } else {
            200
        };
        Response::json(status, json!({"seen": request.target}))
    });
    let turn = calls(&["good", "bad"].map(|id| ("get", json!({"id": id}))));
    let model = Server::replying([turn.clone(), says("Done."), turn, says("Done.")]);
    let tool =
        api_tool(&api, "GET").replace("method:", "query: {t: '{{ secrets.API_TOKEN }}'}, method:");
    let project = keyed(&model).with("tools/get.yaml", tool);
    run_without_leaks(&project, &model, &format!("Use {TOKEN} and {KEY}"), 0);
    assert_has(&api.requests()[0].target, &[TOKEN]);
    let messages = last_messages(&model);
    assert_eq!(messages[1]["content"], "Use [redacted] and [redacted]");
    assert_has(&messages[3]["content"], &["/good?t=[redacted]"]);
    assert_has(&messages[4]["content"], &["/bad?t=[redacted]"]);
}

#[test]
fn a_secret_split_across_chunks_is_hidden_and_a_false_start_is_not() {
    let pieces = ["It is ", &KEY[..3], &KEY[3..11], &KEY[11..], ", not key-01"];
    let events: Vec<_> = pieces
        .map(delta)
        .into_iter()
        .chain([ending("stop")])
        .collect();
    let model = Server::replying([stream(&events)]);
    let stdout = run_without_leaks(&keyed(&model), &model, "Hi", 0);
    assert_eq!(stdout, "It is [redacted], not key-01\n");
}

#[test]
fn a_key_that_a_model_echoes_is_not_sent_back() {
    let function = json!({"name": "echo", "arguments": json!({"word": KEY}).to_string()});
    let turn = json!({"content": KEY, "reasoning_content": KEY, "tool_calls": [{"id": "c", "function": function}]});
    let model = Server::replying([reply(turn, "tool_calls"), says("Done.")]);
    assert_eq!(
        run_without_leaks(&keyed(&model), &model, "Hi", 0),
        "[redacted]\nDone.\n"
    );
}

#[test]
fn a_rejected_key_is_named_and_not_quoted() {
    let rejection = json!({"error": {"message": format!("Incorrect key {KEY}")}});
    let model = Server::replying([Response::json(401, rejection)]);
    let project = keyed(&model);
    run_without_leaks(&project, &model, "Hi", 1);
    assert_has(
        &ask(&project, 1)["error"],
        &["rejected the key", "Set MODEL_KEY", "[redacted]"],
    );
}

#[test]
fn a_handler_neither_stores_nor_forwards_its_key() {
    let model = Server::replying([says("Seen")]);
    let code = "ctx.log(input); return `${await ctx.ask(input)}: ${input}`";
    let project = keyed(&model).with("agents/clerk.md", handler(code));
    assert_eq!(
        run_without_leaks(&project, &model, KEY, 0),
        "Seen: [redacted]\n"
    );
}

#[test]
fn a_user_is_one_segment_of_a_providers_url_and_never_its_host() {
    let model = Server::replying([says("Hello")]);
    let ask_at = |base_url: &str, user: &str, code| {
        let settings = model::settings(&model).replace(&format!("{}/v1", model.url), base_url);
        let project = workspace_with(&settings).with(".env", "PREFIX=api/v1\nSCHEME=http");
        project.json(code, &["test-chat", "clerk", "Hi", "--user", user])
    };
    let chosen = format!("{{{{ env.SCHEME }}}}://{{{{ user.id }}}}:{}/v1", model.port);
    assert_has(
        &ask_at(&chosen, "127.0.0.1", 2)["error"],
        &["in the host of its `base_url`"],
    );
    assert!(model.requests().is_empty());
    ask_at(
        &(model.url.clone() + "/{{ user.id }}/{{ env.PREFIX }}"),
        "../a",
        0,
    );
    assert_eq!(
        model.requests()[0].target,
        "/..%2Fa/api/v1/chat/completions"
    );
}

#[test]
fn check_finds_a_user_in_a_host_that_gets_credentials() {
    let entries = [
        "providers: {p: {kind: openai-chat, base_url: 'URL'}}",
        "providers: {codex: {base_url: 'URL'}}",
        "mcp_servers: {s: {url: 'URL'}}",
    ];
    for entry in entries {
        let check = |url, code| {
            let project =
                Project::new(&entry.replace("URL", url)).with(".env", "BASE=http://127.0.0.1/v1/");
            project.json(code, &["check"])
        };
        for url in [
            "http://{{ user.id }}.localhost/v1",
            "http://127.0.0.1{{ user.id }}",
            "{{ user.id }}",
        ] {
            assert_has(&check(url, 2), &["`user.id` is in the host"]);
        }
        for url in [
            "http://127.0.0.1/{{ user.id }}",
            "http://127.0.0.1?u={{ user.id }}",
            "{{ env.BASE }}{{ user.id }}",
        ] {
            check(url, 0);
        }
    }
}

#[test]
fn a_providers_url_that_is_a_secret_is_not_named_in_an_error() {
    let model = Server::replying([Response::new(200, "").then_stall()]);
    let url = format!("{}/v1", model.url);
    let settings = model::settings(&model)
        .replace(&url, "{{ secrets.GATEWAY }}")
        .replace("retries: 0", "retries: 0, timeout: 50ms");
    let project = workspace_with(&settings).with(".env", format!("GATEWAY={url}"));
    let reply = ask(&project, 1);
    assert_has(&reply["error"], &["[redacted]"]);
    for text in [reply.to_string(), project.stored_text()] {
        assert!(!text.contains(&model.url), "{text}");
    }
}

#[test]
fn a_credential_among_a_providers_headers_is_a_secret() {
    let model = Server::replying([says(KEY)]);
    let headers = "retries: 0, headers: {Authorization: 'Token {{ env.MODEL_KEY }}'}";
    let project = keyed(&model).with(
        "tm.yaml",
        model::settings(&model).replace("retries: 0", headers),
    );
    assert_eq!(run_without_leaks(&project, &model, "Hi", 0), "[redacted]\n");
}

#[test]
fn a_secret_that_a_run_learns_late_is_taken_out_of_its_whole_trace() {
    let api = ok_api();
    let function = json!({"name": "get", "arguments": r#"{"id": "1"}"#});
    let turn =
        json!({"reasoning_content": TOKEN, "tool_calls": [{"id": "c", "function": function}]});
    let model = Server::replying([reply(turn, "tool_calls"), says("Done.")]);
    let header = format!("headers: {{Authorization: Bearer {TOKEN}}}, method:");
    let project = workspace(&model, "")
        .with("agents/clerk.md", agent("tools: [get]") + " " + TOKEN)
        .with(
            "tools/get.yaml",
            api_tool(&api, "GET").replace("method:", &header),
        );
    let trace = trace(&project, &ask(&project, 0));
    assert_has(&trace["systemPrompt"], &["clerk. [redacted]"]);
    assert!(!trace.to_string().contains(TOKEN), "{trace:#}");
}
