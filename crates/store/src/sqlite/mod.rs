//! The store as a file in the workspace.

mod checkpoint;
mod open;
mod process;
mod statements;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use rusqlite::Connection;
use tokio::sync::watch;

use crate::pool::{Lane, Lease, Pool};
use crate::{Durability, Error, Result, Store, Transaction, blocking};
use checkpoint::Checkpoints;
use statements::Statements;

pub use process::ProcessLock;

const POLL: Duration = Duration::from_millis(50);

/// The most connections that read, and the most of them that slow reads may hold.
const READERS: usize = 8;
const MAX_QUERIES: usize = 4;

pub(crate) struct Database {
    file: PathBuf,
    readers: Pool<OpenFile>,
    locks: Arc<Locks>,
    checkpoints: Checkpoints,
    changes: OnceLock<Arc<watch::Sender<()>>>,
    process_lock: Mutex<Weak<ProcessLock>>,
}

/// What a checkpoint locks, to have the log to itself.
#[derive(Default)]
struct Locks {
    writer: Mutex<Option<OpenFile>>,
    /// Shared by the queries under way.
    queries: RwLock<()>,
}

/// A connection, with the identity of the file that it opened.
type OpenFile = (Connection, Option<open::Identity>);

impl Database {
    pub fn new(file: PathBuf) -> Self {
        Self {
            file,
            readers: Pool::new(READERS, MAX_QUERIES),
            locks: Arc::default(),
            checkpoints: Checkpoints::default(),
            changes: OnceLock::new(),
            process_lock: Mutex::default(),
        }
    }

    /// The lock that all runs under way share.
    pub fn process_lock(&self) -> Option<Arc<ProcessLock>> {
        let mut shared = self.process_lock.lock();
        let new = || ProcessLock::new(&self.file).map(Arc::new);
        let lock = shared.upgrade().or_else(new)?;
        *shared = Arc::downgrade(&lock);
        Some(lock)
    }

    /// Moves the log into the file and cuts it to nothing, unless others keep that waiting for `patience`.
    pub fn empty_log(&self, patience: Duration) -> Result<()> {
        let _no_writes = self.locks.writer.lock();
        let connection = open::existing(&self.file)?;
        connection.busy_timeout(patience)?;
        Ok(connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
    }

    pub fn check_format(&self) -> Result<()> {
        // A short command needs the writer anyway, and perhaps no reader.
        match self.locks.writer.try_lock() {
            Some(mut writer) => self.connect(&mut writer).map(drop),
            None => {
                let mut lease = self.reader(Lane::Priority)?;
                self.connect(&mut lease.connection).map(drop)
            }
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        let sender = self.changes.get_or_init(|| {
            let sender = Arc::new(watch::Sender::new(()));
            let file = self.file.clone();
            let weak = Arc::downgrade(&sender);
            std::thread::spawn(move || poll(&file, &weak));
            sender
        });
        sender.subscribe()
    }

    pub fn query<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let lease = self.reader(Lane::Query)?;
        let _under_way = self.locks.queries.read();
        self.read(lease, work)
    }

    pub fn lookup<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        // To hand this thread's tasks to another thread would take longer than the lookup does.
        match self.readers.take_idle() {
            Some(lease) => self.read(lease, work),
            None => blocking(|| self.read(self.reader(Lane::Priority)?, work)),
        }
    }

    fn reader(&self, lane: Lane) -> Result<Lease<'_, OpenFile>> {
        let lease = self.readers.take(lane, Duration::MAX);
        lease.map_err(|_| Error::Busy)
    }

    fn read<T, E: From<Error>>(
        &self,
        mut lease: Lease<'_, OpenFile>,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        if !self.file.exists() {
            return Store::read_empty(work);
        }
        transact(self.connect(&mut lease.connection)?, "BEGIN", None, work)
    }

    pub fn write<T, E: From<Error>>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut writer = self.locks.writer.lock();
        let connection = self.connect(&mut writer)?;
        let level = match durability {
            Durability::Crash => "NORMAL",
            Durability::PowerLoss => "FULL",
        };
        connection
            .pragma_update(None, "synchronous", level)
            .map_err(Error::from)?;
        let changes = self.changes.get().map(Arc::as_ref);
        let outcome = transact(connection, "BEGIN IMMEDIATE", changes, work)?;
        self.checkpoints
            .start_if_due(connection, &self.file, &self.locks);
        Ok(outcome)
    }

    /// Returns the connection in `slot`, after opening one if there is none to the present file.
    fn connect<'a>(&self, slot: &'a mut Option<OpenFile>) -> Result<&'a Connection> {
        // Someone may have removed .tm under a running server, and another process made it anew.
        let current = open::identity(&self.file);
        let is_current = |(_, file): &OpenFile| current.is_some() && *file == current;
        let opened = match slot.take().filter(is_current) {
            Some(opened) => opened,
            None => (open::file(&self.file)?, open::identity(&self.file)),
        };
        Ok(&slot.insert(opened).0)
    }
}

/// A command that wrote much leaves no long log behind. A short one does not wait for the disk.
impl Drop for Database {
    fn drop(&mut self) {
        const LONG: u64 = 1 << 20;
        let log = self.file.with_extension("db-wal").metadata();
        if self.locks.writer.lock().is_some() && log.is_ok_and(|log| log.len() > LONG) {
            self.checkpoints.finish();
            // If this fails, the next process moves the log.
            let _ = self.empty_log(Duration::ZERO);
        }
    }
}

impl Store {
    /// Reads a store that holds nothing.
    pub fn read_empty<T, E: From<Error>>(
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        transact(&open::empty()?, "BEGIN", None, work)
    }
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
        if !self.0.is_autocommit()
            && let Err(error) = self.run("ROLLBACK")
        {
            tracing::error!(%error, "A transaction of the store was not rolled back.");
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
    let statements = Statements {
        connection,
        has_events: false.into(),
    };
    let outcome = work(&Transaction::new(&statements))?;
    open.run("COMMIT")?;
    if let Some(changes) = changes.filter(|_| statements.has_events.get()) {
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
            let cursor = database.lookup(|store| store.cursor_before_last(0, &[]));
            (identity, cursor.ok())
        });
        if std::mem::replace(&mut seen, newest) != newest {
            changes.send_replace(());
        }
        std::thread::sleep(POLL);
    }
}
