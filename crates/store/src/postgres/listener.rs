//! Hears of other processes' events, on a connection of its own.

use std::sync::Weak;
use std::thread::sleep;
use std::time::Duration;

use super::connection::{Connection, WaitPolicy};
use super::{Database, LISTEN, schema};
use crate::Result;

/// The time between polls, which find a dead connection, and events of which no notification came.
const POLL: Duration = Duration::from_secs(2);
const STEP: Duration = Duration::from_millis(250);

/// Listens, and reconnects after a failure, until the store is dropped.
pub(super) fn follow(database: &Weak<Database>) {
    let mut was_listening = true;
    while let Err(error) = listen(database, &mut was_listening) {
        // An outage is logged once, and not at every try.
        if std::mem::take(&mut was_listening) {
            tracing::warn!(%error, "Other replicas' events cannot be heard until PostgreSQL is back.");
        }
        sleep(STEP);
    }
}

fn listen(database: &Weak<Database>, was_listening: &mut bool) -> Result<()> {
    let (server, changes) = match database.upgrade() {
        Some(database) => (database.server.clone(), database.changes.clone()),
        None => return Ok(()),
    };
    let connection = Connection::open(&server, Some(changes.clone()))?;
    schema::set_up(&connection)?;
    connection.script(LISTEN, WaitPolicy::Long)?;
    *was_listening = true;
    let mut seen = None;
    while database.strong_count() > 0 {
        let sql = "SELECT coalesce(max(id), 0) FROM events";
        let newest = connection.script(sql, WaitPolicy::Brief)?;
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
