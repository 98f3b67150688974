//! Proposals for a new prompt, and a person's decision on all that waits for one.

use serde_json::{Value, json};
use toolmill_store::{
    Approval, ApprovalRequest, ApprovalState, Authorship, Definition, SessionState, Transaction,
    stored_id,
};
use toolmill_text::{excerpt, plain_text};

use crate::arguments::Arguments;
use crate::sessions::{end_session, has_host};
use crate::{Error, Operation, Result, Session};

fn with_prompt(definition: &Definition, prompt: &str) -> Definition {
    Definition {
        custom_system_prompt: (!prompt.trim().is_empty()).then(|| prompt.to_owned()),
        ..definition.clone()
    }
}

impl Session {
    pub(crate) fn new_approval(
        &self,
        store: &Transaction<'_>,
        key: &str,
        request: ApprovalRequest,
    ) -> Approval {
        Approval {
            id: ulid::Ulid::generate().to_string(),
            agent_id: key.to_owned(),
            state: ApprovalState::Pending,
            created_at: store.now,
            author: self.caller.name(),
            reason: None,
            decided_by: None,
            request,
        }
    }

    pub(crate) fn approval_expiry(&self, store: &Transaction<'_>) -> jiff::Timestamp {
        store.now + self.workspace.settings().limits.approval_time
    }

    /// An agent may propose its own prompt, since a proposal changes nothing until a person agrees.
    pub(crate) fn update_prompt(&self, args: &Arguments) -> Result<Value> {
        let (key, prompt) = (args.required("agentId"), args.required("systemPrompt"));
        let reason = args.word("reason");
        self.change(|store| {
            let agent = self.stored(store, key)?;
            if agent.kind.is_disposable() {
                self.caller.may_change(key)?;
                let after = self.rewrite(
                    store,
                    &agent,
                    with_prompt(&agent.definition, prompt),
                    reason,
                )?;
                let id = format!("{key}@{}", after.version);
                return Ok(json!({"agentId": key, "versionId": id, "mode": "live"}));
            }
            let request = ApprovalRequest::Prompt {
                current: agent.definition.custom_system_prompt.unwrap_or_default(),
                proposed: prompt.to_owned(),
            };
            let approval = Approval {
                reason: reason.map(str::to_owned),
                ..self.new_approval(store, key, request)
            };
            store.put_approval(&approval)?;
            let id = approval.id;
            let next = format!("Nothing changes until a person runs `tm approvals approve {id}`.");
            Ok(json!({"agentId": key, "versionId": id, "mode": "pending", "note": next}))
        })
    }

    /// Those that wait, or all.
    pub fn approvals(&self, all: bool) -> Result<Value> {
        self.caller.allow(Operation::ListApprovals)?;
        let state = (!all).then_some(ApprovalState::Pending);
        self.settle()?;
        let approvals = self.read(|store| Ok(store.approvals(state)?))?;
        let approvals: Vec<_> = approvals.iter().map(|it| self.shown_approval(it)).collect();
        Ok(json!({"count": approvals.len(), "approvals": approvals}))
    }

    pub fn decide(&self, id: &str, approve: bool) -> Result<Value> {
        self.caller.allow(Operation::DecideApproval)?;
        // Apart as well, since a refusal below undoes the whole of its transaction.
        self.settle()?;
        self.change(|store| {
            self.settle_in(store)?;
            let Some(mut approval) = store.approval(&stored_id(id))? else {
                return Err(Error::NotFound(format!(
                    "Approval not found: '{}'. Use `tm approvals list` to see what waits.",
                    excerpt(id, 100)
                )));
            };
            if approval.state != ApprovalState::Pending {
                return Err(already_ended(&approval));
            }
            let decider = self.caller.name();
            approval.state = if approve { ApprovalState::Approved } else { ApprovalState::Rejected };
            if let (ApprovalRequest::Prompt { proposed, .. }, true) = (&approval.request, approve) {
                let agent = self.changeable(store, &approval.agent_id)?;
                let by = Authorship {
                    author: &format!("{}, approved by {decider}", approval.author),
                    reason: approval.reason.as_deref(),
                };
                store.change_agent(&agent, with_prompt(&agent.definition, proposed), by)?;
            }
            approval.decided_by = Some(decider.clone());
            store.put_approval(&approval)?;
            if approve {
                approve_covered(store, &approval)?;
            }
            let mut warnings = Vec::new();
            match store.session(&approval.id)? {
                Some(mut session) if !approve => end_session(store, &mut session, SessionState::Rejected, &decider)?,
                Some(session) if !has_host(&session, store.now) => warnings.push(
                    "The process that asked for the session has gone. It starts only if `tm serve` runs in the same folder before the request expires.",
                ),
                _ => {}
            }
            Ok(json!({"approval": self.shown_approval(&approval), "warnings": warnings}))
        })
    }
}

/// A request for settings that `given` allows must not wait on, as if rejecting it could stop them.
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
    let (what, change, advice) = match approval.request {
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
