//! A store whose file is damaged.

use toolmill_testkit::{Project, assert_has};

use crate::support::*;

const PAGE: usize = 4096;

/// The first page of each table and index is overwritten. The schema stays readable.
fn with_bad_pages(project: &Project, mut bytes: Vec<u8>) -> Vec<u8> {
    let store = rusqlite::Connection::open(project.path(".tm/store.db")).unwrap();
    let roots = "SELECT rootpage FROM sqlite_schema WHERE rootpage > 0";
    let mut roots = store.prepare(roots).unwrap();
    for page in roots.query_map([], |row| row.get::<_, u32>(0)).unwrap() {
        let end = page.unwrap() as usize * PAGE;
        bytes[end - PAGE..end].fill(0xaa);
    }
    bytes
}

#[test]
fn it_is_named_and_left_alone_and_an_export_restores_it() {
    let project = Project::empty();
    let run = furnish(&project);
    project.json(0, &words("store export backup.jsonl"));
    checkpoint(&project);
    let file = project.path(".tm/store.db");
    let sound = std::fs::read(&file).unwrap();
    for damaged in [
        vec![b'x'; sound.len()],
        sound[..3 * PAGE + 100].to_vec(),
        with_bad_pages(&project, sound),
    ] {
        std::fs::write(&file, &damaged).unwrap();
        let tried = project.tm(&words("test-tool t --json")).exits(0);
        assert_eq!(tried.json()["result"], 42);
        assert_has(&tried.stderr, &["not stored", "It is damaged"]);
        for command in [
            "test-chat a Hi",
            "test",
            "check",
            "runs",
            &format!("inspect {run}"),
            "usage",
            "logs",
            "agents list",
            "agents save --name New",
            "sync",
            "serve --listen 127.0.0.1:0",
            "store export backup.jsonl --force",
        ] {
            let said = project.tm(&words(command)).exits(1).stderr;
            assert_has(&said, &["It is damaged", "whole folder .tm"]);
        }
        assert!(std::fs::read(&file).unwrap() == damaged);
    }
    std::fs::rename(project.path(".tm"), project.path("damaged")).unwrap();
    project.json(0, &words("store import backup.jsonl"));
    project.json(0, &["inspect", &run]);
    project.json(0, &words("agents show kept"));
}
