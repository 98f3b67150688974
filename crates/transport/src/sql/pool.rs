//! The connections of tools to each PostgreSQL server.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::Client;

use super::postgres::Prepared;
use crate::postgres::{Address, parse, reason_of};

/// The pools, by URL.
#[derive(Default)]
pub(crate) struct Pools(Mutex<HashMap<String, Arc<Pool>>>);

pub(super) struct Pool {
    address: Address,
    /// A permit for each connection that may be in use.
    pub permits: Semaphore,
    /// Those that are in no transaction.
    pub idle: Mutex<Vec<Connection>>,
}

/// Dropping it closes its socket, at which the server undoes its open transaction.
pub(super) struct Connection {
    pub client: Client,
    /// By their text.
    pub statements: HashMap<String, Prepared>,
    socket: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

impl Pools {
    pub(super) fn of(&self, url: &str) -> Result<Arc<Pool>, String> {
        let mut pools = self.0.lock();
        if let Some(pool) = pools.get(url) {
            return Ok(pool.clone());
        }
        let address = parse(url).map_err(|reason| {
            format!("the database's `url` cannot be used: {reason}. Correct it.")
        })?;
        let pool = Arc::new(Pool {
            permits: Semaphore::new(address.pool_size.min(Semaphore::MAX_PERMITS)),
            idle: Mutex::default(),
            address,
        });
        pools.insert(url.to_owned(), pool.clone());
        Ok(pool)
    }
}

impl Pool {
    pub async fn connect(&self) -> Result<Connection, String> {
        let failed = |reason: String| {
            format!(
                "the database cannot be reached: {reason}. Check the address and the login in its `url`, and that it is running."
            )
        };
        let limit = self.address.connect_timeout;
        let connected = timeout(limit, self.address.connect().map_err(failed)?).await;
        let (client, socket) = connected
            .map_err(|_| failed(format!("it did not answer within {limit:?}")))?
            .map_err(|error| failed(reason_of(&error)))?;
        Ok(Connection {
            client,
            statements: HashMap::new(),
            socket: tokio::spawn(socket).abort_handle(),
        })
    }
}
