//! Runs the shared SQL on PostgreSQL. Writes that return nothing travel together.

use std::cell::RefCell;
use std::pin::pin;

use futures_util::{FutureExt, TryStreamExt};
use tokio_postgres::Statement;

use super::cells::{Parameter, cells_of, type_of};
use super::connection::{Connection, WaitPolicy};
use super::{LOCK_EVENTS, LOCK_WRITERS, schema};
use crate::columns::{Cell, Row};
use crate::pool::Lease;
use crate::transaction::{Dialect, Sql, Visit};
use crate::{Error, Result};

const MAX_WAITING: usize = 500;
const MAX_WAITING_BYTES: usize = 4 << 20;

struct Request {
    statement: Statement,
    parameters: Vec<Parameter>,
}

/// The writes that have not been sent yet.
#[derive(Default)]
struct Batch {
    writes: Vec<Request>,
    bytes: usize,
    /// Events go last, since their lock holds up every other writer of events until the commit.
    events: Vec<Request>,
    has_events: bool,
    is_committed: bool,
}

/// An open transaction, which rolls back when it is dropped without a commit.
pub(super) struct Statements<'a> {
    lease: Lease<'a, Connection>,
    waiting: RefCell<Batch>,
}

impl<'a> Statements<'a> {
    pub fn new(mut lease: Lease<'a, Connection>, connection: Connection) -> Self {
        lease.connection = Some(connection);
        Self {
            lease,
            waiting: RefCell::default(),
        }
    }

    /// Commits, and returns whether the transaction added events.
    pub fn commit(self) -> Result<bool> {
        self.flush_events()?;
        self.put("COMMIT", &[])?;
        self.send()?;
        let mut waiting = self.waiting.borrow_mut();
        waiting.is_committed = true;
        Ok(waiting.has_events)
    }

    fn connection(&self) -> Result<&Connection> {
        let connection = self.lease.connection.as_ref();
        let connection = connection.ok_or_else(|| Error::Value("no transaction".to_owned()))?;
        connection.check_unspoilt()?;
        Ok(connection)
    }

    fn request(&self, sql: &str, params: &[Cell<'_>]) -> Result<Request> {
        let types = params.iter().map(|cell| type_of(cell.kind()));
        Ok(Request {
            statement: self.connection()?.prepare(sql, types)?,
            parameters: params.iter().map(Parameter::from).collect(),
        })
    }

    /// Sends all that waits in one round trip. Returns how many rows the last statement changed.
    fn send(&self) -> Result<u64> {
        let connection = self.connection()?;
        let requests = {
            let mut waiting = self.waiting.borrow_mut();
            waiting.bytes = 0;
            std::mem::take(&mut waiting.writes)
        };
        let mut answers = Vec::new();
        let client = connection.client();
        for request in &requests {
            let mut answer = Box::pin(client.execute_raw(&request.statement, &request.parameters));
            // The first poll sends it. After one that cannot be sent, no COMMIT must follow.
            match answer.as_mut().now_or_never() {
                Some(early) => {
                    let changed = connection.wait(std::future::ready(early))?;
                    answers.push(std::future::ready(Ok(changed)).left_future());
                }
                None => answers.push(answer.right_future()),
            }
        }
        answers
            .into_iter()
            .try_fold(0, |_, answer| connection.wait(answer))
    }
}

impl Sql for Statements<'_> {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn execute(&self, sql: &str, params: &[Cell<'_>]) -> Result<usize> {
        let request = self.request(sql, params)?;
        self.waiting.borrow_mut().writes.push(request);
        Ok(self.send()?.try_into().unwrap_or(usize::MAX))
    }

    fn put(&self, sql: &str, params: &[Cell<'_>]) -> Result<()> {
        let request = self.request(sql, params)?;
        let mut waiting = self.waiting.borrow_mut();
        waiting.bytes += request.parameters.iter().map(Parameter::len).sum::<usize>();
        waiting.writes.push(request);
        let is_full = waiting.writes.len() >= MAX_WAITING || waiting.bytes >= MAX_WAITING_BYTES;
        drop(waiting);
        if is_full {
            self.send()?;
        }
        Ok(())
    }

    fn put_event(&self, sql: &str, params: &[Cell<'_>]) -> Result<()> {
        let request = self.request(sql, params)?;
        self.waiting.borrow_mut().events.push(request);
        Ok(())
    }

    fn flush_events(&self) -> Result<()> {
        if self.waiting.borrow().events.is_empty() {
            return Ok(());
        }
        let lock = self.request(LOCK_EVENTS, &[])?;
        let waiting = &mut *self.waiting.borrow_mut();
        waiting.writes.push(lock);
        waiting.writes.append(&mut waiting.events);
        waiting.has_events = true;
        Ok(())
    }

    fn each_row(&self, sql: &str, params: &[Cell<'_>], visit: Visit<'_>) -> Result<()> {
        let request = self.request(sql, params)?;
        self.send()?;
        let connection = self.connection()?;
        let columns = request.statement.columns().iter();
        let names = &Vec::from_iter(columns.map(|column| column.name().to_owned()));
        let client = connection.client();
        let rows = client.query_raw(&request.statement, &request.parameters);
        let mut rows = pin!(connection.wait(rows)?);
        while let Some(row) = connection.wait(rows.try_next())? {
            // The rest of the rows would stand in the way of the connection's next user.
            cells_of(&row)
                .and_then(|cells| visit(&Row { names, cells }))
                .map_err(|error| connection.spoil(error))?;
        }
        Ok(())
    }

    fn exclude_writers(&self) -> Result<()> {
        // The lock may have been held by a newer tm that was migrating.
        schema::version_after(self.connection()?, LOCK_WRITERS, WaitPolicy::Long).map(drop)
    }
}

impl Drop for Statements<'_> {
    fn drop(&mut self) {
        let connection = &mut self.lease.connection;
        if let Some(connection) = connection
            && !self.waiting.get_mut().is_committed
        {
            connection.roll_back();
        }
        connection.take_if(|connection| !connection.is_usable());
    }
}
