//! `tm exec`, and the test that is saved from its run.

use serde_json::json;
use toolmill_testkit::{Output, assert_has};

use crate::support::{API_TOKEN, BY_SERVICE, MODEL_KEY, Rig};

fn exec(rig: &Rig, args: &[&str], stdin: &str) -> Output {
    let mut command = rig.command(&[&["exec"], args].concat());
    command
        .env("BILLING_URL", format!("{}/api", rig.api.url))
        .env("UNUSED", "of no use here");
    Output::of(&mut command, stdin)
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_run_has_its_calls_its_requests_and_its_cost() {
    let rig = Rig::new(BY_SERVICE);
    let reply = exec(
        &rig,
        &[
            "--json",
            "--",
            "python3",
            "agent.py",
            "getInvoice 7; refund 7",
        ],
        "",
    )
    .exits(0)
    .json();
    assert_eq!(reply["answer"], r#"Seen: {"refunded":true}"#);
    assert_eq!(
        (&reply["input"], &reply["model"]),
        (&json!("getInvoice 7; refund 7"), &json!("small-1"))
    );
    assert_eq!(
        (&reply["usage"]["total_tokens"], reply["cost"].as_f64()),
        (&json!(45), Some(0.00006))
    );
    assert_eq!(rig.sent(), ["GET /api/invoices/7", "POST /api/refunds"]);
    let bearer = |key| Some(format!("Bearer {key}"));
    assert_eq!(
        rig.model.requests()[0].header("authorization"),
        bearer(MODEL_KEY).as_deref()
    );
    assert_eq!(
        rig.api.requests()[0].header("authorization"),
        bearer(API_TOKEN).as_deref()
    );

    let run = rig.json(0, &["inspect", reply["debugId"].as_str().unwrap()]);
    let call = &run["toolCalls"][0];
    assert_eq!(
        (&call["tool"], &call["result"]),
        (&json!("getInvoice"), &json!({"id": "7", "status": "paid"}))
    );
    assert_eq!(call["exchanges"][0]["response"]["status"], 200);
    assert_eq!(run["systemPrompt"], "You answer questions about invoices.");
    assert_has(
        &rig.tm(&["usage", "--by", "model"]).stdout,
        &["small-1", "45"],
    );
    assert_eq!(
        rig.json(0, &["runs", "--called", "refund"])["runs"][0]["name"],
        "exec"
    );
    let stored = rig.project.stored_text();
    assert!(!stored.contains(MODEL_KEY) && !stored.contains(API_TOKEN));
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_saved_run_has_an_agent_and_a_case_that_replay() {
    for (words, stdin) in [
        (&["getInvoice 7; refund 7"][..], ""),
        (&[], "getInvoice 7; refund 7\n"),
    ] {
        let rig = Rig::new(BY_SERVICE);
        let args = [&["--dry-run", "--json", "--", "python3", "agent.py"], words].concat();
        for (name, agent) in [("first", json!("agents/agent.md")), ("second", json!(null))] {
            let reply = exec(&rig, &args, stdin).exits(0).json();
            let id = reply["debugId"].as_str().unwrap();
            let saved = rig.json(0, &["inspect", id, "--save-test", name]);
            assert_eq!(
                (&saved["replays"], &saved["agent"]),
                (&json!(true), &agent),
                "{saved}"
            );
        }
        let file = rig.project.read("agents/agent.md");
        assert_has(&file, &["BILLING_URL"]);
        assert_eq!(file.contains("{{ input }}"), stdin.is_empty());
        assert!(
            !file.contains("UNUSED") && !file.contains(API_TOKEN),
            "{file}"
        );
        assert_has(
            &rig.project.read("tests/first.yaml"),
            &["agent: agent", "tool: refund", "method: POST"],
        );
        assert_has(&rig.replay(0), &["2 passed"]);
        assert!(rig.sent().iter().all(|it| it.starts_with("GET")));
    }
}

#[test]
#[ignore = "checks/programs runs it"]
fn the_program_never_sees_a_real_key() {
    let rig = Rig::new(BY_SERVICE).script(
        "open('seen', 'w').write(str(os.environ) + open(f'/proc/{os.getppid()}/environ').read())",
    );
    exec(&rig, &["--", "python3", "script.py"], "").exits(0);
    let by_exec = rig.project.read("seen");
    assert_has(&by_exec, &["UNUSED"]);
    Output::of(
        rig.command(&["test-chat", "support", "hi"])
            .env("UNUSED", "1"),
        "",
    )
    .exits(0);
    let by_file = rig.project.read("seen");
    assert!(!by_file.contains("UNUSED"));
    for seen in [by_exec, by_file] {
        assert!(
            !seen.contains(MODEL_KEY) && !seen.contains(API_TOKEN),
            "{seen}"
        );
    }
}

#[test]
#[ignore = "checks/programs runs it"]
fn output_and_folder_are_those_of_the_shell() {
    let rig = Rig::new(BY_SERVICE);
    rig.project.write("app/note", "héllo\n");
    let output = rig
        .tm(&["-C", "app", "exec", "sh", "-c", "cat note; echo aside >&2"])
        .exits(0);
    assert_eq!(output.stdout, "héllo\n");
    assert_has(&output.stderr, &["aside", "debugId"]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_key_for_another_address_is_not_sent_to_the_built_in_one() {
    let rig = Rig::new(BY_SERVICE);
    rig.project.write("tm.yaml", "");
    // Whatever would leave the machine goes to the API instead.
    let mut command = rig.command(&["exec", "python3", "agent.py", "hi"]);
    command
        .env("OPENAI_BASE_URL", &rig.model.url)
        .env("ALL_PROXY", &rig.api.url);
    assert_has(
        &Output::of(&mut command, "").exits(1).stderr,
        &["OPENAI_BASE_URL is set", "providers.openai.base_url"],
    );
    assert_eq!(rig.sent(), [""; 0]);
}
