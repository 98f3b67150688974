//! Internal to Toolmill: messages, steps, runs, events and usage.
//!
//! A run emits [`Event`]s through a [`Tracer`], which redacts them, shows them to an observer and
//! folds them into the [`Run`] that is stored.

mod attachment;
mod compaction;
mod event;
mod exchange;
mod headers;
mod journal;
mod known_files;
mod media;
mod message;
mod reasoning;
mod record;
mod redaction;
mod step;
mod steps;
mod stream;
mod tool_call;
mod tracer;
mod usage;

pub use attachment::{Attachment, FileFacts};
pub use compaction::Compaction;
pub use event::{Event, HANDLER, Remark};
pub use exchange::{Exchange, MCP_CALL, ShownRequest, ShownResponse, dry_run_stub};
pub use journal::Entry;
pub use known_files::{KnownFiles, has_file_reference};
pub use media::{Media, take_mcp_media, take_media, take_payload_media};
pub use message::{CallRequest, Message, Native, Role, Stop};
pub use reasoning::{AnswerFilter, split_reasoning};
pub use record::{NestedRun, Run, RunKind, Status, ToolNames, Turn};
pub use redaction::TraceRedactor;
pub use step::{HELD_BACK, Part, Step, StepId, StepKind, StepMeta};
pub use steps::{Steps, WholeStep};
pub use tool_call::{Failure, OWN_TOOL, Stage, StageRecord, ToolCall};
pub use tracer::{Checkpoint, NewEntries, Observer, Tracer};
pub use usage::{Usage, add_costs, estimate_tokens};
