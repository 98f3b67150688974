use serde_json::{Value, json};
use toolmill_coding::{BuiltinCall, CliOutcome, OutputParser};

use crate::{BUILT_IN, Fixture};

fn read(provider: &str, events: &[Value]) -> (Vec<BuiltinCall>, CliOutcome) {
    let mut output = OutputParser::new(&Fixture::new("").provider(provider));
    let calls = (events.iter())
        .flat_map(|it| output.line(&it.to_string()))
        .collect();
    (calls, output.finish(Some(0), ""))
}

#[test]
fn claude_reports_its_own_calls_and_every_models_tokens() {
    let said = |role, block| json!({"type": role, "message": {"content": [block]}});
    let used = json!({"inputTokens": 5, "cacheReadInputTokens": 20, "cacheCreationInputTokens": 10, "outputTokens": 3});
    let (calls, ending) = read(
        "claude",
        &[
            json!({"type": "system", "subtype": "init", "model": "m"}),
            said(
                "assistant",
                json!({"type": "tool_use", "id": "1", "name": "mcp__tm__remember"}),
            ),
            said(
                "assistant",
                json!({"type": "tool_use", "id": "2", "name": "Bash", "input": {"command": "ls"}}),
            ),
            said(
                "user",
                json!({"type": "tool_result", "tool_use_id": "1", "content": "kept"}),
            ),
            said(
                "user",
                json!({"type": "tool_result", "tool_use_id": "2", "content": "no", "is_error": true}),
            ),
            json!({"type": "result", "subtype": "success", "result": "Done", "total_cost_usd": 0.5, "modelUsage": {"m": used, "n": used}}),
        ],
    );
    let calls: Vec<_> = calls.into_iter().map(|it| (it.name, it.result)).collect();
    assert_eq!(calls, [("Bash".to_owned(), Err("no".to_owned()))]);
    assert_eq!(
        (ending.answer, ending.model, ending.cost),
        (Ok("Done".into()), Some("m".into()), Some(0.5))
    );
    assert_eq!(
        json!(ending.usage),
        json!({"prompt_tokens": 70, "completion_tokens": 6, "total_tokens": 76, "cached_tokens": 40, "cache_write_tokens": 20})
    );
}

#[test]
fn a_call_of_ours_that_the_cli_blocked_fails_a_run_that_answered() {
    let claude = [
        json!({"type": "result", "subtype": "success", "result": "Done", "permission_denials": [{"tool_name": "mcp__tm__probe"}]}),
    ];
    let codex = [
        json!({"type": "item.completed", "item": {"type": "mcp_tool_call", "server": "tm", "tool": "probe", "error": {"message": "cancelled"}, "status": "failed"}}),
        json!({"type": "item.completed", "item": {"type": "agent_message", "text": "Done"}}),
    ];
    let gemini = [
        json!({"type": "tool_use", "tool_name": "mcp_tm_probe", "tool_id": "1"}),
        json!({"type": "tool_result", "tool_id": "1", "status": "error", "error": {"type": "policy_violation", "message": "denied"}}),
        json!({"type": "message", "role": "assistant", "content": "Done"}),
    ];
    let opencode = [
        json!({"type": "tool_use", "part": {"tool": "tm_probe", "state": {"error": "The user rejected permission to use this specific tool call."}}}),
        json!({"type": "text", "part": {"text": "Done"}}),
    ];
    for (name, events) in BUILT_IN
        .into_iter()
        .zip([&claude[..], &codex, &gemini, &opencode])
    {
        let (calls, ending) = read(name, events);
        assert!(calls.is_empty());
        assert!(
            ending
                .answer
                .unwrap_err()
                .contains("would not call the tool 'probe'")
        );
    }
}

#[test]
fn a_reported_error_fails_a_run_that_exits_well() {
    let events = [
        json!({"type": "result", "subtype": "success", "is_error": true, "result": "No credit"}),
        json!({"type": "turn.failed", "error": {"message": "No credit"}}),
        json!({"type": "result", "status": "error", "error": {"message": "No credit"}}),
        json!({"type": "error", "error": {"data": {"message": "No credit"}}}),
    ];
    for (name, event) in BUILT_IN.into_iter().zip(events) {
        let error = read(name, &[event]).1.answer.unwrap_err();
        assert!(error.contains("reported an error: No credit."), "{error}");
        let odd = [
            json!(null),
            json!([1]),
            json!({"type": "result", "subtype": "success", "status": "success", "stats": 1}),
        ];
        assert!(
            read(name, &odd)
                .1
                .answer
                .unwrap_err()
                .contains("without an answer")
        );
    }
}

#[test]
fn a_described_programs_answer_is_its_output() {
    let fixture = Fixture::new("own: {kind: cli, command: own}");
    let end = |code| {
        let mut output = OutputParser::new(&fixture.provider("own"));
        for line in ["{\"a\": 1}\r\n", "", "  b"] {
            output.line(line);
        }
        output.finish(code, "\x1b[31mOut of luck\x1b[0m\n").answer
    };
    assert_eq!(end(Some(0)).unwrap(), "{\"a\": 1}\n\n  b");
    assert!(
        end(Some(3))
            .unwrap_err()
            .contains("exited with code 3: Out of luck.")
    );
    assert!(end(None).unwrap_err().contains("by a signal"));
}
