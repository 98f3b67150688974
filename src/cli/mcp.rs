//! `tm mcp`.

use std::collections::BTreeSet;

use toolmill_api::{Caller, Error, Result, Role};
use toolmill_server::{Offer, relay_stdio, serve_stdio};
use toolmill_workspace::Workspace;

use super::arguments::Mcp;
use super::output::{Output, warn};
use super::{CommandContext, client_config, interruption};

pub async fn run(cmd: &CommandContext, options: &Mcp) -> Result<Output> {
    let caller = Caller::local(options.role);
    let cx = match cmd.remote {
        Some(_) if options.role != Role::Admin => {
            return Err(Error::refused(
                "On a server the token alone decides the role. Leave --role out, and put a token with that role in TM_TOKEN.",
            ));
        }
        Some(_) => None,
        None => Some(cmd.runtime.request(caller.clone())?),
    };
    // This comes after the checks, so that what would stop the server stops it too.
    if let Some(client) = options.print_config {
        return client_config::print(cmd, options, client);
    }
    let dry_run = options.dry_run;
    let offer = if options.tools {
        Offer::WorkspaceTools { dry_run }
    } else {
        Offer::Workbench
    };
    // This runs beside the server, so that the first call waits for no other tool's file.
    let warning = cx
        .filter(|_| options.tools)
        .map(|cx| tokio::task::spawn_blocking(move || warn_of_broken_tools(&cx.workspace)));
    let served = match cmd.remote.clone() {
        Some(remote) => relay_stdio(remote, offer, interruption()).await,
        None => serve_stdio(cmd.runtime.clone(), caller, offer, interruption()).await,
    };
    if let Some(warning) = warning {
        let _ = warning.await;
    }
    served.map(|()| Output::streamed()).map_err(Error::Failed)
}

/// Says why tools are broken, since a server leaves them out of its list.
fn warn_of_broken_tools(workspace: &Workspace) {
    let tools = workspace.tool_names().map(|name| workspace.tool(name));
    // Many tools may fail on one broken service.
    let errors = tools.filter_map(|tool| Some(tool.err()?.to_string()));
    for error in BTreeSet::from_iter(errors) {
        error.lines().for_each(warn);
    }
}
