//! The servers that are running. Each starts on first use, and goes when it is idle.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use toolmill_secrets::Redactor;

use super::server::{Server, stop_all};
use super::{Endpoint, Listing, McpError, ServerConfig};
use crate::{Error, Transport};

#[derive(Default)]
pub(crate) struct Pool {
    servers: Mutex<HashMap<ServerConfig, Arc<Server>>>,
    changes: Arc<AtomicU64>,
}

/// A hold on a server, which is not idle while there is one.
pub struct Client {
    server: Arc<Server>,
    /// The start of the server that took this client's last call, or else anyone's.
    last_called: AtomicU64,
}

/// The outcome of a call to a server's tool.
pub struct CallOutcome {
    /// The protocol's result.
    pub result: Result<Value, String>,
    /// Whether the server started anew since the last call, and so has lost its state.
    pub was_restarted: bool,
}

impl Drop for Client {
    fn drop(&mut self) {
        *self.server.released.lock() = Instant::now();
    }
}

impl Transport {
    /// Returns a client of the server that `config` describes, which starts on first use.
    pub fn mcp_client(&self, config: ServerConfig) -> Result<Client, String> {
        if self.offline {
            return Err(Error::Offline.to_string());
        }
        let mut servers = self.mcp.servers.lock();
        if let Some(server) = servers.get(&config) {
            return Ok(Client::new(server.clone()));
        }
        // The entry was edited, and the old server may hold a port or a lock that the new one needs.
        let is_replaced = |old: &ServerConfig, server: &mut Arc<Server>| {
            (&old.name, &old.user) == (&config.name, &config.user) && Arc::strong_count(server) == 1
        };
        let replaced = servers.extract_if(is_replaced).map(|(_, server)| server);
        let mut replaced: Vec<_> = replaced.collect();
        if config.user.is_some() && matches!(config.access, Endpoint::Program(_)) {
            replaced.extend(make_room(&mut servers, &config)?);
        }
        // Without the pool, which would otherwise own itself.
        let transport = Self {
            mcp: Arc::default(),
            ..self.clone()
        };
        let changes = self.mcp.changes.clone();
        let server = Arc::new(Server::new(config.clone(), transport, changes, replaced));
        servers.insert(config.clone(), server.clone());
        tokio::spawn(stop_when_idle(Arc::downgrade(&self.mcp), config));
        Ok(Client::new(server))
    }

    /// Returns a server's tools, if it is running and they are known.
    pub fn known_mcp_tools(&self, config: &ServerConfig) -> Option<Listing> {
        let server = self.mcp.servers.lock().get(config)?.clone();
        server.known_tools()
    }

    /// Calls `tool`, which is as the server listed it, at most once.
    pub async fn call_mcp_tool(
        &self,
        client: &Client,
        tool: &Value,
        args: &Value,
        secrets: &Redactor,
        notes: &mut Vec<String>,
    ) -> Result<CallOutcome, String> {
        if self.offline {
            return Err(Error::Offline.to_string());
        }
        if self.holds_back_mcp_tool(tool) {
            return Err(Error::HeldBack.to_string());
        }
        let server = &client.server;
        let running = server.ready(secrets).await?;
        let connection = running.connection;
        let start = running.start;
        server.last_called.store(start, Ordering::Relaxed);
        let before = client.last_called.swap(start, Ordering::Relaxed);
        let limit = server.config.timeout;
        let result = timeout(limit, connection.call(tool, args, secrets)).await;
        let result = match result.unwrap_or(Err(McpError::Silent(limit))) {
            Ok(result) => {
                notes.extend(connection.pipe().and_then(|pipe| pipe.take_noise(secrets)));
                Ok(result)
            }
            Err(McpError::Refused(text) | McpError::Unauthorized(text)) => {
                Err(server.error(&text, None, secrets))
            }
            Err(failure) => {
                let mut text = failure.text("timeout");
                if !is_read_only(tool) && !text.contains("may have taken effect") {
                    text.push_str(" The call may have taken effect, and was not sent again.");
                }
                Err(server.error(&text, connection.pipe(), secrets))
            }
        };
        Ok(CallOutcome {
            result,
            was_restarted: before != 0 && before != start,
        })
    }

    /// Whether this is a dry run that would not call `tool`.
    pub fn holds_back_mcp_tool(&self, tool: &Value) -> bool {
        self.dry_run && !is_read_only(tool)
    }

    /// Stops the MCP servers that were started. One that is used afterwards starts again.
    pub async fn close(&self) {
        let servers = std::mem::take(&mut *self.mcp.servers.lock());
        stop_all(servers.into_values()).await;
    }

    /// A number that changes when an MCP server's tools do.
    pub fn mcp_changes(&self) -> u64 {
        self.mcp.changes.load(Ordering::Relaxed)
    }
}

/// Whether a tool, as its server listed it, says that it only reads.
pub fn is_read_only(tool: &Value) -> bool {
    tool["annotations"]["readOnlyHint"] == true
}

/// Takes out the entry's longest idle servers, so that one more is within its limit.
fn make_room(
    servers: &mut HashMap<ServerConfig, Arc<Server>>,
    config: &ServerConfig,
) -> Result<Vec<Arc<Server>>, String> {
    let mut own: Vec<_> = servers.values().collect();
    own.retain(|server| server.config.name == config.name);
    let excess = (own.len() + 1).saturating_sub(config.max_processes);
    own.retain(|server| Arc::strong_count(server) == 1);
    if own.len() < excess {
        return Err(format!(
            "The MCP server `{}` runs once for each user, and all {} that it may have are in use. Try again later, or raise its `max_processes` in tm.yaml.",
            config.name, config.max_processes
        ));
    }
    own.sort_by_cached_key(|server| *server.released.lock());
    let oldest: Vec<_> = own.into_iter().take(excess).cloned().collect();
    for server in &oldest {
        servers.remove(&server.config);
    }
    Ok(oldest)
}

async fn stop_when_idle(pool: Weak<Pool>, config: ServerConfig) -> Option<()> {
    let mut wait = config.idle_timeout;
    let idle = loop {
        sleep(wait).await;
        let pool = pool.upgrade()?;
        let mut servers = pool.servers.lock();
        let server = servers.get(&config)?;
        wait = match Arc::strong_count(server) {
            1 => config
                .idle_timeout
                .saturating_sub(server.released.lock().elapsed()),
            _ => config.idle_timeout,
        };
        if wait.is_zero() {
            break servers.remove(&config);
        }
    };
    stop_all(idle).await;
    Some(())
}

impl Client {
    fn new(server: Arc<Server>) -> Self {
        let last_called = server.last_called.load(Ordering::Relaxed).into();
        Self {
            server,
            last_called,
        }
    }

    /// Lists the server's tools, starting it if need be.
    pub async fn tools(&self, secrets: &Redactor) -> Result<Listing, String> {
        Ok(self.server.ready(secrets).await?.listing())
    }
}
