//! `tm exec`, and the test that is saved from its run.

use serde_json::{Value, json};
use toolmill_testkit::{Output, assert_has};

use crate::support::{API_TOKEN, BY_SERVICE, MODEL_KEY, Setup};

fn exec(setup: &Setup, args: &[&str], stdin: &str) -> Output {
    let mut command = setup.command(&[&["exec"], args].concat());
    command
        .env("BILLING_URL", format!("{}/api", setup.api.url))
        .env("UNUSED", "of no use here");
    Output::of(&mut command, stdin)
}

/// The text of the files that saving a test wrote, and of the store.
fn kept_text(setup: &Setup) -> String {
    let files = [
        "agents/script.md",
        "tests/t.yaml",
        "recordings/t/replays.json",
    ];
    files.map(|it| setup.project.read(it)).concat() + &setup.project.stored_text()
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_run_has_its_calls_its_requests_and_its_cost() {
    let setup = Setup::new(BY_SERVICE);
    let reply = exec(
        &setup,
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
    assert_eq!(setup.sent(), ["GET /api/invoices/7", "POST /api/refunds"]);
    let bearer = |key| Some(format!("Bearer {key}"));
    assert_eq!(
        setup.model.requests()[0].header("authorization"),
        bearer(MODEL_KEY).as_deref()
    );
    assert_eq!(
        setup.api.requests()[0].header("authorization"),
        bearer(API_TOKEN).as_deref()
    );

    let run = setup.json(0, &["inspect", reply["debugId"].as_str().unwrap()]);
    let call = &run["toolCalls"][0];
    assert_eq!(
        (&call["tool"], &call["result"]),
        (&json!("getInvoice"), &json!({"id": "7", "status": "paid"}))
    );
    assert_eq!(call["exchanges"][0]["response"]["status"], 200);
    assert_eq!(run["systemPrompt"], "You answer questions about invoices.");
    assert_has(
        &setup.tm(&["usage", "--by", "model"]).stdout,
        &["small-1", "45"],
    );
    assert_eq!(
        setup.json(0, &["runs", "--called", "refund"])["runs"][0]["name"],
        "exec"
    );
    let stored = setup.project.stored_text();
    assert!(!stored.contains(MODEL_KEY) && !stored.contains(API_TOKEN));
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_saved_run_has_an_agent_and_a_case_that_replay() {
    for (words, stdin) in [
        (&["getInvoice 7; refund 7"][..], ""),
        (&[], "getInvoice 7; refund 7\n"),
    ] {
        let setup = Setup::new(BY_SERVICE);
        let args = [&["--dry-run", "--json", "--", "python3", "agent.py"], words].concat();
        for (name, agent) in [("first", json!("agents/agent.md")), ("second", json!(null))] {
            let reply = exec(&setup, &args, stdin).exits(0).json();
            let id = reply["debugId"].as_str().unwrap();
            let saved = setup.json(0, &["inspect", id, "--save-test", name]);
            assert_eq!(
                (&saved["replays"], &saved["agent"]),
                (&json!(true), &agent),
                "{saved}"
            );
        }
        let file = setup.project.read("agents/agent.md");
        assert_has(&file, &["BILLING_URL"]);
        assert_eq!(file.contains("{{ input }}"), stdin.is_empty());
        assert!(
            !file.contains("UNUSED") && !file.contains(API_TOKEN),
            "{file}"
        );
        assert_has(
            &setup.project.read("tests/first.yaml"),
            &["agent: agent", "tool: refund", "method: POST"],
        );
        assert_has(&setup.replay(0), &["2 passed"]);
        assert!(setup.sent().iter().all(|it| it.starts_with("GET")));
    }
}

#[test]
#[ignore = "checks/programs runs it"]
fn the_program_never_sees_a_real_key() {
    let setup = Setup::new(BY_SERVICE).script(
        "open('seen', 'w').write(str(os.environ) + open(f'/proc/{os.getppid()}/environ').read())",
    );
    exec(&setup, &["--", "python3", "script.py"], "").exits(0);
    let by_exec = setup.project.read("seen");
    assert_has(&by_exec, &["UNUSED"]);
    Output::of(
        setup
            .command(&["test-chat", "support", "hi"])
            .env("UNUSED", "1"),
        "",
    )
    .exits(0);
    let by_file = setup.project.read("seen");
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
    let setup = Setup::new(BY_SERVICE);
    setup.project.write("app/note", "héllo\n");
    let output = setup
        .tm(&[
            "-C",
            "app",
            "exec",
            "--",
            "sh",
            "-c",
            "cat note; echo aside >&2",
        ])
        .exits(0);
    assert_eq!(output.stdout, "héllo\n");
    assert_has(&output.stderr, &["aside", "debugId"]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_key_for_another_address_is_not_sent_to_the_built_in_one() {
    let setup = Setup::new(BY_SERVICE);
    setup.project.write("tm.yaml", "");
    // Whatever would leave the machine goes to the API instead.
    let mut command = setup.command(&["exec", "--", "python3", "agent.py", "hi"]);
    command
        .env("OPENAI_BASE_URL", &setup.model.url)
        .env("ALL_PROXY", &setup.api.url);
    assert_has(
        &Output::of(&mut command, "").exits(1).stderr,
        &["OPENAI_BASE_URL is set", "providers.openai.base_url"],
    );
    assert_eq!(setup.sent(), [""; 0]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_saved_run_keeps_no_secret_of_a_url() {
    let setup = Setup::new(BY_SERVICE).script("os.environ['DATABASE_URL']\nopen('seen', 'w').write(os.environ['AUTH'])\nsend(os.environ['HOOK_URL'], '', {})");
    let mut command = setup.command(&["--json", "exec", "--dry-run", "--", "python3", "script.py"]);
    command
        .env("DATABASE_URL", "postgres://app:S3cretPw99@db.test/shop")
        .env("AUTH", format!("Bearer {API_TOKEN}"));
    command.env(
        "HOOK_URL",
        format!("{}/hooks/T01/Xk29fLq8Zr4Tb7Wm1Yc5Nd3V", setup.api.url),
    );
    let reply = Output::of(&mut command, "").exits(0).json();
    assert_eq!(setup.project.read("seen"), "Bearer tm-stand-in-key");
    setup.json(
        0,
        &[
            "inspect",
            reply["debugId"].as_str().unwrap(),
            "--save-test",
            "t",
        ],
    );
    setup.replay(0);
    let kept = kept_text(&setup);
    assert!(!kept.contains("S3cretPw99") && !kept.contains("Xk29fLq8"));
}

#[test]
#[ignore = "checks/programs runs it"]
fn the_message_is_told_from_the_other_words() {
    let setup = Setup::new(BY_SERVICE)
        .script("print(answer([{'role': 'user', 'content': 'script: run the report'}]))");
    for (words, stdin, command) in [
        (
            &["-m", "script"][..],
            "run the report",
            json!(["python3", "-m", "script"]),
        ),
        (
            &["script.py", "run", "--q=the report"],
            "",
            json!(["python3", "script.py", "run", "--q={{ input }}"]),
        ),
    ] {
        let reply = exec(
            &setup,
            &[&["--json", "--", "python3"], words].concat(),
            stdin,
        )
        .exits(0)
        .json();
        let run = setup.json(0, &["inspect", reply["debugId"].as_str().unwrap()]);
        assert_eq!(run["presetConfig"]["program"]["command"], command);
        assert_has(&run["input"], &["the report"]);
    }
}

/// What `--save-test` says of a run of `tm exec` with `args`.
fn saved(setup: &Setup, args: &[&str]) -> Value {
    let reply = exec(setup, &[&["--json"], args].concat(), "")
        .exits(0)
        .json();
    setup.json(
        0,
        &[
            "inspect",
            reply["debugId"].as_str().unwrap(),
            "--save-test",
            "t",
        ],
    )
}

#[test]
#[ignore = "checks/programs runs it"]
fn variables_that_a_module_loads_from_the_dotenv_file_are_saved_without_their_secrets() {
    let setup =
        Setup::new(BY_SERVICE).script("import conf\nbilling(f'/{conf.key}/{conf.region}', {})");
    setup
        .project
        .write(".env", "APPID=0123456789abcdef0123456789ab\nREGION=eu\n");
    setup.project.write("conf.py", "import os\nif os.path.exists('.env'):\n    for line in open('.env'): os.environ.setdefault(*line.strip().split('='))\nkey, region = os.environ['APPID'], os.environ['REGION']");
    saved(&setup, &["--dry-run", "--", "python3", "script.py"]);
    std::fs::remove_file(setup.project.path(".env")).unwrap();
    setup.replay(0);
    let kept = kept_text(&setup);
    assert_has(&kept, &["{{ secrets.APPID }}", "{{ env.REGION }}"]);
    assert!(!kept.contains("0123456789abcdef0123"));
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_saved_run_keeps_its_fake_and_says_if_its_answer_does_not_come_again() {
    let setup = Setup::new(BY_SERVICE);
    setup.project.write(
        "fakes/billing.yaml",
        "state: {all: []}\ncollections: {/refunds: {in: all, id: id}}\n",
    );
    let reply = saved(
        &setup,
        &[
            "--fake",
            "billing",
            "--",
            "python3",
            "agent.py",
            "refund 7 and refund 8",
        ],
    );
    assert_eq!(reply["replays"], true, "{reply}");
    assert_has(
        &setup.project.read("tests/t.yaml"),
        &["fakes: ", "only_calls"],
    );

    let setup = Setup::new(BY_SERVICE).script("print(os.getpid())");
    let reply = saved(&setup, &["--", "python3", "script.py"]);
    assert_has(
        &reply["failures"][0],
        &["The replay's answer is not the run's"],
    );
}

#[test]
#[ignore = "checks/programs runs it"]
fn a_flag_after_the_command_is_never_taken_for_the_programs() {
    let setup = Setup::new(BY_SERVICE);
    exec(
        &setup,
        &["python3", "agent.py", "refund 7", "--dry-run"],
        "",
    )
    .exits(2);
    assert_eq!(setup.sent(), [""; 0]);
}

#[test]
#[ignore = "checks/programs runs it"]
fn ids_stay_visible_and_passwords_that_were_never_sent_stay_out_of_files() {
    let setup = Setup::new(BY_SERVICE)
        .script("print(os.environ.get('STORE_ID', 'vs_68a1f3c09b7e4d2a91c55e07'))");
    setup
        .project
        .write("deploy/run.sh", "echo $DB_PW $DSN $PHRASE");
    setup.project.write(".env", "STORE_ID=vs_68a1f3c09b7e4d2a91c55e07\nDB_PW=zebra91\nDSN=app:zebra92@tcp(db:3306)/x\nPHRASE=Zebra93!\n");
    assert_eq!(
        saved(&setup, &["--", "python3", "script.py"])["replays"],
        true
    );
    let files = [
        "agents/script.md",
        "recordings/t/replays.json",
        "snapshots/t/replays.json",
    ];
    let kept = files.map(|it| setup.project.read(it)).concat();
    assert_has(
        &kept,
        &[
            "{{ env.STORE_ID }}",
            "vs_68a1f3c09b7e4d2a91c55e07",
            "{{ secrets.PHRASE }}",
        ],
    );
    assert!(!kept.contains("ebra9"), "{kept}");
}

#[test]
#[ignore = "checks/programs runs it"]
fn code_that_reaches_the_model_is_not_saved_as_the_input() {
    let setup = Setup::new(BY_SERVICE);
    let code = "import json, os, sys, urllib.request as web
body = dict(model='small-1', messages=[dict(role='user', content=sys.orig_argv[2])])
url = os.environ['OPENAI_BASE_URL'] + '/chat/completions'
web.urlopen(web.Request(url, json.dumps(body).encode(), {'content-type': 'application/json'}))
print('asked')";
    let reply = saved(&setup, &["--", "python3", "-uc", code]);
    assert_eq!(reply["replays"], true, "{reply}");
    let agent = setup.project.read("agents/python3.md");
    assert!(!agent.contains("{{ input }}"), "{agent}");
    setup.tm(&["check"]).exits(0);
}
