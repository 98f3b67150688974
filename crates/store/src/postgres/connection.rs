//! One connection, used by blocking: no wait is endless, and none needs the caller's runtime.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, SimpleQueryMessage, Statement};

use super::server::{Link, Server};
use crate::{Error, Result};

/// The silence after which the connection or the server is in doubt.
const SILENCE: Duration = Duration::from_secs(2);

/// The time limit for one statement, on a server that answers others.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// How long to wait for the answer to a statement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitPolicy {
    /// The server can answer at once, so silence means a dead connection.
    Brief,
    /// For as long as the server answers new connections.
    Long,
}

pub(super) struct Connection {
    pub server: Arc<Server>,
    link: Link,
    statements: RefCell<HashMap<String, Statement>>,
    is_spoilt: Cell<bool>,
}

impl Connection {
    pub fn open(server: &Arc<Server>, changes: Option<watch::Sender<()>>) -> Result<Self> {
        Ok(Self {
            link: server.dial(changes)?,
            server: server.clone(),
            statements: RefCell::default(),
            is_spoilt: Cell::new(false),
        })
    }

    pub fn client(&self) -> &Client {
        &self.link.client
    }

    pub fn is_usable(&self) -> bool {
        !self.is_spoilt.get() && !self.client().is_closed()
    }

    /// Closes the connection, so that the server rolls back and nothing later is taken for a success.
    pub fn spoil(&self, error: Error) -> Error {
        self.is_spoilt.set(true);
        self.link.close();
        error
    }

    /// Runs statements that have no parameters. Gives the first value of the last row, if any.
    pub fn script(&self, sql: &str, policy: WaitPolicy) -> Result<Option<String>> {
        let messages = self.wait_with(policy, self.client().simple_query(sql))?;
        Ok(messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(str::to_owned),
            _ => None,
        }))
    }

    /// Sends a rollback, without waiting for the answer.
    pub fn roll_back(&self) {
        self.client().batch_execute("ROLLBACK").now_or_never();
    }

    pub fn prepare(&self, sql: &str, types: impl Iterator<Item = Type>) -> Result<Statement> {
        if let Some(known) = self.statements.borrow().get(sql) {
            return Ok(known.clone());
        }
        let text = sql.replace('?', "$");
        let types = Vec::from_iter(types);
        let statement = self.wait(self.client().prepare_typed(&text, &types))?;
        let mut known = self.statements.borrow_mut();
        known.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    pub fn wait<T>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        self.wait_with(WaitPolicy::Long, request)
    }

    fn wait_with<T>(
        &self,
        policy: WaitPolicy,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        self.check_unspoilt()?;
        let mut request = pin!(request);
        let started = Instant::now();
        let mut verdict = Ok(());
        loop {
            // An answer that came while the server was being asked still counts.
            let limit = if verdict.is_ok() {
                SILENCE
            } else {
                Duration::ZERO
            };
            if let Some(outcome) = block_on(request.as_mut(), limit) {
                return outcome.map_err(|error| self.spoil(self.server.error(&error)));
            }
            verdict.map_err(|error| self.spoil(error))?;
            let waited = started.elapsed();
            verdict = if policy == WaitPolicy::Brief || waited > LONGEST_WAIT {
                let reason = format!("it did not answer within {waited:.0?}");
                Err(self.server.unreachable(reason))
            } else {
                self.server.check_answers()
            };
        }
    }

    pub fn check_unspoilt(&self) -> Result<()> {
        if self.is_spoilt.get() {
            let reason = "an earlier statement of the transaction failed";
            return Err(self.server.unreachable(reason));
        }
        Ok(())
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Waits up to `limit` for a future. Tokio's `block_on` panics inside a runtime, and a client's futures
/// only wait on channels, so they need none.
fn block_on<F: Future>(mut future: Pin<&mut F>, limit: Duration) -> Option<F::Output> {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let started = Instant::now();
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        thread::park_timeout(limit.checked_sub(started.elapsed())?);
    }
}
