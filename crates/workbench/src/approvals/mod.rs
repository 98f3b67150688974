//! Proposals for a new prompt, and a person's decision on all that waits for one.

mod agent_file;
mod shown;

use serde_json::json;
use toolmill_api::agent_changes::{PromptUpdate, UpdateAgentSystemPrompt};
use toolmill_api::approvals::{
    ApprovalDetails, ApprovalList, DecideApproval, Decision, GetApproval, ListApprovals,
};
use toolmill_api::{Error, Result, non_blank};
use toolmill_runtime::{
    RequestContext, end_overdue, end_overdue_in, end_session, has_host, new_approval,
};
use toolmill_store::{
    Approval, ApprovalRequest, ApprovalState, Authorship, Definition, RunApproval, SessionState,
    Transaction, stored_id,
};
use toolmill_text::{excerpt, plain_text};

use crate::agents::Agents;
use crate::handler::Handler;

pub use shown::spelt_out;
pub(crate) use shown::{approval_details, shell_line};

const USUAL_LIMIT: u32 = 500;

const NO_HOST: &str = "The process that asked for the session has gone. It starts only if `tm serve` runs in the same folder before the request expires.";

fn with_prompt(definition: &Definition, prompt: &str) -> Definition {
    Definition {
        custom_system_prompt: (!prompt.trim().is_empty()).then(|| prompt.to_owned()),
        ..definition.clone()
    }
}

/// Changes or proposes a prompt. An agent may propose its own, since a person must agree first.
impl Handler for UpdateAgentSystemPrompt {
    async fn handle(self, cx: &RequestContext) -> Result<PromptUpdate> {
        let key = &self.agent_id;
        let prompt = &self.system_prompt;
        let reason = non_blank(&self.reason);
        let reply = |version_id, mode: &str, note| PromptUpdate {
            agent_id: key.clone(),
            version_id,
            mode: mode.to_owned(),
            note,
        };
        cx.change(|store| {
            let agents = Agents::new(cx, store);
            let is_of_file =
                store.agent(key)?.is_none() && cx.workspace.agent_keys().any(|it| it == key);
            let request = if is_of_file {
                agent_file::propose(cx, &*cx.workspace.agent(key)?, prompt)?
            } else {
                let agent = agents.find(key)?;
                if agent.kind.is_disposable() {
                    cx.caller.may_change(key)?;
                    let after =
                        agents.rewrite(&agent, with_prompt(&agent.definition, prompt), reason)?;
                    let id = format!("{key}@{}", after.version);
                    return Ok(reply(id, "live", None));
                }
                ApprovalRequest::Prompt {
                    current: agent.definition.custom_system_prompt.unwrap_or_default(),
                    proposed: prompt.to_owned(),
                    file: None,
                    comparison: None,
                }
            };
            let approval = Approval {
                reason: reason.map(str::to_owned),
                ..new_approval(cx, store, key, request)
            };
            store.put_approval(&approval)?;
            let id = approval.id;
            let next = format!("Nothing changes until a person runs `tm approvals approve {id}`.");
            Ok(reply(id, "pending", Some(next)))
        })
    }
}

/// Whether the caller may read `approval`. That of a run shows a part of its trace.
fn may_see(cx: &RequestContext, approval: &Approval) -> bool {
    approval.request.of_run().is_none()
        || (cx.caller.sees_only_runs_of().is_none() && cx.bound_user().is_none())
}

impl Handler for ListApprovals {
    async fn handle(self, cx: &RequestContext) -> Result<ApprovalList> {
        end_overdue(&cx.runtime.storage)?;
        let most = self.limit.unwrap_or(USUAL_LIMIT);
        let (count, mut approvals) = cx.read(|store| {
            let mut approvals = store.pending_approvals(most)?;
            if self.all {
                approvals.extend(store.ended_approvals(most)?);
            }
            Ok((store.count_approvals(!self.all)?, approvals))
        })?;
        let listed = approvals.len();
        approvals.retain(|approval| may_see(cx, approval));
        let count = if approvals.len() < listed {
            approvals.len()
        } else {
            count as usize
        };
        approvals.sort_by(|a, b| (a.created_at, &a.id).cmp(&(b.created_at, &b.id)));
        let details = |approval| approval_details(cx, approval);
        Ok(ApprovalList {
            count,
            approvals: approvals.into_iter().map(details).collect(),
        })
    }
}

impl Handler for GetApproval {
    async fn handle(self, cx: &RequestContext) -> Result<ApprovalDetails> {
        end_overdue(&cx.runtime.storage)?;
        let approval = cx.read(|store| find(store, &self.approval_id))?;
        if !may_see(cx, &approval) {
            return Err(Error::denied(
                "Only a person may read what a run asks. Ask the user.",
            ));
        }
        Ok(approval_details(cx, approval))
    }
}

pub(crate) fn find(store: &Transaction<'_>, id: &str) -> Result<Approval> {
    store.approval(&stored_id(id))?.ok_or_else(|| {
        Error::NotFound(format!(
            "Approval not found: '{}'. Use `tm approvals list` to see what waits.",
            excerpt(id, 100)
        ))
    })
}

/// Stores the caller's decision on what a run has asked. Whether the caller may decide is settled already.
pub(crate) fn decide_for_run(
    cx: &RequestContext,
    store: &Transaction<'_>,
    mut approval: Approval,
    approve: bool,
    reason: &Option<String>,
) -> Result<Approval> {
    let has_expired = approval
        .request
        .of_run()
        .is_some_and(|it| it.expires_at <= store.now);
    if approval.state == ApprovalState::Pending && has_expired {
        approval.state = ApprovalState::Expired;
    }
    if approval.state != ApprovalState::Pending {
        return Err(already_ended(&approval));
    }
    (approval.state, approval.decided_by) = (state_of(approve), Some(cx.caller.name()));
    approval.reason = non_blank(reason).map(|text| cx.secrets().redacted(text));
    store.put_approval(&approval)?;
    Ok(approval)
}

fn state_of(approve: bool) -> ApprovalState {
    if approve {
        ApprovalState::Approved
    } else {
        ApprovalState::Rejected
    }
}

/// Says so if nothing will continue the run that `approval` is of.
fn warning_of_run(
    cx: &RequestContext,
    store: &Transaction<'_>,
    approval: &Approval,
) -> Result<Option<String>> {
    let Some(RunApproval { run_id, .. }) = approval.request.of_run() else {
        return Ok(None);
    };
    if let Some(run) = store.durable_run(run_id)?
        && cx.runtime.is_server()
        && !store.is_under_way(run_id)?
        && !store.is_served(&run.environment)?
    {
        return Ok(Some(format!(
            "No server has the run's environment, so it does not go on yet. To continue it: tm resume {run_id}"
        )));
    }
    let warning = format!("The process of the run has ended. To continue it: tm resume {run_id}");
    Ok((!store.is_going_on(run_id)?).then_some(warning))
}

impl Handler for DecideApproval {
    async fn handle(self, cx: &RequestContext) -> Result<Decision> {
        let id = &self.approval_id;
        let approve = self.approve;
        // This is done before the transaction too, since a refusal undoes all of that.
        end_overdue(&cx.runtime.storage)?;
        cx.change(|store| {
            end_overdue_in(store)?;
            let mut approval = find(store, id)?;
            if approval.request.of_run().is_some() {
                let approval = decide_for_run(cx, store, approval, approve, &self.reason)?;
                return Ok(Ok(Decision {
                    warnings: Vec::from_iter(warning_of_run(cx, store, &approval)?),
                    approval: approval_details(cx, approval),
                }));
            }
            if approval.state != ApprovalState::Pending {
                return Err(already_ended(&approval));
            }
            let decider = cx.caller.name();
            approval.state = state_of(approve);
            if approve && !apply_prompt(cx, store, &mut approval)? {
                approval.state = ApprovalState::Lapsed;
                store.put_approval(&approval)?;
                // The lapse is committed, and then reported.
                return Ok(Err(already_ended(&approval)));
            }
            approval.decided_by = Some(decider.clone());
            store.put_approval(&approval)?;
            if approve {
                approve_covered(store, &approval)?;
            }
            let mut warnings = Vec::new();
            match store.session(&approval.id)? {
                Some(mut session) if !approve => {
                    end_session(store, &mut session, SessionState::Rejected, &decider)?
                }
                Some(session) if !has_host(&session, store.now) => {
                    warnings.push(NO_HOST.to_owned())
                }
                _ => {}
            }
            Ok(Ok(Decision {
                approval: approval_details(cx, approval),
                warnings,
            }))
        })?
    }
}

/// Gives an agent its approved prompt, if `approval` is a proposal. False if the agent's file has
/// changed since, which the store cannot notice by itself.
fn apply_prompt(
    cx: &RequestContext,
    store: &Transaction<'_>,
    approval: &mut Approval,
) -> Result<bool> {
    let key = &approval.agent_id;
    let ApprovalRequest::Prompt {
        current,
        proposed,
        file,
        ..
    } = &mut approval.request
    else {
        return Ok(true);
    };
    let Some(file) = file else {
        let agent = Agents::new(cx, store).changeable(key)?;
        let by = Authorship {
            author: &format!("{}, approved by {}", approval.author, cx.caller.name()),
            reason: approval.reason.as_deref(),
        };
        store.change_agent(&agent, with_prompt(&agent.definition, proposed), by)?;
        return Ok(true);
    };
    let Some(agent) = agent_file::unchanged(cx, key, current)? else {
        return Ok(false);
    };
    if !cx.is_on_revision() {
        agent_file::write(cx, &agent, proposed)?;
        file.is_written = true;
    }
    Ok(true)
}

/// Approves the other requests for the settings that `given` allows: rejecting them would stop nothing.
fn approve_covered(store: &Transaction<'_>, given: &Approval) -> Result<()> {
    for mut other in store.approvals_of(&given.agent_id)? {
        if other.state == ApprovalState::Pending
            && matches!(other.request, ApprovalRequest::Launch(_))
            && other.request.fingerprint() == given.request.fingerprint()
        {
            (other.state, other.decided_by) = (given.state, given.decided_by.clone());
            store.put_approval(&other)?;
        }
    }
    Ok(())
}

fn already_ended(approval: &Approval) -> Error {
    let of_run;
    let (what, change, advice) = match &approval.request {
        ApprovalRequest::Call(asked)
        | ApprovalRequest::Question(asked)
        | ApprovalRequest::Resend(asked) => {
            of_run = format!(
                "`tm inspect {0}` shows what became of its run. If that still waits and no server runs, `tm resume {0}` continues it",
                asked.run_id
            );
            ("request", "its run ended first", of_run.as_str())
        }
        ApprovalRequest::Prompt { .. } => (
            "proposal",
            "the agent's prompt changed first, or the agent was deleted",
            "File a new one with update_agent_system_prompt",
        ),
        ApprovalRequest::Spawn(_) => (
            "request",
            "it was withdrawn, or the agent changed first",
            "Call agents_spawn again",
        ),
        ApprovalRequest::Launch(_) => (
            "request",
            "the agent changed first",
            "Run the agent again to file a new one",
        ),
    };
    let ending = match approval.state {
        ApprovalState::Lapsed => format!("has lapsed: {change}"),
        ApprovalState::Expired => "has expired".to_owned(),
        state => format!("was already {}", plain_text(&json!(state))),
    };
    Error::Refused(format!("The {what} {} {ending}. {advice}.", approval.id))
}
