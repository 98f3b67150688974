//! What waits for a person's decision.

use jiff::Timestamp;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use crate::columns::{Json, Time, Word};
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

fn read_approval(row: &Row<'_>) -> rusqlite::Result<Approval> {
    Ok(Approval {
        id: row.get("id")?,
        agent_id: row.get("agent")?,
        state: row.get::<_, Word<_>>("state")?.0,
        created_at: row.get::<_, Time>("created_at")?.0,
        author: row.get("author")?,
        reason: row.get("reason")?,
        decided_by: row.get("decided_by")?,
        request: row.get::<_, Json<_>>("request")?.0,
    })
}

impl Transaction<'_> {
    pub fn put_approval(&self, approval: &Approval) -> Result<()> {
        self.execute(
            "REPLACE INTO approvals VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                approval.id,
                approval.agent_id,
                Word(approval.state),
                Time(approval.created_at),
                approval.author,
                approval.reason,
                approval.decided_by,
                Json(&approval.request),
            ],
        )?;
        Ok(())
    }

    pub fn approval(&self, id: &str) -> Result<Option<Approval>> {
        let sql = "SELECT * FROM approvals WHERE id = ?";
        Ok(self.rows(sql, [id], read_approval)?.pop())
    }

    /// The oldest first.
    pub fn approvals(&self, state: Option<ApprovalState>) -> Result<Vec<Approval>> {
        let sql = "SELECT * FROM approvals WHERE ?1 IS NULL OR state = ?1 ORDER BY created_at";
        self.rows(sql, [state.map(Word)], read_approval)
    }

    pub(crate) fn lapse_approvals(&self, agent: &str) -> Result<()> {
        let sql = "UPDATE approvals SET state = 'lapsed' WHERE agent = ? AND state = 'pending'";
        self.execute(sql, [agent])?;
        Ok(())
    }
}
