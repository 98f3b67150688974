//! Runs what a case is about: a tool, or an agent in a conversation with its user.

use std::sync::Arc;

use serde_json::{Map, Value};
use toolmill_api::{Error, Outcome, Result};
use toolmill_replay::FakeState;
use toolmill_runtime::{
    FinishedRun, RequestContext, RunSpec, UserSecrets, find_tool, run_agent, run_task, test_tool,
};
use toolmill_secrets::STAND_IN;
use toolmill_trace::{Attachment, Message, Run, Stage};
use toolmill_workspace::{AttachedFile, Case, Input, Simulation, Subject};

use super::simulated_user::next_message;

/// What came of a case's subject.
#[derive(Default)]
pub(super) struct Played {
    /// The tool's run, or the agent's for each message.
    pub runs: Vec<Run>,
    /// For each message, the states of the fakes after it, if it has expectations.
    pub states: Vec<Vec<FakeState>>,
    /// The simulated user's runs.
    pub user_runs: Vec<Run>,
    /// Why the simulated user could not play its part, which says nothing of the agent.
    pub user_failure: Option<String>,
    /// Whether the simulated user used all its turns without ending the conversation.
    pub is_out_of_turns: bool,
}

impl Played {
    /// Runs the case's tool, agent or task. A conversation ends at its first failure.
    pub async fn run(&mut self, cx: &RequestContext, case: &Case, spec: &RunSpec) -> Result<()> {
        let mut spec = spec.clone();
        spec.user_secrets = match &spec.doubles {
            Some(doubles) if doubles.is_replay() => stand_in_secrets(case),
            doubles => user_secrets(cx, case, doubles.as_ref().is_some_and(|it| it.is_refresh()))?,
        };
        let spec = &spec;
        match &case.subject {
            Subject::Tool { name, args } => {
                let args = match args {
                    Some(args) if case.is_textual => Some(typed(cx, name, args, spec).await?),
                    args => args.clone(),
                };
                self.add_started(test_tool(cx, name, args, spec.clone()).await?.finished)
            }
            Subject::Task { name, event } => {
                self.add_started(run_task(cx, name, event.clone(), spec.clone()).await?)
            }
            Subject::Agent {
                key,
                inputs,
                simulation,
            } => {
                let mut chat = spec.clone();
                for input in inputs {
                    let Input {
                        text,
                        files,
                        expect,
                        ..
                    } = input;
                    chat.instructions = input.instructions.clone().or(chat.instructions);
                    for (message, files) in &input.earlier {
                        chat.add_earlier(Message {
                            files: read_files(cx, files)?,
                            ..message.clone()
                        });
                    }
                    chat.files = read_files(cx, files)?;
                    let mut secrets = UserSecrets::clone(&spec.user_secrets);
                    secrets.retain(|name, _| !input.without_secrets.contains(name));
                    chat.user_secrets = Arc::new(secrets);
                    self.say(cx, key, text, &mut chat).await?;
                    let doubles = spec.doubles.as_ref().filter(|_| expect.is_some());
                    self.states
                        .push(doubles.map(|it| it.fakes.states()).unwrap_or_default());
                    if self.has_failed(spec) {
                        return Ok(());
                    }
                }
                chat.user_secrets = spec.user_secrets.clone();
                match simulation {
                    Some(user) => Box::pin(self.simulate(cx, key, user, spec, chat)).await,
                    None => Ok(()),
                }
            }
        }
    }

    /// The run that shows best how it went: the last one, or the simulated user's if that failed.
    pub fn telling_run(&self) -> Option<&Run> {
        let of_user = self
            .user_runs
            .last()
            .filter(|_| self.user_failure.is_some());
        of_user.or(self.runs.last())
    }

    fn has_failed(&self, spec: &RunSpec) -> bool {
        let has_fault = spec.doubles.as_ref().is_some_and(|it| it.fault().is_some());
        has_fault || self.runs.last().is_some_and(|run| run.error.is_some())
    }

    async fn say(
        &mut self,
        cx: &RequestContext,
        key: &str,
        text: &str,
        chat: &mut RunSpec,
    ) -> Result<()> {
        let finished = run_agent(cx, key, text, chat.clone()).await?.finished;
        chat.follow(&finished.run);
        // This run has all of it too, and a long chat would otherwise be held many times over.
        if let Some(earlier) = self.runs.last_mut() {
            earlier.history = Vec::new();
        }
        self.add_started(finished)
    }

    async fn simulate(
        &mut self,
        cx: &RequestContext,
        key: &str,
        user: &Simulation,
        spec: &RunSpec,
        mut chat: RunSpec,
    ) -> Result<()> {
        for _ in 0..user.max_turns {
            let asked = next_message(cx, user, &self.runs, spec.clone(), &mut self.user_runs);
            let message = match asked.await {
                Ok(message) => message,
                Err(reason) => {
                    self.user_failure = Some(reason);
                    return Ok(());
                }
            };
            if let Some(text) = &message.text {
                self.say(cx, key, text, &mut chat).await?;
            }
            if message.is_last || self.has_failed(spec) {
                return Ok(());
            }
        }
        self.is_out_of_turns = true;
        Ok(())
    }

    /// Adds a run, and fails if the machine kept it from starting, as by a missing variable.
    /// That is never the error that a case expects; arguments that a tool refuses may be.
    fn add_started(&mut self, FinishedRun { run, outcome, .. }: FinishedRun) -> Result<()> {
        let stage = run.tool_calls.first().and_then(|call| call.stage);
        let is_unstarted =
            outcome == Outcome::Unstarted && matches!(stage, None | Some(Stage::Placeholders));
        let error = run.error.clone().filter(|_| is_unstarted);
        self.runs.push(run);
        error.map_or(Ok(()), |error| {
            Err(Error::Refused(format!("The run could not start: {error}")))
        })
    }
}

fn read_files(cx: &RequestContext, files: &[AttachedFile]) -> Result<Vec<Attachment>> {
    let read = |file: &AttachedFile| file.read(&cx.workspace).map_err(Error::Refused);
    files.iter().map(read).collect()
}

/// What a replay of `case` has in place of its user's secrets.
pub(super) fn stand_in_secrets(case: &Case) -> Arc<UserSecrets> {
    let stand_in = |name: &String| (name.clone(), STAND_IN.to_owned());
    Arc::new(case.user_secrets.iter().map(stand_in).collect())
}

/// The secrets that `case` sends as its user's. A refresh does without one until it needs it.
pub(super) fn user_secrets(
    cx: &RequestContext,
    case: &Case,
    may_lack: bool,
) -> Result<Arc<UserSecrets>> {
    let (variables, mut secrets) = (cx.workspace.variables(), UserSecrets::new());
    for name in &case.user_secrets {
        match variables.get(name) {
            Some(value) => drop(secrets.insert(name.clone(), value)),
            None if may_lack => {}
            None => {
                let advice = variables.advice(name);
                return Err(Error::Refused(format!(
                    "The case sends the variable {name} as its user's secret, and that is not set. {advice}"
                )));
            }
        }
    }
    Ok(Arc::new(secrets))
}

/// Gives a CSV's cells the types of the tool's schema, as `key=value` on the command line does.
pub(super) async fn typed(
    cx: &RequestContext,
    tool: &str,
    args: &Map<String, Value>,
    spec: &RunSpec,
) -> Result<Map<String, Value>> {
    let tool = find_tool(cx, tool, spec.clone()).await?;
    let mut args = args.clone();
    for (name, value) in &mut args {
        if let Some(text) = value.as_str() {
            *value = tool.parameters().typed(name, text);
        }
    }
    Ok(args)
}
