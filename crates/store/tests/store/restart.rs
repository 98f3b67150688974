//! These stop the server, so they run one at a time, apart from the other tests.

use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;
use toolmill_store::*;
use toolmill_testkit::{assert_has, wait_until};

use crate::database::{TestDatabase, read, setting, wait_for};
use crate::samples::stored_run;

fn control(args: &[&str]) {
    assert!(
        Command::new(setting("CONTROL"))
            .args(args)
            .status()
            .unwrap()
            .success()
    );
}

/// Also when the test fails, which would else wait for its threads for ever.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn a_crash_of_the_server_loses_nothing_acknowledged() {
    let database = TestDatabase::postgres();
    let (store, follower) = (database.open(), database.open());
    let mut changes = follower.changes();
    let (acknowledged, is_over) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let write = |writer| {
        for id in (0..)
            .map(|n| format!("{writer}-{n}"))
            .take_while(|_| !is_over.load(SeqCst))
        {
            let written = store.write(Durability::Crash, |it| {
                it.add_event("run", &id, &json!({}))?;
                it.add_run(&stored_run(&id, 1))
            });
            match written {
                Ok(()) => acknowledged.lock().unwrap().push(id),
                Err(error) => assert!(error.is_unavailable(), "{error}"),
            }
        }
    };
    let wait_for_writes = || {
        let enough = acknowledged.lock().unwrap().len() + 200;
        wait_until("writes", || acknowledged.lock().unwrap().len() > enough);
    };
    std::thread::scope(|scope| {
        let _stop = Stop(&is_over);
        for writer in 0..4 {
            scope.spawn(move || write(writer));
        }
        for mode in ["immediate", "fast"] {
            wait_for_writes();
            control(&["stop", "--mode", mode]);
            assert!(store.check_format().unwrap_err().is_unavailable());
            changes.mark_unchanged();
            control(&["start"]);
            wait_for(&mut changes);
        }
        wait_for_writes();
    });
    read(&follower, |it| {
        let events = it.events(0, &[], u32::MAX)?;
        for id in acknowledged.lock().unwrap().iter() {
            assert!(
                it.has_run(id)? && events.iter().any(|event| event.actor == *id),
                "{id}"
            );
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL: run checks/postgres/run"]
fn servers_with_no_tls_or_a_self_signed_certificate() {
    let (database, folder) = (TestDatabase::postgres(), setting("FOLDER"));
    let check = |query: &str| {
        let store = Store::postgres(&format!("{}?{query}", database.url())).unwrap();
        store.check_format().map_err(|error| error.to_string())
    };
    let restart_with = |options: &str| {
        control(&["stop"]);
        control(&["start", "--options", options]);
    };
    restart_with("-c ssl=off");
    check("sslmode=prefer").unwrap();
    assert_has(
        &check("sslmode=require").unwrap_err(),
        &["does not support TLS"],
    );

    restart_with(&format!(
        "-c ssl_cert_file={folder}/stranger.crt -c ssl_key_file={folder}/stranger.key"
    ));
    let trusting = |mode, root| check(&format!("sslmode={mode}&sslrootcert={folder}/{root}.crt"));
    trusting("verify-ca", "stranger").unwrap();
    assert_has(
        &trusting("verify-full", "stranger").unwrap_err(),
        &["not valid for name"],
    );
    assert_has(
        &trusting("verify-ca", "root").unwrap_err(),
        &["certificate"],
    );
    restart_with("");
}
