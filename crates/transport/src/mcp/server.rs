//! One server's life: its start, its tool list, and its next start if it dies or hangs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use toolmill_secrets::Redactor;
use toolmill_text::head;

use super::connection::Connection;
use super::stdio::Pipe;
use super::{Listing, McpError, ServerConfig};
use crate::Transport;

/// How long callers who waited for a start that failed share its error, instead of each trying in turn.
const FAILURE_TTL: Duration = Duration::from_millis(250);

/// Counts the changes to one server's tools, and to any server's.
#[derive(Clone)]
pub(super) struct ChangeCounter {
    own: Arc<AtomicU64>,
    all: Arc<AtomicU64>,
}

impl ChangeCounter {
    pub fn note(&self) {
        self.own.fetch_add(1, Ordering::Relaxed);
        self.all.fetch_add(1, Ordering::Relaxed);
    }

    fn count(&self) -> u64 {
        self.own.load(Ordering::Relaxed)
    }
}

pub(super) struct Server {
    pub config: ServerConfig,
    transport: Transport,
    changes: ChangeCounter,
    /// Held while it starts or lists, so that concurrent callers do either once.
    state: tokio::sync::Mutex<State>,
    /// When a hold on it last ended.
    pub released: Mutex<Instant>,
    /// The servers to stop before this one starts: those of its entry's earlier settings, or of idle
    /// users.
    replaced: Mutex<Vec<Arc<Self>>>,
    /// The start that took the last call, or 0 before any.
    pub last_called: AtomicU64,
}

#[derive(Default)]
struct State {
    running: Option<RunningServer>,
    failure: Option<(Instant, String)>,
    starts: u64,
}

#[derive(Clone)]
pub(super) struct RunningServer {
    pub connection: Arc<Connection>,
    pub tools: Arc<Vec<Value>>,
    /// Which start of the server this is, from 1.
    pub start: u64,
    expires: Instant,
    /// The count of changes when the tools were asked for.
    listed_at: u64,
}

impl RunningServer {
    pub fn listing(self) -> Listing {
        Listing {
            tools: self.tools,
            capabilities: self.connection.capabilities.clone(),
        }
    }
}

pub(super) async fn stop_all(servers: impl IntoIterator<Item = Arc<Server>>) {
    let stop = |server: Arc<Server>| async move {
        // One that is still starting is stopped when whoever starts it lets go.
        let state = server.state.try_lock().ok();
        let running = state.and_then(|mut state| state.running.take());
        if let Some(running) = running {
            running.connection.close().await;
        }
    };
    let stops = JoinSet::from_iter(servers.into_iter().map(stop));
    stops.join_all().await;
}

impl Server {
    pub fn new(
        config: ServerConfig,
        transport: Transport,
        all_changes: Arc<AtomicU64>,
        replaced: Vec<Arc<Self>>,
    ) -> Self {
        Self {
            config,
            transport,
            changes: ChangeCounter {
                own: Arc::default(),
                all: all_changes,
            },
            state: Default::default(),
            released: Mutex::new(Instant::now()),
            replaced: Mutex::new(replaced),
            last_called: AtomicU64::new(0),
        }
    }

    pub fn known_tools(&self) -> Option<Listing> {
        let running = self.state.try_lock().ok()?.running.clone()?;
        (running.listed_at == self.changes.count()).then(|| running.listing())
    }

    fn is_current(&self, running: &RunningServer) -> bool {
        running.listed_at == self.changes.count() && running.expires > Instant::now()
    }

    /// Returns the server alive and with a current tool list, starting it if need be.
    pub async fn ready(&self, secrets: &Redactor) -> Result<RunningServer, String> {
        let mut state = self.state.lock().await;
        if let Some((at, error)) = &state.failure
            && at.elapsed() < FAILURE_TTL
        {
            return Err(error.clone());
        }
        let before = state.running.clone();
        let mut running = None;
        if let Some(known) = &before
            && known.connection.is_open()
        {
            let is_in_doubt = known.connection.is_in_doubt.load(Ordering::Relaxed);
            if !is_in_doubt && self.is_current(known) {
                return Ok(known.clone());
            }
            let listing = self.list(known.connection.clone(), secrets);
            // A restart loses the server's state, so a list that fails is no reason for one.
            running = match timeout(self.config.timeout, listing).await {
                Ok(Ok(listed)) => Some(listed),
                Ok(Err(McpError::Ended(_))) => None,
                Err(_) if is_in_doubt => None,
                _ => {
                    tracing::warn!(
                        server = self.config.name,
                        "An MCP server did not list its tools."
                    );
                    known.connection.is_open().then(|| known.clone())
                }
            };
        }
        let mut running = match running {
            Some(running) => running,
            None => {
                if let Some(old) = state.running.take() {
                    tracing::warn!(server = self.config.name, "Restarting an MCP server.");
                    // With calls still under way, it goes when the last of them ends.
                    if Arc::strong_count(&old.connection) <= 2 {
                        old.connection.close().await;
                    }
                }
                state.starts += 1;
                let started = self.start(secrets).await;
                started
                    .inspect_err(|error| state.failure = Some((Instant::now(), error.clone())))?
            }
        };
        if before
            .is_some_and(|old| old.listed_at == running.listed_at && old.tools != running.tools)
        {
            self.changes.all.fetch_add(1, Ordering::Relaxed);
        }
        running.start = state.starts;
        Ok(state.running.insert(running).clone())
    }

    async fn start(&self, secrets: &Redactor) -> Result<RunningServer, String> {
        let replaced = std::mem::take(&mut *self.replaced.lock());
        stop_all(replaced).await;
        let limit = self.config.start_timeout;
        let deadline = Instant::now() + limit;
        let mut may_discover = true;
        let (connection, failure) = loop {
            let mut connection =
                Connection::open(&self.config, &self.transport, self.changes.clone())
                    .map_err(|failure| self.error(&failure.text("start_timeout"), None, secrets))?;
            let greeted = timeout_at(deadline, connection.greet(may_discover, secrets)).await;
            let connection = Arc::new(connection);
            match greeted.unwrap_or(Err(McpError::Silent(limit))) {
                // Some old servers exit at any first message but the handshake.
                Err(McpError::Ended(_)) if may_discover => connection.close().await,
                Err(failure) => break (connection, failure),
                Ok(()) => {
                    match timeout_at(deadline, self.list(connection.clone(), secrets)).await {
                        Ok(Ok(running)) => return Ok(running),
                        Ok(Err(failure)) => break (connection, failure),
                        Err(_) => break (connection, McpError::Silent(limit)),
                    }
                }
            }
            may_discover = false;
        };
        let error = self.error(&failure.text("start_timeout"), connection.pipe(), secrets);
        connection.close().await;
        Err(error)
    }

    async fn list(
        &self,
        connection: Arc<Connection>,
        secrets: &Redactor,
    ) -> Result<RunningServer, McpError> {
        let listed_at = self.changes.count();
        let (tools, life) = connection.list(self.config.max_bytes, secrets).await?;
        connection.is_in_doubt.store(false, Ordering::Relaxed);
        Ok(RunningServer {
            connection,
            tools: Arc::new(tools),
            start: 0,
            expires: Instant::now() + life,
            listed_at,
        })
    }

    pub fn error(&self, text: &str, pipe: Option<&Pipe>, secrets: &Redactor) -> String {
        let output = pipe.map(|pipe| pipe.recent_output(secrets));
        let text = secrets.redacted(text);
        let text = format!("{}{}", head(&text, 4000), output.unwrap_or_default());
        format!("The MCP server `{}` {text}", self.config.name)
    }
}
