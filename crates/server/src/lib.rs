//! Internal to Toolmill: the MCP server. It decodes a request, calls the workbench and renders.

mod calls;
mod handler;
mod lines;
mod stdio;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rmcp::ServiceExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolmill_workbench::{Caller, Workbench};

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
    offer: Offer,
    calls: TaskTracker,
    stop: CancellationToken,
    /// The stamp of the tool files when the client last listed them, or else at the start.
    listed: Arc<AtomicU64>,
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
    let connection = stdio::Stdio::open(stop.clone()).map_err(|error| {
        format!("The MCP server cannot start a thread: {error}. Check the process limits.")
    })?;
    let write_fault = connection.fault.clone();
    let server = Server {
        listed: Arc::new(bench.tools_stamp().into()),
        bench,
        caller,
        offer,
        calls: calls.clone(),
        stop: stop.clone(),
    };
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
