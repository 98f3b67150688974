//! Requests to one server, on either wire and in any revision.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use toolmill_secrets::Redactor;
use toolmill_text::human_bytes;

use super::handshake::client_info;
use super::remote::Remote;
use super::server::ChangeCounter;
use super::stdio::Pipe;
use super::{Endpoint, METHOD_KEY, McpError, STATELESS_VERSION, ServerConfig};
use crate::Transport;

/// How long a tool list is trusted, unless its server says. Not every one announces changes.
const DEFAULT_TTL: Duration = Duration::from_secs(30);
const MIN_TTL: Duration = Duration::from_secs(2);
const MAX_TTL: Duration = Duration::from_secs(300);

/// How often a call is sent again for a server that is not ready to answer it, and how soon.
const MAX_ROUNDS: u32 = 30;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
enum Wire {
    Pipe(Arc<Pipe>),
    Remote(Arc<Remote>),
}

pub(super) struct Connection {
    wire: Wire,
    /// The revision of the protocol, once it is agreed.
    pub version: Option<&'static str>,
    /// What the server declared in its greeting.
    pub capabilities: Value,
    last_id: AtomicU64,
    /// Set when a call was left unanswered, so that the server is looked at before the next.
    pub is_in_doubt: AtomicBool,
    listener: Mutex<JoinSet<()>>,
}

/// Tells the server when a call is given up, by a timeout or by dropping its future.
struct CancelOnDrop<'a> {
    connection: &'a Connection,
    id: Option<u64>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        let Connection { wire, version, .. } = self.connection;
        self.connection.is_in_doubt.store(true, Ordering::Relaxed);
        let params = json!({"requestId": id});
        let notice =
            json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params});
        match (wire.clone(), *version) {
            (Wire::Pipe(pipe), _) => pipe.send(notice),
            // In this revision, closing the stream says it.
            (_, Some(STATELESS_VERSION)) => {}
            (Wire::Remote(remote), version) => {
                if let Ok(runtime) = tokio::runtime::Handle::try_current() {
                    runtime.spawn(async move { remote.send(&notice, version).await });
                }
            }
        }
    }
}

impl Connection {
    pub fn open(
        config: &ServerConfig,
        transport: &Transport,
        changes: ChangeCounter,
    ) -> Result<Self, McpError> {
        let most = config.max_bytes;
        let wire = match &config.access {
            Endpoint::Program(program) => Wire::Pipe(Arc::new(Pipe::open(program, most, changes)?)),
            Endpoint::Remote {
                url,
                headers,
                authorizer,
            } => Wire::Remote(Arc::new(Remote {
                transport: transport.clone(),
                url: url.clone(),
                headers: headers.iter().cloned().collect(),
                authorizer: authorizer.clone(),
                credential: Default::default(),
                max_bytes: most,
                changes,
                session: Default::default(),
                is_forgotten: false.into(),
            })),
        };
        Ok(Self {
            wire,
            version: None,
            capabilities: Value::Null,
            last_id: AtomicU64::new(0),
            is_in_doubt: AtomicBool::new(false),
            listener: Mutex::default(),
        })
    }

    pub fn is_open(&self) -> bool {
        match &self.wire {
            Wire::Pipe(pipe) => pipe.is_open(),
            Wire::Remote(remote) => remote.is_open(),
        }
    }

    fn message(&self, version: Option<&str>, method: &str, mut params: Value) -> (u64, Value) {
        if version == Some(STATELESS_VERSION) {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": STATELESS_VERSION,
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": client_info(),
            });
        }
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let message = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        (id, message)
    }

    /// Sends a request. `tool` is the one that it calls, if any; only such a call is ever cancelled.
    pub async fn request(
        &self,
        version: Option<&'static str>,
        method: &str,
        params: Value,
        tool: Option<&Value>,
        secrets: &Redactor,
    ) -> Result<Value, McpError> {
        let (id, message) = self.message(version, method, params);
        let mut pending = CancelOnDrop {
            connection: self,
            id: tool.and(Some(id)),
        };
        let result = match &self.wire {
            Wire::Pipe(pipe) => pipe.request(id, message).await,
            Wire::Remote(remote) => {
                let schema = tool.map_or(&Value::Null, |tool| &tool["inputSchema"]);
                remote.request(&message, version, schema, secrets).await
            }
        };
        pending.id = None;
        result
    }

    pub async fn notify(&self, method: &str) {
        let message = json!({"jsonrpc": "2.0", "method": method});
        match &self.wire {
            Wire::Pipe(pipe) => pipe.send(message),
            Wire::Remote(remote) => remote.send(&message, self.version).await,
        }
    }

    /// Calls `tool`, which is as the server listed it.
    pub async fn call(
        &self,
        tool: &Value,
        args: &Value,
        secrets: &Redactor,
    ) -> Result<Value, McpError> {
        let (method, mut params) = match tool[METHOD_KEY].as_str() {
            Some(method) => (method, args.clone()),
            None => (
                "tools/call",
                json!({"name": tool["name"], "arguments": args}),
            ),
        };
        for round in 1..=MAX_ROUNDS {
            let call = self.request(self.version, method, params.clone(), Some(tool), secrets);
            let mut result = call.await?;
            let requests = result["inputRequests"].as_object();
            // With only a state, the server asks for nothing but the same call again.
            let wants_repeat = result["resultType"] == "input_required"
                && requests.is_none_or(|requests| requests.is_empty())
                && result["requestState"].is_string();
            if !wants_repeat {
                return Ok(result);
            }
            params["requestState"] = result["requestState"].take();
            tokio::time::sleep((FIRST_PAUSE * round).min(LONGEST_PAUSE)).await;
        }
        Err(McpError::Failed(format!(
            "asked {MAX_ROUNDS} times for the call to be sent again, and gave no result."
        )))
    }

    /// Reads every page of the tool list. Returns the tools, and how long the list holds.
    pub async fn list(
        &self,
        max_bytes: u64,
        secrets: &Redactor,
    ) -> Result<(Vec<Value>, Duration), McpError> {
        let mut tools = Vec::new();
        let mut names = HashSet::new();
        let mut cursors = HashSet::new();
        let mut size = 0;
        let mut params = json!({});
        let mut life = DEFAULT_TTL;
        loop {
            // An empty cursor is a cursor, though some servers send it to say that the list has ended.
            let may_be_past_end = params["cursor"] == "";
            let page = self.request(self.version, "tools/list", params, None, secrets);
            let mut page = match page.await {
                Err(McpError::Refused(_)) if may_be_past_end => break,
                Err(McpError::Refused(_)) if self.declares_only_other_things() => break,
                page => page?,
            };
            size += page.to_string().len() as u64;
            let Value::Array(listed) = page["tools"].take() else {
                return Err(McpError::Failed(
                    "sent a tool list with no `tools`.".to_owned(),
                ));
            };
            let before = tools.len();
            tools.extend(listed.into_iter().filter(|tool| {
                let name = tool["name"].as_str();
                name.is_some_and(|name| names.insert(name.to_owned()) || !may_be_past_end)
            }));
            let ttl = page["ttlMs"].as_u64();
            life = ttl.map_or(DEFAULT_TTL, Duration::from_millis);
            let is_past_end = may_be_past_end && tools.len() == before;
            let Some(cursor) = page["nextCursor"].as_str().filter(|_| !is_past_end) else {
                break;
            };
            if (!cursors.insert(cursor.to_owned()) && !cursor.is_empty()) || size > max_bytes {
                return Err(McpError::Failed(format!(
                    "has a tool list that does not end: it repeats a cursor, or is over {}.",
                    human_bytes(max_bytes)
                )));
            }
            params = json!({"cursor": cursor});
        }
        Ok((tools, life.clamp(MIN_TTL, MAX_TTL)))
    }

    /// Whether it declares resources or prompts, and no tools. It is asked all the same, since some have them undeclared.
    fn declares_only_other_things(&self) -> bool {
        let declares = |kind: &str| self.capabilities[kind].is_object();
        !declares("tools") && (declares("resources") || declares("prompts"))
    }

    /// Asks to be told when the tool list changes.
    pub fn subscribe(&self) {
        let version = self.version;
        let filter = json!({"notifications": {"toolsListChanged": true}});
        let (_, message) = self.message(version, "subscriptions/listen", filter);
        match self.wire.clone() {
            Wire::Pipe(pipe) if version == Some(STATELESS_VERSION) => pipe.send(message),
            Wire::Pipe(_) => {}
            Wire::Remote(remote) => {
                self.listener.lock().spawn(async move {
                    if version == Some(STATELESS_VERSION) {
                        // Without this stream, a change is noticed when the tool list expires.
                        let secrets = &Redactor::default();
                        let _ = remote
                            .request(&message, version, &Value::Null, secrets)
                            .await;
                    } else {
                        remote.listen(version).await;
                    }
                });
            }
        }
    }

    /// The server's streams, if it is a program.
    pub fn pipe(&self) -> Option<&Pipe> {
        match &self.wire {
            Wire::Pipe(pipe) => Some(pipe),
            Wire::Remote(_) => None,
        }
    }

    pub async fn close(&self) {
        self.listener.lock().abort_all();
        match &self.wire {
            Wire::Pipe(pipe) => pipe.close().await,
            Wire::Remote(remote) => remote.close(self.version).await,
        }
    }
}
