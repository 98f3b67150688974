use std::process::Command;

use serde_json::Value;
use toolmill_testkit::{Output, Project};

/// `tm`, under the limits that `setup` sets in a shell.
pub fn limited(project: &Project, setup: &str, args: &[&str]) -> Output {
    let tm = project.command(args);
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("{setup} && exec \"$@\""), "sh"]);
    shell.arg(tm.get_program()).args(args);
    let variables = tm.get_envs().filter_map(|(name, it)| Some((name, it?)));
    shell
        .env_clear()
        .envs(variables)
        .env("PATH", "/usr/bin:/bin");
    Output::of(shell.current_dir(project.root()), "")
}

/// What `tm ARGS --json` prints with 1 GiB of memory and two minutes of a processor.
#[track_caller]
pub fn capped(project: &Project, code: i32, args: &[&str]) -> Value {
    let caps = "ulimit -d 1048576 && ulimit -t 120 && export TOKIO_WORKER_THREADS=2";
    (limited(project, caps, &[args, &["--json"]].concat()).exits(code)).json()
}

pub fn words(command: &str) -> Vec<&str> {
    command.split(' ').collect()
}

/// A workspace with the tool `t`, the agent `a`, the stored agent `kept`, a test and one run.
pub fn furnish(project: &Project) -> String {
    for (path, text) in [
        ("tm.yaml", "version: 1\n"),
        ("tools/t.yaml", "description: Answer\nhandler: return 42"),
        ("agents/a.md", "---\nhandler: return 'hello'\n---\nGreet."),
        (
            "tests/t.yaml",
            "tool: t\ncases: [{name: answers, expect: {result: 42}}]",
        ),
    ] {
        project.write(path, text);
    }
    project.json(0, &words("agents save --name Kept"));
    project.json(0, &words("test-tool t"));
    let runs = project.json(0, &["runs"]);
    runs["runs"][0]["debugId"].as_str().unwrap().to_owned()
}

/// Moves the log into store.db and removes it, as happens whenever it has grown.
pub fn checkpoint(project: &Project) {
    let store = rusqlite::Connection::open(project.path(".tm/store.db")).unwrap();
    (store.pragma_update(None, "wal_checkpoint", "TRUNCATE")).unwrap();
}
