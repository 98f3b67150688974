//! What only the file has.

use std::time::{Duration, Instant};

use serde_json::json;
use toolmill_store::*;

use crate::database::{append, read, wait_for};
use crate::samples::*;

#[test]
fn a_store_of_version_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join(".tm")).unwrap();
    let old = rusqlite::Connection::open(folder.path().join(".tm/store.db")).unwrap();
    old.execute_batch(include_str!("../../src/migrations/0001.sql"))
        .unwrap();
    old.execute_batch(
        r#"PRAGMA user_version = 1;
        INSERT INTO ledger VALUES (1, 1, '2026-01-01', 'r', 'r', NULL, 'a', 'p', 'm', 1, 2, 3, 0, 0, 0, 0.5, NULL);
        INSERT INTO spend VALUES ('workspace', '', '2026-01-01', 3, 0.5);
        INSERT INTO agents VALUES ('a', 'saved', 'ann', 1, 1, 1, NULL, '{"name": "Old"}');
        INSERT INTO agent_versions VALUES ('a', 1, 1, 'ann', NULL, 'saved', '{"name": "Old"}');
        INSERT INTO presets VALUES ('p', 'P', 'ann', 99999999999999999, '{}');
        INSERT INTO notes VALUES (7, 'db', 'helper', NULL, 1, 'kept');
        INSERT INTO approvals VALUES ('p1', 'a', 'pending', 1, 'bob', NULL, NULL,
            '{"kind": "prompt", "current": "", "proposed": "x"}');"#,
    )
    .unwrap();
    let sql = "INSERT INTO runs VALUES ('r', 1, 'tool', 'n', 'success', NULL, NULL, 1, 3, NULL, 2, ?, '[]')";
    old.execute(sql, [json!(run("r", 1)).to_string()]).unwrap();
    drop(old);

    read(&Store::of_workspace(folder.path()), |it| {
        assert_eq!(json!(it.run("r")?), json!(run("r", 1)));
        assert!(
            it.runs(&RunFilter {
                name: Some("n"),
                limit: 1,
                ..RunFilter::default()
            })?[0]
                .dry_run
        );
        assert_eq!(
            it.usage(Grouping::Day, &UsageFilter::default())?[0].cost,
            Some(0.5)
        );
        assert_eq!(
            it.spent(Spender::Workspace, jiff::civil::date(2026, 1, 1))?
                .tokens,
            3
        );
        assert_eq!(it.agent("a")?.unwrap().definition, named("Old"));
        assert_eq!(it.agent_versions("a")?[0].author, "ann");
        assert_eq!(it.presets()?[0].name, "P");
        assert_eq!(it.notes(notebook(None))?[0].id, 7);
        assert_eq!(it.approval("p1")?.unwrap().state, ApprovalState::Pending);
        assert_eq!(it.events(0, &[], 1)?, []);
        Ok(())
    });
}

#[test]
fn following_makes_no_file_and_sees_one_come() {
    let folder = tempfile::tempdir().unwrap();
    let [follower, other] = [(); 2].map(|()| Store::of_workspace(folder.path()));
    let mut changes = follower.changes();
    assert_eq!(read(&follower, |it| it.events(0, &[], 1)), []);
    assert!(!folder.path().join(".tm").exists());
    append(&other, |it| it.add_event("tool", "ann", &json!({})));
    wait_for(&mut changes);
    append(&follower, |it| it.add_event("tool", "ann", &json!({})));
    assert!(changes.has_changed().unwrap());
}

#[test]
fn a_long_log_is_moved_into_the_file_beside_the_writes() {
    const MEGABYTE: u64 = 1_000_000;
    let folder = tempfile::tempdir().unwrap();
    let store = Store::of_workspace(folder.path());
    let size = |name| folder.path().join(name).metadata().unwrap().len();
    // Long enough for the store's own thread, and too short for SQLite to step in.
    let details = json!({"text": "x".repeat(5 * MEGABYTE as usize)});
    append(&store, |it| it.add_event("tool", "ann", &details));
    let deadline = Instant::now() + Duration::from_secs(60);
    while size(".tm/store.db") < 5 * MEGABYTE {
        assert!(Instant::now() < deadline, "the log was not moved");
        std::thread::sleep(Duration::from_millis(10));
    }
    for _ in 0..9 {
        append(&store, |it| it.add_event("tool", "ann", &details));
    }
    let events = read(&Store::of_workspace(folder.path()), |it| {
        it.events(0, &[], 99)
    });
    assert_eq!(events.len(), 10);
    assert!(
        events
            .iter()
            .all(|it| Some(&it.details) == details.as_object())
    );
}
