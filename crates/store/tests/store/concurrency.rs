//! Slow reads hold up nothing else. Deadlines here only turn a hang into a failure.

use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock, mpsc};
use std::thread;
use std::time::Duration;

use serde_json::json;
use tokio::runtime::{Builder, Runtime};
use toolmill_store::*;

use crate::database::{Make, append, read};

on_both!(
    an_open_read_holds_up_no_task_no_read_and_no_write,
    more_slow_reads_than_connections_hold_up_no_lookup,
    the_store_works_in_a_local_set,
);

const DEADLINE: Duration = Duration::from_secs(60);

fn one_worker() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).build().unwrap()
}

fn add_event(store: &Store) {
    append(store, |store| store.add_event("tool", "ann", &json!({})));
}

fn count_events(store: &Transaction<'_>) -> Result<usize> {
    Ok(store.events(0, &[], 99)?.len())
}

/// Runs `work` as a task, and waits for its result.
fn in_task<T: Send + 'static>(runtime: &Runtime, work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, result) = mpsc::channel();
    runtime.spawn(async move { sender.send(work()).ok() });
    result.recv_timeout(DEADLINE).expect("the task was held up")
}

/// Starts `tasks` slow reads, and runs `meanwhile` once `open` of them hold a transaction.
/// Returns how many events each read saw at its end.
fn while_reading(
    make: Make,
    tasks: usize,
    open: usize,
    meanwhile: impl FnOnce(&Store) + Send + 'static,
) -> Vec<usize> {
    let database = make();
    let store = Arc::new(database.open());
    add_event(&store);
    let runtime = one_worker();
    let gate = Arc::new(RwLock::new(()));
    let closed = gate.write().unwrap();
    let (begun, has_begun) = mpsc::channel();
    let start = |_| {
        let (store, gate, begun) = (store.clone(), gate.clone(), begun.clone());
        runtime.spawn(async move {
            read(&store, |store| {
                count_events(store)?;
                begun.send(()).ok();
                drop(gate.read());
                count_events(store)
            })
        })
    };
    let reads: Vec<_> = (0..tasks).map(start).collect();
    for _ in 0..open {
        has_begun.recv_timeout(DEADLINE).unwrap();
    }
    in_task(&runtime, move || meanwhile(&store));
    drop(closed);
    let finish = |read| runtime.block_on(read);
    reads.into_iter().map(finish).map(Result::unwrap).collect()
}

fn an_open_read_holds_up_no_task_no_read_and_no_write(make: Make) {
    let seen = while_reading(make, 1, 1, |store| {
        add_event(store);
        assert_eq!(read(store, count_events), 2);
    });
    assert_eq!(seen, [1]);
}

fn more_slow_reads_than_connections_hold_up_no_lookup(make: Make) {
    let seen = while_reading(make, 40, 4, |store| {
        store.check_format().unwrap();
        add_event(store);
        assert_eq!(store.lookup(count_events).unwrap(), 2);
    });
    // Those that had to wait for a connection began after the write.
    let began_before = seen.iter().filter(|count| **count == 1).count();
    assert!((4..=8).contains(&began_before), "{seen:?}");
}

fn the_store_works_in_a_local_set(make: Make) {
    let database = make();
    let store = database.open();
    tokio::task::LocalSet::new().block_on(&one_worker(), async {
        add_event(&store);
        assert_eq!(read(&store, count_events), 1);
    });
}

#[test]
fn every_connection_notices_that_the_file_was_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::of_workspace(folder.path());
    // The lookup needs a second connection while the read holds the first.
    let on_two = || {
        read(&store, |outer| {
            Ok([count_events(outer)?, store.lookup(count_events)?])
        })
    };
    add_event(&store);
    add_event(&store);
    assert_eq!(on_two(), [2, 2]);
    std::fs::remove_dir_all(folder.path().join(".tm")).unwrap();
    assert_eq!(on_two(), [0, 0]);
    assert!(!folder.path().join(".tm").exists());
    add_event(&Store::of_workspace(folder.path()));
    assert_eq!(on_two(), [1, 1]);
}

#[test]
fn the_log_starts_over_although_reads_always_overlap() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::of_workspace(folder.path());
    add_event(&store);
    let log = std::fs::File::open(folder.path().join(".tm/store.db-wal")).unwrap();
    // The log's header counts how often it has started over.
    let restarts = || {
        let mut count = [0; 4];
        log.read_exact_at(&mut count, 12).unwrap();
        count
    };
    let (before, is_done) = (restarts(), AtomicBool::new(false));
    let details = json!({"text": "x".repeat(200_000)});
    let has_restarted = thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    read(&store, |_| {
                        thread::sleep(Duration::from_millis(100));
                        Ok(())
                    });
                }
            });
        }
        let has_restarted = (0..1000).any(|_| {
            append(&store, |store| store.add_event("tool", "ann", &details));
            restarts() != before
        });
        is_done.store(true, Ordering::Relaxed);
        has_restarted
    });
    assert!(has_restarted);
}
