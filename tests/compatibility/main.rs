//! What earlier releases wrote must open in this one. The scripts in tests/fixtures wrote each fixture.
//! When a test here fails, mend the code and leave the fixture alone.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod contents;
mod production;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toolmill_testkit::{
    Project, Request, Response, Running, Served, Server, assert_has, column, model, wait_until,
};

/// The fixtures that have a store.
const RELEASES: [&str; 6] = [
    "0.1.0",
    "0.1.0-store-5",
    "0.1.0-store-6",
    "0.1.0-store-7",
    "0.1.0-store-8",
    STORE_11,
];
const STORE_11: &str = "0.1.0-store-11";

// These have only a workspace, and each has a test of its own.
const RECORDINGS: &str = "0.1.0-recordings";
const OPERATIONS: &str = "0.1.0-operations";
const DEFAULT_MODEL: &str = "0.1.0-default-model";

/// How much a fixture holds.
struct Totals {
    /// Not counting those that were interrupted.
    runs: usize,
    /// The model calls in the ledger.
    calls: u32,
    calls_without_user: u32,
    /// How many cases passed in each of the last test runs, the newest first.
    reports: &'static [u32],
    tools: u32,
    agents: u32,
    cases: u32,
}

fn totals(release: &str) -> Totals {
    match release {
        STORE_11 => Totals {
            runs: 48,
            calls: 52,
            calls_without_user: 40,
            reports: &[1, 1, 17],
            tools: 12,
            agents: 3,
            cases: 18,
        },
        _ => Totals {
            runs: 26,
            calls: 22,
            calls_without_user: 17,
            reports: &[1, 10],
            tools: 5,
            agents: 2,
            cases: 10,
        },
    }
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn workspace(release: &str) -> Project {
    let (project, root) = (Project::empty(), fixtures().join(release).join("workspace"));
    let files = walkdir::WalkDir::new(&root).into_iter();
    for path in files
        .map(|it| it.unwrap().into_path())
        .filter(|it| it.is_file())
    {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        project.write(name, std::fs::read(&path).unwrap());
    }
    project
}

fn read(release: &str, name: &str) -> Vec<u8> {
    std::fs::read(fixtures().join(release).join(name)).unwrap()
}

/// The ids and made-up tokens that the store holds.
fn known(release: &str) -> Value {
    serde_json::from_slice(&read(release, "known.json")).unwrap()
}

/// A .env that sends all of a fixture's requests to `mock`.
fn variables(mock: &Server) -> String {
    format!(
        "MOCK_URL={}\nBILLING_TOKEN=made-up-token\nHOOK_SECRET=not-a-real-secret",
        mock.url
    )
}

#[test]
fn every_fixture_is_read() {
    let paths = fixtures().read_dir().unwrap().map(|it| it.unwrap().path());
    let folders = paths.filter(|it| it.is_dir());
    let names = folders.map(|it| it.file_name().unwrap().to_str().unwrap().to_owned());
    // Python and its linters leave caches beside the scripts.
    let found = BTreeSet::from_iter(names.filter(|it| !it.starts_with(['.', '_'])));
    let named = RELEASES
        .into_iter()
        .chain([RECORDINGS, OPERATIONS, DEFAULT_MODEL]);
    assert_eq!(found, named.map(str::to_owned).collect());
}

#[test]
fn a_store_opens() {
    for release in RELEASES {
        let project = workspace(release).with(".tm/store.db", read(release, "store.db"));
        contents::assert_all(project, &known(release), &totals(release));
    }
}

#[test]
fn an_export_imports() {
    for release in RELEASES {
        let project = workspace(release).with("store.jsonl", read(release, "store.jsonl"));
        let imported = project.json(0, &["store", "import", "store.jsonl"]);
        // No command shows the rows of these two.
        assert_eq!(imported["rows"]["inputs"], 1);
        assert_ne!(imported["rows"]["work"], 0);
        contents::assert_all(project, &known(release), &totals(release));
    }
}

/// The rows of `table` in the release's export.
fn exported(release: &str, table: &str) -> Vec<Value> {
    let lines = read(release, "store.jsonl");
    let lines = serde_json::Deserializer::from_slice(&lines).into_iter::<Value>();
    let rows = lines.map(|line| line.unwrap()["row"].take());
    let own = rows.filter(|row| row["table"] == table);
    own.map(|row| row["values"].clone()).collect()
}

#[test]
fn an_old_run_has_exactly_the_fields_that_it_was_stored_with() {
    for release in ["0.1.0-store-5", "0.1.0-store-6"] {
        let project = workspace(release).with(".tm/store.db", read(release, "store.db"));
        let runs = exported(release, "runs");
        assert_eq!(
            project.json(0, &["runs", "-n", "1000"])["count"],
            runs.len()
        );
        for run in runs {
            let mut stored: Value = run["trace"].as_str().unwrap().parse().unwrap();
            stored["status"] = "success".into();
            let id = run["id"].as_str().unwrap();
            assert_eq!(project.json(0, &["inspect", id]), stored);
        }
    }
}

#[test]
fn old_runs_are_found_by_what_they_called_and_said() {
    for release in RELEASES {
        let project = workspace(release).with(".tm/store.db", read(release, "store.db"));
        let before = project.json(0, &["runs", "-n", "1000"]);
        let chat = known(release)["chat"].clone();
        let trace = project.json(0, &["inspect", chat.as_str().unwrap()]);
        let found = project.json(0, &["runs", "--search", trace["answer"].as_str().unwrap()]);
        assert!(
            column(&found["runs"], "debugId")
                .as_array()
                .unwrap()
                .contains(&chat)
        );
        assert_ne!(
            project.json(0, &["runs", "--called", "getInvoice"])["count"],
            0
        );
        // A list reads the same before the runs are indexed as after.
        assert_eq!(project.json(0, &["runs", "-n", "1000"]), before);
        assert_eq!(project.json(0, &["inspect", chat.as_str().unwrap()]), trace);
    }
}

/// The MCP server that the fixtures' agent uses, and a model.
fn desk_and_model(request: &Request) -> Response {
    if request.target != "/mcp" {
        return model::says("Any time");
    }
    let asked: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let tool = json!({"name": "hours", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}});
    let (key, answer) = match asked["method"].as_str() {
        Some("initialize") => (
            "result",
            json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}),
        ),
        Some("tools/list") => ("result", json!({"tools": [tool]})),
        _ => ("error", json!({"code": -32601, "message": "No"})),
    };
    Response::json(
        200,
        json!({"jsonrpc": "2.0", "id": asked["id"], key: answer}),
    )
}

#[test]
fn an_old_chat_goes_on_and_can_become_a_test() {
    for release in RELEASES {
        let model = Server::start(desk_and_model);
        let project = workspace(release).with(".tm/store.db", read(release, "store.db"));
        project.write(".env", variables(&model));
        let served = Served::start(project);
        let last = known(release)["chat"].clone();
        let earlier = served.project.json(0, &["inspect", last.as_str().unwrap()]);
        let route = format!(
            "POST /api/v1/agents/{}/runs",
            earlier["name"].as_str().unwrap()
        );
        let message = json!({"input": "Bye", "userId": "7", "previousId": last});
        let reply = served.admin.ok(&route, &message);
        let id = reply["debugId"].as_str().unwrap();
        let history = served.project.json(0, &["inspect", id])["history"].take();
        let (old, new) = history.as_array().unwrap().split_at(6);
        assert_eq!(json!(old), earlier["history"]);
        assert_eq!(column(&json!(new), "content"), json!(["Bye", "Any time"]));
        assert!(
            model
                .requests()
                .pop()
                .unwrap()
                .text()
                .contains("Noted: Thanks")
        );
        let saved = served.project.json(0, &["inspect", id, "--save-test"]);
        assert_eq!(saved["replays"], true, "{saved}");
    }
}

#[test]
fn an_interrupted_run_is_resumed_from_its_journal() {
    let release = "0.1.0-store-7";
    let api = Server::replying([Response::json(200, json!({"data": [3]}))]);
    let project = workspace(release).with(".tm/store.db", read(release, "store.db"));
    project.write(".env", variables(&api));
    let known = known(release);
    let run = project.json(0, &["resume", known["interruptedRun"].as_str().unwrap()]);
    assert_eq!(run["toolCalls"][0]["result"], json!([1, 2, 3]));
    assert_eq!(api.requests().len(), 1);
}

#[test]
fn a_migration_that_is_killed_loses_nothing() {
    const COPIES: usize = 20_000;
    let release = "0.1.0-store-5";
    let project = workspace(release).with(".tm/store.db", read(release, "store.db"));
    let open = || rusqlite::Connection::open(project.path(".tm/store.db")).unwrap();
    let copy = format!(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {COPIES})
         INSERT INTO runs SELECT i, i, kind, name, status, user_id, parent_id, dry_run, total_tokens,
                cost, duration_ms, trace, tape FROM n, (SELECT * FROM runs LIMIT 1)"
    );
    open().execute_batch(&copy).unwrap();
    let number = |sql: &str| {
        open()
            .query_row(sql, [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    let count = number("SELECT count(*) FROM runs");
    let watcher = open();
    watcher.busy_timeout(std::time::Duration::ZERO).unwrap();
    watcher.execute_batch("BEGIN IMMEDIATE; ROLLBACK").unwrap();
    let mut migrating = Running::start(&mut project.command(&["runs"]));
    // It is under way while it has the lock. On a machine that is too quick to see that, it has ended.
    wait_until("it migrates", || {
        watcher.execute_batch("BEGIN IMMEDIATE; ROLLBACK").is_err()
            || number("PRAGMA user_version") > 5
    });
    migrating.kill();
    let has_files = number("SELECT count(*) FROM sqlite_schema WHERE name = 'files'") == 1;
    assert_eq!(number("PRAGMA user_version") > 5, has_files);
    assert_eq!(number("SELECT count(*) FROM runs"), count);
    assert_eq!(
        project.json(0, &["inspect", &COPIES.to_string()])["status"],
        "success"
    );
    assert!(number("PRAGMA user_version") > 5);
}

#[test]
fn a_workspace_replays_its_tests() {
    for release in RELEASES {
        let (project, totals) = (workspace(release), totals(release));
        let check = project.json(0, &["check"]);
        let counts = ["errors", "tools", "agents", "skills"].map(|it| &check[it]);
        assert_eq!(json!(counts), json!([0, totals.tools, totals.agents, 1]));
        let report = project.json(0, &["test", "--replay"]);
        assert_eq!(report["passed"], totals.cases);
        let price = &project.json(0, &["models", "large-1"])["models"][0]["price"];
        assert_eq!(price["output"].as_f64(), Some(15.0));
    }
}

#[test]
fn recordings_with_shared_files_need_no_refresh() {
    let project = workspace(STORE_11);
    let paths = ["jobs/gets-files", "saved/replays"].map(|it| format!("recordings/{it}.json"));
    let before = paths.each_ref().map(|it| project.read(it));
    assert_has(
        &before[0],
        &[r#""version": 3"#, r#""edition": 3"#, r#""parts""#],
    );
    assert_has(&before[1], &[r#""readsOnly": true"#]);
    for file in ["tests/jobs.yaml", "tests/saved.yaml"] {
        project.json(0, &["test", file, "--refresh"]);
    }
    assert_eq!(paths.map(|it| project.read(&it)), before);
}

#[test]
fn a_saved_run_that_only_read_is_refreshed_without_allowing_writes() {
    let model = Server::replying([
        model::calls(&[("getInvoice", json!({"id": "INV-9"}))]),
        model::says("Paid"),
    ]);
    let project = workspace(STORE_11).with(".env", variables(&model));
    let agent = project.read("agents/cashier.md");
    project.write("agents/cashier.md", agent + "Be brief.");
    project.json(0, &["test", "tests/saved.yaml", "--refresh", "--update"]);
    // The invoice came from the recording.
    let requests = model.requests();
    assert_eq!(requests.len(), 2);
    assert_has(&requests[1].text(), &["9007199254740993"]);
}

#[test]
fn recordings_with_credentials_and_unnoticed_errors_replay_as_they_were_made() {
    let project = workspace(RECORDINGS);
    for variables in [
        "",
        "SHOP_API_KEY=made-up-key-1",
        "SHOP_API_KEY=another-key-2",
    ] {
        project.write(".env", variables);
        assert_eq!(project.json(0, &["test", "--replay"])["passed"], 7);
    }
    assert!(!project.stored_text().contains("up-token-1"));
    project.json(0, &["test", "--replay", "--update"]);
    assert!(!project.read("snapshots/old/logs-in.json").contains("made"));
}

#[test]
fn a_recording_of_an_agent_with_every_operation_outlives_new_operations() {
    let project = workspace(OPERATIONS);
    assert_eq!(project.json(0, &["test", "--replay"])["passed"], 1);
    // An edit to the list is still noticed.
    let listed = project.read("agents/builder.md");
    project.write("agents/builder.md", listed.replace("[", "[tm__compare, "));
    assert_eq!(project.json(1, &["test", "--replay"])["failed"], 1);
}

#[test]
fn recordings_of_the_first_default_model_replay_and_need_no_refresh() {
    let project = workspace(DEFAULT_MODEL);
    let path = "recordings/support/looks-the-invoice-up.json";
    let recording = project.read(path);
    assert!(recording.contains("SmolLM2-1.7B"));
    for mode in ["--replay", "--refresh"] {
        assert_eq!(project.json(0, &["test", mode])["passed"], 4);
    }
    assert_eq!(project.read(path), recording);
    // A choice of another model is still noticed.
    let preset = "\npresets: {default: {provider: local, model: granite-4.0-350m}}";
    project.write("tm.yaml", project.read("tm.yaml") + preset);
    assert_eq!(project.json(1, &["test", "--replay"])["failed"], 4);
}

#[test]
fn an_imported_tool_is_known_to_be_unedited() {
    let operation = json!({"get": {"operationId": "customers", "summary": "Another summary"}});
    let document = json!({"openapi": "3.0.3", "info": {"title": "Billing"}, "paths": {"/customers": operation}});
    for release in RELEASES {
        let project = workspace(release).with("api.json", document.to_string());
        let reply = project.json(
            0,
            &["import", "openapi", "api.json", "--service", "billing"],
        );
        assert_eq!(reply["changed"], json!(["billing_customers"]));
    }
}
