//! Hears of other processes' events, on a connection of its own.

use std::sync::Weak;
use std::thread::sleep;
use std::time::Duration;

use super::connection::{Connection, WaitPolicy};
use super::{Database, LISTEN, schema};
use crate::Result;

/// The poll finds a dead connection, and events of which no notification came.
const POLL: Duration = Duration::from_secs(2);
const STEP: Duration = Duration::from_millis(250);

/// Returns when the store is dropped.
pub(super) fn follow(database: &Weak<Database>) {
    // Readers meet the same failure, and are the ones to report it.
    while listen(database).is_err() {
        sleep(STEP);
    }
}

fn listen(database: &Weak<Database>) -> Result<()> {
    let found = database
        .upgrade()
        .map(|it| (it.server.clone(), it.changes.clone()));
    let Some((server, changes)) = found else {
        return Ok(());
    };
    let connection = Connection::open(&server, Some(changes.clone()))?;
    schema::set_up(&connection)?;
    connection.script(LISTEN, WaitPolicy::Long)?;
    let mut seen = None;
    while database.strong_count() > 0 {
        let newest =
            connection.script("SELECT coalesce(max(id), 0) FROM events", WaitPolicy::Brief)?;
        if newest != seen {
            seen = newest;
            changes.send_replace(());
        }
        for _ in 0..POLL.as_millis() / STEP.as_millis() {
            if connection.is_usable() {
                sleep(STEP);
            }
        }
    }
    Ok(())
}
