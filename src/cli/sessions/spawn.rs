//! `tm spawn`.

use std::io::IsTerminal;

use clap::Args;
use serde_json::{Value, json};
use toolmill_workbench::{Error, Opening, Reply, Result, RunOptions};

use super::attach;
use crate::cli::output::{Shown, tell};
use crate::cli::signals::{interruption, termination};
use crate::cli::style::{DIM, cell, items, paint, totals};
use crate::cli::{Desk, agents, approvals, chat};

#[derive(Args)]
pub struct Spawn {
    key: String,
    /// The first message
    prompt: Option<String>,
    /// Show the exact command, and start nothing
    #[arg(long)]
    print: bool,
    /// The end user that the session is booked to
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    user: Option<String>,
}

pub async fn spawn(desk: &Desk, spawn: Spawn) -> Result<Shown> {
    if desk.remote.is_some() {
        return on_server(desk, &spawn).await;
    }
    if spawn.print {
        return print(desk, &spawn);
    }
    if desk.json {
        return Err(Error::Refused(
            "A session is interactive, so it has no JSON. Add --print, or use `tm test-chat KEY MESSAGE --json`.".to_owned(),
        ));
    }
    let options = RunOptions {
        user: spawn.user,
        ..RunOptions::default()
    };
    match desk.session()?.opening(&spawn.key)? {
        Opening::Chat => return chat::converse(desk, &spawn.key, spawn.prompt, &options).await,
        Opening::Cli(Some(approval)) => ask(desk, &approval).await?,
        Opening::Cli(None) => {}
    }
    // Ctrl-C is the CLI's. Listening for it keeps it from ending this process.
    let _heard = interruption();
    let session = desk.session()?.cancelled_by(termination());
    let run = (session.spawn_here(&spawn.key, &spawn.prompt.unwrap_or_default(), options)).await?;
    tell(&paint(DIM, &totals(&run.finished.run)));
    Ok(Shown::text(run.reply(), String::new()))
}

fn print(desk: &Desk, spawn: &Spawn) -> Result<Shown> {
    let shown = (desk.session()?).spawn_command(
        &spawn.key,
        spawn.prompt.as_deref(),
        spawn.user.as_deref(),
    )?;
    if !desk.json {
        agents::warn_of_losses(&shown);
    }
    let line = cell(&shown["commandLine"]) + "\n";
    Ok(Shown::data(Reply::success(shown), line))
}

/// Succeeds if the person at this terminal approves.
async fn ask(desk: &Desk, approval: &Value) -> Result<()> {
    let id = cell(&approval["id"]);
    tell(&approvals::render(approval));
    if !std::io::stdin().is_terminal() {
        return Err(Error::Refused(format!(
            "Nothing was started, since no person has approved this. Run `tm approvals approve {id}` first."
        )));
    }
    tell("Allow it? [y/N]");
    let mut answer = String::new();
    let approve = std::io::stdin().read_line(&mut answer).is_ok()
        && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    desk.call(
        "decide_approval",
        json!({"approvalId": id, "approve": approve}),
    )
    .await?;
    approve
        .then_some(())
        .ok_or_else(|| Error::Refused("It was rejected, so nothing was started.".to_owned()))
}

/// It runs there, as any session does, and is attached here.
async fn on_server(desk: &Desk, spawn: &Spawn) -> Result<Shown> {
    if spawn.user.is_some() {
        return Err(Error::Refused(
            "A session on a server has no end user. Leave --user out.".to_owned(),
        ));
    }
    if !spawn.print && (desk.json || !std::io::stdin().is_terminal()) {
        return Err(Error::Refused(
            "A session on a server needs a terminal to attach to. Use `tm call agents_spawn` without one.".to_owned(),
        ));
    }
    let args = json!({"agentId": spawn.key, "prompt": spawn.prompt});
    let id = cell(&desk.call("agents_spawn", args).await?.body["sessionId"]);
    let waiting = desk.call("list_approvals", json!({})).await?.body;
    let approval = items(&waiting["approvals"])
        .iter()
        .find(|it| it["id"] == id);
    if spawn.print {
        desk.call("stop_session", json!({"sessionId": id})).await?;
        let approval = approval.cloned().unwrap_or_default();
        let text = approvals::render(&approval);
        return Ok(Shown::text(
            Reply::success(approval["launch"].clone()),
            text,
        ));
    }
    if let Some(approval) = approval {
        ask(desk, approval).await?;
    }
    attach(desk, &id).await
}
