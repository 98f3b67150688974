//! One run of a task: now, or by whichever server is free.

use std::time::Instant;

use serde_json::{Value, json};
use toolmill_api::tasks::RunTask;
use toolmill_api::{Caller, Result};
use toolmill_secrets::Redactor;
use toolmill_store::{DurableRun, EncodedRun, Transaction};
use toolmill_text::plain_text;
use toolmill_tool::{Scope, StageError, protect_settings};
use toolmill_trace::{Event, HANDLER, RunKind, Status};
use toolmill_workspace::{Task, TaskWork};

use crate::context::{HookContext, RequestContext, RunContext, RunSpec, Setup};
use crate::lifecycle::{FinishedRun, end_handler, new_run, record};
use crate::storage::seal;

/// Puts references in the place of the credentials in `event`. A task gets it so on every replica, since
/// that is all that a trace may have. Its tools get the values.
fn hide_credentials(
    cx: &RequestContext,
    name: &str,
    caller: &Caller,
    spec: &RunSpec,
    event: &mut Value,
) -> Redactor {
    let redactor = match &spec.parent {
        Some(parent) => parent.redactor().clone(),
        None => cx.runtime.redactor_for(caller, spec.user.as_deref()),
    };
    protect_settings(&cx.workspace, &redactor);
    // Some senders put the webhook's own secret into the body.
    let task = cx.workspace.task(name).ok();
    let webhook = task.as_ref().and_then(|task| task.webhook.as_ref());
    let _ = Scope::new(&cx.workspace, None, &redactor)
        .look_up(webhook.iter().flat_map(|it| it.secret.references()));
    redactor.learn(event, &cx.settings().fields);
    redactor.json(event);
    redactor
}

/// Runs the task `name` on `event`.
pub async fn run_task(
    cx: &RequestContext,
    name: &str,
    mut event: Value,
    spec: RunSpec,
) -> Result<FinishedRun> {
    cx.caller.allow::<RunTask>()?;
    cx.caller.may_run_tasks()?;
    let task = &*cx.workspace.task(name)?;
    if spec.doubles.is_none() && spec.resumed.is_none() {
        hide_credentials(cx, name, &cx.caller, &spec, &mut event);
    }
    let mut trace = new_run(RunKind::Task, name);
    trace.input = Some(event.to_string());
    record(cx, trace, spec, None, |run| async move {
        run.redactor().learn(&event, &run.fields);
        let started = Instant::now();
        let answer = Box::pin(work(&run, task, event)).await;
        let answer = end_handler(&run, name, started, answer).map_err(StageError::Failed)?;
        if !answer.is_empty() {
            run.tracer
                .emit(Event::Text(format!("{}\n", answer.trim_end_matches('\n'))));
        }
        Ok(Some(answer))
    })
    .await
}

async fn work(run: &RunContext, task: &Task, event: Value) -> Result<String, String> {
    let hook = HookContext {
        run: run.clone(),
        index: HANDLER,
        setup: None,
    };
    let unfit = |reason| format!("The event does not fit {}. {reason}", task.file);
    let scope = |event| {
        let mut scope = Scope::new(&run.cx.workspace, run.user.as_deref(), run.redactor());
        scope.set("event", event);
        scope.look_up(&task.references).map(|()| scope)
    };
    match &task.work {
        Some(TaskWork::Agent { key, input }) => {
            let input = scope(event)?.render(input).map_err(unfit)?;
            hook.agent(key, &input).await
        }
        Some(TaskWork::Tool { name, args }) => {
            let args = scope(event)?.render_value(args).map_err(unfit)?;
            let result = hook.call_tool(name, args.unwrap_or_default()).await?;
            Ok(result.plain_text().into_owned())
        }
        Some(TaskWork::Handler(handler)) => {
            let returned = hook.pipeline().handler(handler, event).await?;
            Ok(returned
                .map(|it| plain_text(&it).into_owned())
                .unwrap_or_default())
        }
        None => Err(format!("{} names no work.", task.file)),
    }
}

/// Stores a run of the task `name` that has not begun, for a server to take. Returns its id.
pub fn queue_task(
    cx: &RequestContext,
    store: &Transaction<'_>,
    name: &str,
    mut event: Value,
) -> Result<String> {
    let mut setup = Setup {
        caller: Caller::automation(format!("task:{name}")),
        revision: cx.revision_id().map(str::to_owned),
        ..Setup::default()
    };
    let redactor = hide_credentials(cx, name, &setup.caller, &RunSpec::default(), &mut event);
    let mut run = new_run(RunKind::Task, name);
    (run.run_status, run.input) = (Status::Running, Some(event.to_string()));
    run.environment = cx.workspace.environment().map(str::to_owned);
    run.revision.clone_from(&setup.revision);
    let run_id = run.debug_id.clone();
    let sealed = seal(&run_id, &redactor.hidden_values(Value::Null));
    setup.sealed = sealed
        .map_err(|error| tracing::warn!("{error}"))
        .unwrap_or_default();
    store.lock_files()?;
    store.add_run(&EncodedRun::of(run)?)?;
    store.put_durable_run(&DurableRun {
        run_id: run_id.clone(),
        due_at: Some(store.now),
        environment: cx.environment_name().to_owned(),
        attempts: 0,
        expires_at: None,
        is_cancelled: false,
        setup: json!(setup),
    })?;
    let details = json!({"task": name, "status": "queued", "debugId": run_id});
    store.add_event("run", &setup.caller.name(), &details)?;
    Ok(run_id)
}
