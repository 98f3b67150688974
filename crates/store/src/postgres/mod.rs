//! The store in PostgreSQL, which several processes on several machines may share.

mod cells;
mod connection;
mod listener;
mod schema;
mod server;
mod statements;

use std::sync::{Arc, Once};
use std::time::Duration;

use tokio::sync::watch;

use crate::pool::{Lane, Pool, WaitError};
use crate::transaction::Sql;
use crate::{Durability, Error, Result, Transaction};
use connection::{Connection, WaitPolicy};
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

const POOL_WAIT: Duration = Duration::from_secs(30);

pub(crate) struct Database {
    pool: Pool<Connection>,
    server: Arc<Server>,
    changes: watch::Sender<()>,
    listening: Once,
}

impl Database {
    pub fn new(url: &str) -> Result<Self> {
        let address = toolmill_transport::postgres::parse(url).map_err(Error::Url)?;
        // A fifth of the pool is kept for lookups and writes.
        let max_queries = address.pool_size - address.pool_size.div_ceil(5);
        Ok(Self {
            pool: Pool::new(address.pool_size, max_queries.max(1)),
            server: Arc::new(Server::new(address)),
            changes: watch::Sender::new(()),
            listening: Once::new(),
        })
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
        lane: Lane,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        work(&Transaction::new(&self.begin(lane, BEGIN_READ)?))
    }

    pub fn write<T, E: From<Error>>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let statements = self.begin(Lane::Priority, BEGIN_WRITE)?;
        if matches!(durability, Durability::PowerLoss) {
            statements.exclude_writers()?;
        }
        let outcome = work(&Transaction::new(&statements))?;
        let has_events = statements.commit()?;
        if has_events {
            self.changes.send_replace(());
        }
        Ok(outcome)
    }

    /// Begins a transaction, which also proves the connection alive before the caller's work has run.
    fn begin(&self, lane: Lane, begin: &str) -> Result<Statements<'_>> {
        let lease = self.pool.take(lane, POOL_WAIT);
        let mut lease = lease.map_err(|error| match error {
            WaitError::TimedOut => self
                .server
                .unreachable("all connections stayed in use for 30s (see pool_size in the URL)"),
            WaitError::Outage(reason) => self.server.unreachable(reason),
        })?;
        if let Some(connection) = lease.connection.take() {
            match schema::version_after(&connection, begin, WaitPolicy::Brief) {
                Ok(_) => return Ok(Statements::new(lease, connection)),
                Err(newer @ Error::Newer { .. }) => return Err(newer),
                // What ended one has most likely ended them all.
                Err(error) => {
                    tracing::info!(%error, "Replacing the idle connections to PostgreSQL.");
                    self.pool.close_idle();
                }
            }
        }
        let opened = Connection::open(&self.server, None).and_then(|connection| {
            schema::set_up(&connection)?;
            schema::version_after(&connection, begin, WaitPolicy::Long)?;
            Ok(connection)
        });
        if let Err(Error::Unreachable { reason, .. }) = &opened {
            self.pool.fail_waiters(reason);
        }
        Ok(Statements::new(lease, opened?))
    }
}
