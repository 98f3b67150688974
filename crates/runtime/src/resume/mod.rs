//! Continues a run that waited or was interrupted, by executing it again against its own journal.

mod claim;

use std::sync::Arc;

use serde_json::json;
use toolmill_api::runs::ResumeRun;
use toolmill_api::{Error, Outcome, Result};
use toolmill_store::{DurableRun, EncodedRun, Lease, Transaction};
use toolmill_tool::UserSecrets;
use toolmill_trace::{Run, RunKind, Status};

use crate::agent::start_agent;
use crate::context::{RequestContext, RunSpec, Setup};
use crate::lifecycle::FinishedRun;
use crate::revision::{Home, Revision};
use crate::storage::{Resumed, unseal};
use crate::task::run_task;
use crate::tools::test_tool;
use claim::{Claim, claim_durable, claim_interrupted};

/// A stored run that this process has taken, and is to go on with.
pub struct ClaimedRun {
    claim: Claim,
    secrets: Arc<UserSecrets>,
}

/// Takes the durable run `id`, unless it has ended or a process has it. Call it within a change of the
/// store, so that of two who try only one succeeds.
pub fn claim_run(
    cx: &RequestContext,
    store: &Transaction<'_>,
    id: &str,
    secrets: Arc<UserSecrets>,
) -> Result<Option<ClaimedRun>> {
    let claim = claim_durable(cx, store, id, &secrets)?;
    Ok(claim.map(|claim| ClaimedRun { claim, secrets }))
}

/// As [`claim_run`], only if the run is due, or has waited too long for its user's secrets.
pub fn claim_if_due(
    cx: &RequestContext,
    store: &Transaction<'_>,
    id: &str,
) -> Result<Option<ClaimedRun>> {
    let is_due =
        |run: DurableRun| run.due_at.is_some() || run.expires_at.is_some_and(|at| at <= store.now);
    if !store.durable_run(id)?.is_some_and(is_due) {
        return Ok(None);
    }
    claim_run(cx, store, id, Arc::default())
}

/// Continues the run `debug_id` for a person.
pub async fn resume_run(
    cx: &RequestContext,
    debug_id: &str,
    secrets: Arc<UserSecrets>,
) -> Result<FinishedRun> {
    cx.caller.allow::<ResumeRun>()?;
    let id = &cx.stored_run(debug_id)?.debug_id;
    // It is read again under the lock, so that of two who resume it only one does.
    let claim = cx.change(|store| {
        store.lock_files()?;
        store.lock_lease(id)?;
        if store.durable_run(id)?.is_some() && !store.is_under_way(id)? {
            return claim_durable(cx, store, id, &secrets);
        }
        let claim = claim_interrupted(cx, store, stored(store, id)?, &secrets)?;
        let notice = json!({"message": format!("The interrupted run {id} is being resumed.")});
        store.add_event("notice", &cx.caller.name(), &notice)?;
        Ok(Some(claim))
    })?;
    match claim {
        Some(claim) => ClaimedRun { claim, secrets }.finish(cx).await,
        None => cx.read(|store| stored(store, id)).map(FinishedRun::stored),
    }
}

fn stored(store: &Transaction<'_>, id: &str) -> Result<Run> {
    let gone = || Error::NotFound(format!("The run {id} was pruned."));
    store.run(id)?.ok_or_else(gone)
}

impl ClaimedRun {
    /// Goes on until the run ends, or waits for something that has not come yet.
    pub async fn finish(mut self, cx: &RequestContext) -> Result<FinishedRun> {
        loop {
            let finished = Box::pin(go_on(cx, self.claim, self.secrets.clone())).await?;
            let id = &finished.run.debug_id;
            // A decision may have come while it was being set aside.
            let is_due = |store: &Transaction<'_>| {
                Ok(store.durable_run(id)?.is_some_and(|it| it.due_at.is_some()))
            };
            if finished.outcome != Outcome::Waiting || !cx.lookup(is_due).unwrap_or(false) {
                return Ok(finished);
            }
            match cx.change(|store| claim_durable(cx, store, id, &self.secrets))? {
                Some(claim) => self.claim = claim,
                None => return Ok(finished),
            }
        }
    }
}

async fn go_on(
    cx: &RequestContext,
    claim: Claim,
    secrets: Arc<UserSecrets>,
) -> Result<FinishedRun> {
    let Claim {
        run,
        resumed,
        setup,
        leases,
    } = claim;
    let (is_durable, resumption) = (setup.is_some(), resumed.resumption.clone());
    let ran = execute(cx, run, resumed, setup, secrets).await;
    let obstacle = resumption.obstacle().map(|it| cx.secrets().redacted(it));
    let settled = match ran {
        Ok(finished) if !finished.has_fallen_short => Ok(finished),
        Ok(FinishedRun { run, .. }) if !is_durable => Err(Error::Failed(format!(
            "{} The run stays interrupted.",
            run.error.unwrap_or_default()
        ))),
        // Whoever takes it next tries again.
        Err(error @ Error::Store(_)) => Err(error),
        Err(error) if !is_durable => Err(error),
        Err(error) => leave(cx, &leases[0], StopReason::Obstacle(error.to_string())),
        Ok(finished) => leave(cx, &leases[0], StopReason::of(finished, obstacle)),
    };
    let has_ended = settled
        .as_ref()
        .is_ok_and(|it| !it.run.run_status.is_unfinished());
    // A run that was stored anew has ended its own lease.
    let if_lost = "A run shows as running for a few seconds more.";
    cx.runtime.storage.write_or_log(if_lost, |store| {
        store.lock_files()?;
        for (index, lease) in leases.iter().enumerate() {
            if index > 0 && has_ended && is_durable && store.renew_lease(lease)? {
                let reason = "The run that started it ended without it.";
                store.abandon_run(&lease.run_id, Status::Cancelled, reason)?;
            }
            store.end_lease(lease)?;
        }
        Ok(())
    });
    settled
}

/// Why a durable run stopped before the end of its journal.
enum StopReason {
    MissingSecrets(Vec<String>),
    /// This process lacks something that a person can give it.
    Obstacle(String),
    /// It would stop in the same way anywhere.
    Failure(String),
    Cancellation,
}

impl StopReason {
    fn of(FinishedRun { run, outcome, .. }: FinishedRun, obstacle: Option<String>) -> Self {
        let error = run.error.unwrap_or_default();
        match (run.run_status, obstacle) {
            (Status::Waiting, _) => Self::MissingSecrets(run.missing_secrets),
            (Status::Cancelled, _) => Self::Cancellation,
            (_, Some(obstacle)) => Self::Obstacle(obstacle),
            _ if outcome == Outcome::Unstarted => Self::Obstacle(error),
            _ => Self::Failure(error),
        }
    }
}

/// Stores what became of a durable run that fell short of its journal, which stays as it is.
fn leave(cx: &RequestContext, lease: &Lease, why: StopReason) -> Result<FinishedRun> {
    let id = &lease.run_id;
    let run = cx.change(|store| {
        store.lock_files()?;
        let is_held = store.renew_lease(lease)?;
        let Some(durable) = store.durable_run(id)?.filter(|_| is_held) else {
            return stored(store, id);
        };
        let (mut run, mut expires_at) = (stored(store, id)?, None);
        store.end_lease(lease)?;
        match why {
            StopReason::Cancellation => return stored(store, id),
            StopReason::Failure(error) => {
                store.abandon_run(id, Status::Error, &error)?;
                store.end_durable_run(id)?;
                return stored(store, id);
            }
            StopReason::MissingSecrets(names) => {
                run.mark_unfinished(Status::Waiting);
                expires_at = durable.expires_at.or(Some(store.now + cx.settings().limits.waiting_time));
                (run.approvals, run.missing_secrets) = (store.pending_approvals_of_run(id)?, names);
            }
            StopReason::Obstacle(reason) => {
                run.error = Some(format!("The run could not go on. {reason}"));
                let notice = json!({"message": format!("The run {id} could not go on, and stays interrupted. {reason}")});
                store.add_event("notice", "tm", &notice)?;
            }
        }
        store.replace_run(&EncodedRun::of(run)?)?;
        store.put_durable_run(&DurableRun {
            due_at: None,
            expires_at,
            attempts: 0,
            ..durable
        })?;
        stored(store, id)
    })?;
    Ok(FinishedRun::stored(run))
}

/// The request of a durable run: its own rights, files and environment, in the process of `cx`.
fn own_context(cx: &RequestContext, run: &Run, setup: &Setup) -> Result<RequestContext> {
    let home = Home {
        root: cx.runtime.home.root.clone(),
        environment: run.environment.clone(),
    };
    let is_in_place = home.environment.as_deref() == cx.workspace.environment();
    let mut own = match setup.revision.as_deref() {
        Some(id) if !is_in_place || cx.revision_id() != Some(id) => {
            let mut revision = Revision::stored(&home, &cx.runtime.storage, id)?;
            revision.id.clone_from(&run.revision);
            cx.on(revision)
        }
        None if !is_in_place => {
            let name = home.environment.as_deref().unwrap_or("none");
            return Err(Error::Refused(format!(
                "Its environment is {name}, so resume it in that."
            )));
        }
        _ => cx.clone(),
    };
    (own.caller, own.calling_run, own.is_for_model) = (setup.caller.clone(), None, false);
    Ok(own)
}

async fn execute(
    cx: &RequestContext,
    mut run: Run,
    resumed: Resumed,
    setup: Option<Setup>,
    user_secrets: Arc<UserSecrets>,
) -> Result<FinishedRun> {
    let own = setup.as_ref().map(|setup| own_context(cx, &run, setup));
    let cx = &own.unwrap_or_else(|| Ok(cx.clone()))?;
    let known = cx.runtime.redactor_for(&cx.caller, run.user_id.as_deref());
    for sealed in setup
        .iter()
        .flat_map(|it| it.sealed.iter().chain(&it.sealed_since))
    {
        match unseal(&run.debug_id, sealed) {
            Ok(values) => known.adopt(values),
            Err(reason) => resumed.resumption.note_obstacle(&reason),
        }
    }
    run.history.truncate(run.earlier_messages);
    let spec = RunSpec {
        user: run.user_id,
        user_secrets,
        dry_run: run.dry_run,
        previous: run.previous_id,
        history: run.history,
        files: run.files,
        given_messages: run.given_messages,
        instructions: run.instructions,
        for_app: run.for_app,
        resumed: Some(resumed),
        setup,
        ..RunSpec::default()
    };
    let input = run.input.unwrap_or_default();
    match run.kind {
        RunKind::Agent => {
            let ran = start_agent(cx, &run.name, &known.restored(input), spec).await;
            ran.map(|ran| ran.finished)
        }
        RunKind::Tool => {
            let args = run.tool_calls.first().and_then(|it| it.args.as_object());
            let ran = test_tool(cx, &run.name, args.cloned(), spec).await;
            ran.map(|ran| ran.finished)
        }
        RunKind::Task => {
            let damaged = |error| Error::Failed(format!("Its event is damaged: {error}."));
            run_task(
                cx,
                &run.name,
                serde_json::from_str(&input).map_err(damaged)?,
                spec,
            )
            .await
        }
    }
}
