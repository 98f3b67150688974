//! Continues an interrupted run, by executing it again against its own journal.

use std::sync::Arc;

use toolmill_api::runs::ResumeRun;
use toolmill_api::{Error, Result};
use toolmill_replay::Resumption;
use toolmill_secrets::{is_redacted, text_has_reference};
use toolmill_trace::{Run, RunKind, Status};

use crate::agent::{CLI_ACTS_ALONE, run_agent};
use crate::context::{RequestContext, RunSpec};
use crate::lifecycle::FinishedRun;
use crate::storage::{Resumed, new_lease};
use crate::tools::test_tool;

/// Resumes the run `debug_id`. If that fails before the run has come to all the writes of its journal,
/// it stays interrupted.
pub async fn resume_run(cx: &RequestContext, debug_id: &str) -> Result<FinishedRun> {
    cx.caller.allow::<ResumeRun>()?;
    let seen = cx.stored_run(debug_id)?;
    let is_agent = seen.kind == RunKind::Agent;
    let agent = if is_agent { seen.name.as_str() } else { "" };
    let lease = new_lease(&cx.runtime.storage, &seen.debug_id, agent);
    // It is read again under the lock, so that of two who resume it only one does.
    let (mut run, resumption) = cx.change(|store| {
        store.lock_lease(&lease)?;
        let gone = || Error::NotFound(format!("The run {} was pruned.", seen.debug_id));
        let mut run = store.run(&seen.debug_id)?.ok_or_else(gone)?;
        let resumption = resumption_of(&mut run, cx.workspace.environment())
            .map_err(|why| Error::Refused(format!("The run cannot be resumed: {why}")))?;
        store.take_lease(&lease)?;
        Ok((run, resumption))
    })?;
    run.history.truncate(run.earlier_messages);
    let spec = RunSpec {
        user: run.user_id,
        dry_run: run.dry_run,
        previous: run.previous_id,
        history: run.history,
        resumed: Some(Resumed {
            created_at: run.created_at,
            duration_ms: run.duration_ms,
            lease: lease.clone(),
            resumption: Arc::new(resumption),
        }),
        ..RunSpec::default()
    };
    let finished = if is_agent {
        let input = run.input.unwrap_or_default();
        let ran = run_agent(cx, &run.name, &input, spec).await;
        ran.map(|ran| ran.finished)
    } else {
        let args = run.tool_calls.first().and_then(|it| it.args.as_object());
        let ran = test_tool(cx, &run.name, args.cloned(), spec).await;
        ran.map(|ran| ran.finished)
    };
    if finished.is_err() {
        let if_lost = "The run shows as running for a few seconds more.";
        let storage = &cx.runtime.storage;
        storage.write_or_log(if_lost, |store| store.end_lease(&lease));
    }
    finished
}

/// The journal of `run` ready to answer it, or why it cannot be resumed and what to do instead.
fn resumption_of(run: &mut Run, environment: Option<&str>) -> Result<Resumption, String> {
    const ANEW: &str = "See what it did with `tm inspect`, and start a new run for the rest.";
    if run.run_status != Status::Interrupted {
        let status = run.run_status.as_str();
        return Err(format!("its status is {status}, not interrupted."));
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
    Resumption::new(std::mem::take(&mut run.steps), input).map_err(|write| {
        format!(
            "the outcome of its write {write} is unknown, and the tool does not say that it is `idempotent`. Check whether the write took effect. {ANEW}"
        )
    })
}
