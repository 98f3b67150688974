//! Continues a run that waits, for a front end that has got a decision and wants the run's result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use toolmill_api::approvals::DecideApproval;
use toolmill_api::runs::TestTool;
use toolmill_api::{Error, Reply, Result};
use toolmill_runtime::{
    FinishedRun, RequestContext, ToolRun, claim_if_due, claim_run, stored_agent_run, task_reply,
};
use toolmill_store::Transaction;
use toolmill_trace::RunKind;

use crate::approvals::{decide_for_run, find};
use crate::handler::Handler;

const POLL: Duration = Duration::from_millis(100);

/// A process that has the run either sees a decision within this time, or has set the run aside.
const TIME_TO_SETTLE: Duration = Duration::from_secs(2);

/// Continues the run `id` in this process, unless a server or its own process sees to it.
pub async fn continue_unless_served(cx: &RequestContext, id: &str) -> Result<Option<FinishedRun>> {
    cx.caller.allow::<DecideApproval>()?;
    let began = Instant::now();
    while began.elapsed() < TIME_TO_SETTLE && cx.lookup(|store| Ok(store.is_under_way(id)?))? {
        tokio::time::sleep(POLL).await;
    }
    let claimed = cx.change(|store| match store.durable_run(id)? {
        Some(run) if run.due_at.is_some() && !store.is_served(&run.environment)? => {
            claim_run(cx, store, id, Arc::default())
        }
        _ => Ok(None),
    })?;
    match claimed {
        Some(claimed) => claimed.finish(cx).await.map(Some),
        None => Ok(None),
    }
}

/// Stores `decision` on what a run has asked, unless that is decided already, and waits until the run
/// has ended or waits again. With no `approve` it only waits.
pub async fn decide_and_follow(
    cx: &RequestContext,
    approval_id: &str,
    approve: Option<bool>,
    reason: Option<String>,
) -> Result<FinishedRun> {
    cx.caller.allow::<DecideApproval>()?;
    let approval = cx.lookup(|store| find(store, approval_id))?;
    let of_run = approval
        .request
        .of_run()
        .ok_or_else(|| Error::refused("No run waits for that approval."))?;
    let id = &of_run.run_id;
    let take_if_due = |store: &Transaction<'_>| claim_if_due(cx, store, id);
    let mut claimed = cx.change(|store| {
        let decide =
            |approve| decide_for_run(cx, store, find(store, approval_id)?, approve, &reason);
        match approve.map(decide) {
            // The run shows what became of an answer that came too late.
            None | Some(Ok(_) | Err(Error::Refused(_))) => take_if_due(store),
            Some(Err(error)) => Err(error),
        }
    })?;
    loop {
        if let Some(claimed) = claimed {
            return claimed.finish(cx).await;
        }
        let (is_going_on, is_taken) =
            cx.lookup(|store| Ok((store.is_going_on(id)?, store.is_under_way(id)?)))?;
        if !is_going_on || cx.cancel.is_cancelled() {
            return cx.stored_run(id).map(FinishedRun::stored);
        }
        tokio::time::sleep(POLL).await;
        claimed = if is_taken {
            None
        } else {
            cx.change(take_if_due)?
        };
    }
}

/// The reply that the operation which started `finished` gives for it.
pub fn reply_of_run(cx: &RequestContext, finished: FinishedRun) -> Reply {
    let outcome = finished.outcome;
    match finished.run.kind {
        RunKind::Agent => Reply::new(outcome, stored_agent_run(cx, finished.run).reply()),
        RunKind::Task => Reply::new(outcome, task_reply(&finished)),
        RunKind::Tool => {
            let mut reply = ToolRun::of(finished).reply(false);
            if cx.is_for_model {
                TestTool::shorten_for_model(cx, &mut reply);
            }
            Reply::new(outcome, reply)
        }
    }
}
