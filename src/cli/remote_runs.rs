//! `--remote`: a run on the server, given back as if it had been made here.

use serde_json::{Value, json};
use toolmill_trace::Run;
use toolmill_workbench::{Error, Reply, Result};
use toolmill_workspace::{Parameters, Workspace};

use super::Desk;
use super::signals::interruption;

/// The schema of the server's tool `name`.
pub async fn parameters(desk: &Desk, name: &str) -> Result<Parameters> {
    let is_only_here = |root| Workspace::open(root, None).is_ok_and(|it| it.has_tool(name));
    let mut listed = match desk.call("list_tools", json!({"name": name})).await {
        Err(Error::NotFound(_)) if desk.root().is_ok_and(is_only_here) => {
            return Err(Error::NotFound(format!(
                "The server has no tool '{name}', though this workspace has. Run `tm sync` to publish it."
            )));
        }
        listed => listed?.body,
    };
    let schema = listed.pointer_mut("/tools/0/parameters").map(Value::take);
    Parameters::new(schema.unwrap_or_else(|| json!({}))).map_err(Error::Failed)
}

/// Ctrl-C closes the connection, which cancels the run there.
pub async fn run(desk: &Desk, operation: &str, mut args: Value) -> Result<(Reply, Run)> {
    args["trace"] = true.into();
    let stop = interruption();
    let mut reply =
        (stop.run_until_cancelled(desk.call(operation, args)).await).ok_or_else(|| {
            Error::Failed("The run was cancelled before it ended. `tm runs` lists it.".to_owned())
        })??;
    let trace = reply
        .body
        .as_object_mut()
        .and_then(|it| it.shift_remove("trace"));
    Ok((reply, trace_of(trace.unwrap_or_default())?))
}

pub fn trace_of(fields: Value) -> Result<Run> {
    serde_json::from_value(fields).map_err(|error| {
        Error::Failed(format!(
            "The server's trace cannot be read: {error}. Use the version of tm that the server has."
        ))
    })
}
