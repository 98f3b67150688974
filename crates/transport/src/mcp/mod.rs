//! A client of other MCP servers, for their tools, resources and prompts.
//!
//! It is not the SDK's, which has an HTTP client of its own, reads lines of any length, drops what
//! a server prints by mistake, and waits ten seconds for an old server that ignores discovery.

mod authorizer;
mod connection;
mod handshake;
mod headers;
mod message;
mod pool;
mod process;
mod remote;
mod server;
mod stdio;
mod tail;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use url::Url;

pub use authorizer::{Authorizer, Header, HeaderFuture, SharedAuthorizer};
pub(crate) use pool::Pool;
pub use pool::{CallOutcome, Client, is_read_only};

/// The field of a listed tool that names the method to send in the place of `tools/call`.
pub const METHOD_KEY: &str = "toolmill/method";

/// What a running server has.
#[derive(Clone)]
pub struct Listing {
    pub tools: Arc<Vec<Value>>,
    pub capabilities: Value,
}

/// The newest revision of the protocol, which has no handshake and no sessions.
const STATELESS_VERSION: &str = "2026-07-28";

/// An entry of tm.yaml with its placeholders filled in. Equal ones share a server.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ServerConfig {
    pub name: String,
    /// The end user, if the entry depends on who that is.
    pub user: Option<String>,
    pub access: Endpoint,
    pub timeout: Duration,
    pub start_timeout: Duration,
    pub idle_timeout: Duration,
    /// The most processes for all users of the entry together.
    pub max_processes: usize,
    /// The largest message that is read.
    pub max_bytes: u64,
}

/// Where a server is: a program on stdio, or a URL.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Endpoint {
    Program(Program),
    Remote {
        url: Url,
        headers: Vec<Header>,
        authorizer: Option<SharedAuthorizer>,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Program {
    pub command: String,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub folder: PathBuf,
}

/// Why a request has no result. Each text continues "The MCP server `name` ".
#[derive(Debug)]
enum McpError {
    /// It answered with an error.
    Refused(String),
    /// It has exited, or has forgotten the session.
    Ended(String),
    /// It could not be reached or understood, and may yet be there.
    Failed(String),
    /// It refused the credentials, or there were none to be had. So it has done nothing.
    Unauthorized(String),
    Silent(Duration),
}

impl McpError {
    fn of_error(error: &Value) -> Self {
        let message = error["message"].as_str().unwrap_or("no message");
        let code = &error["code"];
        Self::Refused(format!("answered with the error {code}: {message}."))
    }

    /// Returns the error's text. `setting` names the time limit that applied.
    fn text(self, setting: &str) -> String {
        match self {
            Self::Refused(text)
            | Self::Ended(text)
            | Self::Failed(text)
            | Self::Unauthorized(text) => text,
            Self::Silent(limit) => format!(
                "did not answer within {limit:?}. Check it, or raise its `{setting}` in tm.yaml."
            ),
        }
    }
}

fn result_of(mut response: Value) -> Result<Value, McpError> {
    if let Some(reason) = response[message::UNREADABLE].as_str() {
        return Err(McpError::Failed(format!(
            "sent an answer that cannot be read as JSON: {reason}. Report that to its makers."
        )));
    }
    match response["result"].take() {
        result if result.is_object() => Ok(result),
        _ if response["error"].is_object() => Err(McpError::of_error(&response["error"])),
        _ => Err(McpError::Failed(
            "answered with neither a result nor an error. Report that to its makers.".to_owned(),
        )),
    }
}

/// Deals with a message that a server sent unasked, and gives the answer if one is due.
fn handle_unsolicited(message: &Value, changes: &server::ChangeCounter) -> Option<Value> {
    if message["method"] == "notifications/tools/list_changed" {
        changes.note();
    }
    let id = message.get("id")?;
    Some(match message["method"].as_str()? {
        "ping" => json!({"jsonrpc": "2.0", "id": id, "result": {}}),
        _ => {
            let error = json!({"code": -32601, "message": "Toolmill only calls tools."});
            json!({"jsonrpc": "2.0", "id": id, "error": error})
        }
    })
}
