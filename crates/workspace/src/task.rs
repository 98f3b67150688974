//! The files under tasks/: work that starts without a person.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use toolmill_script::{Reference, Template};

use crate::hook::{HookFile, check_jq};
use crate::listing::{NameOf, data_file_stem};
use crate::reader::Reader;
use crate::schedule::ScheduleFile;
use crate::workspace::Definition;
use crate::{FileKind, Hook, Problem, Schedule, Templated, Workspace, is_tool_name};

/// A task, as its file under tasks/ defines it.
#[derive(Debug)]
pub struct Task {
    pub name: String,
    /// The path of its file, from the workspace's root.
    pub file: String,
    pub description: Option<String>,
    /// It is absent only in a file that has errors.
    pub work: Option<TaskWork>,
    /// All that the placeholders of its work read.
    pub references: Vec<Reference>,
    pub schedule: Option<Schedule>,
    pub webhook: Option<Webhook>,
}

/// What a task does with its event.
#[derive(Debug)]
pub enum TaskWork {
    Agent { key: String, input: Template },
    Tool { name: String, args: Templated },
    Handler(Hook),
}

#[derive(Debug)]
pub struct Webhook {
    pub secret: Template,
    /// jq over the event, which gives false or null for one that starts nothing.
    pub when: Option<String>,
}

/// One Toolmill task. The file's stem is its name.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct TaskFile {
    /// What the task is for.
    description: Option<String>,
    /// The agent to run on `input`.
    agent: Option<String>,
    /// The message for the agent. Its placeholders may read `event`, `vars` and `env`.
    input: Option<String>,
    /// The tool to call with `args`.
    tool: Option<String>,
    /// The tool's arguments. Their placeholders may read `event`, `vars` and `env`.
    args: Option<Map<String, Value>>,
    /// The task handler: JavaScript that gets `event` and `ctx`, does the work and returns the answer.
    handler: Option<HookFile>,
    /// When `tm serve` starts the task.
    schedule: Option<ScheduleFile>,
    /// Lets a signed POST to /hooks/NAME start the task. The request's body is the event.
    webhook: Option<WebhookFile>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct WebhookFile {
    /// The secret that the sender signs with, as `{{ secrets.NAME }}`.
    secret: Option<String>,
    /// A jq condition that an event must meet to start a run. Default: every event starts a run.
    when: Option<String>,
}

impl WebhookFile {
    fn check(self, reader: &mut Reader) -> Option<Webhook> {
        let help = "Write {{ secrets.NAME }}, and give the sender the same value.";
        let secret = reader.require("/webhook", "secret", self.secret, help)?;
        reader.roots = &["secrets"];
        let secret = reader.template("/webhook/secret", &secret)?;
        if secret.sole_expression().is_none() {
            let message = "a file cannot hold a webhook's secret, since it is published";
            reader.error("/webhook/secret", message, help);
        }
        if let Some(condition) = &self.when {
            check_jq(reader, "/webhook/when", condition);
        }
        Some(Webhook {
            secret,
            when: self.when,
        })
    }
}

impl TaskFile {
    fn work(&mut self, reader: &mut Reader, workspace: &Workspace) -> Option<TaskWork> {
        let strays = [
            ("input", self.input.is_some() && self.agent.is_none()),
            ("args", self.args.is_some() && self.tool.is_none()),
        ];
        let help = "`input` goes with `agent`, and `args` with `tool`. A handler reads `event`.";
        reader.refuse("", &strays, "has nothing to go to", help);
        match (self.agent.take(), self.tool.take(), self.handler.take()) {
            (Some(key), None, None) => {
                let input = reader.require(
                    "",
                    "input",
                    self.input.take(),
                    "Give the agent its message.",
                )?;
                let input = reader.template("/input", &input)?;
                Some(TaskWork::Agent { key, input })
            }
            (None, Some(name), None) => {
                let args = reader.templated("/args", self.args.take().unwrap_or_default().into());
                Some(TaskWork::Tool { name, args })
            }
            (None, None, handler @ Some(_)) => {
                let hook = workspace.hook(reader, "/handler", handler, &["event"]);
                hook.map(TaskWork::Handler)
            }
            _ if reader.has_errors("") => None,
            _ => {
                let message = "a task needs exactly one of `agent`, `tool` and `handler`";
                reader.error("", message, "A handler can call several agents and tools.");
                None
            }
        }
    }
}

impl Definition for Task {
    const KIND: &str = "Task";
    const FOLDER: &str = "tasks";
    const NAME_OF: NameOf = data_file_stem;
    const ADVICE: &str = "Each file under tasks/ is one; `tm tasks list` or list_tasks names them.";

    fn load(workspace: &Workspace, name: &str, path: &str) -> Result<(Self, Reader), Problem> {
        let source = workspace.source(path)?;
        let document = source.parse()?;
        let (mut reader, mut file): (_, TaskFile) =
            Reader::read(source, document, FileKind::Task.schema());
        reader.roots = &["event", "vars", "env"];
        let task = Self {
            name: name.to_owned(),
            file: reader.source.path.clone(),
            work: file.work(&mut reader, workspace),
            references: reader.references_since(0),
            description: file.description,
            schedule: file.schedule.and_then(|it| it.check(&mut reader)),
            webhook: file.webhook.and_then(|it| it.check(&mut reader)),
        };
        if !is_tool_name(name) {
            let help = "Rename the file: up to 64 letters, digits, `_`, `-` and `.`.";
            let message = format!("`{name}` cannot be a task's name");
            reader.report("", Problem::in_file(&task.file, message, help));
        }
        Ok((task, reader))
    }
}

impl Task {
    pub fn handler(&self) -> Option<&Hook> {
        match &self.work {
            Some(TaskWork::Handler(hook)) => Some(hook),
            _ => None,
        }
    }
}
