//! Moves the write-ahead log into the database, beside the writer. Left to itself, SQLite does that
//! within a commit, and every reply that waits for the commit then waits for the disk.

use std::path::Path;
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::Connection;

use super::{Locks, open};
use crate::Result;

/// The length in pages at which the log is moved. It is SQLite's own default.
const LONG_LOG: i64 = 1000;

/// The length at which SQLite steps in after all, and at which queries make way.
pub(super) const OVERLONG_LOG: i64 = 4 * LONG_LOG;

/// The longest wait for the writer, which may itself be waiting for a query.
const WRITER_WAIT: Duration = Duration::from_secs(1);

/// The thread that is moving the log, or that did so last.
#[derive(Default)]
pub(super) struct Checkpoints(Mutex<Option<JoinHandle<()>>>);

impl Checkpoints {
    pub fn finish(&mut self) {
        self.0.get_mut().take().map(JoinHandle::join);
    }

    /// Starts a checkpoint if `writer` has left a long log. A failure leaves the work to SQLite.
    pub fn start_if_due(&self, writer: &Connection, file: &Path, locks: &Arc<Locks>) {
        let mut thread = self.0.lock();
        if thread.as_ref().is_none_or(JoinHandle::is_finished)
            && checkpoint(writer, "PRAGMA wal_checkpoint(NOOP)")
                .is_ok_and(|log| log.unmoved >= LONG_LOG || log.is_held_back())
        {
            let file = file.to_owned();
            let locks = locks.clone();
            let work = move || {
                if let Err(error) = move_log(&file, &locks) {
                    tracing::warn!(%error, "The store's write-ahead log was not checkpointed.");
                }
            };
            *thread = Builder::new().spawn(work).ok();
        }
    }
}

/// Waits for the thread. Otherwise each short command would leave the next one a longer log.
impl Drop for Checkpoints {
    fn drop(&mut self) {
        self.finish();
    }
}

/// The log's length in pages, and how many of them are not in the database yet.
struct LogSize {
    pages: i64,
    unmoved: i64,
}

impl LogSize {
    /// Whether readers keep it from starting over, although SQLite now tries at every commit.
    fn is_held_back(&self) -> bool {
        self.pages >= OVERLONG_LOG && self.unmoved > 0
    }
}

fn checkpoint(connection: &Connection, pragma: &str) -> Result<LogSize> {
    let mut statement = connection.prepare_cached(pragma)?;
    Ok(statement.query_row([], |row| {
        let pages = row.get(1)?;
        let unmoved = pages - row.get::<_, i64>(2)?;
        Ok(LogSize { pages, unmoved })
    })?)
}

fn move_log(file: &Path, locks: &Locks) -> Result<()> {
    let connection = open::existing(file)?;
    let pass = || checkpoint(&connection, "PRAGMA wal_checkpoint(PASSIVE)");
    // While queries overlap, one always needs the log, which would then grow without end.
    let no_queries = pass()?.is_held_back().then(|| locks.queries.write());
    if no_queries.is_some() {
        pass()?;
    }
    // The log starts over only once all of it is moved, so the writer waits for the last few pages.
    let _no_writes = locks.writer.try_lock_for(WRITER_WAIT);
    pass().map(drop)
}
