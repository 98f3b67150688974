//! Cases of a program: recordings, misses, masks, mocks and fakes.

use std::process::Command;

use serde_json::json;
use toolmill_testkit::assert_has;

use crate::support::{AGENT, API_TOKEN, BY_SERVICE, MODEL_KEY, Setup};

const BY_PROXY: &str = "command: [python3, agent.py, '{{ input }}'], env: {BILLING_URL: '{{ env.API_URL }}', BILLING_TOKEN: '{{ secrets.BILLING_TOKEN }}'}";

const JOB: &str = "input: 'getInvoice 7; refund 7', expect: {only_calls: [{tool: getInvoice}, {tool: refund, args: {id: '7'}}], requests: [{tool: getInvoice, service: billing, path: /invoices/7, stubbed: false}, {tool: refund, method: POST, stubbed: true}], jq: '.requests[0].response.body.status == \"paid\"'}";

fn recorded(program: &str) -> Setup {
    let setup = Setup::new(program);
    setup.case(JOB);
    setup.tm(&["test", "--record"]).exits(0);
    setup
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_job_is_recorded_without_its_write_and_replayed_with_nothing() {
    for program in [BY_SERVICE, BY_PROXY] {
        let setup = recorded(program);
        assert_eq!(setup.sent(), ["GET /api/invoices/7"]);
        setup.replay(0);
        let recording = setup.project.read("recordings/t/one.json");
        assert!(!recording.contains(MODEL_KEY) && !recording.contains(API_TOKEN));
    }
}

#[test]
#[ignore = "checks/programs runs it"]
fn each_change_to_the_program_is_a_miss() {
    let setup = recorded(BY_SERVICE);
    let changes: [(&str, &str, &[&str]); 7] = [
        (
            "about invoices",
            "about bills",
            &[
                "The program's prompt changed",
                "about invoices",
                "about bills",
            ],
        ),
        (
            "{\"name\": name}",
            "{\"name\": name, \"strict\": True}",
            &["The program's tools", ".tools[0].function.strict"],
        ),
        (
            "/invoices/{id}",
            "/bills/{id}",
            &["The program's request changed", "/bills/7"],
        ),
        (
            "{\"invoice\": id}",
            "{\"invoice\": id, \"all\": True}",
            &[".body.all"],
        ),
        (
            "\"content\": result",
            "\"content\": result.upper()",
            &["A tool's result changed", "PAID"],
        ),
        (
            "billing(\"/refunds\", {\"invoice\": id})",
            "'{\"dry_run\":true}'",
            &["POST /refunds, which the program no longer makes"],
        ),
        (
            "import json",
            "raise SystemExit('broken')",
            &["exited with 1", "broken"],
        ),
    ];
    for (from, to, words) in changes {
        setup.project.write("agent.py", AGENT);
        setup.project.edit("agent.py", from, to);
        assert_has(&setup.replay(1), words);
    }
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_refresh_asks_only_for_what_changed() {
    let setup = recorded(BY_SERVICE);
    setup
        .project
        .edit("agent.py", "about invoices", "about bills");
    setup.tm(&["test", "--refresh"]).exits(0);
    assert_eq!((setup.sent().len(), setup.model.requests().len()), (1, 6));
    setup.replay(0);
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_miss_suggests_the_mask_that_mends_it() {
    let setup = Setup::new(BY_SERVICE);
    setup.project.edit(
        "agent.py",
        "PROMPT = \"",
        "import datetime, uuid\nPROMPT = f\"{uuid.uuid4()} {datetime.datetime.now()} ",
    );
    setup.case("input: hello, expect: {contains: hello}");
    let printed = setup.tm(&["test", "--record"]).exits(1).stdout;
    let mask = printed
        .split_once("add to the case: ")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap();
    setup.case(&format!(
        "input: hello, {mask}, expect: {{contains: hello}}"
    ));
    setup.tm(&["test", "--record"]).exits(0);
    setup.replay(0);
    setup
        .project
        .edit("agent.py", "about invoices", "about bills");
    assert!(!setup.replay(1).contains("mask:"));
}

#[test]
#[ignore = "checks/programs runs it"]
fn an_error_that_quotes_the_gateway_replays() {
    let setup = Setup::new(BY_SERVICE);
    setup.case("input: getInvoice none, expect: {contains: '404 from http://gateway.invalid/services/billing/invoices/none'}");
    setup.tm(&["test", "--record"]).exits(0);
    setup.replay(0);
}

#[test]
#[ignore = "checks/programs runs it"]
fn mocks_answer_by_tool_and_by_request() {
    let setup = Setup::new(BY_SERVICE);
    for (input, mock, seen) in [
        (
            "refund 7",
            "refund: {body: {of: '{{ args.id }}'}}",
            r#"{"of":"7"}"#,
        ),
        (
            "getInvoice 7 and refund 8",
            "refund: {body: {of: '{{ args.id }}'}}",
            r#"{"of":"8"}"#,
        ),
        (
            "getInvoice 7 and refund 7",
            "'POST /refunds': {status: 402}",
            "402 from",
        ),
    ] {
        setup.case(&format!(
            "input: {input}, mocks: {{{mock}}}, expect: {{contains: '{seen}'}}"
        ));
        assert!(
            !setup
                .tm(&["test", "--record"])
                .exits(0)
                .stdout
                .contains("not used")
        );
        setup.replay(0);
    }
    setup.case(
        "input: getInvoice 7 and refund 7, mocks: {refund: {status: 402}}, expect: {error: false}",
    );
    assert_has(
        &setup.tm(&["test", "--live"]).exits(1).stdout,
        &["cannot see whether refund sent", "Mock by request"],
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_fake_keeps_the_state_of_a_program() {
    for program in [BY_SERVICE, BY_PROXY] {
        let setup = Setup::new(program);
        setup.project.write(
            "fakes/billing.yaml",
            "state: {refunds: []}\ncollections: {/refunds: {in: refunds, id: id}}\n",
        );
        setup.case("input: refund 7, fakes: [billing], expect: {state: {billing: {refunds: [{invoice: '7'}]}}}");
        setup.tm(&["test", "--record"]).exits(0);
        setup.replay(0);
        setup.case("input: getInvoice 7, fakes: [billing], expect: {error: false}");
        assert_has(
            &setup.tm(&["test", "--live"]).exits(1).stdout,
            &["no route for GET /invoices/7"],
        );
        assert_eq!(setup.sent(), [""; 0]);
    }
}

#[test]
#[ignore = "checks/programs runs it"]
fn parallel_cases_keep_their_traffic_apart() {
    let setup = Setup::new(BY_SERVICE);
    let case = |id| {
        format!(
            "  - {{name: c{id}, input: getInvoice {id}, expect: {{only_calls: [{{tool: getInvoice, args: {{id: '{id}'}}}}], jq: '[.requests[].path] == [\"/invoices/{id}\"]'}}}}\n"
        )
    };
    setup.project.write(
        "tests/t.yaml",
        format!(
            "agent: support\ncases:\n{}",
            String::from_iter((0..12).map(case))
        ),
    );
    setup.tm(&["test", "--record", "--jobs", "12"]).exits(0);
    assert_has(&setup.replay(0), &["12 passed"]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn an_expectation_on_the_unseen_is_an_error() {
    let setup = Setup::new(BY_SERVICE);
    for (fields, code, words) in [
        (
            "input: hi, expect: {not_called: [refnud]}",
            1,
            "offered its model no function 'refnud'",
        ),
        (
            "input: hi, expect: {calls: [{tool: refund, status: error}]}",
            2,
            "cannot see whether a program's tool failed",
        ),
        (
            "input: hi, mocks: {refnud: {}}, expect: {error: false}",
            1,
            "no function 'refnud'",
        ),
        (
            "input: hi, mocks: {refund: {result: 1}}, expect: {error: false}",
            2,
            "cannot replace a `result`",
        ),
        (
            "input: getInvoice 7 and refund 7, expect: {requests: [{tool: refund}]}",
            1,
            "cannot see which of",
        ),
    ] {
        setup.case(fields);
        assert_has(&setup.json(code, &["test", "--live"]).to_string(), &[words]);
    }
    setup.case("input: hi, expect: {only_calls: []}");
    setup.project.edit(
        "agent.py",
        "for name in TOOLS]",
        "for name in TOOLS] + [{'type': 'web_search'}]",
    );
    assert_has(
        &setup.tm(&["test"]).exits(1).stdout,
        &["also offered: web_search"],
    );
    setup.project.write("agent.py", "print('no model')");
    assert_has(&setup.tm(&["test"]).exits(1).stdout, &["saw no model call"]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_simulated_user_talks_to_a_program_that_is_given_the_conversation() {
    let setup = Setup::new(BY_SERVICE)
        .script("said = json.loads(sys.argv[1])\nprint(answer(said), [it['role'] for it in said])");
    setup
        .project
        .edit("agents/support.md", "{{ input }}", "{{ messages }}");
    let user = toolmill_testkit::Server::replying([
        toolmill_testkit::model::says("getInvoice 7"),
        toolmill_testkit::model::calls(&[("end_conversation", json!({}))]),
    ]);
    setup.project.edit("tm.yaml", "providers:\n", &format!("presets:\n  default: {{provider: user, model: u, stream: false}}\nproviders:\n  user: {{kind: openai-chat, base_url: '{}'}}\n", user.url));
    setup.case("input: hello, simulate: {goal: Ask about 7}, expect: {calls: [{tool: getInvoice}], contains: \"['user', 'assistant', 'user']\"}");
    setup.tm(&["test", "--record"]).exits(0);
    setup.replay(0);
}

#[test]
#[ignore = "checks/programs runs it"]
fn presets_are_compared_by_replacing_the_model() {
    let setup = Setup::new(BY_SERVICE);
    setup.settings(
        "presets:\n  a: {provider: openai, model: one}\n  b: {provider: openai, model: two}\n",
    );
    setup.case(JOB);
    setup.tm(&["compare", "preset:a", "preset:b"]).exits(0);
    let mut models = Vec::from_iter(
        setup
            .model
            .requests()
            .iter()
            .map(|it| it.json()["model"].to_string()),
    );
    models.sort();
    models.dedup();
    assert_eq!(models, ["\"one\"", "\"two\""]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_baseline_runs_the_code_of_its_commit() {
    let setup = Setup::new(BY_SERVICE);
    setup.project.write("node_modules/needed", "");
    setup.project.write(".gitignore", "node_modules\n.tm\n");
    setup.project.edit(
        "agent.py",
        "PROMPT =",
        "open('node_modules/needed')\nPROMPT =",
    );
    setup.case(JOB);
    setup.tm(&["test", "--record"]).exits(0);
    let script = "git init -q && git add -A && git -c user.name=t -c user.email=t@example.com commit -qm first";
    let git = Command::new("sh")
        .args(["-c", script])
        .current_dir(setup.project.root())
        .status();
    assert!(git.unwrap().success());
    setup
        .project
        .edit("agent.py", "about invoices", "about bills");
    assert_eq!(
        setup.json(1, &["test", "--baseline", "HEAD"])["baseline"]["broke"],
        json!(["one"])
    );

    setup.project.write("agent.py", AGENT);
    setup.project.edit(
        "agent.py",
        "{\"invoice\": id}",
        "{\"invoice\": id, \"all\": True}",
    );
    let report = setup.json(0, &["test", "--baseline", "HEAD", "--refresh"]);
    assert_eq!(report["baseline"]["changed"], json!(["one"]));
    assert_has(
        &report["baseline"].to_string(),
        &["now calls POST /refunds"],
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn expecting_nothing_is_an_error_where_something_may_have_gone_unseen() {
    let setup = Setup::new(&format!("{BY_SERVICE}, isolate: false"));
    setup.case("input: hi, expect: {requests: []}");
    assert_has(&setup.tm(&["test"]).exits(1).stdout, &["`isolate: false`"]);
    setup.program(&format!(
        "{BY_PROXY}, allow: ['localhost:{}']",
        setup.api.port
    ));
    setup.tm(&["test"]).exits(0);
    setup.case("input: refund 7, expect: {requests: []}");
    assert_has(&setup.tm(&["test"]).exits(1).stdout, &["under `allow`"]);
    setup.case("input: hi, expect: {calls: []}");
    setup.project.edit("agent.py", ", \"tools\": tools", "");
    assert_has(
        &setup.tm(&["test"]).exits(1).stdout,
        &["offered its model no function"],
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_new_mock_that_answers_alike_needs_no_new_recording() {
    let setup = recorded(BY_SERVICE);
    setup.case(&format!(
        "{JOB}, mocks: {{POST /refunds: {{body: {{dry_run: true}}}}}}"
    ));
    setup.replay(0);
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_program_answers_an_operation_and_another_agent() {
    let setup = Setup::new(BY_SERVICE);
    let reply = setup.json(
        0,
        &[
            "call",
            "run_agent_test",
            "agentKey=support",
            "input=refund 7",
            "dryRun=true",
        ],
    );
    assert_eq!(reply["toolCalls"][0]["stubbed"], true, "{reply}");
    setup.project.write(
        "agents/router.md",
        "---\nhandler: return await ctx.agent('support', input)\n---\n",
    );
    setup.case("agent: router, input: 'getInvoice 7; refund 7', expect: {requests: [{method: GET}, {method: POST, stubbed: true}], max_tokens: 45}");
    setup.tm(&["test", "--record"]).exits(0);
    setup.replay(0);
    assert_eq!(setup.sent(), ["GET /api/invoices/7"]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_mock_leaves_the_same_request_outside_its_tool_to_the_recording() {
    let setup = Setup::new(BY_SERVICE)
        .script("print(answer([{'role': 'user', 'content': sys.argv[1]}]), get_invoice('7'))");
    setup.case("input: getInvoice 7, mocks: {getInvoice: {body: mocked}}, expect: {contains: [mocked, paid]}");
    setup.tm(&["test", "--record"]).exits(0);
    setup.replay(0);
}
