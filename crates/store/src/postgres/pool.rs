//! A bounded number of connections, opened when needed and replaced when dead.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::connection::{Connection, WaitPolicy};
use super::schema;
use super::server::Server;
use crate::{Error, Result};

const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Pool {
    state: Mutex<State>,
    freed: Condvar,
}

struct State {
    idle: Vec<Connection>,
    /// How many more transactions may begin.
    free: usize,
    /// When the server last failed to take a connection, and how.
    outage: Option<(Instant, String)>,
}

/// The right to use one connection.
struct Permit<'a>(&'a Pool);

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.lock().free += 1;
        self.0.freed.notify_one();
    }
}

/// A connection with an open transaction.
pub(super) struct Lease<'a> {
    pub connection: Connection,
    permit: Permit<'a>,
}

impl Lease<'_> {
    pub fn give_back(self) {
        if self.connection.is_usable() {
            self.permit.0.lock().idle.push(self.connection);
        }
    }
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self {
            state: Mutex::new(State {
                idle: Vec::new(),
                free: size,
                outage: None,
            }),
            freed: Condvar::new(),
        }
    }

    /// `begin` also proves the connection alive, before the caller's work has run.
    pub fn begin(&self, server: &Arc<Server>, begin: &str) -> Result<Lease<'_>> {
        let (permit, idle) = self.take(server)?;
        if let Some(connection) = idle {
            match schema::version_after(&connection, begin, WaitPolicy::Brief) {
                Ok(_) => return Ok(Lease { connection, permit }),
                Err(newer @ Error::Newer { .. }) => return Err(newer),
                // What ended one has most likely ended them all.
                Err(_) => self.lock().idle.clear(),
            }
        }
        let opened = Connection::open(server, None).and_then(|connection| {
            schema::set_up(&connection)?;
            schema::version_after(&connection, begin, WaitPolicy::Long)?;
            Ok(connection)
        });
        if let Err(Error::Unreachable { reason, .. }) = &opened {
            self.lock().outage = Some((Instant::now(), reason.clone()));
            self.freed.notify_all();
        }
        opened.map(|connection| Lease { connection, permit })
    }

    fn take(&self, server: &Server) -> Result<(Permit<'_>, Option<Connection>)> {
        let started = Instant::now();
        let mut state = self.lock();
        while state.free == 0 {
            let left = LONGEST_WAIT.checked_sub(started.elapsed()).ok_or_else(|| {
                server
                    .unreachable("all connections stayed in use for 30s (see pool_size in the URL)")
            })?;
            state = (self.freed.wait_timeout(state, left))
                .unwrap_or_else(PoisonError::into_inner)
                .0;
            // Those in the queue share one failure, or each would wait for its own in turn.
            if let Some((_, reason)) = state.outage.as_ref().filter(|(at, _)| *at > started) {
                self.freed.notify_one();
                return Err(server.unreachable(reason));
            }
        }
        state.free -= 1;
        Ok((Permit(self), state.idle.pop()))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
