//! Starts the CLI, if a person has allowed that.

use std::sync::{Arc, OnceLock};

use tokio::net::UnixListener;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use toolmill_coding::OutputParser;
use toolmill_secrets::is_credential_variable;
use toolmill_store::SpawnRequest;
use toolmill_terminal::{Program, Pty, ScratchDir, StdioMode};

use super::Happening;
use super::plan::{Occasion, Plan};
use super::socket::{Counter, SOCKET_FILE};
use super::watch::Watch;
use crate::models::Model;
use crate::profile::Profile;
use crate::run::Frame;
use crate::run::equipment::Toolset;
use crate::sessions::Terminal;
use crate::{Error, Result};

/// Where a CLI runs.
#[derive(Clone, Default)]
pub(crate) enum Venue {
    #[default]
    Headless,
    /// In the terminal of this process.
    Here,
    Session(Arc<Hosted>),
}

/// A session that a person approved.
pub(crate) struct Hosted {
    pub id: String,
    pub approved: SpawnRequest,
    pub terminal: Arc<Terminal>,
    pub _scratch: ScratchDir,
    /// Empty once the program, and all that it started, has gone.
    pub programs: TaskTracker,
    pub exit_code: OnceLock<i32>,
}

impl Frame {
    /// The program is stopped when what this returns is dropped.
    pub(super) fn start_cli(
        &self,
        agent: &Profile,
        model: &Model,
        persona: &str,
        prompt: &str,
        tools: &Toolset,
        happenings: UnboundedSender<Happening>,
    ) -> Result<DropGuard> {
        let (session, name) = (&self.session, model.provider.name.clone());
        let venue = session.venue.clone();
        let plan = self.allowed_plan(agent, model, persona, prompt)?;
        let failed = |error: std::io::Error| {
            Error::Failed(format!(
                "The CLI '{name}' could not be started: {error}. Check that {} is writable and its path short, or set TMPDIR.",
                std::env::temp_dir().display()
            ))
        };
        let (own_scratch, pty, wiring) = match &venue {
            Venue::Session(hosted) => {
                let (pty, end) = Pty::open(hosted.terminal.size()).map_err(failed)?;
                (None, Some(pty), StdioMode::Pty(end))
            }
            other => {
                ScratchDir::sweep();
                let scratch = ScratchDir::create(&self.run_id).map_err(failed)?;
                let is_here = matches!(other, Venue::Here);
                (
                    Some(scratch),
                    None,
                    if is_here {
                        StdioMode::Here
                    } else {
                        StdioMode::Pipes
                    },
                )
            }
        };
        let scratch = std::path::Path::new(&plan.shown.scratch);
        plan.launch.prepare(scratch).map_err(failed)?;
        let listener = UnixListener::bind(scratch.join(SOCKET_FILE)).map_err(failed)?;
        let program = Program {
            supervisor: &session.bench.worker,
            command: &plan.command,
            folder: session.workspace.home(),
            variables: &plan.launch.env,
            inherited: &plan.launch.inherited,
        };
        let mut watch = Watch {
            running: program.start(wiring).map_err(|error| match error.kind() {
                std::io::ErrorKind::ArgumentListTooLong | std::io::ErrorKind::InvalidInput => Error::Refused(format!(
                    "The CLI '{name}' could not be started: {error}. Shorten the prompt and the options, and take NUL characters out of them."
                )),
                _ => failed(error),
            })?,
            name,
            happenings: happenings.clone(),
            tracer: self.tracer.clone(),
        };
        let counter = Arc::new(Counter::new(tools, happenings));
        let limits = session.workspace.settings().limits;
        let (time, output) = (
            model.provider.timeout.unwrap_or(limits.model_timeout),
            OutputParser::new(&model.provider),
        );
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        let of_session = match &venue {
            Venue::Session(hosted) => Some(hosted.programs.token()),
            _ => None,
        };
        session.bench.programs.spawn(async move {
            let follow = async {
                match (&venue, &pty) {
                    (Venue::Headless, _) => {
                        watch
                            .headless(
                                output,
                                plan.launch.stdin.clone(),
                                time,
                                limits.response_size,
                            )
                            .await
                    }
                    (Venue::Session(hosted), Some(pty)) => watch.on_terminal(hosted, pty).await,
                    _ => {
                        let code = watch.running.wait().await;
                        watch.interactive_ending(code)
                    }
                }
            };
            let ending = tokio::select! {
                ending = follow => Some(ending),
                () = stop.cancelled() => None,
                () = counter.clone().serve(listener) => None,
            };
            watch.running.stop().await;
            drop(own_scratch);
            if let Some(ending) = ending {
                // A person who leaves at once gives it no time to ask.
                let has_dropped = plan.launch.expects_tools
                    && !counter.was_asked()
                    && !matches!(venue, Venue::Here);
                watch.end(ending, has_dropped);
            }
            drop(of_session);
        });
        Ok(guard)
    }

    /// Every route to a CLI passes here, so none starts what a person has not allowed.
    fn allowed_plan(
        &self,
        agent: &Profile,
        model: &Model,
        persona: &str,
        prompt: &str,
    ) -> Result<Plan> {
        let (session, secrets) = (&self.session, self.tracer.redactor());
        if self.transport.is_dry_run() {
            return Err(Error::Refused(format!(
                "The agent '{}' runs on the CLI '{}', whose own shell a dry run cannot hold back, so it was not started. Run it without dry-run; for `tm test`, pass --allow-writes.",
                agent.key, model.provider.name
            )));
        }
        let hosted = match &session.venue {
            Venue::Session(hosted) => Some(hosted),
            _ => None,
        };
        let occasion = Occasion {
            id: hosted.map_or(&self.run_id, |it| &it.id),
            persona: hosted.map_or(persona, |it| &it.approved.persona),
            prompt: match hosted {
                Some(hosted) => hosted.approved.prompt.as_deref(),
                None => Some(prompt).filter(|it| !it.is_empty()),
            },
            is_headless: matches!(session.venue, Venue::Headless),
            user: self.user.as_deref(),
        };
        let plan = session.plan(agent, model, occasion, secrets)?;
        if let Some(obstacle) = plan.obstacle {
            return Err(Error::Refused(obstacle));
        }
        if hosted.is_some_and(|it| it.approved.launch.as_ref() != Some(&plan.shown)) {
            return Err(Error::command_changed());
        }
        // A session has an approval of its own.
        session.require_consent(agent, model, self.is_led_by_agent && hosted.is_none())?;
        (agent.definition.env_vars.iter().flatten()).for_each(|(_, value)| secrets.add(value));
        // The program may print any of this.
        for (name, value) in &plan.launch.inherited {
            let value = value.to_string_lossy();
            if is_credential_variable(name, &value, &self.fields) {
                secrets.add(&value);
            }
        }
        for text in plan.command.iter().chain(plan.launch.env.values()) {
            secrets.add_hosts_in(text);
        }
        Ok(plan)
    }
}
