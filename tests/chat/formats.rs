//! One agent on each wire format. The codecs have their own tests in crates/provider.

use serde_json::{Value, json};
use toolmill_testkit::{Project, Response, Server, assert_has};

use crate::support::*;

const KINDS: [&str; 4] = ["openai", "openai-chat", "anthropic", "gemini"];
const SIGNATURE: &str = "c2lnbmVk+/8=";

/// Signed thinking and a call to `echo`, or the answer. Of its 100 + 30 tokens, 60 are cached and
/// 20 are thinking.
fn turn(kind: &str, calls: bool) -> Response {
    let args = json!({"word": "hi"});
    let either = |call: Value, answer: Value| if calls { call } else { answer };
    let body = match kind {
        "openai" => json!({
            "status": "completed",
            "output": either(
                json!([
                    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE},
                    {"type": "function_call", "call_id": "c0", "name": "echo", "arguments": args.to_string()},
                ]),
                json!([{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}]),
            ),
            "usage": {
                "input_tokens": 100, "input_tokens_details": {"cached_tokens": 60},
                "output_tokens": 30, "output_tokens_details": {"reasoning_tokens": 20},
            },
        }),
        "openai-chat" => json!({
            "choices": [{"finish_reason": "stop", "message": either(
                json!({
                    "reasoning_details": [{"type": "reasoning.encrypted", "data": SIGNATURE}],
                    "tool_calls": [{"id": "c0", "function": {"name": "echo", "arguments": args.to_string()}}],
                }),
                json!({"content": "Done."}),
            )}],
            "usage": {
                "prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60},
                "completion_tokens": 30, "completion_tokens_details": {"reasoning_tokens": 20},
            },
        }),
        "anthropic" => json!({
            "type": "message",
            "stop_reason": if calls { "tool_use" } else { "end_turn" },
            "content": either(
                json!([
                    {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE},
                    {"type": "tool_use", "id": "c0", "name": "echo", "input": args},
                ]),
                json!([{"type": "text", "text": "Done."}]),
            ),
            "usage": {
                "input_tokens": 40, "cache_read_input_tokens": 60,
                "output_tokens": 30, "output_tokens_details": {"thinking_tokens": 20},
            },
        }),
        _ => json!({
            "candidates": [{"finishReason": "STOP", "content": {"role": "model", "parts": [either(
                json!({"functionCall": {"name": "echo", "args": args}, "thoughtSignature": SIGNATURE}),
                json!({"text": "Done."}),
            )]}}],
            "usageMetadata": {
                "promptTokenCount": 100, "cachedContentTokenCount": 60,
                "candidatesTokenCount": 10, "thoughtsTokenCount": 20,
            },
        }),
    };
    Response::json(200, body)
}

/// A provider and a preset for each kind, named after it, all at `model`.
fn every_kind(model: &Server) -> Project {
    let entries = |entry: &dyn Fn(&str) -> Value| -> Value {
        KINDS.into_iter().map(|kind| (kind, entry(kind))).collect()
    };
    let settings = json!({
        "providers": entries(&|kind| json!({"kind": kind, "base_url": model.url, "retries": 0})),
        "presets": entries(&|kind| json!({"provider": kind, "model": "m", "stream": false, "fallback": "openai-chat"})),
        "prices": {"m": {"input": 1, "output": 10, "cache_read": 0.5}},
    });
    workspace_with(&settings.to_string())
}

fn choose(project: &Project, kind: &str) {
    project.write(
        "agents/clerk.md",
        agent(&format!("tools: [echo]\npreset: {kind}")),
    );
}

#[test]
fn one_line_moves_an_agent_between_formats_and_tokens_count_once() {
    let replies = KINDS.map(|kind| [turn(kind, true), turn(kind, false)]);
    let model = Server::replying(replies.concat());
    let project = every_kind(&model);
    for (kind, path, result) in [
        ("openai", "/responses", "/input/3/output"),
        ("openai-chat", "/chat/completions", "/messages/3/content"),
        ("anthropic", "/messages", "/messages/2/content/0/content"),
        (
            "gemini",
            "/models/m:generateContent",
            "/contents/2/parts/0/functionResponse/response/output",
        ),
    ] {
        choose(&project, kind);
        let reply = ask(&project, 0);
        assert_eq!(reply["answer"], "Done.");
        let counts = json!({"prompt_tokens": 200, "completion_tokens": 60, "total_tokens": 260, "cached_tokens": 120, "thinking_tokens": 40});
        assert_eq!(reply["usage"], counts, "{kind}");
        assert_eq!(
            reply["cost"].as_f64(),
            Some(0.00074),
            "80 at $1, 120 at $0.5 and 60 at $10"
        );
        let request = model.requests().pop().unwrap();
        assert_eq!(request.target, path);
        assert_eq!(
            request.json().pointer(result),
            Some(&json!(r#"{"echo":"hi"}"#)),
            "{}",
            request.text()
        );
        assert_has(&request.text(), &["You are the clerk.", SIGNATURE]);
    }
    let counts = json!({"prompt_tokens": 800, "completion_tokens": 240, "total_tokens": 1040, "cached_tokens": 480, "thinking_tokens": 160});
    assert_eq!(column(&usage(&project, "model"), "usage"), json!([counts]));
}

#[test]
fn signatures_last_through_a_chat_and_the_store() {
    for kind in KINDS {
        let model = Server::replying([turn(kind, true), turn(kind, false)]);
        let project = every_kind(&model);
        choose(&project, kind);
        assert_eq!(chat(&project, "Q1\nQ2\n").exits(0).stdout, "Done.\nDone.\n");
        assert_has(&model.requests()[2].text(), &["Q2", SIGNATURE]);
        assert_has(
            &last_trace(&project, "clerk")["history"][1]["native"],
            &[SIGNATURE],
        );
    }
}

#[test]
fn a_signed_conversation_replays() {
    for kind in KINDS {
        let model = Server::replying([turn(kind, true), turn(kind, false)]);
        let project = every_kind(&model);
        choose(&project, kind);
        let case = "{name: signed, input: [Q1, Q2], expect: {calls: [{tool: echo}]}}";
        project.write("tests/t.yaml", format!("agent: clerk\ncases: [{case}]"));
        project.json(0, &["test", "--record"]);
        assert_has(&model.requests()[2].text(), &["Q2", SIGNATURE]);
        assert_eq!(project.json(0, &["test", "--replay"])["passed"], 1);
        assert_eq!(model.requests().len(), 3);
    }
}

#[test]
fn a_fallback_in_another_format_gets_the_calls_but_no_signature() {
    for kind in ["openai", "anthropic", "gemini"] {
        let model = Server::replying([turn(kind, true), outage(), turn("openai-chat", false)]);
        let project = every_kind(&model);
        choose(&project, kind);
        assert_eq!(ask(&project, 0)["answer"], "Done.");
        let messages = last_messages(&model);
        assert!(messages[3]["tool_call_id"].is_string());
        assert_eq!(
            messages[2]["tool_calls"][0]["id"],
            messages[3]["tool_call_id"]
        );
        assert!(!messages.to_string().contains(SIGNATURE), "{messages}");
    }
}

#[test]
fn an_agent_overrides_its_presets_model_and_effort() {
    let model = Server::replying([turn("openai-chat", false)]);
    let preset = "  tuned: {provider: mock, model: a, temperature: 0.5, top_p: 0.25, max_output_tokens: 99, reasoning_effort: low}\n";
    let project = workspace(&model, preset).with(
        "agents/clerk.md",
        agent("preset: tuned\nmodel: b\nreasoning_effort: high"),
    );
    ask(&project, 0);
    let sent = model.requests()[0].json();
    let fields = [
        "model",
        "reasoning_effort",
        "temperature",
        "top_p",
        "max_tokens",
    ];
    assert_eq!(
        json!(fields.map(|field| &sent[field])),
        json!(["b", "high", 0.5, 0.25, 99])
    );
}

#[test]
fn gemini_gets_an_adapted_schema_and_its_call_is_held_to_the_original() {
    let model = Server::replying([turn("gemini", true), turn("gemini", false)]);
    let project = every_kind(&model);
    let schema = json!({"properties": {"kind": {"const": "a"}}, "additionalProperties": false});
    let tool = json!({"description": "Repeat", "parameters": schema, "handler": "return 1"});
    project.write("tools/echo.yaml", tool.to_string());
    choose(&project, "gemini");
    let call = &trace(&project, &ask(&project, 0))["toolCalls"][0];
    assert_has(&call["error"], &["Unknown argument `word`"]);
    let declared = &model.requests()[0].json()["tools"][0]["functionDeclarations"][0];
    // The older field `parameters` is the one that refuses `additionalProperties`.
    assert_eq!(declared.get("parameters"), None);
    let sent = &declared["parametersJsonSchema"];
    assert_eq!(sent["additionalProperties"], false);
    assert_eq!(sent["properties"]["kind"]["enum"], json!(["a"]));
}
