//! A program as an agent: someone's own code, whose model calls and requests come through a gateway.
//!
//! They go through the same seam as those of any run. So they are budgeted, held back, mocked,
//! recorded and replayed alike, while the program itself always runs.

mod calls;
mod environment;
mod exec;
mod exec_file;
mod model_call;
mod model_step;
mod routing;
mod start;
mod traffic;

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use toolmill_gateway::{Child, Ending, Process, wait_for_port};
use toolmill_text::{human_bytes, human_duration};
use toolmill_tool::{ProgramScope, StageError};
use toolmill_trace::{Event, HANDLER, Message, Role};
use toolmill_workspace::Program;

use crate::context::{KeptService, ResolvedAgent, RunContext};
use crate::lifecycle::stage_error;
use routing::Router;
use start::{Streams, is_isolated, start};
use traffic::Traffic;

pub use exec::{EXEC, Exec, exec_program};

/// Why no run with a program is resumed.
pub(crate) const PROGRAM_ACTS_ALONE: &str = "it runs a program, whose own work is in no journal";

const BLOCKED: &str = "A connection of the program went past the proxy, and was blocked or found nothing listening. In a dry run or a test it reaches only the gateway: give that client its URL through `services`, have it use HTTPS_PROXY, or list the address under `allow`.";

/// The default limit on a program's model calls. It has a loop of its own, so this only ends a runaway.
const USUAL_TURNS: u32 = 200;

/// How long the requests that a program has not waited for may still take. A replay will make them too.
const LAST_REQUESTS: Duration = Duration::from_secs(5);

/// A web service may go on after its reply, as with a background task. Its turn ends when it has been quiet for this long.
const QUIET_TIME: Duration = Duration::from_millis(250);

/// How many bytes of a program's stderr an error quotes.
const QUOTED_BYTES: usize = 2000;

/// A started program, and the message that it is to answer.
pub(crate) struct ProgramRun<'a> {
    run: &'a RunContext,
    program: &'a Program,
    scope: ProgramScope<'a>,
    process: Process,
    traffic: Traffic<'a>,
    timeout: Option<Duration>,
    /// Where a web service stays for the next message.
    kept: Option<&'a KeptService>,
}

impl<'a> ProgramRun<'a> {
    /// Starts the program of `agent`, unless it is a web service that the conversation has `kept`.
    pub async fn of_agent(
        run: &'a RunContext,
        agent: &ResolvedAgent,
        program: &'a Program,
        said: &Message,
        kept: &'a KeptService,
    ) -> Result<Self, StageError> {
        if let Some(file) = said.files.first() {
            return Err(StageError::Input(format!(
                "The file '{}' cannot be sent: the agent is a program, which gets only text. Name a path or an address in the message, for the program to read.",
                file.name
            )));
        }
        let input = said.content.as_str();
        run.act_alone(PROGRAM_ACTS_ALONE).await;
        let preset = agent.definition.model_preset_key.as_deref();
        let router = Router::new(run, program, preset).map_err(stage_error)?;
        let max_turns = agent.definition.max_turns.unwrap_or(USUAL_TURNS);
        let described = json!({"program": {"file": agent.file().map(|it| &it.file)}});
        let traffic = Traffic::new(run, router, max_turns, described);
        run.redactor().learn(&input.into(), &run.fields);
        let messages = messages(run, input);
        let is_first = run.tracer.history().is_empty();
        let mut scope = ProgramScope::new(run.context(), program, input, messages)
            .map_err(StageError::Input)?;
        let up = kept
            .lock()
            .take()
            .filter(|_| !is_first && program.web.is_some());
        let process = match up {
            Some(process) => process,
            None => {
                let mut words = program.command.iter().chain(program.env.values());
                let is_given = program.web.is_some()
                    || words.any(|it| it.reads("input") || it.reads("messages"));
                let (sender, stdin) = mpsc::channel(1);
                if !is_given {
                    let _ = sender.try_send(input.into());
                }
                let streams = Streams {
                    stdin,
                    watcher: None,
                };
                start(run, program, &mut scope, environment::basics(), streams).await?
            }
        };
        Ok(Self {
            run,
            program,
            scope,
            process,
            traffic,
            timeout: program
                .timeout
                .or(Some(run.cx.settings().limits.model_timeout)),
            kept: program.web.as_ref().map(|_| kept),
        })
    }

    /// Serves the program until it has answered, and ends it unless it is a web service.
    pub async fn answer(mut self) -> Result<String, String> {
        let answer = self.conclude().await;
        if let Some(kept) = self.kept.filter(|_| answer.is_ok()) {
            *kept.lock() = Some(self.process);
        }
        answer
    }

    async fn conclude(&mut self) -> Result<String, String> {
        let run = self.run;
        let outcome = self.serve().await;
        let Process { gateway, child, .. } = &self.process;
        let has_blocked = gateway.has_blocked();
        self.traffic
            .end(!self.program.isolate || has_blocked || gateway.has_passed_unseen());
        if outcome.is_err() {
            child.stop().await;
        }
        // It is redacted before it is cut, since half a secret would not be recognised.
        let stderr = run.redactor().redacted(&gateway.portable(&child.stderr()));
        let start = stderr.ceil_char_boundary(stderr.len().saturating_sub(QUOTED_BYTES));
        let stderr = stderr[start..].trim_end();
        for line in stderr.lines().map(str::to_owned) {
            run.tracer.emit(Event::Log {
                call: HANDLER,
                line,
            });
        }
        let blame = self.traffic.blame_provider(outcome.is_ok());
        let mut lines = match outcome {
            Ok(answer) => {
                if has_blocked {
                    run.notice(BLOCKED.to_owned());
                }
                return Ok(gateway.portable(&answer));
            }
            Err(Stop::ByProgram(error)) => {
                let hint = blame.or(has_blocked.then(|| BLOCKED.to_owned()));
                Vec::from_iter([error].into_iter().chain(hint))
            }
            Err(Stop::ByGateway(error)) => vec![error],
        };
        lines.extend((!stderr.is_empty()).then(|| format!("The end of its stderr:\n{stderr}")));
        Err(lines.join("\n"))
    }

    /// Answers the program's requests while it works on its own answer.
    async fn serve(&mut self) -> Result<String, Stop> {
        let Self {
            run,
            program,
            scope,
            traffic,
            ..
        } = self;
        let Process {
            gateway,
            child,
            port,
        } = &mut self.process;
        let asking = async {
            match program.web.as_ref().zip(*port) {
                None => output_of(run, child).await,
                Some((web, port)) => {
                    let transport = run.cx.runtime.transport.clone().with_loopback_unproxied();
                    scope.set_port(port);
                    let asking = async {
                        // The way into an isolated service does its own waiting.
                        if !is_isolated(run, program) {
                            wait_for_port(port).await;
                        }
                        let answer = scope.ask(web, &transport).await;
                        // A crash says more than the broken connection that it causes.
                        if answer.is_err() {
                            sleep(Duration::from_millis(300)).await;
                        }
                        answer
                    };
                    tokio::select! {
                        answer = asking => answer,
                        output = output_of(run, child) => output.and(Err(
                            "The web service exited before it answered. `start` must keep running.".to_owned()
                        )),
                    }
                }
            }
        };
        let deadline = sleep(self.timeout.unwrap_or(Duration::MAX));
        tokio::pin!(asking, deadline);
        let mut under_way = FuturesUnordered::new();
        let mut answer = None;
        while answer.is_none() || !under_way.is_empty() || program.web.is_some() {
            tokio::select! {
                biased;
                () = &mut deadline => break,
                Some(handled) = under_way.next() => Result::map_err(handled, Stop::ByGateway)?,
                Some(incoming) = gateway.next() => {
                    under_way.push(traffic.handle(incoming.map_err(Stop::ByGateway)?));
                }
                () = sleep(QUIET_TIME), if answer.is_some() && under_way.is_empty() => break,
                given = &mut asking, if answer.is_none() => {
                    answer = Some(given.map_err(Stop::ByProgram)?);
                    deadline.as_mut().reset(Instant::now() + LAST_REQUESTS);
                }
            }
        }
        answer.ok_or_else(|| {
            let time = human_duration(self.timeout.unwrap_or_default().as_secs_f64() * 1000.0);
            let port = program.web.as_ref().map_or("", |_| " Check that it listens on 127.0.0.1, at {{ port }}.");
            Stop::ByProgram(format!(
                "The program gave no answer within {time}, and was stopped.{port} If it needs longer, raise `program.timeout`."
            ))
        })
    }
}

/// Why a program gave no answer.
enum Stop {
    ByProgram(String),
    /// The gateway met something after which the run must not go on, such as a spent budget.
    ByGateway(String),
}

/// The conversation up to `input`, without what tools said.
fn messages(run: &RunContext, input: &str) -> Value {
    let history = run.tracer.history();
    let said = history
        .iter()
        .filter(|it| it.role != Role::Tool && it.tool_calls.is_empty());
    let mut messages =
        Value::from_iter(said.map(|it| json!({"role": it.role, "content": it.content})));
    // The trace hides a credential that the user gave, and the program needs it again.
    run.redactor().restore(&mut messages);
    if let Value::Array(all) = &mut messages {
        let system = |text| json!({"role": "system", "content": text});
        all.splice(..0, run.instructions.as_deref().map(system));
        all.push(json!({"role": "user", "content": input}));
    }
    messages
}

/// The program's stdout, once it has ended well.
async fn output_of(run: &RunContext, child: &Child) -> Result<String, String> {
    Err(match child.ended().await {
        Ending::Exited(0) => return Ok(child.stdout().trim_end().to_owned()),
        Ending::Exited(code @ 129..=192) => {
            format!("The program exited with {code}, as when the signal {} ends one.", code - 128)
        }
        Ending::Exited(code) => format!("The program exited with {code}."),
        Ending::LeftProcesses => {
            "The program left processes running, which were ended. Have it wait for them, or stop them.".to_owned()
        }
        Ending::Flooded => format!(
            "The program wrote more than {} of output, and was stopped. Write less, or raise `limits.response_size` in tm.yaml.",
            human_bytes(run.cx.settings().limits.response_size)
        ),
        Ending::Stopped => "The program was stopped from outside.".to_owned(),
    })
}
