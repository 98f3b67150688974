//! Internal to Toolmill: the SQLite store.
//!
//! All access is through a [`Transaction`], so a caller reads, decides and writes as one step.

mod agents;
mod approvals;
mod columns;
mod ledger;
mod notes;
mod open;
mod presets;
mod runs;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;
use rusqlite::{Connection, Params, Row, TransactionBehavior};

pub use agents::{AgentKind, AgentVersion, Authorship, Definition, StoredAgent};
pub use approvals::{Approval, ApprovalRequest, ApprovalState};
pub use ledger::{Booking, Grouping, Spender, Spent, UsageRow};
pub use notes::{Note, Notebook};
pub use presets::StoredPreset;
pub use runs::{RunFilter, RunSummary};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "The store .tm/store.db has format version {found}, and this tm reads up to {known}. A newer tm wrote it: upgrade tm. The store was not changed."
    )]
    Newer { found: u32, known: u32 },
    #[error("The folder .tm cannot be made: {0}. Check that the workspace is writable.")]
    Folder(std::io::Error),
    #[error(
        "The store .tm/store.db failed: {0}. Check the disk's space and the file's permissions; if the file is damaged, move it away to start a new one."
    )]
    Sqlite(rusqlite::Error),
    #[error(
        "Another process has held the store .tm/store.db for too long. Try again, or end that process."
    )]
    Busy,
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DatabaseBusy) => Self::Busy,
            _ => Self::Sqlite(error),
        }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a commit must survive.
#[derive(Clone, Copy, Debug)]
pub enum Durability {
    /// The end of the process. It costs no wait for the disk.
    Crash,
    PowerLoss,
}

/// A workspace's store, which is opened on first use and made on the first write.
pub struct Store {
    file: PathBuf,
    /// Apart, so that a write that waits for another process holds up no read.
    reader: Slot,
    writer: Slot,
}

/// A connection, with the identity of the file that it opened.
type Slot = Mutex<Option<(Connection, Option<open::Identity>)>>;

pub struct Transaction<'a> {
    sql: rusqlite::Transaction<'a>,
    /// One instant for all that the transaction stamps or finds expired.
    pub now: Timestamp,
}

impl Store {
    pub fn of_workspace(root: &Path) -> Self {
        Self {
            file: root.join(".tm").join("store.db"),
            reader: Slot::default(),
            writer: Slot::default(),
        }
    }

    /// Fails if the store cannot be used. It makes the store if need be, and waits for no writer.
    pub fn check_format(&self) -> Result<()> {
        let is_free = self.writer.try_lock().is_ok();
        self.with_connection(
            if is_free { &self.writer } else { &self.reader },
            |_| Ok(()),
        )
    }

    /// A store that does not exist yet reads as an empty one.
    pub fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        if !self.file.exists() {
            return Self::read_empty(work);
        }
        self.with_connection(&self.reader, |connection| {
            transact(connection, TransactionBehavior::Deferred, work)
        })
    }

    /// Reads a store that holds nothing.
    pub fn read_empty<T, E: From<Error>>(
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        transact(&mut open::empty()?, TransactionBehavior::Deferred, work)
    }

    /// Holds the write lock from the start, so what `work` reads is still true when it commits.
    pub fn write<T, E: From<Error>>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.with_connection(&self.writer, |connection| {
            let level = match durability {
                Durability::Crash => "NORMAL",
                Durability::PowerLoss => "FULL",
            };
            (connection.pragma_update(None, "synchronous", level)).map_err(Error::from)?;
            transact(connection, TransactionBehavior::Immediate, work)
        })
    }

    fn with_connection<T, E: From<Error>>(
        &self,
        slot: &Slot,
        work: impl FnOnce(&mut Connection) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        // Someone may have removed .tm under a running server, and another process made it anew.
        let current = open::identity(&self.file);
        let opened = match slot
            .take()
            .filter(|(_, file)| current.is_some() && *file == current)
        {
            Some(opened) => opened,
            None => (open::file(&self.file)?, open::identity(&self.file)),
        };
        work(&mut slot.insert(opened).0)
    }
}

fn transact<T, E: From<Error>>(
    connection: &mut Connection,
    behavior: TransactionBehavior,
    work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
) -> Result<T, E> {
    let sql = (connection.transaction_with_behavior(behavior)).map_err(Error::from)?;
    // A newer tm may have migrated the store since this process opened it.
    open::format_version(&sql)?;
    // To the microsecond, as it will be read back.
    let now = Timestamp::from_microsecond(Timestamp::now().as_microsecond()).unwrap_or_default();
    let transaction = Transaction { sql, now };
    let outcome = work(&transaction)?;
    transaction.sql.commit().map_err(Error::from)?;
    Ok(outcome)
}

impl Transaction<'_> {
    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.sql.prepare_cached(sql)?.execute(params)?)
    }

    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.sql.prepare_cached(sql)?;
        let rows = statement.query_map(params, read)?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    fn time(&self) -> columns::Time {
        columns::Time(self.now)
    }
}
