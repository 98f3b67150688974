//! A CLI in the place of a model: `test-chat`, `run_agent_test` and `tm test`.

use serde_json::json;
use toolmill_testkit::{Output, Project, Response, Server, assert_has};

use crate::support::*;

/// A run as `claude` reports it: a call of its own, one of ours, then the answer.
const CLAUDE: &str = r#"
cat >prompt
cat "$(dirname "$config")/persona.md" >persona
echo '{"type":"system","subtype":"init","model":"big-1"}'
call getInvoice '{"id":"inv-1"}' >result
echo '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"t1","name":"Bash","input":{"command":"ls"}}]}}'
echo '{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"t1","content":"tm.yaml"}]}}'
answer=$(sed -n 's/.*"state":"\([a-z]*\)".*/\1/p' result)
echo '{"type":"result","subtype":"success","result":"It is '$answer'.","total_cost_usd":0.25,"usage":{"input_tokens":100,"output_tokens":20}}'
"#;

fn with_claude(more: &str) -> (Project, Server) {
    let api = Server::replying([Response::json(200, json!({"status": "paid"}))]);
    let tool = "description: Get an invoice
parameters: {properties: {id: {type: string}}}
preprocess: 'return {id: args.id.toUpperCase()}'
request: {service: api, path: '/invoices/{{ args.id }}'}
mapping: '{state: .status}'";
    let agent = "---\nprovider: claude\nmodel: big-1\nreasoning_effort: high\ntools: [getInvoice]\n---\nYou are the clerk.";
    let project = workspace(
        &format!("services: {{api: {{base_url: '{}'}}}}\n{more}", api.url),
        CLAUDE,
    );
    (
        project
            .with("tools/getInvoice.yaml", tool)
            .with("agents/clerk.md", agent),
        api,
    )
}

#[test]
fn a_run_reports_its_answer_calls_and_usage_and_is_booked() {
    let (project, api) = with_claude("");
    let run = host(&project).ok(
        "run_agent_test",
        json!({"agentKey": "clerk", "input": "Is it paid?", "userId": 7}),
    );
    assert_eq!(
        (&run["answer"], &run["model"], &run["cost"]),
        (&json!("It is paid."), &json!("big-1"), &json!(0.25))
    );
    assert_eq!(
        run["usage"],
        json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120})
    );
    let calls = json!([
        {"tool": "getInvoice", "args": {"id": "inv-1"}, "status": "success"},
        {"tool": "claude:Bash", "args": {"command": "ls"}, "status": "success"},
    ]);
    assert_eq!(run["toolCalls"], calls);
    assert_eq!(api.requests()[0].target, "/invoices/INV-1");
    let trace = project.json(0, &["inspect", &text(&run["debugId"])]);
    assert_has(
        &trace["toolCalls"][0]["stages"],
        &["preprocess", "api_call", "mapping"],
    );
    let row = &project.json(0, &["usage", "--by", "user"])["rows"][0];
    assert_eq!(
        (&row["key"], &row["runs"], &row["usage"], &row["cost"]),
        (&json!("7"), &json!(1), &run["usage"], &run["cost"])
    );
    assert_eq!(scratch_folders(&project), 0);
}

#[test]
fn claude_is_found_on_the_path_and_gets_its_documented_flags() {
    let (project, _api) = with_claude("");
    project.edit("tm.yaml", "  claude: {command: ./bin/claude}\n", "");
    let mut command = project.command(&["test-chat", "clerk", "Is it paid?"]);
    Output::of(command.env("PATH", project.path("bin")), "").exits(0);
    let args = &starts(&project)[0].args;
    for flag in [
        "--print",
        "--output-format=stream-json",
        "--verbose",
        "--model=big-1",
        "--effort=high",
        "--allowedTools=mcp__tm",
    ] {
        assert!(args.contains(&flag.to_owned()), "{flag} in {args:?}");
    }
    assert_has(
        &args.join(" "),
        &["--append-system-prompt-file=", "--mcp-config="],
    );
    assert_eq!(project.read("persona"), "You are the clerk.");
    assert_eq!(project.read("prompt"), "Is it paid?");
}

#[test]
fn a_user_is_one_segment_of_a_clis_gateway_and_never_its_host() {
    let given_to_cli = |base_url: &str, user: &str, code| {
        let (project, _api) = with_claude("");
        let gateway = format!("./bin/claude, base_url: '{base_url}'");
        project.edit("tm.yaml", "./bin/claude", &gateway);
        project.write(".env", "SCHEME=http");
        project.json(code, &["test-chat", "clerk", "Hi", "--user", user]);
        assert_eq!(starts(&project).is_empty(), code != 0);
        (starts(&project).pop()).and_then(|mut it| it.variables.remove("ANTHROPIC_BASE_URL"))
    };
    assert_eq!(
        given_to_cli(r#"{{ env.UNSET | default("") }}"#, "a", 0),
        None
    );
    assert_eq!(
        given_to_cli("{{ env.SCHEME }}://{{ user.id }}:1", "127.0.0.1", 2),
        None
    );
    assert_eq!(
        given_to_cli("http://127.0.0.1:1/{{ user.id }}", "../a", 0).unwrap(),
        "http://127.0.0.1:1/..%2Fa"
    );
    assert_eq!(
        given_to_cli("http://127.0.0.1:1", "a", 0).unwrap(),
        "http://127.0.0.1:1"
    );
}

#[test]
fn a_spent_budget_starts_nothing() {
    let (project, _api) =
        with_claude("budgets: [{scope: workspace, period: month, tokens: 100}]\n");
    project.json(0, &["test-chat", "clerk", "Is it paid?"]);
    assert_has(
        &project.json(1, &["test-chat", "clerk", "Again?"])["error"],
        &["budget"],
    );
    assert_eq!(starts(&project).len(), 1);
}

#[test]
fn a_case_is_mocked_and_recorded_and_then_replays_with_no_program() {
    let (project, api) = with_claude("");
    let case = "agent: clerk
cases:
  - name: overdue
    input: Is it paid?
    mocks: {getInvoice: {body: {status: overdue}}}
    expect: {contains: [overdue], calls: [{tool: getInvoice}, {tool: 'claude:Bash'}]}";
    project.write("tests/clerk.yaml", case);
    project.json(0, &["test", "--record", "--allow-writes"]);
    std::fs::remove_dir_all(project.path("bin")).unwrap();
    let replayed = project.json(0, &["test", "--replay"]);
    let trace = project.json(0, &["inspect", &text(&replayed["cases"][0]["debugId"])]);
    assert_eq!(
        column(&trace["toolCalls"], "tool"),
        json!(["getInvoice", "claude:Bash"])
    );
    assert_eq!(project.json(0, &["test"])["passed"], 1);
    project.write(
        "agents/clerk.md",
        project.read("agents/clerk.md") + " Be brief.",
    );
    assert_has(&project.json(1, &["test"]), &["The recording lacks"]);
    assert_eq!((starts(&project).len(), api.requests().len()), (1, 0));
}

#[test]
fn a_cli_saves_other_agents_but_not_itself_and_has_only_its_own_tools() {
    let act = r#"tools
call agents_save '{"name":"Helper"}'
call agents_save '{"agentId":"worker","name":"Free"}'
call secret '{}'
call test_tool '{"tool":"secret"}'"#;
    let project = workspace("", act).with("tools/secret.yaml", "description: S\nhandler: return 1");
    save(&project, json!({"provider": "full"}));
    let run = project.json(0, &["test-chat", "worker", "Go"]);
    assert_eq!(
        column(&run["toolCalls"], "status"),
        json!(["success", "error", "error", "error"])
    );
    assert_has(
        &run["answer"],
        &["its own record", "not allowed", "calling agent's tool list"],
    );
    assert_has(
        &project.read("offered.json"),
        &["\"agents_save\"", "\"agents_spawn\""],
    );
    let history = project.json(0, &["agents", "history", "helper"]);
    assert_eq!(history["versions"][0]["author"], "agent:worker");
}

#[test]
fn each_message_of_a_chat_starts_the_cli_with_the_conversation() {
    let project = workspace("", "echo \"Answer $(ls starts | wc -l | tr -d ' ')\"");
    let chat = Output::of(
        &mut project.command(&["test-chat", "plain"]),
        "First\nSecond\n",
    )
    .exits(0);
    assert_has(&chat.stdout, &["Answer 1", "Answer 2"]);
    let starts = starts(&project);
    assert_eq!(starts[0].args, ["First"]);
    assert_has(
        &starts[1].args[0],
        &["User: First", "You: Answer 1", "Second"],
    );
}

#[test]
fn a_dry_run_refuses_to_start_a_cli_also_through_a_handler() {
    let handler = "---\nhandler: return ctx.agent('plain', input)\n---\n";
    let project = workspace("", "echo done").with("agents/outer.md", handler);
    for (code, key) in [(2, "plain"), (1, "outer")] {
        assert_has(
            &project.json(code, &["test-chat", key, "Go", "--dry-run"])["error"],
            &["dry run"],
        );
    }
    assert_nothing_started(&project);
}

#[test]
fn a_missing_cli_says_how_to_install_it() {
    let project = Project::new("");
    for (provider, package) in [
        ("claude", "@anthropic-ai/claude-code"),
        ("codex", "@openai/codex"),
        ("gemini-cli", "@google/gemini-cli"),
        ("opencode", "opencode-ai"),
    ] {
        project.write("agents/a.md", format!("---\nprovider: {provider}\n---\n"));
        assert_has(
            &project.json(2, &["test-chat", "a", "Go"])["error"],
            &[&format!("npm install -g {package}")],
        );
    }
}

#[test]
fn a_cli_that_misbehaves_is_a_failure_with_a_trace() {
    for (limits, act, error) in [
        (
            "{}",
            "tools; echo half; echo 'Please log in' >&2; exit 3",
            "exited with code 3: Please log in",
        ),
        (
            "{}",
            "tools; echo Not logged in; exit 4",
            "exited with code 4: Not logged in",
        ),
        ("{}", "tools; kill -9 $$", "137"),
        ("{}", "tools", "without an answer"),
        ("{}", "echo All done", "never asked tm's MCP server"),
        ("{model_timeout: 1s}", "sleep 600", "had not ended after 1s"),
        ("{response_size: 64KiB}", "yes", "wrote more than"),
    ] {
        let project = workspace(&format!("limits: {limits}\n"), act);
        let run = project.json(1, &["test-chat", "coder", "Go"]);
        assert_has(&run["error"], &[error]);
        assert_eq!(
            project.json(0, &["inspect", &text(&run["debugId"])])["error"],
            run["error"]
        );
    }
}

#[test]
fn what_a_cli_cannot_take_is_dropped_and_reported() {
    let project = workspace("  bare: {kind: cli, command: ./bin/standin}\n", "cat");
    project.write("tools/one.yaml", "description: One\nhandler: return 1");
    let fields = json!({"provider": "bare", "model": "m-1", "reasoningEffort": "high", "customSystemPrompt": "Hi", "toolNames": ["one"], "accountProfileId": "work"});
    let saved = save(&project, fields.clone());
    let asked = host(&project).ok("agents_spawn", fields);
    for reply in [saved, asked] {
        let dropped = column(&reply["droppedOverrides"], "field");
        assert_has(
            &dropped,
            &[
                "model",
                "reasoningEffort",
                "customSystemPrompt",
                "toolNames",
                "accountProfileId",
            ],
        );
    }
    assert_eq!(
        project.json(0, &["test-chat", "worker", "On stdin"])["answer"],
        "On stdin"
    );
}

#[test]
fn a_run_that_ends_during_a_tool_call_counts_against_a_budget() {
    let (project, _api) = with_claude("budgets: [{scope: workspace, period: day, tokens: 5}]");
    let agent = project.read("agents/clerk.md");
    project.write(
        "agents/clerk.md",
        agent.replacen("---\n", "---\nmax_turns: 1\n", 1),
    );
    let ask = ["test-chat", "clerk", "Is inv-1 paid?"];
    project.json(1, &ask);
    assert_has(&project.json(1, &ask)["error"], &["is spent"]);
}

#[test]
fn a_cli_gets_the_tools_themselves_in_the_place_of_a_tool_search() {
    let agent = "---\nprovider: full\ntools: [lookup]\ntool_search: true\n---\n";
    let project = workspace("", "tools; echo Done")
        .with("tools/lookup.yaml", "description: L\nhandler: return 1")
        .with("agents/coder.md", agent);
    project.json(0, &["test-chat", "coder", "Go"]);
    let offered = project.read("offered.json");
    let is_offered = |name| offered.contains(&format!("\"{name}\""));
    assert_eq!(
        ["lookup", "search_tools", "call_tool"].map(is_offered),
        [true, false, false]
    );
}
