//! A request and its response in a trace. Their JSON is stored, so fields may be added, with defaults, but never changed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolmill_payload::Payload;

use crate::Stage;

/// The `method` of a request that is a call to an MCP server.
pub const MCP_CALL: &str = "tools/call";

/// The note on a write until its response comes.
const OUTCOME_UNKNOWN: &str =
    "outcome unknown: this write has no response, and may have taken effect";

/// A request and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exchange {
    pub stage: Stage,
    /// Whether `ctx.fetch` made it.
    pub from_hook: bool,
    pub request: ShownRequest,
    pub response: Option<ShownResponse>,
    /// A command that repeats the request, with secrets as shell variables.
    pub curl: String,
    /// Redirects, retries and what dry-run decided.
    pub notes: Vec<String>,
    pub duration_ms: f64,
}

impl Exchange {
    /// An exchange whose request is about to leave.
    pub fn new(stage: Stage, from_hook: bool, request: ShownRequest, curl: String) -> Self {
        Self {
            stage,
            from_hook,
            request,
            response: None,
            curl,
            notes: Vec::new(),
            duration_ms: 0.0,
        }
    }

    /// Notes that it is a write, in words that stay if the run stops before the response.
    pub fn mark_as_write(&mut self) {
        self.notes.push(OUTCOME_UNKNOWN.to_owned());
    }
}

/// A request as a trace shows it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShownRequest {
    pub method: String,
    pub url: String,
    pub headers: Map<String, Value>,
    pub body: Value,
}

impl ShownRequest {
    /// The text of its SQL statement with the values that it binds, if it is one.
    pub fn statement(&self) -> Option<(&str, &Value)> {
        let text = self.body["query"].as_str()?;
        ["SQL", "PREPARE"]
            .contains(&self.method.as_str())
            .then(|| (text, &self.body["params"]))
    }

    /// Whether it goes over HTTP. The status of any other only says whether it succeeded.
    pub fn is_http(&self) -> bool {
        ![MCP_CALL, "SQL", "PREPARE", "RUN", "SEARCH"].contains(&self.method.as_str())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShownResponse {
    pub status: u16,
    pub headers: Map<String, Value>,
    pub body: Payload,
    pub stubbed: bool,
}

/// The body that stands in for whatever a dry run holds back.
pub fn dry_run_stub() -> Value {
    serde_json::json!({"dry_run": true})
}
