//! Requests that wait for a person's decision.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolmill_store::{ApprovalState, FileChange, ShownCommand};

use crate::testing::Comparison;

operations! {
    /// List the requests that wait for a person's decision.
    ListApprovals("list_approvals", "GET /approvals", Admin) -> ApprovalList {
        /// Also those that were decided or have lapsed.
        #[serde(default)] all: bool,
    }

    /// Approve or reject a pending request.
    DecideApproval("decide_approval", "POST /approvals/{approvalId}/decision", Person) -> Decision {
        approval_id: String,
        approve: bool,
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
}

records! {
    struct ApprovalList {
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
        reason: Option<String>,
        decided_by: Option<String>,
        #[serde(flatten)] subject: ApprovalSubject,
        title: String,
        facts: Vec<Fact>,
    }

    struct Fact {
        label: String,
        value: String,
    }
}

impl ApprovalDetails {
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
