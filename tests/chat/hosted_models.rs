//! What the hosted providers' models send, need and refuse.

use serde_json::{Value, json};
use toolmill_testkit::{Output, Project, Response, Server, assert_has, model};

use crate::support::*;

/// The clerk on a preset with these keys, at a provider of `kind`.
fn on(kind: &str, preset: &str, replies: impl Into<Vec<Response>>) -> (Project, Server) {
    let server = Server::replying(replies);
    let settings = format!(
        "providers:\n  p: {{kind: {kind}, base_url: '{}/v1', retries: 0}}\npresets:\n  default: {{provider: p, {preset}}}\n",
        server.url
    );
    (workspace_with(&settings), server)
}

fn sent(server: &Server) -> Vec<Value> {
    server
        .requests()
        .iter()
        .map(|request| request.json())
        .collect()
}

fn refusal(status: u16, message: &str) -> Response {
    Response::json(
        status,
        json!({"error": {"type": "invalid_request_error", "message": message}}),
    )
}

fn claude(block: Value) -> Response {
    Response::json(
        200,
        json!({"content": [block], "usage": {"input_tokens": 9, "output_tokens": 1}}),
    )
}

fn claude_says(text: &str) -> Response {
    claude(json!({"type": "text", "text": text}))
}

fn message(phase: &str, text: &str) -> Value {
    json!({"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]})
}

fn responds(output: &[Value]) -> Response {
    Response::json(200, json!({"status": "completed", "output": output}))
}

fn with_schema(project: &Project, schema: &Value) {
    project.write(
        "agents/clerk.md",
        agent(&format!("output_schema: {schema}")),
    );
}

fn notes(project: &Project, run: &Value) -> String {
    trace(project, run)["turns"][0]["notes"].to_string()
}

#[test]
fn commentary_is_no_part_of_the_answer() {
    let output = [
        message("commentary", "Let me see."),
        message("final_answer", "{\"paid\":true}"),
    ];
    let events = output.iter().enumerate().flat_map(|(index, item)| {
        [
            json!({"type": "response.output_item.added", "output_index": index, "item": item}),
            json!({"type": "response.output_text.delta", "delta": item["content"][0]["text"]}),
            json!({"type": "response.output_item.done", "output_index": index, "item": item}),
        ]
    });
    let events: Vec<_> = events
        .chain([json!({"type": "response.completed"})])
        .collect();
    for reply in [responds(&output), stream(&events)] {
        let (project, _server) = on("openai", "model: gpt-5.5", [reply]);
        let shown = project.tm(&["test-chat", "clerk", "Hi"]).exits(0).stdout;
        assert_eq!(shown.trim(), "{\"paid\":true}");
        with_schema(&project, &json!({"type": "object"}));
        assert_eq!(ask(&project, 0)["answer"], "{\"paid\":true}");
    }
}

#[test]
fn a_conversation_with_claude_is_cached_unless_the_preset_says_no() {
    let call =
        claude(json!({"type": "tool_use", "id": "t1", "name": "echo", "input": {"word": "hi"}}));
    for (kind, name, replies) in [
        (
            "anthropic",
            "claude-haiku-4-5",
            [call, claude_says("Done.")],
        ),
        (
            "openai-chat",
            "anthropic/claude-haiku-4.5",
            [echo_call(), model::says("Done.")],
        ),
    ] {
        let (project, server) = on(kind, &format!("model: {name}"), replies.clone());
        ask(&project, 0);
        let second = &sent(&server)[1];
        let messages = second["messages"].as_array().unwrap();
        let system = second.get("system").unwrap_or(&messages[0]["content"]);
        let [.., question, _, result] = &messages[..] else {
            panic!("{second}")
        };
        for blocks in [system, &question["content"], &result["content"]] {
            assert_eq!(
                blocks[0]["cache_control"],
                json!({"type": "ephemeral"}),
                "{second}"
            );
        }
        let (project, server) = on(
            kind,
            &format!("model: {name}, prompt_cache: false"),
            replies,
        );
        ask(&project, 0);
        assert!(!json!(sent(&server)).to_string().contains("cache_control"));
    }
}

#[test]
fn a_server_that_refuses_cache_marks_gets_none() {
    let replies = [
        refusal(
            400,
            "system.0.cache_control: Extra inputs are not permitted",
        ),
        claude_says("Hi."),
    ];
    let (project, server) = on("anthropic", "model: other", replies);
    ask(&project, 0);
    assert!(!server.requests()[1].text().contains("cache_control"));
}

#[test]
fn the_limit_and_the_budget_shrink_to_what_the_context_leaves() {
    let full = "input length and `max_tokens` exceed context limit: 190000 + 64000 > 200000, decrease input length or `max_tokens` and try again";
    let preset = "model: claude-haiku-4-5, reasoning_effort: high";
    let (project, server) = on(
        "anthropic",
        preset,
        [refusal(400, full), claude_says("Hi.")],
    );
    ask(&project, 0);
    let body = &sent(&server)[1];
    assert_eq!(
        json!([body["max_tokens"], body["thinking"]["budget_tokens"]]),
        json!([10_000, 5000])
    );
}

#[test]
fn an_effort_makes_each_generation_of_claude_think() {
    let budget = |tokens: u32| json!({"type": "enabled", "budget_tokens": tokens});
    let adaptive = json!({"type": "adaptive"});
    for (preset, expected) in [
        (
            "claude-sonnet-4-20250514, reasoning_effort: max",
            json!([budget(16_000), null, 32_000]),
        ),
        (
            "claude-haiku-4-5, reasoning_effort: high",
            json!([budget(16_384), null, 64_000]),
        ),
        (
            "claude-haiku-4-5, reasoning_effort: high, max_output_tokens: 4000",
            json!([budget(2000), null, 4000]),
        ),
        (
            "claude-haiku-4-5, reasoning_effort: high, max_output_tokens: 1024",
            json!([null, null, 1024]),
        ),
        (
            "claude-opus-4-5, reasoning_effort: max",
            json!([budget(32_000), "high", 64_000]),
        ),
        (
            "claude-sonnet-4-6, reasoning_effort: xhigh",
            json!([adaptive, "max", 128_000]),
        ),
        (
            "claude-opus-4-8, reasoning_effort: low",
            json!([adaptive, "low", 128_000]),
        ),
        ("claude-opus-5-5", json!([null, null, 128_000])),
    ] {
        let (project, server) = on(
            "anthropic",
            &format!("model: {preset}"),
            [claude_says("Hi.")],
        );
        ask(&project, 0);
        let body = &sent(&server)[0];
        let found = json!([
            body["thinking"],
            body["output_config"]["effort"],
            body["max_tokens"]
        ]);
        assert_eq!(found, expected, "{preset}");
    }
}

#[test]
fn a_model_under_another_name_tells_its_generation_by_refusing() {
    let replies = [
        refusal(
            400,
            "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens",
        ),
        refusal(400, "adaptive thinking is not supported on this model"),
        claude_says("Hi."),
    ];
    let (project, server) = on("anthropic", "model: ours, reasoning_effort: high", replies);
    ask(&project, 0);
    let last = &sent(&server)[2];
    assert_eq!(
        (&last["max_tokens"], &last["thinking"]["budget_tokens"]),
        (&json!(8192), &json!(4096))
    );
    assert_eq!(last.get("output_config"), None);
}

#[test]
fn a_refused_sampling_setting_is_left_out_with_a_note() {
    for (kind, complaint, answer, gone) in [
        (
            "anthropic",
            "`temperature` is deprecated for this model.",
            claude_says("Hi."),
            "temperature",
        ),
        (
            "anthropic",
            "`temperature` and `top_p` cannot both be specified for this model.",
            claude_says("Hi."),
            "top_p",
        ),
        (
            "openai",
            "Unsupported parameter: 'temperature' is not supported with this model.",
            responds(&[message("final_answer", "Hi.")]),
            "temperature",
        ),
        (
            "openai-chat",
            "Unsupported value: 'temperature' does not support 0 with this model.",
            model::says("Hi."),
            "temperature",
        ),
    ] {
        let (project, server) = on(
            kind,
            "model: m, temperature: 0, top_p: 0.5",
            [refusal(400, complaint), answer],
        );
        assert_has(
            &notes(&project, &ask(&project, 0)),
            &[&format!("without `{gone}`")],
        );
        for setting in ["temperature", "top_p"] {
            assert_eq!(
                sent(&server)[1].get(setting).is_none(),
                setting == gone,
                "{complaint}"
            );
        }
    }
    let (project, _server) = on(
        "anthropic",
        "model: m, temperature: 2",
        [refusal(400, "temperature: range: 0..1"), claude_says("Hi.")],
    );
    assert_has(&ask(&project, 1)["error"], &["range"]);
}

#[test]
fn a_spend_limit_leads_to_the_fallback_at_once() {
    let coded =
        |code: &str| Response::json(429, json!({"error": {"message": "No.", "code": code}}));
    for limit in [
        refusal(
            400,
            "You have reached your specified API usage limits. You will regain access on 2027-01-01.",
        ),
        refusal(
            400,
            "You have reached your specified workspace API usage limits.",
        ),
        coded("project_spend_limit_exceeded"),
        coded("organization_usage_limit_exceeded"),
        coded("credit_balance_exhausted"),
        coded("usage_limit_reached"),
        coded("budget_exceeded"),
        coded("blocked_api_access"),
        refusal(403, "Key limit exceeded"),
        refusal(429, "Your team has reached its monthly spending limit."),
    ] {
        let (project, server) = on(
            "openai-chat",
            "model: m, fallback: spare}\n  spare: {provider: p, model: n",
            [limit, model::says("Hi.")],
        );
        project.edit("tm.yaml", "retries: 0", "retries: 3");
        assert_has(
            &trace(&project, &ask(&project, 0))["turns"][0]["error"],
            &["used up"],
        );
        assert_eq!(column(&json!(sent(&server)), "model"), json!(["m", "n"]));
    }
}

#[test]
fn a_schema_is_put_in_the_prompt_however_its_refusal_is_worded() {
    for complaint in [
        "This model does not support output format.",
        "JSON mode cannot be combined with tools.",
    ] {
        let replies = [refusal(400, complaint), model::says("{}")];
        let (project, server) = on("openai-chat", "model: m", replies);
        with_schema(&project, &json!({"type": "object"}));
        ask(&project, 0);
        assert_eq!(sent(&server)[1].get("response_format"), None);
    }
}

#[test]
fn a_schema_is_adapted_for_anthropic_or_put_in_the_prompt() {
    let (project, server) = on("anthropic", "model: m", [claude_says("{\"state\":null}")]);
    with_schema(
        &project,
        &json!({"type": "object", "properties": {"state": {"type": ["string", "null"], "enum": ["paid", null]}}}),
    );
    ask(&project, 0);
    assert_eq!(
        sent(&server)[0]["output_config"]["format"]["schema"]["properties"]["state"],
        json!({"anyOf": [{"type": "string", "enum": ["paid"]}, {"type": "null"}]})
    );
    for schema in [
        json!({"type": "object", "properties": {"child": {"$ref": "#"}}}),
        json!({"$ref": "#/$defs/n", "$defs": {"n": {"type": "object", "properties": {"child": {"$ref": "#/$defs/n"}}}}}),
        json!({"type": "object", "properties": {"child": {"type": "object", "additionalProperties": {"type": "string"}}}}),
    ] {
        with_schema(&project, &schema);
        ask(&project, 0);
        let body = sent(&server).pop().unwrap();
        assert_eq!(body.get("output_config"), None);
        assert_has(
            &body["system"][0]["text"],
            &["You are the clerk.", "JSON Schema", "\"child\""],
        );
    }
}

#[test]
fn a_refused_schema_goes_into_the_prompt_and_is_still_checked() {
    for (answer, code) in [("{\"paid\": true}", 0), ("{}", 1)] {
        let replies = [
            refusal(400, "This response_format type is unavailable now"),
            model::says(answer),
        ];
        let (project, server) = on("openai-chat", "model: deepseek-chat", replies);
        with_schema(&project, &json!({"type": "object", "required": ["paid"]}));
        assert_has(&notes(&project, &ask(&project, code)), &["in the prompt"]);
        let second = &sent(&server)[1];
        assert_eq!(second.get("response_format"), None);
        assert_has(&second["messages"][0]["content"], &["\"paid\""]);
    }
}

#[test]
fn the_newest_gpt_gets_the_system_prompt_where_it_is_cached() {
    for (name, is_input) in [
        ("gpt-6.2-sol", true),
        ("openai/gpt-5.6", true),
        ("gpt-5-nano", false),
        ("gpt-oss-20b", false),
        ("gpt-35-turbo", false),
        ("gpt-4o-2024-08-06", false),
        ("gpt-4o-mini-2024-07-18", false),
        ("gpt-audio-2025-08-28", false),
        ("gpt-5.6-2026-07-09", true),
    ] {
        let (project, server) = on(
            "openai",
            &format!("model: {name}"),
            [responds(&[message("final_answer", "Hi.")])],
        );
        ask(&project, 0);
        let body = &sent(&server)[0];
        let part = json!({"type": "input_text", "text": "You are the clerk.", "prompt_cache_breakpoint": {"mode": "explicit"}});
        assert_eq!(
            body["input"][0] == json!({"role": "system", "content": [part]}),
            is_input,
            "{name}"
        );
        assert_eq!(body.get("instructions").is_none(), is_input, "{name}");
    }
}

#[test]
fn check_tells_of_more_tools_than_the_chat_format_takes() {
    let (project, _server) = on("openai-chat", "model: gpt-5", [outage()]);
    (1..128).for_each(|number| project.write(&format!("tools/t{number}.yaml"), ECHO));
    assert_eq!(project.json(0, &["check"])["warnings"], 0);
    project.write("tools/more.yaml", ECHO);
    assert_has(
        &project.json(0, &["check"]).to_string(),
        &["129 tools", "at most 128"],
    );
}

#[test]
fn a_header_is_sent_without_the_line_break_that_ends_its_secret() {
    let (project, server) = on("openai-chat", "model: m", [model::says("Hi.")]);
    let headers = "retries: 0, headers: {X-Team: '{{ secrets.TEAM }}'}";
    project.edit("tm.yaml", "retries: 0", headers);
    project.edit("tm.yaml", "model: m", "model: m, stream: false");
    let chat = |secret: &str| {
        let mut command = project.command(&["test-chat", "clerk", "Hi"]);
        Output::of(command.env("TEAM", secret), "")
    };
    chat("team-4711\n").exits(0);
    assert_eq!(server.requests()[0].header("x-team"), Some("team-4711"));
    let refused = chat("team\n4711").exits(2);
    assert_has(&refused.stderr, &["'p'", "X-Team holds a line break"]);
}
