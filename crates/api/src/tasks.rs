//! Work that starts without a person.

use jiff::Timestamp;
use serde_json::Value;
use toolmill_trace::{Run, Status, Usage};

use crate::endpoint::rest_only;
use crate::reply::Outcome;
use crate::runs::CallSummary;

operations! {
    /// List the workspace's tasks: work that starts on a schedule or by a webhook, with each one's
    /// last and next run.
    ListTasks("list_tasks", "GET /tasks", Viewer, Read) -> TaskList {}

    /// Run a task now, and wait until it ends or waits for a person. Its tools really run: set dryRun
    /// to hold back writes.
    RunTask("run_task", "POST /tasks/{task}/runs", Admin, Run) -> TaskRunReply {
        /// From list_tasks.
        task: String,
        /// What the task is started with, as a webhook's body would be. Default: {}.
        event: Option<Value>,
        #[serde(default)] dry_run: bool,
        /// Add the whole trace to the reply.
        #[serde(default)] #[schemars(transform = rest_only)] trace: bool,
    }
}

records! {
    struct TaskList {
        count: usize,
        tasks: Vec<TaskSummary>,
    }

    #[derive(Default)]
    struct TaskSummary {
        name: String,
        description: Option<String>,
        /// The agent that it runs, if it runs one.
        agent: Option<String>,
        /// The tool that it calls. With neither, it has a handler.
        tool: Option<String>,
        cron: Option<String>,
        time_zone: Option<String>,
        /// When a server starts it next.
        #[schemars(with = "Option<String>")] next_run_at: Option<Timestamp>,
        /// How many scheduled times were left out, because the last scheduled run had not ended.
        skipped: u32,
        /// The path to which its webhook is sent.
        webhook: Option<String>,
        last_run: Option<LastRun>,
        /// Why its file cannot be used.
        #[serde(skip_serializing_if = "Option::is_none")] error: Option<String>,
    }

    struct LastRun {
        debug_id: String,
        status: Status,
        #[schemars(with = "String")] created_at: Timestamp,
    }

    /// A run of a task that has ended, or waits.
    struct TaskRunReply {
        #[serde(skip)] outcome: Outcome,
        task: String,
        /// The agent's answer, the tool's result or what the handler returned, as text.
        answer: Option<String>,
        dry_run: bool,
        debug_id: String,
        usage: Usage,
        cost: Option<f64>,
        tool_calls: Vec<CallSummary>,
        /// With the status `waiting`, the ids of the approvals that it waits for.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] approvals: Vec<String>,
        #[serde(skip_serializing_if = "Option::is_none")] error: Option<String>,
        /// False if the store did not take the whole run.
        #[serde(skip_serializing_if = "Option::is_none")] stored: Option<bool>,
        #[serde(skip_serializing_if = "Option::is_none")] trace: Option<Run>,
    }
}
