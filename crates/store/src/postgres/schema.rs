//! Readies a new connection, and brings the database's format up to date.

use super::LOCK_WRITERS;
use super::connection::{Connection, WaitPolicy};
use crate::format::{self, FORMAT, MIGRATIONS};
use crate::{Error, Result};

const VERSION: &str = "SELECT version FROM store_format";

/// Readies a session. What is acknowledged must be on disk, whatever the server's default.
const SET_UP: &str = "SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off';
    SELECT CASE
        WHEN current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN 'encoding'
        WHEN to_regclass('store_format') IS NULL THEN 'new'
        ELSE 'known' END";

pub(super) fn set_up(connection: &Connection) -> Result<()> {
    let version = match connection.script(SET_UP, WaitPolicy::Long)?.as_deref() {
        Some("encoding") => {
            let reason = "the database cannot hold all text; create it with ENCODING 'UTF8'";
            return Err(connection.server.unusable(reason));
        }
        Some("new") => 0,
        _ => version_after(connection, "", WaitPolicy::Long)?,
    };
    if version < MIGRATIONS.len() {
        migrate(connection)?;
    }
    Ok(())
}

/// Runs `script` and reads the version in one round trip. Fails for a newer format.
pub(super) fn version_after(
    connection: &Connection,
    script: &str,
    policy: WaitPolicy,
) -> Result<usize> {
    let found = connection.script(&format!("{script}; {VERSION}"), policy)?;
    let found = found.and_then(|text| text.parse().ok());
    format::known(found.ok_or_else(|| Error::Value("store_format has no version".to_owned()))?)
}

fn migrate(connection: &Connection) -> Result<()> {
    let begin = format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED;
         SET LOCAL idle_in_transaction_session_timeout = '15s';
         {LOCK_WRITERS};
         CREATE TABLE IF NOT EXISTS store_format (version integer PRIMARY KEY);
         INSERT INTO store_format SELECT 0 WHERE NOT EXISTS (SELECT FROM store_format)"
    );
    // Another replica may have got there first.
    let done = version_after(connection, &begin, WaitPolicy::Long)?;
    let steps = format::for_postgres(&MIGRATIONS[done..].concat());
    let finish = format!("{steps} UPDATE store_format SET version = {FORMAT}; COMMIT");
    connection.script(&finish, WaitPolicy::Long).map(drop)
}
