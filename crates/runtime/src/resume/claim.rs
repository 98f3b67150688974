//! Takes a stored run from whoever had it, if it can go on.

use std::sync::Arc;

use serde::Deserialize;
use toolmill_api::{Error, Result};
use toolmill_replay::Resumption;
use toolmill_secrets::{is_redacted, text_has_reference};
use toolmill_store::{DurableRun, Lease, Transaction};
use toolmill_tool::UserSecrets;
use toolmill_trace::{Run, RunKind, Status};

use crate::agent::CLI_ACTS_ALONE;
use crate::context::{RequestContext, Setup};
use crate::lifecycle::CANCELLED;
use crate::program::PROGRAM_ACTS_ALONE;
use crate::storage::{EarlierRun, Resumed, new_lease};

const ANEW: &str = "See what it did with `tm inspect`, and start a new run for the rest.";

/// A run that takes down each process that takes it must not go round for ever.
const MOST_ATTEMPTS: u32 = 25;

/// A stored run whose leases this process holds.
pub(super) struct Claim {
    pub run: Run,
    pub resumed: Resumed,
    /// Present for a durable run.
    pub setup: Option<Setup>,
    /// That of the run comes first.
    pub leases: Vec<Arc<Lease>>,
}

/// Claims a durable run. `None` if it has ended, if a process has it, or if it was ended here as it cannot go on.
pub(super) fn claim_durable(
    cx: &RequestContext,
    store: &Transaction<'_>,
    id: &str,
    secrets: &UserSecrets,
) -> Result<Option<Claim>> {
    store.lock_files()?;
    store.lock_lease(id)?;
    let Some(durable) = store.durable_run(id)? else {
        return Ok(None);
    };
    if store.is_under_way(id)? {
        return Ok(None);
    }
    let end = |status, error: &str| {
        store.abandon_run(id, status, error)?;
        store.end_durable_run(id)?;
        Ok(None)
    };
    let run = match store.run(id) {
        Ok(Some(run)) if run.run_status.is_unfinished() => run,
        // A run that cannot be read must not keep the others from their turns.
        Ok(_) | Err(toolmill_store::Error::Value(_)) => {
            return Ok(store.end_durable_run(id).map(|()| None)?);
        }
        Err(error) => return Err(error.into()),
    };
    if durable.is_cancelled {
        return end(Status::Cancelled, CANCELLED);
    }
    if secrets.is_empty() && durable.expires_at.is_some_and(|at| at <= store.now) {
        let names = run.missing_secrets.join(", ");
        return end(
            Status::Error,
            &format!(
                "The user's secrets ({names}) did not come again within `limits.approval_time`. {ANEW}"
            ),
        );
    }
    let setup = Setup::deserialize(&durable.setup)
        .map_err(|error| format!("its set-up is damaged ({error})"));
    let setup = match lack_of_journal(&run).and(setup) {
        Ok(_) if durable.attempts >= MOST_ATTEMPTS => {
            Err(format!("{MOST_ATTEMPTS} processes have died with it"))
        }
        other => other,
    };
    let setup = match setup {
        Ok(setup) => setup,
        Err(why) => {
            return end(
                Status::Error,
                &format!("The run cannot go on: {why}. {ANEW}"),
            );
        }
    };
    store.put_durable_run(&DurableRun {
        due_at: durable.due_at.or(Some(store.now)),
        expires_at: durable.expires_at.filter(|_| secrets.is_empty()),
        attempts: durable.attempts + 1,
        ..durable
    })?;
    store.mark_as_continued(id)?;
    let claim = take(cx, store, run, secrets)?;
    claim.resumed.resumption.move_on_if_empty();
    Ok(Some(Claim {
        setup: Some(setup),
        ..claim
    }))
}

/// Claims a run that is not durable, and so goes on with the rights and the definitions of `cx`.
pub(super) fn claim_interrupted(
    cx: &RequestContext,
    store: &Transaction<'_>,
    run: Run,
    secrets: &UserSecrets,
) -> Result<Claim> {
    let refuse = |why| Error::Refused(format!("The run cannot be resumed: {why}"));
    check_interrupted(&run, cx.workspace.environment(), secrets).map_err(refuse)?;
    let claim = take(cx, store, run, secrets)?;
    match claim.resumed.resumption.write_in_doubt() {
        None => Ok(claim),
        Some(write) => Err(refuse(format!(
            "the outcome of its write {write} is unknown, and the tool does not say that it is `idempotent`. Check whether the write took effect. {ANEW}"
        ))),
    }
}

fn take(
    cx: &RequestContext,
    store: &Transaction<'_>,
    mut run: Run,
    secrets: &UserSecrets,
) -> Result<Claim> {
    let lost = run
        .user_secrets
        .iter()
        .filter(|name| !secrets.contains_key(*name));
    let lost = lost.cloned().collect();
    // A task had no more of its event than the store has.
    let input = run.input.as_deref().filter(|_| run.kind != RunKind::Task);
    let resumption = Resumption::new(
        std::mem::take(&mut run.steps),
        input.unwrap_or_default(),
        lost,
    );
    let mut leases = Vec::new();
    let resumed = take_over(cx, store, &run, &Arc::new(resumption), &mut leases)?;
    Ok(Claim {
        run,
        resumed,
        setup: None,
        leases,
    })
}

/// Takes the leases on `run` and on the runs within it, and adds them to `leases`.
fn take_over(
    cx: &RequestContext,
    store: &Transaction<'_>,
    run: &Run,
    resumption: &Arc<Resumption>,
    leases: &mut Vec<Arc<Lease>>,
) -> Result<Resumed> {
    let is_agent = run.kind == RunKind::Agent;
    let agent = if is_agent { run.name.as_str() } else { "" };
    let lease = new_lease(&cx.runtime.storage, &run.debug_id, agent);
    store.take_lease(&lease)?;
    leases.push(lease.clone());
    let mut nested = Vec::new();
    for listed in &run.nested_runs {
        if let Some(inner) = store.run(&listed.debug_id)? {
            nested.push(EarlierRun {
                summary: (&inner).into(),
                resumed: take_over(cx, store, &inner, resumption, leases)?,
                input: inner.input,
            });
        }
    }
    Ok(Resumed {
        created_at: run.created_at,
        duration_ms: run.duration_ms,
        lease,
        resumption: resumption.clone(),
        nested,
        user_secrets: run.user_secrets.clone(),
    })
}

/// Fails with the reason if the journal of `run` does not have all that it did.
fn lack_of_journal(run: &Run) -> Result<(), String> {
    if run
        .steps
        .iter()
        .any(|step| step.request.get("cli").is_some())
    {
        return Err(CLI_ACTS_ALONE.to_owned());
    }
    if run.is_of_program() {
        return Err(PROGRAM_ACTS_ALONE.to_owned());
    }
    if run.kind == RunKind::Tool && run.tool_calls.is_empty() {
        return Err("it had not begun".to_owned());
    }
    run.steps.check()
}

/// Fails with why `run` cannot be resumed by hand, and what to do instead.
fn check_interrupted(
    run: &Run,
    environment: Option<&str>,
    secrets: &UserSecrets,
) -> Result<(), String> {
    if let Some(parent) = run
        .parent_id
        .as_ref()
        .filter(|_| run.run_status.is_unfinished())
    {
        return Err(format!("it is part of the run {parent}. Resume that one."));
    }
    if run.run_status != Status::Interrupted {
        let status = run.run_status.as_str();
        let advice = match run.run_status {
            Status::Running => " If its process has just died, try again in 10 seconds.",
            _ => "",
        };
        return Err(format!("its status is {status}, not interrupted.{advice}"));
    }
    if run.in_test {
        return Err("it is part of a test case. Run the test again.".to_owned());
    }
    // It would run with the rights of whoever resumes it.
    if let Some(agent) = &run.started_by {
        return Err(format!("the agent '{agent}' started it. {ANEW}"));
    }
    if let Some(name) = run
        .user_secrets
        .iter()
        .find(|it| !secrets.contains_key(*it))
    {
        return Err(format!(
            "it had the user's secret {name}, which is never stored. Pass `--user-secret {name}`."
        ));
    }
    // Its steps name no host, so the rest of its writes would go to another server unnoticed.
    if run.environment.as_deref() != environment {
        return Err(match &run.environment {
            Some(name) => format!("it ran in the environment '{name}'. Pass `--env {name}`."),
            None => "it ran in no environment. Leave out `--env` and TM_ENV.".to_owned(),
        });
    }
    lack_of_journal(run).map_err(|why| format!("{why}. {ANEW}"))?;
    let lacks_input = match run.kind {
        RunKind::Agent => text_has_reference(run.input.as_deref().unwrap_or_default()),
        RunKind::Tool => run
            .tool_calls
            .first()
            .is_some_and(|call| is_redacted(&call.args)),
        RunKind::Task => false,
    };
    if lacks_input {
        return Err(format!(
            "its input had a credential, which was redacted before it was stored. {ANEW}"
        ));
    }
    Ok(())
}
