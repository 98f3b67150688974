//! `--remote`: a run on the server, given back as if it had been made here.

use serde_json::json;
use toolmill_api::lists::ListTools;
use toolmill_api::{Error, Operation, Reply, Result};
use toolmill_workspace::{Parameters, Workspace};

use super::{CommandContext, interruption};

/// The parameters of the server's tool `name`.
pub async fn parameters(cmd: &CommandContext, name: &str) -> Result<Parameters> {
    let is_only_here = |root| Workspace::open(root, None).is_ok_and(|local| local.has_tool(name));
    let operation = ListTools {
        name: Some(name.to_owned()),
        ..ListTools::default()
    };
    let schema = match cmd.ask(operation).await {
        Err(Error::NotFound(_)) if cmd.root().is_ok_and(is_only_here) => {
            return Err(Error::NotFound(format!(
                "The server has no tool '{name}', though this workspace has. Run `tm sync` to publish it."
            )));
        }
        listed => listed?.tools.pop().and_then(|tool| tool.parameters),
    };
    Parameters::new(schema.unwrap_or_else(|| json!({}))).map_err(Error::Failed)
}

/// Performs an operation that asks for its run's trace, which only the decoded reply keeps.
///
/// Ctrl-C closes the connection, which cancels the run on the server unless it has written.
pub async fn run<O: Operation>(cmd: &CommandContext, operation: O) -> Result<(Reply, O::Reply)> {
    let stop = interruption();
    let Some(performed) = stop.run_until_cancelled(cmd.perform(operation)).await else {
        let text = "The run was cancelled before it ended, unless it had made a write: then the server finishes it. `tm runs` lists it.";
        return Err(Error::Failed(text.to_owned()));
    };
    let (mut reply, decoded) = performed?;
    reply.remove("trace");
    Ok((reply, decoded))
}

pub fn no_trace() -> Error {
    let text = "The server sent no trace. Use the version of tm that the server has.";
    Error::Failed(text.to_owned())
}
