//! Internal to Toolmill: MCP, the REST API and the console. It decodes a request, calls the workbench and renders.

mod agent_tools;
mod calls;
mod consent;
mod console;
mod handler;
mod http;
mod lines;
mod relay;
mod stdio;

use std::io::Write;
use std::sync::{Arc, Mutex};

use rmcp::ServiceExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolmill_workbench::{Caller, Session, Workbench};

pub use self::http::{Hosts, HttpOptions, serve_http};
pub use agent_tools::{agent_socket, serve_agent_tools};
pub use relay::relay_stdio;

/// Which tools a server offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    Workbench,
    WorkspaceTools { dry_run: bool },
}

#[derive(Clone)]
struct Server {
    bench: Workbench,
    caller: Caller,
    /// Over HTTP a server lives for one request, whose session is open already.
    session: Option<Arc<Session>>,
    offer: Offer,
    calls: TaskTracker,
    stop: CancellationToken,
    /// The stamp of the tools when a client on stdio last listed them, or else at the start.
    listed: Arc<Mutex<Option<u64>>>,
}

/// A line on stderr, which MCP clients and service managers keep as a log.
fn tell(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", text.replace(char::is_control, " "));
}

fn no_thread(error: std::io::Error) -> String {
    format!("The MCP server cannot start a thread: {error}. Check the process limits.")
}

fn list_changed() -> serde_json::Value {
    serde_json::json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
}

/// Serves until the client has closed stdin and has its answers, or `stop` is cancelled.
/// Stdout carries JSON-RPC only.
pub async fn serve_stdio(
    bench: Workbench,
    caller: Caller,
    offer: Offer,
    stop: CancellationToken,
) -> Result<(), String> {
    let (stop, calls) = (stop.child_token(), TaskTracker::new());
    let connection = stdio::Stdio::open(stop.clone()).map_err(no_thread)?;
    let write_fault = connection.fault.clone();
    let server = Server {
        listed: Arc::default(),
        session: None,
        bench,
        caller,
        offer,
        calls: calls.clone(),
        stop: stop.clone(),
    };
    server.note_listing();
    let served = match server.serve_with_ct(connection, stop.clone()).await {
        Ok(running) => running
            .waiting()
            .await
            .map(drop)
            .map_err(|error| error.to_string()),
        // The client left during the handshake.
        Err(_) if stop.is_cancelled() => Ok(()),
        Err(error) => Err(error.to_string()),
    };
    // Runs that are still under way store their traces as they end.
    stop.cancel();
    calls.close();
    calls.wait().await;
    if let Some(fault) = write_fault.get() {
        return Err(format!(
            "An answer could not be written to stdout: {fault}. Check where stdout goes."
        ));
    }
    served.map_err(|reason| {
        format!("The MCP connection failed: {reason}. Start `tm mcp` from an MCP client.")
    })
}
