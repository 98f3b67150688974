//! Starts the CLI, if a person has allowed that.

use std::io::ErrorKind;
use std::sync::Arc;

use tokio::net::UnixListener;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::{CancellationToken, DropGuard};
use toolmill_api::{Error, Result};
use toolmill_coding::OutputParser;
use toolmill_secrets::is_credential_variable;
use toolmill_terminal::{Program, Pty, ScratchDir, StdioMode};

use super::consent::require_consent;
use super::model::CliEvent;
use super::plan::{LaunchParams, Plan, plan};
use super::socket::{SOCKET_FILE, ToolBridge};
use super::watch::CliWatcher;
use crate::context::CliMode;
use crate::model_loop::ModelLoop;

/// Starts the CLI. It is stopped when the guard is dropped.
pub(super) fn start_cli(
    model_loop: &ModelLoop<'_>,
    prompt: &str,
    events: UnboundedSender<CliEvent>,
) -> Result<DropGuard> {
    let ModelLoop { run, model, .. } = model_loop;
    let cx = &run.cx;
    let name = model.provider.name.clone();
    let mode = run.cli_mode.clone();
    let plan = allowed_plan(model_loop, prompt)?;
    let failed = |error: std::io::Error| {
        Error::Failed(format!(
            "The CLI '{name}' could not be started: {error}. Check that {} is writable and its path short, or set TMPDIR.",
            std::env::temp_dir().display()
        ))
    };
    let own_scratch = if mode.session().is_none() {
        ScratchDir::sweep();
        Some(ScratchDir::create(&run.run_id).map_err(failed)?)
    } else {
        None
    };
    let (pty, stdio) = match &mode {
        CliMode::Headless => (None, StdioMode::Pipes),
        CliMode::Here => (None, StdioMode::Here),
        CliMode::Session(hosted) => {
            let (pty, end) = Pty::open(hosted.terminal.size()).map_err(failed)?;
            (Some(pty), StdioMode::Pty(end))
        }
    };
    let scratch = std::path::Path::new(&plan.shown.scratch);
    plan.launch.prepare(scratch).map_err(failed)?;
    let listener = UnixListener::bind(scratch.join(SOCKET_FILE)).map_err(failed)?;
    let program = Program {
        supervisor: &cx.runtime.worker,
        command: &plan.command,
        folder: cx.workspace.home(),
        variables: &plan.launch.env,
        inherited: &plan.launch.inherited,
    };
    let running = program.start(stdio).map_err(|error| match error.kind() {
        ErrorKind::ArgumentListTooLong | ErrorKind::InvalidInput => Error::Refused(format!(
            "The CLI '{name}' could not be started: {error}. Shorten the prompt and the options, and take NUL characters out of them."
        )),
        _ => failed(error),
    })?;
    let mut watch = CliWatcher {
        running,
        name,
        events: events.clone(),
        tracer: run.tracer.clone(),
    };
    let bridge = Arc::new(ToolBridge::new(model_loop.tools, events));
    let limits = cx.settings().limits;
    let time = model.provider.timeout.unwrap_or(limits.model_timeout);
    let most = limits.response_size;
    let output = OutputParser::new(&model.provider);
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    let of_session = mode.session().map(|hosted| hosted.programs.token());
    cx.runtime.programs.spawn(async move {
        let follow = async {
            let input = plan.launch.stdin.clone();
            match (&mode, &pty) {
                (CliMode::Headless, _) => watch.headless(output, input, time, most).await,
                (CliMode::Session(hosted), Some(pty)) => watch.on_terminal(hosted, pty).await,
                _ => {
                    let code = watch.running.wait().await;
                    watch.interactive_ending(code)
                }
            }
        };
        let ending = tokio::select! {
            ending = follow => Some(ending),
            () = stop.cancelled() => None,
            () = bridge.clone().serve(listener) => None,
        };
        watch.running.stop().await;
        drop(own_scratch);
        if let Some(ending) = ending {
            // A person who leaves at once gives it no time to ask.
            let has_dropped =
                plan.launch.expects_tools && !bridge.was_asked() && !matches!(mode, CliMode::Here);
            watch.end(ending, has_dropped);
        }
        drop(of_session);
    });
    Ok(guard)
}

/// The command, if it may start. Every route to a CLI passes here.
fn allowed_plan(model_loop: &ModelLoop<'_>, prompt: &str) -> Result<Plan> {
    let ModelLoop { run, agent, .. } = model_loop;
    let model = model_loop.model;
    let cx = &run.cx;
    let secrets = run.redactor();
    if run.transport.is_dry_run() {
        return Err(Error::Refused(format!(
            "The agent '{}' runs on the CLI '{}', whose own shell a dry run cannot hold back, so it was not started. Run it without dry-run; for `tm test`, pass --allow-writes.",
            agent.key, model.provider.name
        )));
    }
    let hosted = run.cli_mode.session();
    let params = LaunchParams {
        id: hosted.map_or(&run.run_id, |hosted| &hosted.id),
        persona: hosted.map_or(model_loop.system, |hosted| &hosted.approved.persona),
        prompt: match hosted {
            Some(hosted) => hosted.approved.prompt.as_deref(),
            None => Some(prompt).filter(|prompt| !prompt.is_empty()),
        },
        is_headless: matches!(run.cli_mode, CliMode::Headless),
        user: run.user.as_deref(),
    };
    let plan = plan(cx, agent, model, params, secrets)?;
    if let Some(obstacle) = plan.obstacle {
        return Err(Error::Refused(obstacle));
    }
    if hosted.is_some_and(|hosted| hosted.approved.launch.as_ref() != Some(&plan.shown)) {
        return Err(command_changed());
    }
    require_consent(model_loop)?;
    for (_, value) in agent.definition.env_vars.iter().flatten() {
        secrets.add(value);
    }
    // The program may print any of this.
    for (name, value) in &plan.launch.inherited {
        let value = value.to_string_lossy();
        if is_credential_variable(name, &value, &run.fields) {
            secrets.add(&value);
        }
    }
    for text in plan.command.iter().chain(plan.launch.env.values()) {
        secrets.add_hosts_in(text);
    }
    Ok(plan)
}

/// The error for a session whose command is not what the person saw.
pub fn command_changed() -> Error {
    Error::Refused(
        "The command is no longer the one that was approved, so it was not started. Call agents_spawn again.".to_owned(),
    )
}
