//! `tm tasks`.

use clap::Subcommand;
use toolmill_api::tasks::{ListTasks, RunTask, TaskList, TaskSummary};
use toolmill_api::{Reply, Result};
use toolmill_runtime::{run_task, task_reply};

use super::attend::attend;
use super::lists::description;
use super::output::Output;
use super::style::{cell, table, time};
use super::{CommandContext, input, inspect, live, remote};

#[derive(Subcommand)]
pub enum Tasks {
    /// List the tasks, each with its trigger and its last and next run
    List,
    /// Run a task now
    Run {
        name: String,
        /// The event as a JSON object, @FILE, or - for stdin. Default: {}
        #[arg(long, value_name = "JSON")]
        event: Option<String>,
        /// Send reads only; stub every write
        #[arg(long)]
        dry_run: bool,
        /// Use fakes/NAME.yaml in place of its service; repeatable
        #[arg(long, value_name = "NAME", conflicts_with = "remote")]
        fake: Vec<String>,
        /// Run on the server in TM_SERVER, with the files that were published there
        #[arg(long)]
        remote: bool,
    },
}

pub async fn run(cmd: &CommandContext, command: Option<Tasks>) -> Result<Output> {
    let Some(Tasks::Run {
        name,
        event,
        dry_run,
        fake,
        ..
    }) = command
    else {
        return cmd.show(ListTasks {}, list).await;
    };
    let event = event
        .as_deref()
        .map(|given| input::json_object("--event", given))
        .transpose()?
        .unwrap_or_default()
        .into();
    if cmd.remote.is_some() {
        let operation = RunTask {
            task: name,
            event: Some(event),
            dry_run,
            trace: true,
        };
        let (reply, ran) = remote::run(cmd, operation).await?;
        let run = ran.trace.ok_or_else(remote::no_trace)?;
        return Ok(Output::report(reply, inspect::render(&run, false)));
    }
    let cx = attend(cmd, live::watch(cmd.request()?, !cmd.json));
    let spec = cmd.run_spec(None, dry_run, &fake)?;
    let finished = run_task(&cx, &name, event, spec).await?;
    cmd.tell_totals(None, &finished.run);
    let reply = Reply::new(finished.outcome, task_reply(&finished));
    Ok(Output::text(reply.stamped(), String::new()))
}

fn list(list: TaskList) -> String {
    let work = |task: &TaskSummary| match (&task.agent, &task.tool, &task.error) {
        (Some(key), ..) => format!("agent {key}"),
        (_, Some(name), _) => format!("tool {name}"),
        (.., None) => "handler".to_owned(),
        (.., Some(_)) => String::new(),
    };
    table(
        &list.tasks,
        "No tasks. Each file under tasks/ is one.",
        |task| {
            let schedule = task
                .cron
                .iter()
                .zip(&task.time_zone)
                .map(|(cron, zone)| format!("{cron} ({zone})"));
            let last = task
                .last_run
                .as_ref()
                .map(|run| format!("{} {}", time(run.created_at), run.status.as_str()));
            let skipped = (task.skipped > 0).then(|| format!(" ({} skipped)", task.skipped));
            [
                ("NAME", cell(&task.name)),
                ("RUNS", cell(work(task))),
                ("SCHEDULE", cell(String::from_iter(schedule))),
                ("WEBHOOK", cell(&task.webhook)),
                ("LAST RUN (UTC)", cell(last) + &skipped.unwrap_or_default()),
                ("NEXT RUN (UTC)", cell(task.next_run_at.map(time))),
                ("DESCRIPTION", description(&task.description, &task.error)),
            ]
        },
    )
}
