//! What waits for a person's decision.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::columns::{Json, Row, Word, params};
use crate::{Result, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalState {
    Pending,
    Approved,
    Rejected,
    /// What it was about changed first.
    Lapsed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum ApprovalRequest {
    /// A new system prompt.
    Prompt { current: String, proposed: String },
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    pub id: String,
    pub agent_id: String,
    pub state: ApprovalState,
    pub created_at: Timestamp,
    pub author: String,
    pub reason: Option<String>,
    pub decided_by: Option<String>,
    #[serde(flatten)]
    pub request: ApprovalRequest,
}

fn read_approval(row: &Row<'_>) -> Result<Approval> {
    Ok(Approval {
        id: row.get("id")?,
        agent_id: row.get("agent")?,
        state: row.get::<Word<_>>("state")?.0,
        created_at: row.get("created_at")?,
        author: row.get("author")?,
        reason: row.get("reason")?,
        decided_by: row.get("decided_by")?,
        request: row.get::<Json<_>>("request")?.0,
    })
}

impl Transaction<'_> {
    pub fn put_approval(&self, approval: &Approval) -> Result<()> {
        self.put(
            "INSERT INTO approvals VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT (id) DO UPDATE
             SET agent = ?2, state = ?3, created_at = ?4, author = ?5, reason = ?6,
                 decided_by = ?7, request = ?8",
            params![
                approval.id,
                approval.agent_id,
                Word(approval.state),
                approval.created_at,
                approval.author,
                approval.reason,
                approval.decided_by,
                Json(&approval.request),
            ],
        )?;
        let actor = approval.decided_by.as_ref().unwrap_or(&approval.author);
        self.announce_approval(&approval.id, &approval.agent_id, approval.state, actor)
    }

    pub fn approval(&self, id: &str) -> Result<Option<Approval>> {
        let sql = "SELECT * FROM approvals WHERE id = ?1";
        Ok(self.rows(sql, params![id], read_approval)?.pop())
    }

    /// The oldest first.
    pub fn approvals(&self, state: Option<ApprovalState>) -> Result<Vec<Approval>> {
        let sql = "SELECT * FROM approvals WHERE ?1 IS NULL OR state = ?1
                   ORDER BY created_at, id";
        self.rows(sql, params![state.map(Word)], read_approval)
    }

    pub(crate) fn lapse_approvals(&self, agent: &str, actor: &str) -> Result<()> {
        let sql = "UPDATE approvals SET state = 'lapsed' WHERE agent = ?1 AND state = 'pending'
                   RETURNING id";
        let mut lapsed: Vec<String> = self.rows(sql, params![agent], |row| row.get("id"))?;
        lapsed.sort();
        (lapsed.iter())
            .try_for_each(|id| self.announce_approval(id, agent, ApprovalState::Lapsed, actor))
    }

    fn announce_approval(
        &self,
        id: &str,
        agent: &str,
        state: ApprovalState,
        actor: &str,
    ) -> Result<()> {
        let details = json!({"action": state, "approvalId": id, "agentKey": agent});
        self.add_event("approval", actor, &details)
    }
}
