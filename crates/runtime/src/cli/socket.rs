//! How the `tm mcp` that a CLI starts reaches the run: one request and its reply a connection.
//!
//! That process needs no store, no secret and no token, and it ends with the run.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use toolmill_api::TOOL_PREFIX;
use toolmill_text::excerpt;
use toolmill_trace::CallRequest;
use toolmill_trace::OWN_TOOL;

use super::model::CliEvent;
use crate::context::Toolset;

/// The variable with the socket's path.
pub const AGENT_SOCKET: &str = "TM_AGENT_SOCKET";
pub(super) const SOCKET_FILE: &str = "tools";

const LARGEST_REQUEST: u64 = 32 << 20;

/// Sends one request to the run. `{}` gives `{tools}`, and `{name, args}` gives `{text, isError}`.
pub async fn ask_host(socket: &Path, request: &Value) -> io::Result<Value> {
    let mut stream = UnixStream::connect(socket).await?;
    stream.write_all(request.to_string().as_bytes()).await?;
    stream.shutdown().await?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).await?;
    Ok(serde_json::from_slice(&reply)?)
}

/// The server that passes the calls on the socket to the run.
pub(super) struct ToolBridge {
    offers: Value,
    /// The name in the trace, by the name that the CLI is offered.
    names: HashMap<String, String>,
    events: mpsc::UnboundedSender<CliEvent>,
    was_asked: AtomicBool,
}

impl ToolBridge {
    pub fn new(tools: &Toolset, events: mpsc::UnboundedSender<CliEvent>) -> Self {
        let mut offers = Vec::new();
        let mut names = HashMap::new();
        for (name, tool) in &tools.all {
            // An operation has its plain name, as in `tm mcp`, unless a tool has taken that.
            let plain = name.strip_prefix(TOOL_PREFIX);
            let offered = plain
                .filter(|plain| tools.find(plain).is_err())
                .unwrap_or(name);
            offers.push(tool.definition(offered));
            names.insert(offered.to_owned(), name.clone());
        }
        Self {
            offers: json!({"tools": offers}),
            names,
            events,
            was_asked: AtomicBool::new(false),
        }
    }

    /// Whether the CLI has ever listed or called our tools.
    pub fn was_asked(&self) -> bool {
        self.was_asked.load(Ordering::Relaxed)
    }

    /// Answers connections until it is dropped.
    pub async fn serve(self: Arc<Self>, listener: UnixListener) {
        let mut open = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(open.spawn(self.clone().answer(stream))),
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
            }
            while open.try_join_next().is_some() {}
        }
    }

    async fn answer(self: Arc<Self>, mut stream: UnixStream) -> io::Result<()> {
        let mut request = Vec::new();
        let mut limited = AsyncReadExt::take(&mut stream, LARGEST_REQUEST);
        limited.read_to_end(&mut request).await?;
        let request: Value = serde_json::from_slice(&request)?;
        self.was_asked.store(true, Ordering::Relaxed);
        let reply = match request["name"].as_str() {
            Some(name) => self.call(name, &request["args"]).await?,
            None => self.offers.clone(),
        };
        stream.write_all(reply.to_string().as_bytes()).await
    }

    async fn call(&self, name: &str, args: &Value) -> io::Result<Value> {
        // An unknown name is refused by the run, where the trace shows it.
        let unknown = || excerpt(name, 100).replace(OWN_TOOL, "_");
        let call = CallRequest {
            id: String::new(),
            name: self.names.get(name).cloned().unwrap_or_else(unknown),
            arguments: args.to_string(),
        };
        let (caller, result) = oneshot::channel();
        let _ = self.events.send(CliEvent::Call(call, caller));
        let result = result.await.map_err(io::Error::other)?;
        Ok(json!({"text": result.labelled_text(false), "isError": result.is_error}))
    }
}
