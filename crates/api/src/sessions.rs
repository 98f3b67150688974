//! Live sessions of agents.

use schemars::Schema;
use serde_json::Value;
use toolmill_store::{AgentKind, StoredSession};

use crate::agents::{AgentPatch, Dropped};
use crate::endpoint::rest_only;

operations! {
    /// Ask for a live session of an agent, or of a throwaway that goes when the session ends. Nothing
    /// starts until a person approves, so tell the user. Returns a sessionId.
    #[schemars(transform = without_patch_descriptions)]
    AgentsSpawn("agents_spawn", "POST /sessions", Admin, Change) -> RequestedSession {
        /// The agent to open. For a throwaway, give fields of agents_save instead.
        agent_id: Option<String>,
        /// The first message.
        #[schemars(length(max = 100000))] prompt: Option<String>,
        /// Of a throwaway. Default: quick.
        #[schemars(with = "Option<String>", extend("enum" = ["quick", "backlog", "team", "qa"]))]
        kind: Option<AgentKind>,
        #[serde(flatten)] fields: AgentPatch,
    }

    /// List the sessions that are pending or running.
    ListSessions("list_sessions", "GET /sessions", Viewer, Read) -> SessionList {
        /// Also those that have ended.
        #[serde(default)] all: bool,
    }

    /// Read a session's state, and the last lines of its terminal.
    ReadSession("read_session", "GET /sessions/{sessionId}", Admin, Read) -> SessionReport {
        session_id: String,
        /// Default: 100.
        lines: Option<u32>,
        /// Wait for output that is newer than `after`.
        #[schemars(range(max = 600))] wait_seconds: Option<u32>,
        /// The `version` of an earlier reply.
        #[schemars(range(min = 0))] after: Option<i64>,
        /// Add the screen, as the escape sequences that draw it.
        #[serde(default)] #[schemars(transform = rest_only)] screen: bool,
    }

    /// Type into a running session.
    SendSessionInput("send_session_input", "POST /sessions/{sessionId}/input", Admin, Change) -> InputReceipt {
        session_id: String,
        /// A message, which Enter follows.
        #[schemars(length(max = 100000))] text: Option<String>,
        /// Raw keys, such as \u0003 for Ctrl-C.
        #[schemars(length(max = 100000))] keys: Option<String>,
        /// With `columns`, a new size for the terminal.
        #[schemars(range(min = 1), transform = rest_only)] rows: Option<u32>,
        #[schemars(range(min = 1), transform = rest_only)] columns: Option<u32>,
    }

    /// Wait until a session has ended, and read it. An interactive program ends only when it is told to.
    WaitSession("wait_session", "GET /sessions/{sessionId}/end", Admin, Read) -> SessionReport {
        session_id: String,
        /// Default: 50.
        #[schemars(range(max = 600))] timeout_seconds: Option<u32>,
    }

    /// Stop a session and all that it started, or withdraw its request.
    StopSession("stop_session", "DELETE /sessions/{sessionId}", Admin, Change) -> SessionReport {
        session_id: String,
    }
}

/// A model reads what the fields mean in `agents_save`, and need not pay for that twice.
fn without_patch_descriptions(schema: &mut Schema) {
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (name, property) in properties.into_iter().flatten() {
        if let Some(keywords) = property.as_object_mut()
            && !["agentId", "prompt", "kind"].contains(&name.as_str())
        {
            keywords.shift_remove("description");
        }
    }
}

records! {
    /// A session that waits for a person's approval.
    struct RequestedSession {
        #[serde(flatten)] session: StoredSession,
        dropped_overrides: Vec<Dropped>,
        warnings: Vec<String>,
        note: String,
    }

    struct SessionList {
        count: usize,
        sessions: Vec<StoredSession>,
    }

    /// A session, with the end of its output.
    struct SessionReport {
        #[serde(flatten)] session: StoredSession,
        /// A number that grows when the screen changes.
        version: i64,
        output: String,
        #[serde(skip_serializing_if = "Option::is_none")] screen: Option<Screen>,
        /// Only `wait_session` gives it.
        #[serde(skip_serializing_if = "Option::is_none")] timed_out: Option<bool>,
    }

    struct Screen {
        rows: u16,
        columns: u16,
        /// The escape sequences that draw it.
        picture: String,
    }

    struct InputReceipt {
        session_id: String,
        /// The screen's version before the input took effect.
        version: i64,
    }
}
