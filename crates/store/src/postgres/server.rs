//! Dials the server. Sockets live on a runtime of their own, so callers may block on any thread.

use std::future::poll_fn;
use std::io;
use std::sync::{OnceLock, mpsc};

use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client};
use toolmill_transport::postgres::{Address, io_kind, reason_of};

use crate::{Error, Result};

pub(super) struct Server {
    address: Address,
    runtime: OnceLock<io::Result<Runtime>>,
}

/// A client with its socket. Dropping it closes that, though the server may still owe it answers.
pub(super) struct Link {
    pub client: Client,
    socket: AbortHandle,
}

impl Link {
    pub fn close(&self) {
        self.socket.abort();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

impl Server {
    pub fn new(address: Address) -> Self {
        Self {
            address,
            runtime: OnceLock::new(),
        }
    }

    /// Opens a connection, whose notifications mark `changes`.
    pub fn dial(&self, changes: Option<watch::Sender<()>>) -> Result<Link> {
        let connecting = self
            .address
            .connect()
            .map_err(|error| self.unusable(error))?;
        let connect = async move {
            let (client, mut socket) = connecting.await?;
            let task = tokio::spawn(async move {
                while let Some(Ok(message)) = poll_fn(|cx| socket.poll_message(cx)).await {
                    if let (AsyncMessage::Notification(_), Some(changes)) = (message, &changes) {
                        changes.send_replace(());
                    }
                }
            });
            Ok(Link {
                client,
                socket: task.abort_handle(),
            })
        };
        let (sender, receiver) = mpsc::channel();
        let runtime = self.runtime()?;
        let task = runtime.spawn(async move { sender.send(connect.await) });
        let limit = self.address.connect_timeout;
        let outcome = receiver.recv_timeout(limit).map_err(|_| {
            task.abort();
            self.unreachable(format!("it did not answer within {limit:?}"))
        })?;
        outcome.map_err(|error| self.error(&error))
    }

    /// Fails unless the server answers a new connection. A refusal, as for too many, is an answer too.
    pub fn check_answers(&self) -> Result<()> {
        match self.dial(None) {
            Err(Error::Unreachable { reason, .. }) if reason.ends_with(TOO_MANY) => Ok(()),
            Err(error @ Error::Unreachable { .. }) => Err(error),
            _ => Ok(()),
        }
    }

    fn runtime(&self) -> Result<&Runtime> {
        let start = || {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(1).thread_name("postgres");
            builder.enable_all().build()
        };
        let runtime = self.runtime.get_or_init(start);
        runtime.as_ref().map_err(|error| self.unusable(error))
    }

    pub fn error(&self, error: &tokio_postgres::Error) -> Error {
        let reason = reason_of(error);
        let is_broken = io_kind(error).is_some_and(|kind| kind != io::ErrorKind::InvalidData);
        match error.code().map(SqlState::code) {
            // Waited too long for a lock, or lost one to a deadlock.
            Some("55P03" | "40P01") => Error::Busy,
            Some("53300") => self.unreachable(format!("{reason}{TOO_MANY}")),
            // Starting, stopping, a session ended by the server, or a primary turned standby.
            Some("57P01" | "57P02" | "57P03" | "57P05" | "25P03" | "25006") => {
                self.unreachable(reason)
            }
            Some(code) if code.starts_with("08") => self.unreachable(reason),
            None if error.is_closed() || is_broken => self.unreachable(reason),
            _ => Error::Postgres {
                server: self.address.name.clone(),
                reason,
                code: error.code().cloned(),
            },
        }
    }

    pub fn unreachable(&self, reason: impl ToString) -> Error {
        Error::Unreachable {
            server: self.address.name.clone(),
            reason: reason.to_string(),
        }
    }

    pub fn unusable(&self, reason: impl ToString) -> Error {
        Error::Postgres {
            server: self.address.name.clone(),
            reason: reason.to_string(),
            code: None,
        }
    }
}

const TOO_MANY: &str = " (lower pool_size in the URL, or raise the server's limit)";

impl Drop for Server {
    fn drop(&mut self) {
        // Dropping it would wait, which inside another runtime is a panic.
        if let Some(Ok(runtime)) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
