//! Moves the write-ahead log into the database, beside the writer. Left to itself, SQLite does that
//! within a commit, and every reply that waits for the commit then waits for the disk.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{Builder, JoinHandle};

use rusqlite::Connection;

use super::{Slot, open};
use crate::Result;

/// In pages, and SQLite's own default.
const LONG_LOG: i64 = 1000;

/// Where SQLite steps in after all, for a log that outgrows the thread.
pub(super) const OVERLONG_LOG: i64 = 4 * LONG_LOG;

#[derive(Default)]
pub(super) struct Checkpoints(Mutex<Option<JoinHandle<Result<()>>>>);

impl Checkpoints {
    /// `connection` is that of `writer`, and has just committed. A failure leaves the work to SQLite.
    pub fn start_if_due(&self, connection: &Connection, file: &Path, writer: &Arc<Slot>) {
        let mut thread = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if thread.as_ref().is_none_or(JoinHandle::is_finished)
            && unmoved_pages(connection).is_ok_and(|pages| pages >= LONG_LOG)
        {
            let (file, writer) = (file.to_owned(), writer.clone());
            *thread = (Builder::new().spawn(move || move_log(&file, &writer))).ok();
        }
    }
}

/// Otherwise a short command would always end first, and leave the next one a longer log.
impl Drop for Checkpoints {
    fn drop(&mut self) {
        let thread = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        thread.take().map(JoinHandle::join);
    }
}

fn unmoved_pages(connection: &Connection) -> Result<i64> {
    let mut statement = connection.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?;
    Ok(statement.query_row([], |row| Ok(row.get::<_, i64>(1)? - row.get::<_, i64>(2)?))?)
}

fn move_log(file: &Path, writer: &Slot) -> Result<()> {
    let connection = open::existing(file)?;
    let pass = || connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
    pass()?;
    // The log starts over only once all of it is moved, so the writer waits for the little that it has added.
    let _pause = writer.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(pass()?)
}
