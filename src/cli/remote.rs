//! `--remote`: a run on the server, given back as if it had been made here.

use std::time::Duration;

use serde_json::json;
use toolmill_api::app_runs::{CancelRun, RunEvent};
use toolmill_api::lists::ListTools;
use toolmill_api::runs::RunAgentTest;
use toolmill_api::{Error, Operation, Reply, Result};
use toolmill_client::{Remote, reply_of_event};
use toolmill_workspace::{Parameters, Workspace};

use super::{CommandContext, interruption, live};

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

/// Runs an agent on the server, and shows its stream unless the output is JSON. A stream that breaks is
/// picked up again, and Ctrl-C cancels the run.
pub async fn chat(cmd: &CommandContext, server: &Remote, operation: RunAgentTest) -> Result<Reply> {
    const MOST_TRIES: u32 = 5;
    let stop = interruption();
    let Some(events) = stop.run_until_cancelled(server.stream_run(operation)).await else {
        let text = "The request was cancelled. If its run had started, `tm runs` lists it.";
        return Err(Error::Failed(text.to_owned()));
    };
    let (mut events, mut screen) = (events?, live::Screen::default());
    let (mut debug_id, mut last, mut tries) = (String::new(), String::new(), 0);
    let mut is_cancelled = false;
    loop {
        let next = tokio::select! {
            next = events.next() => next,
            () = stop.cancelled(), if !is_cancelled && !debug_id.is_empty() => {
                is_cancelled = true;
                cmd.ask(CancelRun { debug_id: debug_id.clone() }).await?;
                continue;
            }
        };
        let Ok(Some(message)) = next else {
            screen.end_line();
            tries += 1;
            if tries > MOST_TRIES || debug_id.is_empty() {
                return Err(Error::Failed(format!(
                    "The server's stream broke off, and the run may go on. See how it ended with `tm inspect {debug_id}`, or in `tm runs`."
                )));
            }
            tokio::time::sleep(Duration::from_millis(200) * tries).await;
            events = server.follow_run(&debug_id, &last).await.unwrap_or(events);
            continue;
        };
        if message.event == "done" {
            screen.end_line();
            return reply_of_event(&message.data);
        }
        (last, tries) = (
            message
                .last_event_id
                .as_deref()
                .unwrap_or_default()
                .to_owned(),
            0,
        );
        match serde_json::from_str(&message.data) {
            Ok(RunEvent::Start { debug_id: id }) => debug_id = id,
            Ok(event) if !cmd.json => screen.show_remote(&event),
            // A newer server may have other events.
            _ => {}
        }
    }
}
