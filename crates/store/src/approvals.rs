//! Requests that a person must approve or reject.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::columns::{Json, Row, VariantName, params};
use crate::{Result, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalState {
    Pending,
    Approved,
    Rejected,
    /// What it was about changed first.
    Lapsed,
    /// Nobody decided in time.
    Expired,
}

/// What a person is asked to approve.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum ApprovalRequest {
    /// A new system prompt.
    Prompt {
        current: String,
        proposed: String,
        /// Present if a file defines the agent.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        file: Option<FileChange>,
        /// The latest comparison of the agent with this prompt and without it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        comparison: Option<Value>,
    },
    /// A session, which has the approval's id.
    Spawn(Box<SpawnRequest>),
    /// An agent's settings for its CLI, for runs that have no session.
    Launch(Box<LaunchValues>),
}

impl ApprovalRequest {
    /// Returns the fingerprint of the CLI settings that approving it allows.
    pub fn fingerprint(&self) -> Option<&String> {
        match self {
            Self::Prompt { .. } => None,
            Self::Spawn(request) => request.fingerprint.as_ref(),
            Self::Launch(values) => Some(&values.fingerprint),
        }
    }
}

/// What a proposal would do to an agent's file.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileChange {
    /// From the workspace's root.
    pub path: String,
    /// A unified diff, for `git apply` or `patch -p1` in that folder.
    pub patch: String,
    /// Whether approving wrote the file. A server cannot.
    pub is_written: bool,
}

/// A request to start a session.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpawnRequest {
    /// The command that it would start, or `None` for tm's own chat.
    pub launch: Option<ShownCommand>,
    pub prompt: Option<String>,
    pub persona: String,
    pub user_id: Option<String>,
    /// Whose rights the session has.
    pub caller: serde_json::Value,
    /// A digest of the stored agent as it was, or `None` for a code agent.
    pub agent_digest: Option<String>,
    pub fingerprint: Option<String>,
    pub expires_at: Timestamp,
}

/// A command, without the workspace's secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShownCommand {
    pub command: Vec<String>,
    /// Those that are added to the host's own.
    pub variables: BTreeMap<String, String>,
    pub folder: String,
    /// The folder that holds `files`.
    pub scratch: String,
    pub files: BTreeMap<String, String>,
}

/// An agent's settings for its coding CLI, as they are put to a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LaunchValues {
    pub provider: String,
    pub cli_options: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub account: Option<String>,
    pub fingerprint: String,
    pub expires_at: Timestamp,
}

/// A request for approval, with what became of it.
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
        state: row.variant("state")?,
        created_at: row.get("created_at")?,
        author: row.get("author")?,
        reason: row.get("reason")?,
        decided_by: row.get("decided_by")?,
        request: row.json("request")?,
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
                VariantName(approval.state),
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
        self.row(sql, params![id], read_approval)
    }

    /// Lists the approvals in `state`, or all of them, the oldest first.
    pub fn approvals(&self, state: Option<ApprovalState>) -> Result<Vec<Approval>> {
        let sql = "SELECT * FROM approvals WHERE ?1 IS NULL OR state = ?1
                   ORDER BY created_at, id";
        self.rows(sql, params![state.map(VariantName)], read_approval)
    }

    pub fn approvals_of(&self, agent: &str) -> Result<Vec<Approval>> {
        let sql = "SELECT * FROM approvals WHERE agent = ?1 ORDER BY created_at, id";
        self.rows(sql, params![agent], read_approval)
    }

    pub(crate) fn lapse_approvals(&self, agent: &str, actor: &str) -> Result<()> {
        let sql = "UPDATE approvals SET state = 'lapsed' WHERE agent = ?1 AND state = 'pending'
                   RETURNING id";
        let mut lapsed: Vec<String> = self.rows(sql, params![agent], |row| row.get("id"))?;
        lapsed.sort();
        for id in &lapsed {
            self.announce_approval(id, agent, ApprovalState::Lapsed, actor)?;
        }
        Ok(())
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
