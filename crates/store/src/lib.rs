//! Internal to Toolmill: the store, in SQLite or PostgreSQL.
//!
//! All access is through a [`Transaction`], so a caller reads, decides and writes as one step.

mod agents;
mod app_runs;
mod approvals;
mod columns;
mod error;
mod events;
mod format;
mod ledger;
mod notes;
mod pool;
mod postgres;
mod presets;
mod reservations;
mod revisions;
mod runs;
mod sessions;
mod sign_ins;
mod snapshot;
mod sqlite;
mod submissions;
mod tasks;
mod test_reports;
mod tokens;
mod transaction;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

pub use agents::{AgentKind, AgentVersion, Authorship, Definition, StoredAgent};
pub use app_runs::RunRequest;
pub use approvals::{
    Approval, ApprovalRequest, ApprovalState, FileChange, LaunchValues, RunApproval, ShownCommand,
    SpawnRequest,
};
pub use error::{Error, Result};
pub use events::StoredEvent;
pub use ledger::{Grouping, LedgerEntry, Spender, Spent, UsageFilter, UsageRow};
pub use notes::{Note, Notebook};
pub use presets::StoredPreset;
pub use revisions::{Files, Manifest, Release, manifest_of, revision_id};
pub use runs::{
    DurableRun, EncodedEntries, EncodedRun, Feedback, HIDDEN, Lease, Rating, Reviews, RunFilter,
    RunSummary, Score, SearchSegment, event_of_run, logged_args, logged_error, stored_id,
};
pub use sessions::{SessionInput, SessionState, StoredScreen, StoredSession};
pub use sign_ins::SignIn;
pub use sqlite::ProcessLock;
pub use submissions::StoredSubmission;
pub use tasks::StoredSchedule;
pub use tokens::Token;
pub use toolmill_transport::blocking;
pub use transaction::Transaction;

use pool::Lane;

/// What a commit must survive.
#[derive(Clone, Copy, Debug)]
pub enum Durability {
    /// It survives the end of the process. For writes that only add: on PostgreSQL they run side by
    /// side.
    Crash,
    /// It survives a power cut. Such writes take turns among all processes, so what one reads is still
    /// true when it commits.
    PowerLoss,
}

/// A workspace's store, which is opened on first use and made on the first write.
pub struct Store(Backend);

enum Backend {
    Sqlite(Box<sqlite::Database>),
    Postgres(Arc<postgres::Database>),
}

impl Store {
    pub fn of_workspace(root: &Path) -> Self {
        let file = root.join(".tm").join("store.db");
        Self(Backend::Sqlite(Box::new(sqlite::Database::new(file))))
    }

    /// Makes a store in PostgreSQL from its URL. It connects, and makes its tables, on first use.
    pub fn postgres(url: &str) -> Result<Self> {
        let database = postgres::Database::new(url)?;
        Ok(Self(Backend::Postgres(Arc::new(database))))
    }

    /// Whether it is PostgreSQL.
    pub fn is_shared(&self) -> bool {
        matches!(self.0, Backend::Postgres(_))
    }

    /// Fails if the store cannot be used. It makes the store if need be, and waits for no writer.
    pub fn check_format(&self) -> Result<()> {
        match &self.0 {
            Backend::Sqlite(database) => database.check_format(),
            Backend::Postgres(_) => self.lookup(|_| Ok(())),
        }
    }

    /// Returns a channel that wakes when any process may have added events, and after a reconnection.
    pub fn changes(&self) -> watch::Receiver<()> {
        match &self.0 {
            Backend::Sqlite(database) => database.changes(),
            Backend::Postgres(database) => database.changes(),
        }
    }

    /// The lock by which a [`Lease`] shows at once that this process has died. Only SQLite has one.
    pub fn process_lock(&self) -> Option<Arc<ProcessLock>> {
        match &self.0 {
            Backend::Sqlite(database) => database.process_lock(),
            Backend::Postgres(_) => None,
        }
    }

    /// Removes from the disk what was deleted or overwritten. PostgreSQL does that when it vacuums.
    pub fn erase_overwritten(&self) -> Result<()> {
        match &self.0 {
            Backend::Sqlite(database) => blocking(|| database.empty_log(Duration::from_secs(2))),
            Backend::Postgres(_) => Ok(()),
        }
    }

    /// Reads the store as it is at one instant. A store that does not exist yet reads as empty.
    ///
    /// `work` may be slow, and holds up no other task. It must start no other transaction.
    pub fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        blocking(|| match &self.0 {
            Backend::Sqlite(database) => database.query(work),
            Backend::Postgres(database) => database.read(Lane::Query, work),
        })
    }

    /// Reads a few rows by key. It sees what [`Self::read`] would, but never queues behind one.
    ///
    /// `work` must be quick, since on SQLite it usually runs on the caller's async thread.
    pub fn lookup<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        match &self.0 {
            Backend::Sqlite(database) => database.lookup(work),
            Backend::Postgres(database) => blocking(|| database.read(Lane::Priority, work)),
        }
    }

    /// Commits all that `work` wrote, or nothing if it fails.
    pub fn write<T, E: From<Error>>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        blocking(|| match &self.0 {
            Backend::Sqlite(database) => database.write(durability, work),
            Backend::Postgres(database) => database.write(durability, work),
        })
    }
}
