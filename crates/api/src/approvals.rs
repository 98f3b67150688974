//! Requests that wait for a person's decision.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolmill_store::{ApprovalState, ShownCommand};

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
    Prompt { current: String, proposed: String },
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
