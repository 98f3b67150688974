//! Retention, and `tm store`.

use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::process::Command;

use serde_json::json;
use toolmill_testkit::{Output, Project, Served, assert_has, wait_until};

use crate::support::{NOTHING, Outside, column, result, serve, statuses};

/// Moves all that has happened 40 days back.
fn age(project: &Project) {
    let shift = 40 * 86_400 * 1_000_000_i64;
    let sql = format!(
        "UPDATE runs SET created_at = created_at - {shift}; UPDATE events SET at = at - {shift}"
    );
    let database = rusqlite::Connection::open(project.path(".tm/store.db")).unwrap();
    database.execute_batch(&sql).unwrap();
}

#[test]
fn pruning_keeps_the_ledger_the_changes_and_newer_runs() {
    let outside = Outside::start();
    let project = outside.workspace("");
    project.tm(&["agents", "save", "--name", "Pal"]).exits(0);
    let old = project.json(0, &["test-chat", "clerk", "look"])["debugId"].take();
    age(&project);
    project.tm(&["test-tool", "missing"]).exits(1);
    let ledger = project.json(0, &["usage"]);
    assert_eq!(ledger["rows"][0]["usage"]["total_tokens"], 30);
    for wrong in ["30", "0d", "-1d", ""] {
        project.json(2, &["store", "prune", &format!("--older-than={wrong}")]);
    }
    assert_eq!(
        project.json(0, &["store", "prune", "--older-than", "30d"])["deleted"],
        3
    );
    project.json(2, &["inspect", old.as_str().unwrap()]);
    assert_eq!(statuses(&project), json!(["error"]));
    assert_eq!(project.json(0, &["usage"]), ledger);
    let kinds = column(&project.json(0, &["logs"])["events"], "kind");
    assert_eq!(kinds, json!(["agent", "tool", "prune"]));
}

#[test]
fn retention_is_applied_by_runs_and_by_a_server() {
    let outside = Outside::start();
    let project = outside.workspace("limits: {run_retention: 30d}\n");
    project.tm(&["test-tool", "missing"]).exits(1);
    age(&project);
    project.tm(&["test-tool", "echo"]).exits(0);
    assert_eq!(statuses(&project), json!(["success"]));
    age(&project);
    let served = Served::start(project);
    wait_until("it is pruned", || statuses(&served.project) == json!([]));
    Project::new("limits: {run_retention: 30}").json(2, &["check"]);
}

#[test]
fn a_backup_of_a_running_server_restores_all_of_it() {
    let (served, outside) = serve("");
    let admin = &served.admin;
    admin.ok("POST /api/v1/agents", &json!({"name": "Pal"}));
    admin.ok("POST /api/v1/agents/pal/runs", &json!({"input": "Hi"}));
    let export = ["store", "export", "backup.jsonl"];
    served.project.tm(&export).exits(0);
    assert_has(&served.project.tm(&export).exits(2).stderr, &["--force"]);
    let (backup, copy) = (served.project.read("backup.jsonl"), outside.workspace(""));
    let import = |text: &str| Output::of(&mut copy.command(&["store", "import", "-"]), text);
    import(backup.trim_end().rsplit_once('\n').unwrap().0).exits(2);
    import(&backup).exits(0);
    import(&backup).exits(2);
    for args in [
        &["runs"][..],
        &["usage"],
        &["logs"],
        &["revisions"],
        &["token"],
        &["agents", "history", "pal"],
    ] {
        assert_eq!(copy.json(0, args), served.project.json(0, args));
    }
    copy.tm(&["token", "revoke", "root"]).exits(0);
    admin.ok("GET /api/v1/me", NOTHING);
    assert_eq!(result(&Served::start(copy).admin, "version"), 1);
}

#[test]
fn an_export_is_private_and_goes_through_a_link_or_a_pipe() {
    let project = Project::new("");
    project.tm(&["store", "export", "first.jsonl"]).exits(0);
    let whole = project.read("first.jsonl");
    assert_eq!(
        project.path("first.jsonl").metadata().unwrap().mode() & 0o777,
        0o600
    );

    project.write("first.jsonl", "old");
    symlink("first.jsonl", project.path("link")).unwrap();
    project.tm(&["store", "export", "link", "--force"]).exits(0);
    assert!(project.path("link").is_symlink());
    assert_eq!(
        project.read("first.jsonl").lines().count(),
        whole.lines().count()
    );

    let pipe = project.path("pipe");
    assert!(
        Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    let reader = std::thread::spawn(move || std::fs::read_to_string(pipe).unwrap());
    project.tm(&["store", "export", "pipe", "--force"]).exits(0);
    assert!(
        project
            .path("pipe")
            .metadata()
            .unwrap()
            .file_type()
            .is_fifo()
    );
    assert_eq!(
        reader.join().unwrap().lines().count(),
        whole.lines().count()
    );
}

#[test]
fn an_age_is_spelt_the_same_in_a_flag_and_in_the_settings() {
    for age in ["1.5d", "2w", "1h 30m", "90min"] {
        let project = Project::new(&format!("limits: {{run_retention: {age}}}"));
        assert_eq!(
            project.json(0, &["store", "prune", "--older-than", age]),
            project.json(0, &["store", "prune"])
        );
    }
    // Too like months.
    for age in ["6m", "6M", "6 m"] {
        Project::new("").json(2, &["store", "prune", "--older-than", age]);
        let project = Project::new(&format!("limits: {{run_retention: {age}}}"));
        assert_has(
            &project.json(2, &["store", "prune"])["error"],
            &["tm.yaml", "not an age"],
        );
    }
}
