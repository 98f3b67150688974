//! Continues an interrupted run, by executing it again against its own journal.

use std::sync::Arc;

use serde_json::json;
use toolmill_api::runs::ResumeRun;
use toolmill_api::{Error, Result};
use toolmill_replay::Resumption;
use toolmill_secrets::{is_redacted, text_has_reference};
use toolmill_store::{Lease, Transaction};
use toolmill_trace::{Run, RunKind, Status};

use crate::agent::{CLI_ACTS_ALONE, run_agent};
use crate::context::{RequestContext, RunSpec};
use crate::lifecycle::FinishedRun;
use crate::program::PROGRAM_ACTS_ALONE;
use crate::storage::{EarlierRun, Resumed, new_lease};
use crate::tools::test_tool;

/// Resumes the run `debug_id`. If that fails before the end of its journal, it stays
/// interrupted.
pub async fn resume_run(cx: &RequestContext, debug_id: &str) -> Result<FinishedRun> {
    cx.caller.allow::<ResumeRun>()?;
    let id = cx.stored_run(debug_id)?.debug_id;
    let mut leases = Vec::new();
    // It is read again under the lock, so that of two who resume it only one does.
    let (mut run, resumed) = cx.change(|store| {
        store.lock_lease(&id)?;
        let gone = || Error::NotFound(format!("The run {id} was pruned."));
        let mut run = store.run(&id)?.ok_or_else(gone)?;
        let resumption = resumption_of(&mut run, cx.workspace.environment())
            .map_err(|why| Error::Refused(format!("The run cannot be resumed: {why}")))?;
        let resumed = take_over(cx, store, &run, &Arc::new(resumption), &mut leases)?;
        let notice = json!({"message": format!("The interrupted run {id} is being resumed.")});
        store.add_event("notice", &cx.caller.name(), &notice)?;
        Ok((run, resumed))
    })?;
    run.history.truncate(run.earlier_messages);
    let spec = RunSpec {
        user: run.user_id,
        dry_run: run.dry_run,
        previous: run.previous_id,
        history: run.history,
        files: run.files,
        given_messages: run.given_messages,
        instructions: run.instructions,
        for_app: run.for_app,
        resumed: Some(resumed),
        ..RunSpec::default()
    };
    let finished = if run.kind == RunKind::Agent {
        let input = run.input.unwrap_or_default();
        let ran = run_agent(cx, &run.name, &input, spec).await;
        ran.map(|ran| ran.finished)
    } else {
        let args = run.tool_calls.first().and_then(|it| it.args.as_object());
        let ran = test_tool(cx, &run.name, args.cloned(), spec).await;
        ran.map(|ran| ran.finished)
    };
    // A run that was stored anew has ended its own.
    let if_lost = "A run shows as running for a few seconds more.";
    cx.runtime.storage.write_or_log(if_lost, |store| {
        store.lock_files()?;
        leases.iter().try_for_each(|lease| store.end_lease(lease))
    });
    finished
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
    })
}

/// The journal of `run` ready to answer it, or why it cannot be resumed and what to do instead.
fn resumption_of(run: &mut Run, environment: Option<&str>) -> Result<Resumption, String> {
    const ANEW: &str = "See what it did with `tm inspect`, and start a new run for the rest.";
    if run.run_status != Status::Interrupted {
        let status = run.run_status.as_str();
        let advice = match run.run_status {
            Status::Running => " If its process has just died, try again in 10 seconds.",
            _ => "",
        };
        return Err(format!("its status is {status}, not interrupted.{advice}"));
    }
    if let Some(parent) = &run.parent_id {
        return Err(format!("it is part of the run {parent}. Resume that one."));
    }
    if run.in_test {
        return Err("it is part of a test case. Run the test again.".to_owned());
    }
    // It would run with the rights of whoever resumes it.
    if let Some(agent) = &run.started_by {
        return Err(format!("the agent '{agent}' started it. {ANEW}"));
    }
    if let Some(name) = run.user_secrets.first() {
        return Err(format!(
            "it had the user's secret {name}, which is never stored. {ANEW}"
        ));
    }
    // Its steps name no host, so the rest of its writes would go to another server unnoticed.
    if run.environment.as_deref() != environment {
        return Err(match &run.environment {
            Some(name) => format!("it ran in the environment '{name}'. Pass `--env {name}`."),
            None => "it ran in no environment. Leave out `--env` and TM_ENV.".to_owned(),
        });
    }
    if run
        .steps
        .iter()
        .any(|step| step.request.get("cli").is_some())
    {
        return Err(format!("{CLI_ACTS_ALONE}. {ANEW}"));
    }
    if run.is_of_program() {
        return Err(format!("{PROGRAM_ACTS_ALONE}. {ANEW}"));
    }
    let input = run.input.as_deref().unwrap_or_default();
    let lacks_input = match (run.kind, run.tool_calls.first()) {
        (RunKind::Agent, _) => text_has_reference(input),
        (RunKind::Tool, Some(call)) => is_redacted(&call.args),
        (RunKind::Tool, None) => return Err("it had not begun. Start it anew.".to_owned()),
    };
    if lacks_input {
        return Err(format!(
            "its input had a credential, which was redacted before it was stored. {ANEW}"
        ));
    }
    run.steps.check().map_err(|why| format!("{why}. {ANEW}"))?;
    Resumption::new(std::mem::take(&mut run.steps), input).map_err(|write| {
        format!(
            "the outcome of its write {write} is unknown, and the tool does not say that it is `idempotent`. Check whether the write took effect. {ANEW}"
        )
    })
}
