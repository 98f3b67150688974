//! Queues a run for each task whose time has come.
//!
//! A schedule's next time is in the store, and moves on in the transaction that queues the run. So any
//! number of replicas start one run for it.

use jiff::Timestamp;
use serde_json::json;
use toolmill_api::Result;
use toolmill_runtime::{RequestContext, queue_task};
use toolmill_store::{StoredSchedule, Transaction};
use toolmill_trace::Status;
use toolmill_workspace::Schedule;

fn definition(schedule: &Schedule) -> String {
    format!("{} {}", schedule.cron, schedule.time_zone)
}

/// Queues what is due, and gives the next time at which something will be.
pub fn queue_scheduled(cx: &RequestContext) -> Result<Option<Timestamp>> {
    let workspace = &cx.workspace;
    let tasks = Vec::from_iter(
        workspace
            .task_names()
            .filter_map(|name| workspace.task(name).ok()),
    );
    let schedules = tasks
        .iter()
        .filter_map(|task| Some((&task.name, task.schedule.as_ref()?)));
    let schedules = Vec::from_iter(schedules);
    let (mut stored, now) = (
        cx.lookup(|store| Ok(store.schedules(cx.environment_name())?))?,
        Timestamp::now(),
    );
    let is_settled = |(name, schedule): &(&String, &Schedule)| {
        let own = stored.iter().find(|it| it.task == **name);
        own.is_some_and(|it| {
            it.definition == definition(schedule) && it.next_at.is_none_or(|at| at > now)
        })
    };
    if stored.len() != schedules.len() || !schedules.iter().all(is_settled) {
        stored = cx.change(|store| {
            let mut known = store.schedules(cx.environment_name())?;
            for (name, schedule) in &schedules {
                let at = known.iter().position(|it| it.task == **name);
                advance(
                    cx,
                    store,
                    (name, schedule),
                    at.map(|at| known.swap_remove(at)),
                )?;
            }
            known
                .iter()
                .try_for_each(|gone| store.delete_schedule(cx.environment_name(), &gone.task))?;
            Ok(store.schedules(cx.environment_name())?)
        })?;
    }
    Ok(stored.iter().filter_map(|it| it.next_at).min())
}

/// Moves a schedule past the present. However many of its times have gone by, one run stands for them.
fn advance(
    cx: &RequestContext,
    store: &Transaction<'_>,
    (name, schedule): (&str, &Schedule),
    stored: Option<StoredSchedule>,
) -> Result<()> {
    let mut stored = stored.unwrap_or_default();
    if stored.definition == definition(schedule) {
        let Some(first_missed) = stored.next_at.filter(|at| *at <= store.now) else {
            return Ok(());
        };
        let time = schedule
            .latest_until(store.now)
            .unwrap_or(first_missed)
            .max(first_missed);
        if let Some(id) = unfinished(store, stored.last_run_id.as_deref())? {
            stored.skipped += 1;
            if stored.skipped == 1 {
                let message = format!(
                    "The task {name} is not started on its schedule until its run {id} has ended."
                );
                store.add_event("notice", "tm", &json!({"message": message}))?;
            }
        } else {
            let id = queue_task(cx, store, name, json!({"scheduled_at": time}))?;
            (stored.last_run_id, stored.skipped) = (Some(id), 0);
        }
    }
    Ok(store.put_schedule(
        cx.environment_name(),
        &StoredSchedule {
            task: name.to_owned(),
            definition: definition(schedule),
            next_at: schedule.next_after(store.now),
            ..stored
        },
    )?)
}

/// `id`, if that run is queued, runs or waits. A second beside it would find the same work, and do it twice.
fn unfinished<'a>(store: &Transaction<'_>, id: Option<&'a str>) -> Result<Option<&'a str>> {
    let Some(id) = id else { return Ok(None) };
    let is_unfinished = store.is_going_on(id)? || store.run_status(id)? == Some(Status::Waiting);
    Ok(is_unfinished.then_some(id))
}
