//! The trace of a run. Its JSON is stored, so fields may be added, with defaults, but never changed.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolmill_payload::Payload;

use crate::{
    Attachment, CallRequest, Compaction, Message, OWN_TOOL, Role, Stage, Step, Steps, Stop,
    ToolCall, Usage,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunKind {
    #[default]
    Tool,
    Agent,
    Task,
}

impl RunKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Agent => "agent",
            Self::Task => "task",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Success,
    Error,
    /// Stopped before it ended. Whatever has started holds this status until it ends.
    #[default]
    Cancelled,
    Running,
    /// Its process died before it ended.
    Interrupted,
    /// It is stored until a person decides, or until an application sends its user's secrets.
    Waiting,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
            Self::Running => "running",
            Self::Interrupted => "interrupted",
            Self::Waiting => "waiting",
        }
    }

    /// Whether a run of this status may still go on.
    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::Running | Self::Interrupted | Self::Waiting)
    }
}

/// One run of a tool, an agent or a task, as it is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub debug_id: String,
    #[schemars(with = "String")]
    pub created_at: jiff::Timestamp,
    pub kind: RunKind,
    /// The name of the tool or the task, or the agent's key.
    pub name: String,
    pub run_status: Status,
    pub dry_run: bool,
    /// Whether a test answered it from a recording, so that it spent nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replayed: bool,
    /// Whether it is part of a test case.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_test: bool,
    /// Whether that case is held out, so that no agent may see it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holdout: bool,
    /// Whether it was refused before it began its work, as for a missing variable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unstarted: bool,
    pub user_id: Option<String>,
    /// Whether an application asked for it, with a token of the role `app`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_app: bool,
    /// The names of the end user's secrets that came with the request. Their values are never stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub user_secrets: Vec<String>,
    /// The ids of the approvals that it waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<String>,
    /// Those of `user_secrets` that it waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_secrets: Vec<String>,
    /// What the caller added after the agent's prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The user's message, or a task's event as JSON.
    pub input: Option<String>,
    /// The files that came with `input`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Attachment>,
    pub answer: Option<String>,
    pub system_prompt: Option<String>,
    pub preset_config: Option<Value>,
    /// The whole conversation, earlier exchanges of an interactive chat included.
    pub history: Vec<Message>,
    /// How many messages of `history` come from earlier runs.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub earlier_messages: usize,
    /// How many of those, at their end, came from the caller and not from a stored run.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub given_messages: usize,
    /// `history` as a model is sent it, if it was compacted. This is made for a reader, and not stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compacted_history: Vec<Message>,
    pub turns: Vec<Turn>,
    pub tool_calls: Vec<ToolCall>,
    /// What the `handler` of the agent or the task did: its requests and its log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler: Option<ToolCall>,
    /// The run that started this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_id: Option<String>,
    /// The key of the agent that asked for it. Absent where a person or a hook did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_by: Option<String>,
    /// The run whose conversation this one continues.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_id: Option<String>,
    /// The environment of tm.yaml that it ran in, if one was selected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// The published revision that it ran on, unless it ran on the files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nested_runs: Vec<NestedRun>,
    /// The tokens used, nested runs included.
    pub usage: Usage,
    /// The cost in USD, unknown as soon as one model call has no price.
    pub cost: Option<f64>,
    pub error: Option<String>,
    pub duration_ms: f64,
    /// Its steps and those of nested runs. They are stored beside the trace, which they mostly repeat.
    #[serde(skip)]
    pub steps: Steps,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Run {
    pub fn new(debug_id: String, kind: RunKind, name: &str) -> Self {
        Self {
            debug_id,
            created_at: jiff::Timestamp::now(),
            kind,
            name: name.to_owned(),
            cost: Some(0.0),
            ..Self::default()
        }
    }

    /// Whether a program answered, behind the gateway.
    pub fn is_of_program(&self) -> bool {
        let config = self.preset_config.as_ref();
        config.is_some_and(|config| config.get("program").is_some())
    }

    /// The writes that its tools and its handler made.
    pub fn writes(&self) -> impl Iterator<Item = &String> {
        let calls = self.tool_calls.iter().chain(&self.handler);
        let outermost = calls.filter(|call| call.parent.is_none());
        outermost.flat_map(|call| &call.writes)
    }

    /// Whether a write of it, or of a run within it, may have gone out.
    pub fn has_written(&self) -> bool {
        let is_sent =
            |step: &Step| step.meta.is_write && !step.is_made_up() && !step.is_held_back();
        // Nothing says which of a coding CLI's own tools only read. A name that a model made up has no stages.
        let is_of_cli = |call: &ToolCall| call.tool.contains(OWN_TOOL) && !call.stages.is_empty();
        self.steps.iter().any(is_sent) || self.tool_calls.iter().any(is_of_cli)
    }

    pub fn tool_names(&self) -> ToolNames {
        let mut names = ToolNames::default();
        for call in &self.tool_calls {
            // A call that has passed no stage may have a name that a model made up.
            let is_known = self.kind == RunKind::Tool && call.parent.is_none()
                || !call.stages.is_empty()
                || call.stage.is_some_and(|stage| stage != Stage::Arguments);
            let name = if is_known { &call.tool } else { REFUSED_CALL };
            let lists = [
                (is_known, &mut names.called),
                (call.status == Status::Error, &mut names.failed),
            ];
            for (belongs, list) in lists {
                if belongs && !list.contains(name) {
                    list.insert(name.to_owned());
                }
            }
        }
        for nested in &self.nested_runs {
            names.called.extend(nested.tools.called.iter().cloned());
            names.failed.extend(nested.tools.failed.iter().cloned());
        }
        names
    }

    /// Whether a dry run held back a write of it, or of a run within it.
    pub fn holds_back(&self) -> bool {
        let mut calls = self.tool_calls.iter().chain(&self.handler);
        calls.any(ToolCall::is_held_back) || self.nested_runs.iter().any(|run| run.holds_back)
    }

    /// The files that the tool call `index` gave the model.
    pub fn files_of_call(&self, index: usize) -> &[Attachment] {
        let Some(id) = self
            .tool_calls
            .get(index)
            .and_then(|it| it.call_id.as_ref())
        else {
            return &[];
        };
        // Some models number their calls anew in each turn.
        let earlier = self.tool_calls[..index].iter();
        let repeats = earlier.filter(|it| it.call_id.as_ref() == Some(id)).count();
        let own = self.history.iter().skip(self.earlier_messages);
        // The results that close an earlier run's calls come before the user's message.
        let own = own.skip_while(|message| message.role != Role::User);
        let mut results = own.filter(|message| message.tool_call_id.as_ref() == Some(id));
        results.nth(repeats).map_or(&[], |result| &result.files)
    }

    /// The bodies, results and outputs of its calls, and the files of its input.
    pub fn payloads_mut(&mut self) -> impl Iterator<Item = &mut Payload> {
        let calls = self.tool_calls.iter_mut().chain(&mut self.handler);
        let files = self.files.iter_mut().map(Attachment::content_mut);
        calls.flat_map(ToolCall::payloads_mut).chain(files)
    }

    /// Gives `status` to a run that has not ended, and to its open calls and nested runs.
    pub fn mark_unfinished(&mut self, status: Status) {
        self.run_status = status;
        let calls = self.tool_calls.iter_mut().chain(&mut self.handler);
        for call in calls.filter(|it| it.status == Status::Cancelled || it.status.is_unfinished()) {
            call.status = status;
        }
        let nested = self.nested_runs.iter_mut();
        for nested in nested.filter(|nested| nested.status.is_unfinished()) {
            nested.status = status;
        }
        if status != Status::Waiting {
            (self.approvals, self.missing_secrets) = Default::default();
        }
        self.error = (status == Status::Interrupted).then(|| self.interruption());
    }

    /// What an interrupted run has written, also through nested runs, and how to go on.
    fn interruption(&self) -> String {
        const MOST_NAMED: usize = 5;
        let writes = self.steps.iter().filter(|step| step.meta.is_write);
        let (open, ended): (Vec<_>, Vec<_>) = writes.partition(|step| step.is_open_write());
        // It has an error already if it could not be continued.
        let mut text = (self.error.clone())
            .unwrap_or_else(|| "Its process ended before the run did.".to_owned());
        if !ended.is_empty() {
            let mut named = Vec::from_iter(ended.iter().take(MOST_NAMED).map(|it| it.describe()));
            let more = ended.len() - named.len();
            named.extend((more > 0).then(|| format!("and {more} more")));
            text += &format!(" Its earlier writes: {}.", named.join("; "));
        }
        for step in &open {
            text += &format!(" {}: outcome unknown.", step.describe());
        }
        let is_own = self.parent_id.is_none() && self.started_by.is_none() && !self.in_test;
        if is_own && !self.is_of_program() && open.iter().all(|step| step.meta.is_idempotent) {
            text += &format!(" To continue it: tm resume {}", self.debug_id);
            text.extend(
                self.user_secrets
                    .iter()
                    .map(|it| format!(" --user-secret {it}")),
            );
        }
        text
    }

    /// Ends a stored run that will not go on.
    pub fn abandon(&mut self, status: Status, error: String) {
        self.mark_unfinished(Status::Cancelled);
        (self.run_status, self.error) = (status, Some(error));
        crate::headers::drop_extras(self);
    }

    /// Whether a chat's next message follows on from it. A model that forgot what its tools did
    /// before a failure might do it twice.
    pub fn stays_in_conversation(&self) -> bool {
        self.run_status == Status::Success
            || (!self.tool_calls.is_empty() && self.run_status != Status::Waiting)
    }
}

/// What stands for the name of a tool that a run does not have, or called without an object.
const REFUSED_CALL: &str = "(refused call)";

/// The tools that a run and those within it called. They hold nothing that was said in it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ToolNames {
    pub called: BTreeSet<String>,
    pub failed: BTreeSet<String>,
}

impl ToolNames {
    fn is_empty(&self) -> bool {
        self.called.is_empty() && self.failed.is_empty()
    }
}

/// A run that another started. Its own trace is stored under its `debug_id`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NestedRun {
    pub debug_id: String,
    pub kind: RunKind,
    pub name: String,
    pub status: Status,
    pub usage: Usage,
    pub cost: Option<f64>,
    /// When it began, in milliseconds of the outer run. Absent in a run from before this was kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "ToolNames::is_empty")]
    pub tools: ToolNames,
    /// Whether a dry run held back a write of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_back: bool,
}

impl From<&Run> for NestedRun {
    fn from(run: &Run) -> Self {
        Self {
            debug_id: run.debug_id.clone(),
            kind: run.kind,
            name: run.name.clone(),
            status: run.run_status,
            usage: run.usage,
            cost: run.cost,
            started_ms: None,
            duration_ms: Some(run.duration_ms),
            tools: run.tool_names(),
            holds_back: run.holds_back(),
        }
    }
}

/// One call to a model.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub provider: String,
    pub model: String,
    /// The index of the tool call whose hook asked, if this is not a turn of the conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_by: Option<usize>,
    /// What that hook asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    /// Whether tm asked it, for a summary of the conversation's start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_summary: bool,
    /// How the conversation was shortened for this turn, unless the turn before says the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compaction: Option<Box<Compaction>>,
    pub text: String,
    /// What the model wrote in a block such as `<think>`, which is no part of `text`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    pub tool_calls: Vec<CallRequest>,
    pub stop: Option<Stop>,
    pub usage: Usage,
    pub cost: Option<f64>,
    /// Notes on retries and the like.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    pub error: Option<String>,
    /// When it began, in milliseconds of the run. Absent in a run from before this was kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_ms: Option<f64>,
    pub duration_ms: f64,
}
