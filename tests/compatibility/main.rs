//! What earlier releases wrote must open in this one. The scripts in tests/fixtures wrote each fixture.
//! When a test here fails, mend the code and leave the fixture alone.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod contents;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toolmill_testkit::Project;

const RELEASES: [&str; 3] = ["0.1.0", "0.1.0-store-5", "0.1.0-store-6"];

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

#[test]
fn every_fixture_is_read() {
    let paths = fixtures().read_dir().unwrap().map(|it| it.unwrap().path());
    let mut found = Vec::from_iter(paths.filter(|it| it.join("store.db").exists()));
    found.sort();
    assert_eq!(found, RELEASES.map(|it| fixtures().join(it)));
}

#[test]
fn a_store_opens() {
    for release in RELEASES {
        let project = workspace(release).with(".tm/store.db", read(release, "store.db"));
        contents::assert_all(project, &known(release));
    }
}

#[test]
fn an_export_imports() {
    for release in RELEASES {
        let project = workspace(release).with("store.jsonl", read(release, "store.jsonl"));
        let imported = project.json(0, &["store", "import", "store.jsonl"]);
        // No command shows the rows of these two.
        assert_eq!(imported["rows"]["inputs"], 1);
        assert_eq!(imported["rows"]["work"], 1);
        contents::assert_all(project, &known(release));
    }
}

#[test]
fn a_workspace_replays_its_tests() {
    for release in RELEASES {
        let project = workspace(release);
        let check = project.json(0, &["check"]);
        let counts = ["errors", "tools", "agents", "skills"].map(|it| &check[it]);
        assert_eq!(json!(counts), json!([0, 5, 2, 1]));
        let report = project.json(0, &["test", "--replay"]);
        assert_eq!(report["passed"], 10);
        let price = &project.json(0, &["models", "large-1"])["models"][0]["price"];
        assert_eq!(price["output"].as_f64(), Some(15.0));
    }
}

#[test]
fn recordings_with_credentials_and_unnoticed_errors_replay_as_they_were_made() {
    let project = workspace("0.1.0-recordings");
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
    let project = workspace("0.1.0-operations");
    assert_eq!(project.json(0, &["test", "--replay"])["passed"], 1);
    // An edit to the list is still noticed.
    let listed = project.read("agents/builder.md");
    project.write("agents/builder.md", listed.replace("[", "[tm__compare, "));
    assert_eq!(project.json(1, &["test", "--replay"])["failed"], 1);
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
