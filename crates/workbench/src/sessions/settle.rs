//! Ends the requests and sessions that can no longer go on. No process has to be running for that:
//! whoever looks at them next does it.

use jiff::{SignedDuration, Timestamp};
use toolmill_store::{
    Approval, ApprovalRequest, ApprovalState, Authorship, SessionState, StoredAgent, StoredSession,
    Transaction,
};
use toolmill_terminal::ScratchDir;

use crate::run::{digest, fingerprint};
use crate::{Result, Session};

/// Many times the interval at which a host says that it is there.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_secs(20);

const TM: &str = "tm";

/// On the host's machine its lock tells, so a host that has only slept is not taken for dead.
pub(crate) fn has_host(session: &StoredSession, now: Timestamp) -> bool {
    session.seen_at.is_some_and(|seen| {
        ScratchDir::has_owner(&session.session_id)
            .unwrap_or_else(|| now.duration_since(seen) < LONGEST_SILENCE)
    })
}

/// It changes with each version, also one that undoes the last.
pub(super) fn agent_digest(agent: &StoredAgent) -> String {
    digest(&(agent.created_at, agent.version))
}

/// A throwaway goes with its session.
pub(crate) fn end_session(
    store: &Transaction<'_>,
    session: &mut StoredSession,
    state: SessionState,
    actor: &str,
) -> Result<()> {
    (session.state, session.ended_at) = (state, Some(store.now));
    // Its screen is pruned by this time.
    session.seen_at = Some(store.now);
    store.put_session(session, actor)?;
    // Another agent may have been given the key since.
    let is_its_own = |it: &StoredAgent| session.is_throwaway && it.created_at == session.created_at;
    if let Some(agent) = store.agent(&session.agent_id)?.filter(is_its_own) {
        let reason = Some("its session ended");
        store.delete_agent(&agent, Authorship { author: TM, reason })?;
    }
    Ok(())
}

#[derive(Default)]
struct Due {
    approvals: Vec<Approval>,
    sessions: Vec<StoredSession>,
}

impl Session {
    pub(crate) fn settle(&self) -> Result<()> {
        let due = self.read(|store| self.due(store))?;
        if due.approvals.is_empty() && due.sessions.is_empty() {
            return Ok(());
        }
        self.change(|store| self.settle_in(store))?;
        (due.sessions.iter()).for_each(|it| ScratchDir::clear(&it.session_id));
        Ok(())
    }

    pub(crate) fn settle_in(&self, store: &Transaction<'_>) -> Result<()> {
        let due = self.due(store)?;
        (due.approvals.iter()).try_for_each(|approval| store.put_approval(approval))?;
        for mut session in due.sessions {
            end_session(store, &mut session, SessionState::Exited, TM)?;
        }
        Ok(())
    }

    fn due(&self, store: &Transaction<'_>) -> Result<Due> {
        let mut due = Due::default();
        for approval in store.approvals(Some(ApprovalState::Pending))? {
            if let Some(state) = self.ending(store, &approval)? {
                let decided_by = Some(TM.to_owned());
                due.approvals.push(Approval {
                    state,
                    decided_by,
                    ..approval
                });
            }
        }
        for session in store.live_sessions()? {
            let reason = match (session.state, store.approval(&session.session_id)?) {
                (SessionState::Pending, Some(approval)) => {
                    let is_approved = approval.state == ApprovalState::Approved;
                    match self.ending(store, &approval)?.unwrap_or(approval.state) {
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
            let reason = Some(reason.to_owned());
            due.sessions.push(StoredSession { reason, ..session });
        }
        Ok(due)
    }

    /// Why a request to start something no longer holds.
    fn ending(
        &self,
        store: &Transaction<'_>,
        approval: &Approval,
    ) -> Result<Option<ApprovalState>> {
        let expires_at = match &approval.request {
            ApprovalRequest::Prompt { .. } => return Ok(None),
            ApprovalRequest::Spawn(request) => request.expires_at,
            ApprovalRequest::Launch(values) => values.expires_at,
        };
        // Only the store is compared: this process may have other files than the host, or none.
        let agent = store.agent(&approval.agent_id)?.map(Into::into);
        let has_changed = match (&approval.request, &agent) {
            (ApprovalRequest::Spawn(request), _) => {
                let stored = agent.as_ref().and_then(crate::profile::Profile::stored);
                request.agent_digest != stored.map(agent_digest)
            }
            (ApprovalRequest::Launch(values), Some(agent)) => {
                fingerprint(agent, &values.provider).as_ref() != Some(&values.fingerprint)
            }
            _ => true,
        };
        Ok(match (has_changed, expires_at <= store.now) {
            (true, _) => Some(ApprovalState::Lapsed),
            (false, is_late) => is_late.then_some(ApprovalState::Expired),
        })
    }
}
