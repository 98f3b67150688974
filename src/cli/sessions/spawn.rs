//! `tm spawn`.

use std::io::IsTerminal;

use clap::Args;
use toolmill_api::approvals::{ApprovalDetails, ApprovalSubject, DecideApproval, GetApproval};
use toolmill_api::sessions::{AgentsSpawn, StopSession};
use toolmill_api::{Error, Reply, Result};
use toolmill_runtime::RunSpec;
use toolmill_store::ApprovalState;
use toolmill_workbench::sessions::{Opening, opening, spawn_command, spawn_here};

use super::attach;
use crate::cli::attend::{is_yes, put_question};
use crate::cli::output::{Output, tell, warn_all};
use crate::cli::signals::{interruption, termination};
use crate::cli::{CommandContext, approvals, chat};

#[derive(Args)]
pub struct Spawn {
    /// The agent's key, as `tm agents list` shows it
    key: String,
    /// The first message
    prompt: Option<String>,
    /// Show the exact command, and start nothing
    #[arg(long)]
    print: bool,
    /// The end user that the session is for
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    user: Option<String>,
}

pub async fn spawn(cmd: &CommandContext, spawn: Spawn) -> Result<Output> {
    if cmd.remote.is_some() {
        return on_server(cmd, spawn).await;
    }
    if spawn.print {
        return print(cmd, &spawn);
    }
    if cmd.json {
        return Err(Error::refused(
            "A session is interactive, so it has no JSON. Add --print, or use `tm test-chat KEY MESSAGE --json`.",
        ));
    }
    let spec = RunSpec {
        user: spawn.user,
        ..RunSpec::default()
    };
    match opening(&cmd.request()?, &spawn.key)? {
        Opening::Chat => return chat::converse(cmd, &spawn.key, spawn.prompt, spec).await,
        Opening::Cli(Some(approval)) => ask_person(cmd, &approval).await?,
        Opening::Cli(None) => {}
    }
    // Ctrl-C is the CLI's. Listening for it keeps it from ending this process.
    let _heard = interruption();
    let cx = cmd.request()?.cancelled_by(termination());
    let run = spawn_here(&cx, &spawn.key, &spawn.prompt.unwrap_or_default(), spec).await?;
    cmd.tell_totals(None, &run.finished.run);
    let reply = Reply::new(run.finished.outcome, run.reply());
    Ok(Output::text(reply, String::new()))
}

fn print(cmd: &CommandContext, spawn: &Spawn) -> Result<Output> {
    let prompt = spawn.prompt.as_deref();
    let command = spawn_command(&cmd.request()?, &spawn.key, prompt, spawn.user.as_deref())?;
    if !cmd.json {
        warn_all(&command.warnings);
    }
    let line = format!("{}\n", command.command_line);
    Ok(Output::data(Reply::success(command), line))
}

/// Lets the person at this terminal decide a request, and succeeds if they approve it.
async fn ask_person(cmd: &CommandContext, approval: &ApprovalDetails) -> Result<()> {
    let approval_id = approval.id.clone();
    tell(&approvals::render(approval));
    if !std::io::stdin().is_terminal() {
        return Err(Error::Refused(format!(
            "Nothing was started, since no person has approved this. Run `tm approvals approve {approval_id}` first."
        )));
    }
    put_question("Allow it? [y/N]");
    let mut answer = String::new();
    let approve = std::io::stdin().read_line(&mut answer).is_ok() && is_yes(&answer);
    cmd.ask(DecideApproval {
        approval_id,
        approve,
        reason: None,
    })
    .await?;
    if !approve {
        return Err(Error::refused("It was rejected, so nothing was started."));
    }
    Ok(())
}

/// Starts a session on the server, and attaches this terminal to it.
async fn on_server(cmd: &CommandContext, spawn: Spawn) -> Result<Output> {
    if spawn.user.is_some() {
        return Err(Error::refused(
            "A session on a server has no end user. Leave --user out.",
        ));
    }
    if !spawn.print && (cmd.json || !std::io::stdin().is_terminal()) {
        return Err(Error::refused(
            "A session on a server needs a terminal to attach to. Use `tm call agents_spawn` without one.",
        ));
    }
    let operation = AgentsSpawn {
        agent_id: Some(spawn.key),
        prompt: spawn.prompt,
        ..AgentsSpawn::default()
    };
    let session_id = cmd.ask(operation).await?.session.session_id;
    let approval_id = session_id.clone();
    let asked = cmd.ask(GetApproval { approval_id }).await?;
    let approval = Some(&asked).filter(|it| it.state == ApprovalState::Pending);
    if spawn.print {
        cmd.ask(StopSession { session_id }).await?;
        let launch = match approval.map(|approval| &approval.subject) {
            Some(ApprovalSubject::Spawn { launch, .. }) => launch.as_ref(),
            _ => None,
        };
        let text = approval.map(approvals::render).unwrap_or_default();
        return Ok(Output::text(Reply::success(launch), text));
    }
    if let Some(approval) = approval {
        ask_person(cmd, approval).await?;
    }
    attach(cmd, &session_id).await
}
