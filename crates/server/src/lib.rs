//! Internal to Toolmill: the MCP server. It decodes a request, calls the workbench and renders.

mod calls;
mod handler;

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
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
}

/// Serves until the client closes stdin or `stop` is cancelled. Stdout carries JSON-RPC only.
pub async fn serve_stdio(
    bench: Workbench,
    caller: Caller,
    offer: Offer,
    stop: CancellationToken,
) -> Result<(), String> {
    let (stop, calls) = (stop.child_token(), TaskTracker::new());
    let server = Server {
        bench,
        caller,
        offer,
        calls: calls.clone(),
        stop: stop.clone(),
    };
    let served = match server
        .serve_with_ct(rmcp::transport::stdio(), stop.clone())
        .await
    {
        Ok(running) => running
            .waiting()
            .await
            .map(drop)
            .map_err(|error| error.to_string()),
        Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => {
            Ok(())
        }
        Err(error) => Err(error.to_string()),
    };
    // Runs that are still under way store their traces as they end.
    stop.cancel();
    calls.close();
    calls.wait().await;
    served.map_err(|reason| {
        format!("The MCP connection failed: {reason}. Start `tm mcp` from an MCP client.")
    })
}
