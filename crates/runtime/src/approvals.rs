//! Ends the requests and sessions that can no longer go on. No process has to be running for that:
//! whoever looks at them next does it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use toolmill_api::Result;
use toolmill_store::{
    Approval, ApprovalRequest, ApprovalState, Authorship, SessionState, StoredAgent, StoredSession,
    Transaction,
};
use toolmill_terminal::ScratchDir;

use crate::storage::Storage;

fn digest(value: &impl Serialize) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(json!(value).to_string()))
}

/// A digest of what a person approves: this very agent, its provider and its values.
pub fn fingerprint(agent: &StoredAgent, provider: &str) -> String {
    let definition = &agent.definition;
    let values = (
        &definition.cli_options,
        &definition.env_vars,
        &definition.account_profile_id,
    );
    digest(&(&agent.key, agent.created_at, provider, values))
}

/// The silence after which a host counts as dead: many times its heartbeat.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_secs(20);

const TM: &str = "tm";

/// Whether a process still hosts the session. On the host's machine its lock tells, so a host that
/// has only slept is not taken for dead.
pub fn has_host(session: &StoredSession, now: Timestamp) -> bool {
    session.seen_at.is_some_and(|seen| {
        ScratchDir::has_owner(&session.session_id)
            .unwrap_or_else(|| now.duration_since(seen) < LONGEST_SILENCE)
    })
}

/// A digest that changes with each version of the agent, also one that undoes the last.
pub fn agent_digest(agent: &StoredAgent) -> String {
    digest(&(agent.created_at, agent.version))
}

/// Ends a session, and deletes its agent if that is a throwaway.
pub fn end_session(
    store: &Transaction<'_>,
    session: &mut StoredSession,
    state: SessionState,
    actor: &str,
) -> Result<()> {
    session.state = state;
    session.ended_at = Some(store.now);
    // Its screen is pruned by this time.
    session.seen_at = Some(store.now);
    store.put_session(session, actor)?;
    // Another agent may have been given the key since.
    let is_its_own =
        |agent: &StoredAgent| session.is_throwaway && agent.created_at == session.created_at;
    if let Some(agent) = store.agent(&session.agent_id)?.filter(is_its_own) {
        let reason = Some("its session ended");
        store.delete_agent(&agent, Authorship { author: TM, reason })?;
    }
    Ok(())
}

#[derive(Default)]
struct Overdue {
    approvals: Vec<Approval>,
    sessions: Vec<StoredSession>,
}

/// The agents that are `running`, or `waiting` for a session to be approved. The others are idle.
pub fn agent_states(store: &Transaction<'_>) -> Result<BTreeMap<String, &'static str>> {
    let mut states = BTreeMap::new();
    for session in store.live_sessions()? {
        if session.state == SessionState::Pending {
            states.entry(session.agent_id).or_insert("waiting");
        } else if has_host(&session, store.now) {
            states.insert(session.agent_id, "running");
        }
    }
    states.extend(store.busy_agents()?.into_iter().map(|key| (key, "running")));
    Ok(states)
}

/// Ends the requests and sessions that can no longer go on.
pub fn end_overdue(storage: &Storage) -> Result<()> {
    let due = storage.read(overdue)?;
    if due.approvals.is_empty() && due.sessions.is_empty() {
        return Ok(());
    }
    storage.change(end_overdue_in)?;
    for session in &due.sessions {
        ScratchDir::clear(&session.session_id);
    }
    Ok(())
}

/// Does the work of [`end_overdue`] within a transaction.
pub fn end_overdue_in(store: &Transaction<'_>) -> Result<()> {
    let due = overdue(store)?;
    for approval in &due.approvals {
        store.put_approval(approval)?;
    }
    for mut session in due.sessions {
        end_session(store, &mut session, SessionState::Exited, TM)?;
    }
    Ok(())
}

fn overdue(store: &Transaction<'_>) -> Result<Overdue> {
    let mut due = Overdue::default();
    for mut approval in store.approvals_to_review()? {
        if let Some(state) = ending(store, &approval)? {
            approval.state = state;
            approval.decided_by = Some(TM.to_owned());
            due.approvals.push(approval);
        }
    }
    for session in store.live_sessions()? {
        let reason = match (session.state, store.approval(&session.session_id)?) {
            (SessionState::Pending, Some(approval)) => {
                let is_approved = approval.state == ApprovalState::Approved;
                match ending(store, &approval)?.unwrap_or(approval.state) {
                    ApprovalState::Expired if is_approved => {
                        "It was approved, and no process was there to host it."
                    }
                    ApprovalState::Expired => "The request expired before a person decided.",
                    ApprovalState::Lapsed => {
                        "The agent changed before the session started, so the request lapsed."
                    }
                    _ => continue,
                }
            }
            _ if has_host(&session, store.now) => continue,
            _ => "The process that hosted it died.",
        };
        // A pending session's reason says what kept it from starting.
        let reason = Some(match &session.reason {
            Some(obstacle) => format!("{reason} {obstacle}"),
            None => reason.to_owned(),
        });
        due.sessions.push(StoredSession { reason, ..session });
    }
    Ok(due)
}

/// Why a request no longer holds.
fn ending(store: &Transaction<'_>, approval: &Approval) -> Result<Option<ApprovalState>> {
    // Only the store is compared: this process may have other files than the host, or none.
    let agent = || store.agent(&approval.agent_id);
    let (expires_at, has_changed) = match &approval.request {
        ApprovalRequest::Prompt { .. } => return Ok(None),
        ApprovalRequest::Call(asked)
        | ApprovalRequest::Question(asked)
        | ApprovalRequest::Resend(asked) => (asked.expires_at, false),
        ApprovalRequest::Spawn(request) => {
            let present = agent()?.as_ref().map(agent_digest);
            (request.expires_at, present != request.agent_digest)
        }
        ApprovalRequest::Launch(values) => {
            let is_other =
                |agent: StoredAgent| fingerprint(&agent, &values.provider) != values.fingerprint;
            (values.expires_at, agent()?.is_none_or(is_other))
        }
    };
    if has_changed {
        return Ok(Some(ApprovalState::Lapsed));
    }
    Ok((expires_at <= store.now).then_some(ApprovalState::Expired))
}
