//! The MCP server, and its connection on stdio. `http::mcp` serves it over HTTP.

mod agent_tools;
mod calls;
mod consent;
mod handler;
mod lines;
mod relay;
mod stdio;
mod waiting;

use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::ServiceExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolmill_api::Caller;
use toolmill_runtime::{RequestContext, Runtime};

pub use agent_tools::{agent_socket, serve_agent_tools};
pub(crate) use lines::without_byte_order_mark;
pub use relay::relay_stdio;

/// The SDK's context of one request.
type McpContext = rmcp::service::RequestContext<rmcp::RoleServer>;

/// Which tools a server offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    Workbench,
    WorkspaceTools { dry_run: bool },
}

/// The MCP server for one caller. It lasts for a connection on stdio, and for one request over HTTP.
#[derive(Clone)]
pub(crate) struct McpServer {
    pub runtime: Runtime,
    pub caller: Caller,
    /// The context of the HTTP request that it serves.
    pub http_request: Option<Arc<RequestContext>>,
    pub offer: Offer,
    pub calls: TaskTracker,
    pub stop: CancellationToken,
    /// The stamp of the tools when the client last listed them, or else at the start.
    pub listed: Arc<Mutex<Option<u64>>>,
}

pub(crate) fn list_changed() -> serde_json::Value {
    serde_json::json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
}

fn no_thread(error: std::io::Error) -> String {
    format!("The MCP server cannot start a thread: {error}. Check the process limits.")
}

/// Serves until the client has closed stdin and has its answers, or `stop` is cancelled.
/// Stdout carries JSON-RPC only.
pub async fn serve_stdio(
    runtime: Runtime,
    caller: Caller,
    offer: Offer,
    stop: CancellationToken,
) -> Result<(), String> {
    let (stop, calls) = (stop.child_token(), TaskTracker::new());
    let connection = stdio::Stdio::open(stop.clone()).map_err(no_thread)?;
    let write_error = connection.write_error.clone();
    let server = McpServer {
        runtime,
        caller,
        http_request: None,
        offer,
        calls: calls.clone(),
        stop: stop.clone(),
        listed: Arc::default(),
    };
    server.note_listing();
    let failure = match server.serve_with_ct(connection, stop.clone()).await {
        Ok(running) => running.waiting().await.err().map(|error| error.to_string()),
        // The client left during the handshake.
        Err(_) if stop.is_cancelled() => None,
        Err(error) => Some(error.to_string()),
    };
    // Runs that are still under way store their traces as they end.
    stop.cancel();
    calls.close();
    calls.wait().await;
    match (write_error.get(), failure) {
        (Some(error), _) => Err(format!(
            "An answer could not be written to stdout: {error}. Check where stdout goes."
        )),
        (None, Some(error)) => Err(format!(
            "The MCP connection failed: {error}. Start `tm mcp` from an MCP client."
        )),
        (None, None) => Ok(()),
    }
}
