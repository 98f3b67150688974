//! What only a server has: connections, TLS, and writers side by side.

use std::sync::Barrier;
use std::thread;

use serde_json::{Value, json};
use toolmill_store::*;
use toolmill_testkit::{assert_has, wait_until};

use crate::database::{TestDatabase, append, change, read, runtime, setting, sql, wait_for};
use crate::relay::Relay;
use crate::samples::*;
use crate::snapshot::exported;

/// One value about each of the store's connections.
pub fn sessions(database: &TestDatabase, what: &str) -> Vec<String> {
    let statement = format!(
        "SELECT {what} FROM pg_stat_activity JOIN pg_stat_ssl USING (pid)
         WHERE datname = current_database() AND application_name = 'toolmill'"
    );
    sql(&database.url(), &statement)
}

fn note(store: &Store, actor: &str) {
    append(store, |it| it.add_event("tool", actor, &json!({})));
}

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn replicas_that_start_together_migrate_once() {
    for database in [(); 5].map(|()| TestDatabase::postgres()) {
        let start = Barrier::new(8);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    start.wait();
                    note(&database.open(), "ann");
                });
            }
        });
        let migrations = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/migrations"));
        let newest = migrations.unwrap().count().to_string();
        assert_eq!(
            sql(&database.url(), "SELECT version FROM store_format"),
            [newest]
        );
        assert_eq!(read(&database.open(), |it| it.events(0, &[], 99)).len(), 8);
    }
}

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn a_newer_format_is_refused_also_on_an_open_connection() {
    let database = TestDatabase::postgres();
    let running = database.open();
    running.check_format().unwrap();
    sql(&database.url(), "UPDATE store_format SET version = 99");
    for store in [running, database.open()] {
        let outcome = store.write(Durability::Crash, |it| it.add_run(&stored_run("r", 1)));
        assert!(matches!(outcome, Err(Error::Newer { found: 99, .. })));
    }
    assert_eq!(
        sql(&database.url(), "SELECT version FROM store_format"),
        ["99"]
    );
}

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn a_late_commit_is_not_skipped() {
    let database = TestDatabase::postgres();
    let store = database.open();
    store.check_format().unwrap();
    // The event of "late" gets its id, and then stops short of its commit until the gate opens.
    sql(
        &database.url(),
        "CREATE SEQUENCE gate;
         CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE pg_sequence_last_value('gate') IS NULL LOOP PERFORM pg_sleep(0.05); END LOOP;
             RETURN NULL;
         END $$;
         CREATE TRIGGER linger AFTER INSERT ON events
             FOR EACH ROW WHEN (NEW.actor = 'late') EXECUTE FUNCTION linger()",
    );
    let is_waiting_for = |what: &str| {
        sessions(&database, "wait_event")
            .iter()
            .any(|it| it == what)
    };
    let mut seen = thread::scope(|scope| {
        scope.spawn(|| note(&store, "late"));
        wait_until("the late writer", || is_waiting_for("PgSleep"));
        let prompt = scope.spawn(|| note(&store, "prompt"));
        wait_until("the prompt writer", || {
            prompt.is_finished() || is_waiting_for("advisory")
        });
        let seen = read(&store, |it| it.events(0, &[], 9));
        sql(&database.url(), "SELECT nextval('gate')");
        seen
    });
    let after = seen.last().map_or(0, |event| event.cursor);
    seen.extend(read(&store, |it| it.events(after, &[], 9)));
    assert_eq!(
        Vec::from_iter(seen.iter().map(|it| &it.actor)),
        ["late", "prompt"]
    );
}

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn an_open_change_holds_up_no_run_and_no_event() {
    let database = TestDatabase::postgres();
    let store = database.open();
    change(&store, |it| {
        it.create_agent("a", AgentKind::Saved, None, named("A"), ANN)?;
        assert!(it.agent("a")?.is_some());
        append(&store, |other| other.add_run(&stored_run("r", 1)));
        note(&store, "bob");
        Ok(())
    });
    let events = read(&store, |it| it.events(0, &[], 9));
    assert_eq!(
        Vec::from_iter(events.iter().map(|it| &it.actor)),
        ["bob", "ann"]
    );
}

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn a_failure_that_the_caller_ignores_is_not_acknowledged() {
    let database = TestDatabase::postgres();
    let outcome = database.open().write(Durability::Crash, |it| {
        it.add_run(&stored_run("same", 1))?;
        it.add_run(&stored_run("same", 1))?;
        assert!(it.has_run("same").is_err());
        Ok::<_, Error>(())
    });
    assert!(outcome.is_err());
}

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn the_pool_is_bounded_and_dead_connections_go_unnoticed() {
    let database = TestDatabase::postgres();
    let relay = Relay::before(&database.url());
    let store = Store::postgres(&format!("{}?pool_size=2", relay.url)).unwrap();
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| note(&store, "ann"));
        }
    });
    assert!(sessions(&database, "pg_terminate_backend(pid, 9000)").len() <= 2);
    note(&store, "ann");
    relay.forget_connections();
    note(&store, "ann");
    assert_eq!(read(&store, |it| it.events(0, &[], 99)).len(), 18);
}

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn a_frozen_server_is_an_error_until_it_is_back() {
    let database = TestDatabase::postgres();
    let relay = Relay::before(&database.url());
    let store = Store::postgres(&format!("{}?pool_size=2", relay.url)).unwrap();
    let mut changes = store.changes();
    wait_for(&mut changes);
    let midway = store.write(Durability::PowerLoss, |it| {
        relay.freeze();
        it.add_run(&stored_run("r", 1))
    });
    assert_has(
        &midway.unwrap_err().to_string(),
        &["127.0.0.1", "did not answer"],
    );
    thread::scope(|scope| {
        for _ in 0..40 {
            scope.spawn(|| {
                assert_has(
                    &store.check_format().unwrap_err().to_string(),
                    &["did not answer"],
                )
            });
        }
    });
    changes.mark_unchanged();
    relay.forget_connections();
    wait_for(&mut changes);
    assert!(!change(&store, |it| it.has_run("r")));
}

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn it_works_in_any_runtime_and_while_one_shuts_down() {
    struct NoteOnDrop(Store);
    impl Drop for NoteOnDrop {
        fn drop(&mut self) {
            note(&self.0, "drop");
        }
    }
    let database = TestDatabase::postgres();
    for runtime in [runtime(), tokio::runtime::Runtime::new().unwrap()] {
        let (done, cancelled) = (NoteOnDrop(database.open()), NoteOnDrop(database.open()));
        runtime.spawn(async move {
            std::future::pending::<()>().await;
            drop(cancelled);
        });
        // More than a task may do in one turn.
        let task =
            runtime.spawn(async move { (0..200).for_each(|_| done.0.check_format().unwrap()) });
        runtime.block_on(task).unwrap();
        runtime.block_on(async { note(&database.open(), "main") });
    }
    assert_eq!(read(&database.open(), |it| it.events(0, &[], 9)).len(), 6);
}

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn a_database_in_another_encoding_is_refused() {
    sql(
        &setting("URL"),
        "CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'",
    );
    let store = Store::postgres(&format!("{}?dbname=latin", setting("URL"))).unwrap();
    assert_has(&store.check_format().unwrap_err().to_string(), &["UTF8"]);
}

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn the_owner_of_a_database_needs_no_other_rights() {
    let server = setting("URL");
    sql(&server, "CREATE ROLE plain LOGIN PASSWORD 'a@b/c?%'");
    sql(&server, "CREATE DATABASE plain OWNER plain");
    let url = format!("{server}?dbname=plain&user=plain&password=a%40b%2Fc%3F%25");
    let (source, store) = (TestDatabase::sqlite(), Store::postgres(&url).unwrap());
    change(&source.open(), fill);
    let file = exported(&source.open());
    store.import(&mut file.as_bytes()).unwrap();
    assert_eq!(exported(&store), file);
    note(&store, "ann");
}

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn the_runs_of_a_released_store_open_whole() {
    let export = include_str!("../../../../tests/fixtures/0.1.0-store-5/store.jsonl");
    let database = TestDatabase::postgres();
    database.open().import(&mut export.as_bytes()).unwrap();
    // This leaves the tables as format 5 has them, so that the next use migrates them.
    sql(
        &database.url(),
        "DROP TABLE files, file_holders, journal, replays, reservations, published_folder, submissions,
             run_requests, run_streams, feedback, scores, search_queue, search_segments, search_times,
             search_postings, durable_runs, deliveries, schedules, servers;
         ALTER TABLE approvals DROP run_id, DROP expires_at;
         ALTER TABLE tokens DROP runs;
         ALTER TABLE work DROP owner, DROP process;
         ALTER TABLE runs DROP started_by, DROP called, DROP failed, DROP labels, DROP previous_id,
             DROP conversation, DROP in_test, DROP input, DROP words;
         UPDATE store_format SET version = 5",
    );
    let lines = export.lines().map(|line| line.parse::<Value>().unwrap());
    let runs = Vec::from_iter(lines.filter(|line| line["row"]["table"] == "runs"));
    assert!(runs.len() > 10);
    let store = database.open();
    for row in runs.iter().map(|line| &line["row"]["values"]) {
        let text = |name: &str| row[name].as_str().unwrap();
        let id = text("id");
        let (run, steps) = read(&store, |it| Ok((it.run(id)?, it.steps(id)?)));
        assert_eq!(json!(run), text("trace").parse::<Value>().unwrap());
        assert_eq!(json!(steps), text("tape").parse::<Value>().unwrap());
    }
}
