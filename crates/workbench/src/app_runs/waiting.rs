//! What an application may do with its run that waits: pass on its end user's decisions and secrets.

use toolmill_api::app_runs::{ContinueRun, GetAnswer, RunAnswer, UserApproval, UserDecision};
use toolmill_api::{Error, Outcome, Result};
use toolmill_runtime::{RequestContext, claim_run, end_overdue};
use toolmill_store::{Approval, Transaction, stored_id};
use toolmill_text::excerpt;
use toolmill_trace::Status;

use crate::approvals::decide_for_run;
use crate::handler::Handler;
use crate::own_runs::own_request;
use crate::runs::{user_of, user_secrets};

/// Those of the approvals `ids` that the run's end user may decide on.
pub(super) fn user_approvals(cx: &RequestContext, ids: &[String]) -> Result<Vec<UserApproval>> {
    let mut found = Vec::new();
    for id in ids {
        let approval = cx.lookup(|store| Ok(store.approval(id)?))?;
        let asked = approval.as_ref().and_then(|it| it.request.of_run());
        found.extend(asked.filter(|it| it.is_for_user).map(|asked| UserApproval {
            approval_id: id.clone(),
            tool: asked.tool.clone(),
            args: asked.args.clone(),
        }));
    }
    Ok(found)
}

/// The approval of `decision`, if it is one of the run `run_id` that `user` may decide on.
fn own_approval(
    store: &Transaction<'_>,
    run_id: &str,
    user: Option<&str>,
    decision: &UserDecision,
) -> Result<Approval> {
    let found = store.approval(&stored_id(&decision.approval_id))?;
    let asked = found.as_ref().and_then(|it| it.request.of_run());
    match asked.filter(|asked| asked.run_id == run_id) {
        Some(asked) if !asked.is_for_user => Err(Error::denied(
            "Only an admin decides on this. An end user may only where the tool says `approver: user`, in a run that has a userId.",
        )),
        Some(asked) if asked.user_id.as_deref() != user => Err(Error::denied(
            "Only the end user that the run is booked to may decide. Pass that user's userId.",
        )),
        own => own.and(found.clone()).ok_or_else(|| {
            Error::NotFound(format!(
                "The run has no approval '{}'. Its `userApprovals` lists them.",
                excerpt(&decision.approval_id, 100)
            ))
        }),
    }
}

impl Handler for ContinueRun {
    const REDACTS_ARGUMENTS: bool = false;

    async fn handle(self, cx: &RequestContext) -> Result<RunAnswer> {
        cx.caller.may_decide_for_user()?;
        own_request(cx, &self.debug_id)?;
        let (debug_id, user) = (stored_id(&self.debug_id), user_of(self.user_id));
        let secrets = user_secrets(self.user_secrets)?;
        end_overdue(&cx.runtime.storage)?;
        // No other process may take the run between the two, since only this one has the secrets.
        let claimed = cx.change(|store| {
            for decision in &self.decisions {
                let approval = own_approval(store, &debug_id, user.as_deref(), decision)?;
                decide_for_run(cx, store, approval, decision.approve, &decision.reason)?;
            }
            claim_run(cx, store, &debug_id, secrets)
        })?;
        if let Some(claimed) = claimed {
            claimed.finish(cx).await?;
        }
        GetAnswer { debug_id }.handle(cx).await
    }

    fn outcome(answer: &RunAnswer) -> Outcome {
        match answer.run_status {
            Status::Waiting => Outcome::Waiting,
            _ => Outcome::Success,
        }
    }
}
