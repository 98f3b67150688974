//! Internal to Toolmill: events, usage, secrets and their redaction.
//!
//! A run emits [`Event`]s through a [`Tracer`], which redacts them, shows them to an observer and
//! folds them into the [`Run`] that is stored.

mod event;
mod http;
mod mask;
mod media;
mod message;
mod record;
mod redact;
mod rig;
mod schema;
mod tape;
mod text;
mod tracer;
mod usage;

pub use event::{Event, HANDLER};
pub use http::{is_credential_header, method_reads, split_scheme};
pub use mask::{MASK, mask};
pub use media::{Media, take_media};
pub use message::{CallRequest, Message, Native, Role, Stop};
pub use record::{
    Exchange, Failure, MCP_CALL, NestedRun, Run, RunKind, ShownRequest, ShownResponse, Stage,
    StageRecord, Status, ToolCall, Turn,
};
pub use redact::{REDACTED, Redactor};
pub use rig::Rig;
pub use schema::referred_schema;
pub use tape::{Clip, Track, is_same, is_same_number, pack, unpack, without_origins};
pub use text::{
    FREE_SPACE, counted, excerpt, head, hex, human_bytes, human_duration, name_digest, plain_text,
    reorders_text, space_advice, stored_id,
};
pub use tracer::{Observer, Tracer};
pub use usage::{Usage, add_costs, estimate_tokens};

/// The time since `start` in milliseconds, to the microsecond.
pub fn elapsed_ms(start: std::time::Instant) -> f64 {
    start.elapsed().as_micros() as f64 / 1000.0
}

/// A result as a model gets it. The notice comes first, since a long result is cut.
pub fn with_notice(result: serde_json::Value, incomplete: Option<String>) -> serde_json::Value {
    match incomplete {
        Some(notice) => serde_json::json!({"incomplete": notice, "result": result}),
        None => result,
    }
}
