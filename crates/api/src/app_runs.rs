//! What an application may ask about its own runs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolmill_trace::{Status, Usage};

use crate::values::UserId;

operations! {
    /// Say whether a run of an agent has ended, and give its answer.
    GetAnswer("get_answer", "GET /runs/{debugId}/answer", App) -> RunAnswer {
        debug_id: String,
    }

    /// Continue a waiting run with its end user's decisions or secrets, and wait until it ends or waits again.
    ContinueRun("continue_run", "POST /runs/{debugId}/continue", App) -> RunAnswer {
        debug_id: String,
        /// Who decides. It must be the user that the run is booked to.
        #[schemars(length(max = 200))] user_id: Option<UserId>,
        /// Only on the calls in the run's `userApprovals`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] decisions: Vec<UserDecision>,
        /// The end user's secrets that the run had. They are never stored.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")] user_secrets: BTreeMap<String, String>,
    }

    /// Stop a run that waits, a task's run or one that a request over HTTP started, on whichever replica. Its writes so far stay.
    CancelRun("cancel_run", "POST /runs/{debugId}/cancel", App) -> CancelledRun {
        debug_id: String,
    }
}

records! {
    /// A run without its trace.
    struct RunAnswer {
        debug_id: String,
        agent_key: String,
        user_id: Option<String>,
        run_status: Status,
        answer: Option<String>,
        /// The answer as JSON, if the agent has an `output_schema`.
        #[serde(skip_serializing_if = "Option::is_none")] output: Option<Value>,
        #[serde(skip_serializing_if = "Option::is_none")] error: Option<String>,
        /// Whether it failed after a write that may have taken effect.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")] has_written: bool,
        usage: Usage,
        /// With the status `waiting`, the ids of the approvals that it waits for.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] approvals: Vec<String>,
        /// With the status `waiting`, the names of the user's secrets that it waits for.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] missing_secrets: Vec<String>,
        /// Those of `approvals` that the run's end user may decide on.
        #[serde(default, skip_serializing_if = "Vec::is_empty")] user_approvals: Vec<UserApproval>,
    }

    /// A call of a tool that says `approver: user`.
    struct UserApproval {
        approval_id: String,
        tool: Option<String>,
        args: Option<Value>,
    }

    struct UserDecision {
        approval_id: String,
        approve: bool,
        /// The model is told the reason for a rejection.
        #[schemars(length(max = 2000))] reason: Option<String>,
    }

    struct CancelledRun {
        debug_id: String,
        /// False if it had ended already.
        was_running: bool,
    }
}

/// An event of a run's stream. Only an admin is given the optional fields, and notices.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "type",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
pub enum RunEvent {
    Start {
        debug_id: String,
    },
    Text {
        text: String,
    },
    ToolCall {
        /// A number that its result has too.
        call: u32,
        tool: String,
        /// The start of its arguments' JSON.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        args: Option<String>,
    },
    ToolResult {
        call: u32,
        tool: String,
        status: Status,
        duration_ms: u64,
        /// The start of its result, or of its error.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        result: Option<String>,
    },
    Notice {
        text: String,
    },
}

impl RunEvent {
    /// Its `type`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Start { .. } => "start",
            Self::Text { .. } => "text",
            Self::ToolCall { .. } => "tool_call",
            Self::ToolResult { .. } => "tool_result",
            Self::Notice { .. } => "notice",
        }
    }
}
