//! What the store is told of a root run that may go on in another process.

use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use toolmill_api::Result;
use toolmill_store::{DurableRun, Transaction, blocking};
use toolmill_trace::{Run, Status};
use toolmill_workspace::Workspace;

use crate::context::RunContext;
use crate::revision::{Gatherer, refuse_secrets};
use crate::storage::seal;

const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

fn row(run: &RunContext, due_at: Option<Timestamp>, attempts: u32) -> DurableRun {
    DurableRun {
        run_id: run.run_id.clone(),
        due_at,
        environment: run.cx.environment_name().to_owned(),
        attempts,
        expires_at: None,
        is_cancelled: false,
        setup: json!(*run.root.waits.setup.lock()),
    }
}

/// Lets another process take over the run, which the store has just been given, if this one dies.
pub(super) async fn make_durable(run: &RunContext) {
    let (row, queue) = (row(run, Some(Timestamp::now()), 1), &run.storage().queue);
    queue.add("A run will not be taken over.", move |store| {
        if store.has_run(&row.run_id)? {
            store.put_durable_run(&row)?;
        }
        Ok(())
    });
    queue.flush_all().await;
}

/// Ends when somebody has asked the store to cancel the run.
pub(super) async fn cancelled_elsewhere(run: &RunContext) {
    loop {
        tokio::time::sleep(BETWEEN_LOOKS).await;
        let stored = run.cx.lookup(|store| Ok(store.durable_run(&run.run_id)?));
        if stored.is_ok_and(|it| it.is_some_and(|it| it.is_cancelled)) {
            return;
        }
    }
}

/// Ends when the run does nothing but wait, and may be set aside.
pub(super) async fn suspension(run: &RunContext) {
    let (waits, resumption) = (&run.root.waits, run.root.resumption.as_ref());
    let may_end = || match resumption {
        Some(journal) if journal.needs_secrets() => true,
        Some(journal) if !journal.has_moved_on() => false,
        _ => !waits.must_stay.load(Ordering::Relaxed),
    };
    run.root.activity.settled(may_end).await;
    waits
        .suspended_on
        .get_or_init(|| waits.pending.lock().clone());
}

/// Keeps the files that a run works on, since they may be edited while it waits.
pub(super) fn pin_files(run: &RunContext) {
    let (cx, setup) = (&run.cx, &run.root.waits.setup);
    if setup.lock().revision.is_some() {
        return;
    }
    let keep = || -> Result<String> {
        let mut files = blocking(|| Gatherer::new(cx.workspace.root()).read())?;
        // Some may have been edited while it ran.
        let mut used = cx.workspace.texts_read();
        used.retain(|path, text| {
            files.get(path) != Some(text) && Workspace::path_objection(path).is_none()
        });
        refuse_secrets(&cx.workspace, &used)?;
        files.extend(used);
        cx.change(|store| Ok(store.add_revision(&files)?))
    };
    match keep() {
        Ok(revision) => setup.lock().revision = Some(revision),
        // An approval still holds only for the very request that it shows.
        Err(error) => run.notice(format!(
            "The files cannot be kept with the run, so do not edit them while it waits. {error}"
        )),
    }
}

/// The write that goes with storing `trace`, if it is a root run that waits or has waited.
pub(super) fn closing_write(
    run: &RunContext,
    trace: &Run,
) -> Option<impl Fn(&Transaction<'_>) -> toolmill_store::Result<()> + use<>> {
    let waits = &run.root.waits;
    let has_waited = waits.has_asked.load(Ordering::Relaxed) || run.root.resumption.is_some();
    if run.parent.is_some() || !(waits.is_durable || has_waited) {
        return None;
    }
    let is_waiting = trace.run_status == Status::Waiting;
    if is_waiting {
        let hidden = run
            .redactor()
            .hidden_values(json!([trace.input, trace.history]));
        let sealed = seal(&run.run_id, &hidden).map_err(|error| run.notice(error));
        waits.setup.lock().sealed = sealed.unwrap_or_default();
    }
    let mut row = row(run, None, 0);
    if !trace.missing_secrets.is_empty() {
        row.expires_at = Some(Timestamp::now() + run.cx.settings().limits.waiting_time);
    }
    // A decision is of no use to a run that lacks a secret.
    let awaited = trace
        .approvals
        .iter()
        .filter(|_| trace.missing_secrets.is_empty());
    let awaited = Vec::from_iter(awaited.cloned());
    Some(move |store: &Transaction<'_>| {
        if !is_waiting {
            return store.end_durable_run(&row.run_id);
        }
        let pending = store.pending_approvals_of_run(&row.run_id)?;
        let is_decided = awaited.iter().any(|id| !pending.contains(id));
        store.put_durable_run(&DurableRun {
            due_at: is_decided.then_some(store.now),
            ..row.clone()
        })
    })
}
