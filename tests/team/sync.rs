//! What a revision holds, and what it never does.

use std::os::unix::fs::symlink;

use serde_json::json;
use toolmill_testkit::{Output, Project, Response, Server, assert_has};

use crate::support::{NOTHING, Outside, SECRET, result, returning, revision_count, serve};

const SKILL: &str = "---\nname: art\ndescription: Pictures\n---\nSee logo.png.";

#[test]
fn sync_shows_what_changes_and_publishes_it_once() {
    let (served, outside) = serve("");
    let laptop = (outside.workspace(""))
        .with("tools/version.yaml", returning("2"))
        .with("tools/new.yaml", returning("3"));
    std::fs::remove_file(laptop.path("tools/held.yaml")).unwrap();
    let lines = [
        "+ tools/new.yaml",
        "~ tools/version.yaml",
        "- tools/held.yaml",
    ];
    assert_has(
        &served.tm(&laptop, &["sync", "--dry-run"]).exits(0).stdout,
        &lines,
    );
    assert_eq!(result(&served.admin, "version"), 1);
    assert_has(
        &served
            .tm(&laptop, &["sync", "-m", "abc123"])
            .exits(0)
            .stdout,
        &lines,
    );
    assert_eq!(result(&served.admin, "version"), 2);
    served
        .admin
        .ask("POST /api/v1/tools/held/runs", NOTHING)
        .is(404);
    assert_has(
        &served.tm(&laptop, &["sync"]).exits(0).stdout,
        &["Nothing changed"],
    );
    let listed = served.tm(&laptop, &["revisions"]).exits(0).stdout;
    assert_has(&listed, &["2 (current)", "token:root", "abc123"]);
    assert!(!laptop.path(".tm").exists());
    assert!(!served.project.stored_text().contains("only-in-dot-env"));
}

#[test]
fn a_broken_workspace_publishes_nothing() {
    let (served, outside) = serve("");
    let laptop = (outside.workspace(""))
        .with("tools/version.yaml", returning("2"))
        .with("tools/bad.yaml", "description: Bad\nhandlr: 'return 1'\n");
    for refused in [served.tm(&laptop, &["sync"]), laptop.tm(&["sync"])] {
        assert_has(&refused.exits(2).stderr, &["tools/bad.yaml:2", "handler"]);
    }
    assert_eq!(result(&served.admin, "version"), 1);
    assert_eq!(laptop.json(0, &["revisions"])["count"], 0);
}

/// Asserts that `laptop` is refused because of `file`, before any of it is sent.
#[track_caller]
fn assert_kept_here(laptop: &Project, file: &str) {
    let me = json!({"status": "success", "role": "admin"});
    let server = Server::replying([Response::json(200, me)]);
    let mut command = laptop.command(&["sync", "--json"]);
    command
        .env("TM_SERVER", &server.url)
        .env("TM_TOKEN", "tm_the-laptops-own");
    let refusal = Output::of(&mut command, "").exits(2);
    assert_eq!(refusal.json()["problems"][0]["file"], file);
    assert!(!refusal.stdout.contains(SECRET) && !refusal.stdout.contains("only-in"));
    assert!(server.requests().iter().all(|it| it.body.is_empty()));
}

#[test]
fn dot_env_never_leaves_by_a_link_a_copy_or_a_path() {
    let laptop = || {
        (Project::new("").with(".env", "A='only-in-dot-env'\n")).with("skills/art/SKILL.md", SKILL)
    };
    let elsewhere = Project::empty().with(".env.production", "B=only-in-another");
    for target in [
        "../../.env".into(),
        "../../.git/config".into(),
        elsewhere.path(".env.production"),
    ] {
        let linked = laptop().with(".git/config", "url = only-in-git");
        symlink(target, linked.path("skills/art/notes.txt")).unwrap();
        assert_kept_here(&linked, "skills/art/notes.txt");
    }
    let copied = laptop().with("tests/vars.txt", "A='only-in-dot-env'\n");
    assert_kept_here(&copied, "tests/vars.txt");
    for (path, content) in [
        ("tools/a.yaml", "description: A\nhandler: {file: .env}"),
        ("agents/a.md", "---\nhandler: {file: ./.env}\n---\n"),
        ("tests/a.yaml", "cases: [{name: a, tool: a, data: ../.env}]"),
    ] {
        assert_kept_here(&laptop().with(path, content), ".env");
    }
}

#[test]
fn a_file_that_holds_a_secret_is_refused() {
    let outside = Outside::start();
    let staging =
        "environments:\n  staging: {providers: {mock: {api_key: '{{ secrets.UNNAMED }}'}}}\n";
    for content in [
        format!("one\nkey: {SECRET}").into_bytes(),
        [b"\x89\xff\x00", SECRET.as_bytes()].concat(),
        b"only-in-dot-env".to_vec(),
        b"Bearer tm_the-laptops-own".to_vec(),
    ] {
        let laptop = outside
            .workspace(staging)
            .with("skills/art/SKILL.md", SKILL);
        assert_kept_here(
            &laptop.with("skills/art/a.bin", content),
            "skills/art/a.bin",
        );
    }
}

#[test]
fn the_server_refuses_a_secret_that_only_it_knows() {
    let (served, outside) = serve("");
    let laptop = (outside.workspace("").with(".env", ""))
        .with("agents/leak.md", format!("---\nname: Leak\n---\n{SECRET}"));
    let refusal = served.tm(&laptop, &["sync"]).exits(2).stderr;
    assert_has(&refusal, &["agents/leak.md", "value of a secret"]);
    assert!(!served.project.stored_text().contains(SECRET));
}

#[test]
fn named_files_go_along_from_anywhere_and_others_stay() {
    let (served, _outside) = serve("");
    let shared = Project::empty().with("linked.yaml", returning("7"));
    let laptop = Project::new("")
        .with("tools/a.yaml", "description: A\nparameters: {properties: {n: {type: string}}}\nhandler: {file: lib/a.js}")
        .with("lib/a.js", "return 5")
        .with("lib/unused.js", "return 6")
        .with("agents/b.md", "---\nhandler: {file: ./b.js}\n---\n")
        .with("b.js", "return 'from b'")
        .with("tests/a.yaml", "cases: [{name: a, tool: a, data: data/rows.csv, expect: {result: 5}}]")
        .with("data/rows.csv", "n\n1\n2\n")
        .with("skills/art/SKILL.md", SKILL)
        .with("skills/art/logo.png", b"\x89PNG\xff\x00")
        .with("skills/art/.env", "A=b");
    symlink(shared.path("linked.yaml"), laptop.path("tools/linked.yaml")).unwrap();
    let remote = served.tm(&laptop, &["sync", "--json"]).exits(0).json();
    let added = [
        "agents/b.md",
        "b.js",
        "data/rows.csv",
        "lib/a.js",
        "skills/art/SKILL.md",
        "skills/art/logo.png",
        "tests/a.yaml",
        "tools/a.yaml",
        "tools/linked.yaml",
    ];
    assert_eq!(remote["changes"]["added"], json!(added));
    let local = laptop.json(0, &["sync"]);
    assert_eq!(
        remote["release"]["revision"], local["release"]["revision"],
        "the same bytes"
    );
    assert_eq!(result(&served.admin, "linked"), 7);
    let ran = (served.admin).ok("POST /api/v1/agents/b/runs", &json!({"input": "Hi"}));
    assert_eq!(ran["answer"], "from b");
    assert_eq!(
        served.admin.ok("POST /api/v1/test-runs", NOTHING)["passed"],
        2
    );
}

#[test]
fn a_path_that_is_not_plainly_inside_is_refused() {
    let (served, _outside) = serve("");
    let (escaped, long) = (served.project.path("escaped"), "a".repeat(256));
    for path in [
        "../escaped",
        "tools/../../escaped",
        escaped.to_str().unwrap(),
        "",
        ".",
        "a//b",
        "a/",
        "a\\b",
        "a\0b",
        "a\nb",
        &long,
        ".env",
        "skills/a/.ENV",
        ".env.local",
        ".git/config",
        ".tm/store.db",
        "tm.yaml/below",
    ] {
        for list in ["files", "binaryFiles"] {
            let mut body = json!({"files": {"tm.yaml": ""}});
            body[list][path] = "AAAA".into();
            let refusal = served.admin.ask("POST /api/v1/revisions", &body).is(400);
            assert_has(&refusal.json()["error"], &["cannot be published"]);
        }
    }
    for body in [
        json!({"files": {}}),
        json!({"files": {}, "binaryFiles": {"a": "?"}}),
    ] {
        served.admin.ask("POST /api/v1/revisions", &body).is(400);
    }
    assert!(!escaped.exists());
    assert_eq!(revision_count(&served), 1);
}

#[test]
fn a_large_workspace_is_told_why_it_is_refused() {
    let (served, _outside) = serve("limits: {sync_size: 64KiB}\n");
    let laptop = Project::new("").with("tests/rows.csv", "row\n".repeat(2 << 20));
    assert_has(
        &served.tm(&laptop, &["sync"]).exits(2).stderr,
        &["limits.sync_size", "sync that change first"],
    );
    let mut command = served.command(&laptop, &["sync"]);
    command.env(
        "TM_TOKEN",
        served.new_token(json!({"name": "m", "role": "member"})),
    );
    assert_has(
        &Output::of(&mut command, "").exits(2).stderr,
        &["Admin role required"],
    );
    laptop.write("tm.yaml", "limits: {sync_size: 1MiB}");
    assert_has(
        &laptop.tm(&["sync"]).exits(2).stderr,
        &["1 MiB at tests/rows.csv"],
    );
}

#[test]
fn a_database_url_stays_here_if_it_has_a_password() {
    let (served, _outside) = serve("");
    for (login, code) in [("tm:hunter2", 2), ("tm", 0)] {
        let url = format!("postgres://{login}@127.0.0.1/tm");
        let laptop = Project::new("").with("tests/notes.txt", &url);
        let mut command = served.command(&laptop, &["sync"]);
        let output = Output::of(command.env("TM_DATABASE_URL", &url), "").exits(code);
        assert_eq!(output.stderr.contains("the value of a secret"), code == 2);
    }
}

#[test]
fn every_file_that_a_case_attaches_is_published() {
    let cases = "agent: clerk
cases:
  - name: earlier
    input: [{say: x, earlier: [{role: user, text: y, files: [assets/a.pdf]}]}]
    expect: {error: false}
  - name: cell
    data: cells.csv
    input: [{say: x, files: ['{{ row.file }}']}]
    expect: {error: false}
  - name: message
    data: ../assets/messages.jsonl
    input: '{{ row.message }}'
    expect: {error: false}
";
    let row = json!({"message": {"say": "x", "files": "assets/c.pdf"}});
    let project = Project::new("")
        .with("agents/clerk.md", "You are the clerk.")
        .with("tests/t.yaml", cases)
        .with("tests/cells.csv", "file\nassets/b.pdf\n")
        .with("assets/messages.jsonl", row.to_string());
    for name in ["a", "b", "c", "unused"] {
        project.write(&format!("assets/{name}.pdf"), "%PDF-1.4\n");
    }
    let listed = project.tm(&["sync", "--dry-run"]).exits(0).stdout;
    assert_has(
        &listed,
        &["+ assets/a.pdf", "+ assets/b.pdf", "+ assets/c.pdf"],
    );
    assert!(!listed.contains("unused"), "{listed}");
}
