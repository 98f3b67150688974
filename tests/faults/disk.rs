//! A disk that takes nothing. `checks/disk/run` runs the tests that mount one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;
use toolmill_testkit::{Output, Project, Served, Server, assert_has, model};

use crate::support::*;

const NO_ROOM: &str = "trap '' XFSZ && ulimit -f 0";
const FREE_SPACE: &str = "Free some space";

fn stocked(project: &Project) -> String {
    for (path, text) in [
        ("old.txt", "what was there"),
        ("new/.gitignore", "target\n"),
        (
            "catalogue.json",
            r#"{"m": {"litellm_provider": "openai", "mode": "chat", "input_cost_per_token": 1, "output_cost_per_token": 1}}"#,
        ),
        ("api.yaml", "openapi: 3.0.0\npaths: {/a: {get: {}}}"),
    ] {
        project.write(path, text);
    }
    let run = furnish(project);
    project.json(0, &words("prices import catalogue.json"));
    project.json(0, &words("test --record"));
    run
}

fn files(project: &Project) -> BTreeMap<PathBuf, String> {
    let walk = walkdir::WalkDir::new(project.root()).into_iter();
    (walk.filter_entry(|it| it.file_name() != ".tm").flatten())
        .filter(|it| it.file_type().is_file())
        .map(|it| {
            (
                it.path().into(),
                std::fs::read_to_string(it.path()).unwrap(),
            )
        })
        .collect()
}

/// `tm` runs a command while the disk fails, and at no other time does it fail.
fn nothing_is_lost(project: &Project, advice: &str, tm: impl Fn(&[&str]) -> Output) {
    let run = stocked(project);
    let stored = || ["runs", "agents list"].map(|it| project.tm(&words(it)).exits(0).stdout);
    let before = (files(project), stored());
    for is_log_kept in [true, false] {
        if !is_log_kept {
            checkpoint(project);
        }
        let tried = tm(&words("test-tool t --json")).exits(0);
        assert_eq!(tried.json()["result"], 42);
        assert_has(&tried.stderr, &["not stored", advice]);
        for command in [
            "test --record",
            "test --junit old.txt",
            &format!("inspect {run} --save-test new"),
            "agents save --name New",
            "agents export kept -o old.txt --force",
            "token create me --role admin",
            "sync",
            "serve --listen 127.0.0.1:0",
            "store export old.txt --force",
            "prices import catalogue.json",
            "import openapi api.yaml",
            "init new",
        ] {
            let output = tm(&words(command));
            assert!(matches!(output.code, Some(1 | 2)), "{command}: {output:#?}");
            let said = output.stdout + &output.stderr;
            // A revision is first unpacked in TMPDIR, which is on the same disk here.
            let is_advised = said.contains(advice) || said.contains("set TMPDIR");
            assert!(is_advised, "{command}: {said}");
            assert!(!said.contains("damaged"), "{command}: {said}");
        }
        assert_eq!((files(project), stored()), before);
    }
    project.json(0, &words("init new"));
    project.json(0, &["inspect", &run, "--save-test", "new"]);
}

#[test]
fn a_limit_on_the_size_of_files_loses_nothing() {
    let project = Project::empty();
    nothing_is_lost(&project, FREE_SPACE, |it| limited(&project, NO_ROOM, it));
}

#[test]
fn a_store_that_was_begun_with_no_room_is_still_kept_out_of_git() {
    let project = Project::new("");
    let save = words("agents save --name New");
    limited(&project, NO_ROOM, &save).exits(1);
    project.json(0, &save);
    assert_eq!(project.read(".tm/.gitignore"), "*\n");
}

#[test]
fn a_report_goes_to_a_pipe_and_results_show_even_if_it_goes_nowhere() {
    let project = Project::empty();
    furnish(&project);
    let piped = project.tm(&words("test --junit /dev/stderr")).exits(0);
    assert_has(&piped.stderr, &["<testsuites"]);
    let lost = project.tm(&words("test --junit tm.yaml/a.xml")).exits(2);
    assert_has(&lost.stdout, &["1 passed"]);
    assert_has(&lost.stderr, &["a.xml cannot be written"]);
}

/// A small file system over a project's folder.
struct Mounted(Project);

impl Mounted {
    fn new() -> Self {
        let disk = Self(Project::empty());
        disk.mount("-t tmpfs -o size=4m tmpfs");
        disk
    }

    fn mount(&self, options: &str) {
        let mut mount = Command::new("mount");
        Output::of(mount.args(words(options)).arg(self.0.root()), "").exits(0);
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(self.0.root()).status();
    }
}

#[test]
#[ignore = "needs a mount namespace; see checks/disk/run"]
fn a_mounted_disk_that_is_full_loses_nothing() {
    let disk = Mounted::new();
    let filler = disk.0.path("filler");
    nothing_is_lost(&disk.0, FREE_SPACE, |args| {
        // Opening the store shrinks this file, which would make room.
        let _ = std::fs::remove_file(disk.0.path(".tm/store.db-shm"));
        std::fs::write(&filler, vec![0; 4 << 20]).unwrap_err();
        let output = disk.0.tm(args);
        std::fs::remove_file(&filler).unwrap();
        output
    });
}

#[test]
#[ignore = "needs a mount namespace; see checks/disk/run"]
fn a_mounted_disk_that_is_read_only_loses_nothing() {
    let disk = Mounted::new();
    nothing_is_lost(&disk.0, "writable", |args| {
        disk.mount("-o remount,bind,ro");
        let output = disk.0.tm(args);
        disk.mount("-o remount,bind,rw");
        output
    });
}

#[test]
#[ignore = "needs a mount namespace; see checks/disk/run"]
fn a_mounted_disk_that_is_full_stops_spending_and_fails_the_health_check() {
    let mut disk = Mounted::new();
    let server = Server::replying([model::says("A")]);
    let budget = "budgets: [{scope: workspace, period: day, tokens: 150}]";
    disk.0.write("tm.yaml", model::settings(&server) + budget);
    disk.0.write("agents/a.md", "Answer.");
    let mut served = Served::start(std::mem::replace(&mut disk.0, Project::empty()));
    let ask = || {
        served
            .admin
            .ask("POST /api/v1/agents/a/runs", &json!({"input": "Hi"}))
            .json()
    };
    assert_eq!(ask()["status"], "success");
    let filler = served.project.path("filler");
    std::fs::write(&filler, vec![0; 4 << 20]).unwrap_err();
    let replies = [0; 30].map(|_| ask());
    assert_has(&replies[29]["error"], &[FREE_SPACE]);
    assert!(server.requests().len() <= 2, "{}", server.requests().len());
    served.stranger().get("/healthz").is(503);
    std::fs::remove_file(&filler).unwrap();
    served.stranger().get("/healthz").is(200);
    served.process.kill();
    disk.0 = served.project;
}

#[test]
fn a_store_that_refuses_writes_stops_spending_and_fails_the_health_check() {
    let server = Server::replying([model::says("A")]);
    let budget = "budgets: [{scope: workspace, period: day, tokens: 100000}]";
    let served = Served::start(
        Project::new(&(model::settings(&server) + budget)).with("agents/a.md", "Answer."),
    );
    let store = rusqlite::Connection::open(served.project.path(".tm/store.db")).unwrap();
    let tables = ["ledger", "runs", "work"];
    for table in tables {
        let refusal = format!(
            "CREATE TRIGGER no_{table} BEFORE INSERT ON {table} BEGIN SELECT RAISE(FAIL, 'no room'); END"
        );
        store.execute_batch(&refusal).unwrap();
    }
    let ask = || {
        served
            .admin
            .ask("POST /api/v1/agents/a/runs", &json!({"input": "Hi"}))
            .json()
    };
    assert_eq!(ask()["stored"], false);
    assert_has(&ask()["error"], &["no room"]);
    assert_eq!(server.requests().len(), 1);
    served.stranger().get("/healthz").is(503);
    for table in tables {
        store
            .execute_batch(&format!("DROP TRIGGER no_{table}"))
            .unwrap();
    }
    served.stranger().get("/healthz").is(200);
    assert_eq!(ask()["status"], "success");
}
