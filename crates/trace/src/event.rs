use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolmill_payload::Payload;

use crate::{Compaction, Exchange, Failure, Message, NestedRun, ShownResponse, StageRecord, Turn};

/// The `call` of events that come from an agent's own handler.
pub const HANDLER: usize = usize::MAX;

/// Something that happened in a run. `call` is an index into the run's tool calls, or [`HANDLER`].
///
/// A journal stores its JSON, so variants and fields may be added, but never changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    /// A message joined the conversation.
    Message(Message),
    /// More of the text that a model is writing. The trace has the whole in its turn.
    Text(String),
    TurnFinished(Turn),
    /// From now on a model is sent less of the conversation.
    Compacted(Compaction),
    NestedRunStarted(NestedRun),
    NestedRunFinished(NestedRun),
    ToolStarted {
        call: usize,
        tool: String,
        call_id: Option<String>,
        parent: Option<usize>,
        args: Value,
        #[serde(default)]
        started_ms: Option<f64>,
    },
    StageFinished {
        call: usize,
        record: StageRecord,
    },
    /// A request is about to leave. It is emitted first, so that a cancelled run still shows it.
    RequestStarted {
        call: usize,
        exchange: Exchange,
    },
    RequestFinished {
        call: usize,
        /// An index into the call's exchanges.
        exchange: usize,
        response: Option<ShownResponse>,
        notes: Vec<String>,
        duration_ms: f64,
    },
    Log {
        call: usize,
        line: String,
    },
    /// A remark on a call, which holds for the calls whose hooks made it too.
    Remarked {
        call: usize,
        kind: Remark,
        text: String,
    },
    ToolFinished {
        call: usize,
        tool: String,
        outcome: Result<Payload, Failure>,
        duration_ms: f64,
    },
    /// Slow work that is not part of the trace, such as a model's download. `done == total` ends it.
    Progress {
        task: String,
        done: u64,
        total: u64,
        /// Whether the counts are bytes.
        bytes: bool,
    },
    /// Something a person should know now, which is not part of the trace.
    Notice(String),
}

/// Something that a tool's result does not show, and that its reader must know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Remark {
    /// The result may lack a part of what was asked for.
    Incomplete,
    Warning,
    /// What an MCP server said beside a structured result.
    Text,
    /// A write was accepted, which matters if the call then fails.
    Write,
}
