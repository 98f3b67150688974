//! The store in PostgreSQL, which several processes on several machines may share.

mod address;
mod cells;
mod connection;
mod listener;
mod pool;
mod schema;
mod server;
mod statements;
mod tls;

use std::sync::{Arc, Once};

use tokio::sync::watch;

use crate::transaction::Sql;
use crate::{Durability, Error, Result, Transaction, blocking};
use pool::Pool;
use server::Server;
use statements::Statements;

const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL lock_timeout = '30s'";

/// A process that froze with a lock loses it before those that wait for it give up.
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '30s'; SET LOCAL idle_in_transaction_session_timeout = '15s'";

// The first key of each advisory lock is "tool" in ASCII.
const LOCK_WRITERS: &str = "SELECT pg_advisory_xact_lock(1953460076, 1)";

/// Held from an event's numbering to its commit, so events become visible in the order of their ids.
const LOCK_EVENTS: &str =
    "SELECT pg_advisory_xact_lock(1953460076, 2), pg_notify('toolmill_events', '')";

const LISTEN: &str = "LISTEN toolmill_events";

pub(crate) struct Database {
    pool: Pool,
    server: Arc<Server>,
    changes: watch::Sender<()>,
    listening: Once,
}

impl Database {
    pub fn new(url: &str) -> Result<Self> {
        let address = address::parse(url).map_err(Error::Url)?;
        Ok(Self {
            pool: Pool::new(address.pool_size),
            server: Arc::new(Server::new(address)),
            changes: watch::Sender::new(()),
            listening: Once::new(),
        })
    }

    pub fn check_format(&self) -> Result<()> {
        self.read(|_| Ok(()))
    }

    pub fn changes(self: &Arc<Self>) -> watch::Receiver<()> {
        let changes = self.changes.subscribe();
        self.listening.call_once(|| {
            let database = Arc::downgrade(self);
            std::thread::spawn(move || listener::follow(&database));
        });
        changes
    }

    pub fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        blocking(|| {
            let statements = Statements::new(self.pool.begin(&self.server, BEGIN_READ)?);
            work(&Transaction::new(&statements))
        })
    }

    pub fn write<T, E: From<Error>>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        blocking(|| {
            let statements = Statements::new(self.pool.begin(&self.server, BEGIN_WRITE)?);
            if matches!(durability, Durability::PowerLoss) {
                statements.exclude_writers()?;
            }
            let outcome = work(&Transaction::new(&statements))?;
            let has_events = statements.commit()?;
            if has_events {
                self.changes.send_replace(());
            }
            Ok(outcome)
        })
    }
}
