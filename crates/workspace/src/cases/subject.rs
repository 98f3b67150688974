//! What a case runs: a tool, an agent or a task.

use serde_json::{Map, Value, json};

use super::expect::ExpectContext;
use super::format::{CaseFile, Text};
use super::{CaseReader, Expect, Input, Simulation};

/// What a case runs.
#[derive(Debug)]
pub enum Subject {
    /// A tool. With no arguments, it gets its fixture.
    Tool {
        name: String,
        args: Option<Map<String, Value>>,
    },
    Agent {
        key: String,
        inputs: Vec<Input>,
        simulation: Option<Box<Simulation>>,
    },
    Task {
        name: String,
        event: Value,
    },
}

impl Subject {
    pub(super) fn turn_expectations(&self) -> impl Iterator<Item = &Expect> {
        let inputs = match self {
            Self::Agent { inputs, .. } => &inputs[..],
            Self::Tool { .. } | Self::Task { .. } => &[],
        };
        inputs.iter().filter_map(|input| input.expect.as_deref())
    }

    pub fn name(&self) -> &str {
        let (Self::Tool { name, .. } | Self::Agent { key: name, .. } | Self::Task { name, .. }) =
            self;
        name
    }
}

impl super::Case {
    /// A case that runs `subject` once, with no doubles and no expectations.
    pub fn plain(name: String, file: &str, subject: Subject) -> Self {
        Self {
            name,
            file: file.into(),
            line: 1,
            subject,
            user: None,
            user_secrets: Vec::new(),
            is_of_app: false,
            approves: true,
            rejection_reason: None,
            fakes: Vec::new(),
            mocks: Default::default(),
            agent_mocks: Vec::new(),
            masks: Default::default(),
            expect: Box::default(),
            repeat: 1,
            min_pass: 1,
            holdout: None,
            is_textual: false,
        }
    }
}

impl CaseReader<'_> {
    /// The subject of a case that names the task `name` at `place`.
    fn task(&mut self, at: &str, place: &str, name: String, case: CaseFile) -> Subject {
        let (reader, workspace) = (&mut self.reader, self.names.workspace);
        if !workspace.task_names().any(|known| known == name) {
            let (known, help) = (workspace.task_names(), "`tm tasks list` names them.");
            reader.unknown(&format!("{place}/task"), ("task", &name), known, help);
        }
        let strays = [
            ("agent", case.agent.is_some()),
            ("tool", case.tool.is_some()),
            ("input", case.input.is_some()),
            ("args", case.args.is_some()),
            ("simulate", case.simulate.is_some()),
        ];
        reader.refuse(
            at,
            &strays,
            "does not apply to a task",
            "A task's case has an `event`.",
        );
        let event = case.event.unwrap_or(json!({}));
        Subject::Task { name, event }
    }

    pub(super) fn subject(
        &mut self,
        at: &str,
        name: &str,
        mut case: CaseFile,
        cx: &ExpectContext<'_>,
    ) -> Option<Subject> {
        let names_another = case.agent.is_some() || case.tool.is_some();
        match (case.task.take(), self.defaults.task.clone()) {
            (Some(own), _) => return Some(self.task(at, at, own.into_string(), case)),
            (None, Some(usual)) if !names_another => return Some(self.task(at, "", usual, case)),
            _ => {}
        }
        let reader = &mut self.reader;
        let help = "Remove it, or name a `task`.";
        reader.refuse(
            at,
            &[("event", case.event.is_some())],
            "is only for a task",
            help,
        );
        let agent = case.agent.map(Text::into_string);
        let (place, agent, tool) = match (agent, case.tool.map(Text::into_string)) {
            (None, None) => ("", self.defaults.agent.clone(), self.defaults.tool.clone()),
            (agent, tool) => (at, agent, tool),
        };
        let (key, message, help) = match (agent, tool) {
            (Some(key), None) if case.args.is_none() => {
                self.names
                    .check_agent(reader, &format!("{place}/agent"), &key);
                let inputs = case
                    .input
                    .map(|it| it.check(reader, &format!("{at}/input"), cx));
                let simulation = case.simulate.map(|written| {
                    Box::new(written.check(reader, &format!("{at}/simulate"), self.names))
                });
                let is_given = |inputs: &Vec<Input>| {
                    !inputs.is_empty()
                        || simulation.is_some()
                        || reader.has_errors(&format!("{at}/input"))
                };
                let inputs = Some(inputs.unwrap_or_default()).filter(is_given);
                let help = format!("Give '{name}' the user's message, or a list of them.");
                let inputs = reader.require(at, "input", inputs, &help)?;
                return Some(Subject::Agent {
                    key,
                    inputs,
                    simulation,
                });
            }
            (None, Some(_)) if case.simulate.is_some() => (
                "simulate",
                "a tool has no user to simulate",
                "Remove it, or name an `agent`.",
            ),
            (None, Some(name)) if case.input.is_none() => {
                self.names
                    .check_tool(reader, &format!("{place}/tool"), &name);
                return Some(Subject::Tool {
                    name,
                    args: case.args,
                });
            }
            (Some(_), None) => (
                "args",
                "an agent's case has no `args`",
                "Use `input`, or name a `tool`.",
            ),
            (None, Some(_)) => (
                "input",
                "a tool's case has no `input`",
                "Use `args`, or name an `agent`.",
            ),
            (Some(_), Some(_)) => (
                "tool",
                "the case names both an agent and a tool",
                "Keep one of them.",
            ),
            (None, None) => (
                "name",
                "the case names no agent and no tool",
                "Add `agent`, `tool` or `task`, here or at the top of the file.",
            ),
        };
        if !reader.has_errors(at) {
            reader.key_error(&format!("{at}/{key}"), message, help);
        }
        None
    }
}
