//! `tm exec`: any command as a run, with no agent's file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use toolmill_api::agents::AgentSource;
use toolmill_api::{Result, Rule};
use toolmill_gateway::OutputWatcher;
use toolmill_secrets::{REDACTED, may_hold_credential};
use toolmill_tool::{ProgramScope, STAND_IN_KEY, StageError};
use toolmill_trace::{Event, Message, RunKind, Tracer};
use toolmill_workspace::Program;

use super::ProgramRun;
use super::environment::gateway_names;
use super::exec_file::{as_written, find_message, needed_variables};
use super::routing::Router;
use super::start::{Streams, start};
use super::traffic::Traffic;
use crate::context::{RequestContext, RunContext, RunSpec};
use crate::lifecycle::{end_handler, new_run, record, stage_error};
use crate::report::AgentRun;

/// The name of such a run.
pub const EXEC: &str = "exec";

/// The most of its stdin that becomes the run's message.
const LONGEST_INPUT: usize = 1 << 20;

/// A command to run as a program.
pub struct Exec {
    /// Its words are all literal.
    pub program: Program,
    /// What it is given to read.
    pub stdin: mpsc::Receiver<Vec<u8>>,
}

/// Runs a command behind the gateway. The trace describes it as an agent's file would.
pub async fn exec_program(cx: &RequestContext, mut exec: Exec, spec: RunSpec) -> Result<AgentRun> {
    cx.caller.require(Rule::Person)?;
    // No stand-in would do for a service's secret address, so its variable leads to the gateway.
    for name in cx.settings().service_names() {
        let service = cx.settings().service(name)?;
        let reads = service
            .base_url
            .sole_expression()
            .into_iter()
            .flat_map(|it| it.references());
        for variable in reads
            .filter(|it| it.root == "secrets")
            .filter_map(|it| it.name.clone())
        {
            if std::env::var_os(&variable).is_some() {
                exec.program
                    .services
                    .entry(variable)
                    .or_insert(name.to_owned());
            }
        }
    }
    let program = &exec.program;
    program
        .provider
        .as_ref()
        .map(|name| cx.settings().provider(name))
        .transpose()?;
    for service in program.services.values() {
        cx.settings().service(service)?;
    }
    let finished = record(
        cx,
        new_run(RunKind::Agent, EXEC),
        spec,
        None,
        |run| async move { run_command(&run, program, exec.stdin).await.map(Some) },
    );
    Ok(AgentRun {
        finished: finished.await?,
        name: EXEC.to_owned(),
        source: AgentSource::Code,
        withheld: Vec::new(),
        is_structured: false,
    })
}

async fn run_command(
    run: &RunContext,
    program: &Program,
    mut typed: mpsc::Receiver<Vec<u8>>,
) -> Result<String, StageError> {
    let started = Instant::now();
    let mut router = Router::new(run, program, None).map_err(stage_error)?;
    router.inherits_all = true;
    let traffic = Traffic::new(run, router, u32::MAX, json!({"program": {}}));
    let mut scope =
        ProgramScope::new(run.context(), program, "", Value::Null).map_err(StageError::Input)?;
    let command = scope.command().map_err(StageError::Input)?;
    run.redactor().learn(&command.join(" ").into(), &run.fields);
    let inherited = inherited(run);
    let (sender, stdin) = mpsc::channel(1);
    let echo = Arc::new(Echo {
        tracer: run.tracer.clone(),
        unshown: Mutex::default(),
    });
    let shown = echo.clone();
    let watcher: OutputWatcher =
        Arc::new(move |bytes, is_stdout| shown.show(bytes, is_stdout, false));
    let streams = Streams {
        stdin,
        watcher: Some(watcher),
    };
    let process = start(run, program, &mut scope, inherited.clone(), streams).await?;
    let mut running = ProgramRun {
        run,
        program,
        scope,
        process,
        traffic,
        timeout: None,
        kept: None,
    };
    let mut read = Vec::new();
    let feed = async {
        while let Some(bytes) = typed.recv().await {
            read.extend(bytes.iter().take(LONGEST_INPUT - read.len()));
            if sender.send(bytes).await.is_err() {
                break;
            }
        }
        drop(sender);
        std::future::pending().await
    };
    let answer = tokio::select! {
        answer = running.conclude() => answer,
        never = feed => never,
    };
    [true, false]
        .into_iter()
        .for_each(|is_stdout| echo.show(&[], is_stdout, true));

    let seen = &mut *running.traffic.seen.lock();
    let folder = run.cx.program_root().join(&program.folder);
    let stdin = String::from_utf8_lossy(&read);
    let (input, place) = find_message(&command, &stdin, &seen.first_question, &folder);
    run.redactor().learn(&input.as_str().into(), &run.fields);
    let env = needed_variables(run, &inherited, &seen.sample, &command, &folder);
    seen.described["program"] = as_written(program, place, env);
    run.tracer.set_agent(&seen.system, seen.described.clone());
    run.tracer.set_input(&input);
    run.tracer.emit(Event::Message(Message::user(input)));
    end_handler(run, EXEC, started, answer).map_err(StageError::Failed)
}

/// This process's variables, with a stand-in for each secret that the gateway holds for the program.
fn inherited(run: &RunContext) -> BTreeMap<String, OsString> {
    let ours = run.cx.secrets();
    let gateways = gateway_names(&run.cx);
    let is_gateways =
        |name: &String| gateways.contains(name) || name.to_uppercase().ends_with("_PROXY");
    let mut all = BTreeMap::new();
    for (name, mut value) in std::env::vars_os() {
        let Some(name) = name.into_string().ok().filter(|it| !is_gateways(it)) else {
            continue;
        };
        let text = value.to_string_lossy().into_owned();
        if ours.finds(&text) {
            value = ours.redacted(&text).replace(REDACTED, STAND_IN_KEY).into();
        } else if may_hold_credential(&name, &text, &run.fields) {
            run.redactor().add(&text);
        }
        all.insert(name, value);
    }
    all
}

/// Shows a command's output as it comes: stdout as the answer, and stderr as notices.
struct Echo {
    tracer: Arc<Tracer>,
    /// For stderr and stdout, the bytes that may be the start of a line, a letter or a secret.
    unshown: Mutex<[Vec<u8>; 2]>,
}

impl Echo {
    fn show(&self, bytes: &[u8], is_stdout: bool, is_last: bool) {
        let unshown = &mut self.unshown.lock()[usize::from(is_stdout)];
        unshown.extend_from_slice(bytes);
        let length = if is_last {
            unshown.len()
        } else if is_stdout {
            match std::str::from_utf8(unshown) {
                Ok(text) => self.tracer.redactor().settled_length(text),
                Err(error) if error.error_len().is_none() => 0,
                Err(_) => unshown.len(),
            }
        } else {
            let end = bytes.iter().rposition(|it| *it == b'\n');
            end.map_or(0, |at| unshown.len() - bytes.len() + at + 1)
        };
        let text = String::from_utf8_lossy(unshown.drain(..length).as_slice()).into_owned();
        if !text.is_empty() {
            self.tracer.emit(if is_stdout {
                Event::Text(text)
            } else {
                Event::Notice(text.strip_suffix('\n').unwrap_or(&text).to_owned())
            });
        }
    }
}
