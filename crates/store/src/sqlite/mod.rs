//! The store as a file in the workspace.

mod checkpoint;
mod open;
mod statements;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use rusqlite::Connection;
use tokio::sync::watch;

use crate::{Durability, Error, Result, Transaction};
use checkpoint::Checkpoints;
use statements::Statements;

const POLL: Duration = Duration::from_millis(50);

pub(crate) struct Database {
    file: PathBuf,
    /// Apart, so that a write that waits for another process holds up no read.
    reader: Slot,
    writer: Arc<Slot>,
    checkpoints: Checkpoints,
    changes: OnceLock<Arc<watch::Sender<()>>>,
}

/// A connection, with the identity of the file that it opened.
type Slot = Mutex<Option<(Connection, Option<open::Identity>)>>;

impl Database {
    pub fn new(file: PathBuf) -> Self {
        Self {
            file,
            reader: Slot::default(),
            writer: Arc::default(),
            checkpoints: Checkpoints::default(),
            changes: OnceLock::new(),
        }
    }

    pub fn check_format(&self) -> Result<()> {
        let is_free = self.writer.try_lock().is_ok();
        self.with_connection(
            if is_free { &self.writer } else { &self.reader },
            |_| Ok(()),
        )
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        let sender = self.changes.get_or_init(|| {
            let sender = Arc::new(watch::Sender::new(()));
            let (file, weak) = (self.file.clone(), Arc::downgrade(&sender));
            std::thread::spawn(move || poll(&file, &weak));
            sender
        });
        sender.subscribe()
    }

    pub fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        if !self.file.exists() {
            return read_empty(work);
        }
        self.with_connection(&self.reader, |connection| {
            transact(connection, "BEGIN", None, work)
        })
    }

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
            let changes = self.changes.get().map(Arc::as_ref);
            let outcome = transact(connection, "BEGIN IMMEDIATE", changes, work)?;
            (self.checkpoints).start_if_due(connection, &self.file, &self.writer);
            Ok(outcome)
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

pub(crate) fn read_empty<T, E: From<Error>>(
    work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
) -> Result<T, E> {
    transact(&open::empty()?, "BEGIN", None, work)
}

/// Rolls back what was not committed. Unlike rusqlite's own, its statements are compiled only once.
struct RollbackGuard<'a>(&'a Connection);

impl RollbackGuard<'_> {
    fn run(&self, sql: &str) -> Result<()> {
        Ok(self.0.prepare_cached(sql)?.execute([]).map(drop)?)
    }
}

impl Drop for RollbackGuard<'_> {
    fn drop(&mut self) {
        if !self.0.is_autocommit() {
            let _ = self.run("ROLLBACK");
        }
    }
}

fn transact<T, E: From<Error>>(
    connection: &Connection,
    begin: &str,
    changes: Option<&watch::Sender<()>>,
    work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
) -> Result<T, E> {
    let open = RollbackGuard(connection);
    open.run(begin)?;
    // A newer tm may have migrated the store since this process opened it.
    open::format_version(connection)?;
    let statements = Statements::new(connection);
    let outcome = work(&Transaction::new(&statements))?;
    open.run("COMMIT")?;
    if let Some(changes) = changes.filter(|_| statements.has_events()) {
        changes.send_replace(());
    }
    Ok(outcome)
}

/// Tells of other processes' events, until the store is dropped.
fn poll(file: &Path, changes: &Weak<watch::Sender<()>>) {
    let database = Database::new(file.to_owned());
    let mut seen = None;
    while let Some(changes) = changes.upgrade() {
        let newest = open::identity(file).map(|identity| {
            let cursor = database.read(|store| store.cursor_before_last(0, &[]));
            (identity, cursor.ok())
        });
        if std::mem::replace(&mut seen, newest) != newest {
            changes.send_replace(());
        }
        std::thread::sleep(POLL);
    }
}
