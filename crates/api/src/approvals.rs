//! Requests that wait for a person's decision.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolmill_store::{ApprovalState, FileChange, ShownCommand};

use crate::testing::Comparison;

operations! {
    /// List the requests that wait for a person's decision.
    ListApprovals("list_approvals", "GET /approvals", Admin) -> ApprovalList {
        /// Also those that were decided or have lapsed.
        #[serde(default)] all: bool,
        /// How many of the oldest that are pending, and of the newest others. Default: 500.
        #[schemars(range(max = 10000))] limit: Option<u32>,
    }

    /// Read one request.
    GetApproval("get_approval", "GET /approvals/{approvalId}", Admin) -> ApprovalDetails {
        approval_id: String,
    }

    /// Approve or reject a pending request. A server then continues the run that waits for it.
    DecideApproval("decide_approval", "POST /approvals/{approvalId}/decision", Person) -> Decision {
        approval_id: String,
        approve: bool,
        /// For a request of a run. The model is told the reason for a rejection.
        #[schemars(length(max = 2000))] reason: Option<String>,
    }
}

/// What an approval would allow.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "kind",
    rename_all = "lowercase",
    rename_all_fields = "camelCase"
)]
pub enum ApprovalSubject {
    /// A new system prompt.
    Prompt {
        current: String,
        proposed: String,
        /// Present if a file defines the agent.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        file: Option<FileChange>,
        /// The agent as it is, and then with this prompt. Only the cases that went differently are listed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        comparison: Option<Box<Comparison>>,
    },
    /// A session, which has the approval's id.
    Spawn {
        launch: Option<ShownCommand>,
        prompt: Option<String>,
        persona: String,
        user_id: Option<String>,
        #[schemars(with = "String")]
        expires_at: Timestamp,
    },
    /// An agent's settings for its CLI, for runs that have no session.
    Launch {
        provider: String,
        cli_options: Vec<String>,
        variables: BTreeMap<String, String>,
        account: Option<String>,
        #[schemars(with = "String")]
        expires_at: Timestamp,
    },
    /// A call of a tool.
    Call(OfRun),
    /// A question that a hook asks.
    Question(OfRun),
    /// Another try of a write whose outcome is unknown.
    Resend(OfRun),
}

records! {
    /// The run that waits for a request.
    struct OfRun {
        debug_id: String,
        user_id: Option<String>,
        #[schemars(with = "String")] expires_at: Timestamp,
    }

    struct ApprovalList {
        /// How many there are, also past the limit.
        count: usize,
        approvals: Vec<ApprovalDetails>,
    }

    struct Decision {
        approval: ApprovalDetails,
        warnings: Vec<String>,
    }

    /// A request, with the words that a person decides it by. Every front end shows the same.
    struct ApprovalDetails {
        id: String,
        agent_id: String,
        state: ApprovalState,
        #[schemars(with = "String")] created_at: Timestamp,
        author: String,
        /// The author's reason for a proposal, or the reason for the decision on a run's request.
        reason: Option<String>,
        decided_by: Option<String>,
        #[serde(flatten)] subject: ApprovalSubject,
        // These are not flattened, since serde would then refuse integers beyond 64 bits.
        #[serde(skip_serializing_if = "Option::is_none")] tool: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")] args: Option<Value>,
        /// What is sent if it is approved, before its credentials and its signature are added.
        #[serde(skip_serializing_if = "Option::is_none")] request: Option<Value>,
        #[serde(skip_serializing_if = "Option::is_none")] question: Option<String>,
        title: String,
        facts: Vec<Fact>,
    }

    struct Fact {
        label: String,
        value: String,
    }
}

impl ApprovalDetails {
    /// The run that asked, if one did.
    pub fn run(&self) -> Option<&OfRun> {
        use ApprovalSubject::{Call, Question, Resend};
        match &self.subject {
            Call(run) | Question(run) | Resend(run) => Some(run),
            _ => None,
        }
    }

    /// The patch of an approved proposal whose file a person has yet to change.
    pub fn patch_to_apply(&self) -> Option<&str> {
        match &self.subject {
            ApprovalSubject::Prompt {
                file: Some(file), ..
            } if self.state == ApprovalState::Approved && !file.is_written => Some(&file.patch),
            _ => None,
        }
    }
}
