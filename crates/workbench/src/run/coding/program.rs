//! Starts the CLI, and follows it to its end.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use toolmill_coding::{Ending, Output};
use toolmill_store::SpawnRequest;
use toolmill_terminal::{Program, Pty, Running, Scratch, Wiring};
use toolmill_trace::{Tracer, Usage, human_bytes};

use super::Happening;
use super::plan::{Occasion, Plan};
use super::socket::{Counter, SOCKET_FILE};
use crate::models::Model;
use crate::profile::Profile;
use crate::run::Frame;
use crate::run::equipment::Toolset;
use crate::sessions::Terminal;
use crate::{Error, Result};

/// They would let the program act as the person or the server that started it.
const WITHHELD: [&str; 5] = [
    "TM_TOKEN",
    "TM_DATABASE_URL",
    "TM_SERVER",
    "TM_AGENT_SOCKET",
    "AGENTSROOM_AGENT_ID",
];

const STDERR_KEPT: usize = 4000;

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
    pub _scratch: Scratch,
    /// Empty once the program, and all that it started, has gone.
    pub programs: TaskTracker,
    pub exit_code: OnceLock<i32>,
}

/// All that following a program needs.
struct Watch {
    name: String,
    running: Running,
    happenings: UnboundedSender<Happening>,
    tracer: Arc<Tracer>,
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
                (None, Some(pty), Wiring::Pty(end))
            }
            other => {
                Scratch::sweep();
                let scratch = Scratch::create(&self.run_id).map_err(failed)?;
                let is_here = matches!(other, Venue::Here);
                (
                    Some(scratch),
                    None,
                    if is_here { Wiring::Here } else { Wiring::Pipes },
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
            withheld: &WITHHELD,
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
            Output::new(&model.provider),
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
        session.require_consent(agent, model)?;
        (agent.definition.env_vars.iter().flatten()).for_each(|(_, value)| secrets.add(value));
        Ok(plan)
    }
}

fn without_usage(answer: Result<String, String>) -> Ending {
    Ending {
        answer,
        usage: Usage::default(),
        model: None,
        cost: None,
    }
}

async fn tail_of(mut stream: impl AsyncRead + Unpin) -> String {
    let mut kept = Vec::new();
    while stream
        .read_buf(&mut kept)
        .await
        .is_ok_and(|count| count > 0)
    {
        kept.drain(..kept.len().saturating_sub(STDERR_KEPT * 4));
    }
    String::from_utf8_lossy(&kept).into_owned()
}

impl Watch {
    async fn headless(
        &mut self,
        mut output: Output,
        input: Option<String>,
        time: Duration,
        most: u64,
    ) -> Ending {
        let Some((mut stdin, stdout, stderr)) = self.running.pipes() else {
            return without_usage(Err("The CLI has no pipes.".to_owned()));
        };
        let write = async move { stdin.write_all(input.unwrap_or_default().as_bytes()).await };
        let (happenings, too_much) = (&self.happenings, CancellationToken::new());
        let read = async {
            let (mut lines, mut line) = (BufReader::new(stdout.take(most)), Vec::new());
            while lines
                .read_until(b'\n', &mut line)
                .await
                .is_ok_and(|count| count > 0)
            {
                let text = String::from_utf8_lossy(&line);
                for call in output.line(text.trim_end_matches(['\n', '\r'])) {
                    let _ = happenings.send(Happening::OwnCall(call));
                }
                line.clear();
            }
            if lines.get_ref().limit() == 0 {
                too_much.cancel();
            }
        };
        let wait = async {
            let waited =
                tokio::time::timeout(time, too_much.run_until_cancelled(self.running.wait())).await;
            self.running.stop().await;
            waited
        };
        let (_, (), said, waited) = tokio::join!(write, read, tail_of(stderr), wait);
        // Redacted before it is cut, since half a secret would not be recognised.
        let said = self.tracer.redactor().redacted(&said);
        let said = said[said.ceil_char_boundary(said.len().saturating_sub(STDERR_KEPT))..].trim();
        let (name, code) = (
            &self.name,
            waited.as_ref().ok().copied().flatten().flatten(),
        );
        let mut ending = output.finish(code, said);
        let last_words = if said.is_empty() {
            String::new()
        } else {
            format!(" Its stderr ended with: {said}")
        };
        if too_much.is_cancelled() {
            ending.answer = Err(format!(
                "The CLI '{name}' wrote more than {}, and was stopped. Raise `limits.response_size` in tm.yaml if that is meant.",
                human_bytes(most)
            ));
        } else if waited.is_err() {
            ending.answer = Err(format!(
                "The CLI '{name}' had not ended after {time:?}, and was stopped. It may be waiting for a login; if it only needs longer, raise the provider's `timeout`.{last_words}"
            ));
        }
        ending
    }

    async fn on_terminal(&mut self, hosted: &Hosted, pty: &Pty) -> Ending {
        hosted.terminal.keep_secrets_of(self.tracer.clone());
        let (code, ()) = tokio::join!(self.running.wait(), hosted.terminal.connect(pty));
        if let Some(code) = code {
            hosted.exit_code.get_or_init(|| code);
        }
        self.interactive_ending(code)
    }

    fn interactive_ending(&self, code: Option<i32>) -> Ending {
        without_usage(match code {
            Some(0) => Ok(String::new()),
            Some(code) => Err(format!(
                "The CLI '{}' exited with code {code}. Its last output says why.",
                self.name
            )),
            None => Err(format!("The CLI '{}' was ended by a signal.", self.name)),
        })
    }

    fn end(&self, mut ending: Ending, has_dropped_tools: bool) {
        if has_dropped_tools && ending.answer.is_ok() {
            ending.answer = Err(format!(
                "The CLI '{}' ended well, but never asked tm's MCP server for its tools, so the agent ran without them. Check its options and its own settings for one that turns MCP servers off.",
                self.name
            ));
        }
        let _ = self.happenings.send(Happening::End(ending));
    }
}
