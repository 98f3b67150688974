//! Tasks: listing them, and starting them by hand, on a schedule or by a webhook.

mod schedule;
mod signature;
mod webhook;

use jiff::Timestamp;
use serde_json::json;
use toolmill_api::tasks::{LastRun, ListTasks, RunTask, TaskList, TaskRunReply, TaskSummary};
use toolmill_api::{Outcome, Result};
use toolmill_payload::Payload;
use toolmill_runtime::{RequestContext, RunSpec, run_task, task_reply};
use toolmill_store::{RunFilter, StoredSchedule, Transaction};
use toolmill_trace::Run;
use toolmill_workspace::TaskWork;

use crate::handler::Handler;

pub use schedule::queue_scheduled;
pub use webhook::{Delivery, Receipt, WebhookError, verify};

fn last_run(cx: &RequestContext, store: &Transaction<'_>, name: &str) -> Result<Option<LastRun>> {
    let filter = RunFilter {
        kind: Some("task"),
        name: Some(name),
        user: cx.bound_user(),
        started_by: cx.caller.sees_only_runs_of(),
        limit: 1,
        ..RunFilter::default()
    };
    Ok(store.runs(&filter)?.pop().map(|run| LastRun {
        debug_id: run.debug_id,
        status: run.status,
        created_at: run.created_at,
    }))
}

fn summary(cx: &RequestContext, name: &str, stored: Option<&StoredSchedule>) -> TaskSummary {
    let mut summary = TaskSummary {
        name: name.to_owned(),
        ..TaskSummary::default()
    };
    let task = match cx.workspace.task(name) {
        Ok(task) => task,
        Err(error) => {
            summary.error = Some(error.to_string());
            return summary;
        }
    };
    summary.description.clone_from(&task.description);
    match &task.work {
        Some(TaskWork::Agent { key, .. }) => summary.agent = Some(key.clone()),
        Some(TaskWork::Tool { name, .. }) => summary.tool = Some(name.clone()),
        Some(TaskWork::Handler(_)) | None => {}
    }
    if let Some(schedule) = &task.schedule {
        (summary.cron, summary.time_zone) = (
            Some(schedule.cron.clone()),
            Some(schedule.time_zone.clone()),
        );
        summary.next_run_at = schedule.next_after(Timestamp::now());
        summary.skipped = stored.map_or(0, |it| it.skipped);
    }
    summary.webhook = task.webhook.as_ref().map(|_| format!("/hooks/{name}"));
    summary
}

impl Handler for ListTasks {
    async fn handle(self, cx: &RequestContext) -> Result<TaskList> {
        let tasks = cx.read(|store| {
            let schedules = store.schedules(cx.environment_name())?;
            let entry = |name| {
                Ok(TaskSummary {
                    last_run: last_run(cx, store, name)?,
                    ..summary(cx, name, schedules.iter().find(|it| it.task == name))
                })
            };
            cx.workspace
                .task_names()
                .map(entry)
                .collect::<Result<Vec<_>>>()
        })?;
        Ok(TaskList {
            count: tasks.len(),
            tasks,
        })
    }
}

impl Handler for RunTask {
    const REDACTS_ARGUMENTS: bool = false;

    async fn handle(self, cx: &RequestContext) -> Result<TaskRunReply> {
        let spec = RunSpec {
            dry_run: self.dry_run,
            parent: cx.calling_run.clone(),
            is_durable: cx.runtime.is_server(),
            ..RunSpec::default()
        };
        let finished = run_task(cx, &self.task, self.event.unwrap_or(json!({})), spec).await?;
        let mut reply = task_reply(&finished);
        reply.trace = self.trace.then_some(finished.run);
        Ok(reply)
    }

    fn payloads(reply: &mut TaskRunReply) -> Vec<&mut Payload> {
        reply.trace.iter_mut().flat_map(Run::payloads_mut).collect()
    }

    fn outcome(reply: &TaskRunReply) -> Outcome {
        reply.outcome
    }
}
