//! Proposals for a new prompt, and a person's decision on them.

use serde_json::{Value, json};
use toolmill_store::{Approval, ApprovalRequest, ApprovalState, Authorship, Definition};
use toolmill_trace::{excerpt, plain_text};

use crate::arguments::Arguments;
use crate::{Error, Operation, Result, Session};

fn with_prompt(definition: &Definition, prompt: &str) -> Definition {
    Definition {
        custom_system_prompt: (!prompt.trim().is_empty()).then(|| prompt.to_owned()),
        ..definition.clone()
    }
}

impl Session {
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
            let id = ulid::Ulid::generate().to_string();
            store.put_approval(&Approval {
                id: id.clone(),
                agent_id: key.to_owned(),
                state: ApprovalState::Pending,
                created_at: store.now,
                author: self.caller.name(),
                reason: reason.map(str::to_owned),
                decided_by: None,
                request: ApprovalRequest::Prompt {
                    current: agent.definition.custom_system_prompt.unwrap_or_default(),
                    proposed: prompt.to_owned(),
                },
            })?;
            let next = format!("Nothing changes until a person runs `tm approvals approve {id}`.");
            Ok(json!({"agentId": key, "versionId": id, "mode": "pending", "note": next}))
        })
    }

    /// Those that wait, or all.
    pub fn approvals(&self, all: bool) -> Result<Value> {
        self.caller.allow(Operation::ListApprovals)?;
        let state = (!all).then_some(ApprovalState::Pending);
        let approvals = self.read(|store| Ok(store.approvals(state)?))?;
        Ok(json!({"count": approvals.len(), "approvals": approvals}))
    }

    pub fn decide(&self, id: &str, approve: bool) -> Result<Value> {
        self.caller.allow(Operation::DecideApproval)?;
        self.change(|store| {
            let Some(mut approval) = store.approval(&id.trim().to_uppercase())? else {
                return Err(Error::NotFound(format!(
                    "Approval not found: '{}'. Use `tm approvals list` to see what waits.",
                    excerpt(id, 100)
                )));
            };
            if approval.state != ApprovalState::Pending {
                return Err(already_ended(&approval));
            }
            let decider = self.caller.name();
            approval.state = ApprovalState::Rejected;
            if approve {
                let ApprovalRequest::Prompt { proposed, .. } = &approval.request;
                let agent = self.changeable(store, &approval.agent_id)?;
                let by = Authorship {
                    author: &format!("{}, approved by {decider}", approval.author),
                    reason: approval.reason.as_deref(),
                };
                store.change_agent(&agent, with_prompt(&agent.definition, proposed), by)?;
                approval.state = ApprovalState::Approved;
            }
            approval.decided_by = Some(decider);
            store.put_approval(&approval)?;
            Ok(json!({"approval": approval}))
        })
    }
}

fn already_ended(approval: &Approval) -> Error {
    let ending = match approval.state {
        ApprovalState::Lapsed => {
            "has lapsed: the agent's prompt changed first, or the agent was deleted".to_owned()
        }
        state => format!("was already {}", plain_text(&json!(state))),
    };
    Error::Refused(format!(
        "The proposal {} {ending}. File a new one with update_agent_system_prompt.",
        approval.id
    ))
}
