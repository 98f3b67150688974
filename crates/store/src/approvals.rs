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
    /// A call of a tool.
    Call(Box<RunApproval>),
    /// A hook's `ctx.approve`.
    Question(Box<RunApproval>),
    /// Another try of a write whose outcome is unknown.
    Resend(Box<RunApproval>),
}

impl ApprovalRequest {
    /// Returns the fingerprint of the CLI settings that approving it allows.
    pub fn fingerprint(&self) -> Option<&String> {
        match self {
            Self::Prompt { .. } | Self::Call(_) | Self::Question(_) | Self::Resend(_) => None,
            Self::Spawn(request) => request.fingerprint.as_ref(),
            Self::Launch(values) => Some(&values.fingerprint),
        }
    }

    /// What a run has asked, if one waits for this.
    pub fn of_run(&self) -> Option<&RunApproval> {
        match self {
            Self::Call(asked) | Self::Question(asked) | Self::Resend(asked) => Some(asked),
            Self::Prompt { .. } | Self::Spawn(_) | Self::Launch(_) => None,
        }
    }
}

/// What a run asks of a person. All of it is redacted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunApproval {
    /// The id of the root run.
    pub run_id: String,
    pub user_id: Option<String>,
    pub environment: Option<String>,
    pub expires_at: Timestamp,
    pub tool: Option<String>,
    pub args: Option<Value>,
    /// What is sent once it is approved.
    pub request: Option<Value>,
    pub question: Option<String>,
    /// Whether the tool's hooks may send more than `request`.
    pub sends_more: bool,
    /// Whether an application may pass on the decision of the run's user.
    pub is_for_user: bool,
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
    /// The key of the agent that it is about, or the name of the run that waits for it.
    pub agent_id: String,
    pub state: ApprovalState,
    pub created_at: Timestamp,
    pub author: String,
    /// The author's reason for a proposal, or the reason for a decision that a run waits for.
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
    /// Adds or changes an approval. A decision makes the run that waits for it due.
    pub fn put_approval(&self, approval: &Approval) -> Result<()> {
        let of_run = approval.request.of_run();
        if let Some(asked) = of_run.filter(|_| approval.state != ApprovalState::Pending) {
            self.make_due(&asked.run_id)?;
        }
        self.put(
            "INSERT INTO approvals VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
             ON CONFLICT (id) DO UPDATE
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
                of_run.map(|asked| &asked.run_id),
                of_run.map(|asked| asked.expires_at),
            ],
        )?;
        let actor = approval.decided_by.as_ref().unwrap_or(&approval.author);
        self.announce_approval(&approval.id, &approval.agent_id, approval.state, actor)
    }

    pub fn approval(&self, id: &str) -> Result<Option<Approval>> {
        let sql = "SELECT * FROM approvals WHERE id = ?1";
        self.row(sql, params![id], read_approval)
    }

    /// Lists up to `most` approvals that are pending, the oldest first.
    pub fn pending_approvals(&self, most: u32) -> Result<Vec<Approval>> {
        let sql =
            "SELECT * FROM approvals WHERE state = 'pending' ORDER BY created_at, id LIMIT ?1";
        self.rows(sql, params![most], read_approval)
    }

    /// Lists up to `most` approvals that are no longer pending, the newest first.
    pub fn ended_approvals(&self, most: u32) -> Result<Vec<Approval>> {
        let sql = "SELECT * FROM approvals WHERE state <> 'pending' ORDER BY id DESC LIMIT ?1";
        self.rows(sql, params![most], read_approval)
    }

    pub fn count_approvals(&self, only_pending: bool) -> Result<u32> {
        let pending = "SELECT count(*) FROM approvals WHERE state = 'pending'";
        self.scalar(
            if only_pending {
                pending
            } else {
                "SELECT count(*) FROM approvals"
            },
            &[],
        )
    }

    /// The pending approvals that may have ended by themselves. Of those that runs wait for, which may be
    /// very many, it has only a batch that has expired.
    pub fn approvals_to_review(&self) -> Result<Vec<Approval>> {
        let sql = "SELECT * FROM approvals WHERE state = 'pending' AND expires_at IS NULL
                   UNION ALL SELECT * FROM (
                       SELECT * FROM approvals WHERE state = 'pending' AND expires_at <= ?1 LIMIT 500
                   ) AS expired";
        let mut approvals = self.rows(sql, params![self.now], read_approval)?;
        approvals.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(approvals)
    }

    /// The approvals about the agent itself, without those that its runs wait for.
    pub fn approvals_of(&self, agent: &str) -> Result<Vec<Approval>> {
        let sql =
            "SELECT * FROM approvals WHERE agent = ?1 AND run_id IS NULL ORDER BY created_at, id";
        self.rows(sql, params![agent], read_approval)
    }

    pub fn pending_approvals_of_run(&self, run_id: &str) -> Result<Vec<String>> {
        let sql = "SELECT id, state FROM approvals WHERE run_id = ?1";
        let all = self.rows(sql, params![run_id], |row| {
            let is_pending = row.variant::<ApprovalState>("state")? == ApprovalState::Pending;
            Ok(is_pending.then_some(row.get("id")?))
        })?;
        Ok(all.into_iter().flatten().collect())
    }

    pub(crate) fn lapse_approvals(&self, agent: &str, actor: &str) -> Result<()> {
        let of_agent = self.approvals_of(agent)?.into_iter();
        let pending = of_agent.filter(|it| it.state == ApprovalState::Pending);
        self.lapse(pending.map(|it| it.id).collect(), actor)
    }

    pub(crate) fn lapse_approvals_of_run(&self, run_id: &str) -> Result<()> {
        self.lapse(self.pending_approvals_of_run(run_id)?, "tm")
    }

    fn lapse(&self, mut ids: Vec<String>, actor: &str) -> Result<()> {
        let sql = "UPDATE approvals SET state = 'lapsed' WHERE id = ?1 AND state = 'pending' RETURNING agent";
        ids.sort();
        for id in &ids {
            if let Some(agent) = self.row(sql, params![id], |row| row.get::<String>("agent"))? {
                self.announce_approval(id, &agent, ApprovalState::Lapsed, actor)?;
            }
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
