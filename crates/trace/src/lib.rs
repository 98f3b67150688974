//! Internal to Toolmill: events, usage, secrets and their redaction.
//!
//! A run emits [`Event`]s through a [`Tracer`], which redacts them, shows them to an observer and
//! folds them into the [`Run`] that is stored.

mod event;
mod mask;
mod media;
mod message;
mod record;
mod redact;
mod tape;
mod tracer;
mod usage;

pub use event::{Event, HANDLER};
pub use mask::{MASK, mask};
pub use media::{Media, take_media};
pub use message::{CallRequest, Message, Native, Role, Stop};
pub use record::{
    Exchange, Failure, MCP_CALL, NestedRun, Run, RunKind, ShownRequest, ShownResponse, Stage,
    StageRecord, Status, ToolCall, Turn,
};
pub use redact::{REDACTED, Redactor};
pub use tape::{Clip, Rig, Track, is_same, is_same_number, pack, unpack, without_origins};
pub use tracer::{Observer, Tracer};
pub use usage::{Usage, add_costs, estimate_tokens};

/// The time since `start` in milliseconds, to the microsecond.
pub fn elapsed_ms(start: std::time::Instant) -> f64 {
    start.elapsed().as_micros() as f64 / 1000.0
}

/// The longest start of `text` within `max_bytes`. Redact first: half a secret is not recognised.
pub fn head(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// `text` on one line and within about `max_bytes`, for an error message.
pub fn excerpt(text: &str, max_bytes: usize) -> String {
    let start = head(text, max_bytes);
    let line = start.split_whitespace().collect::<Vec<_>>().join(" ");
    if start.len() < text.len() {
        format!("{line}…")
    } else {
        line
    }
}

/// A size such as `512 B` or `1.5 MiB`.
pub fn human_bytes(bytes: u64) -> String {
    let units = [("GiB", 1_u64 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|(_, size)| bytes >= *size) {
        Some((unit, size)) if bytes.is_multiple_of(size) => format!("{} {unit}", bytes / size),
        Some((unit, size)) => format!("{:.1} {unit}", bytes as f64 / size as f64),
        None => format!("{bytes} B"),
    }
}

/// A result as a model gets it. The notice comes first, since a long result is cut.
pub fn with_notice(result: serde_json::Value, incomplete: Option<String>) -> serde_json::Value {
    match incomplete {
        Some(notice) => serde_json::json!({"incomplete": notice, "result": result}),
        None => result,
    }
}

/// A value as text: a string without its quotes, anything else as JSON.
pub fn plain_text(value: &serde_json::Value) -> std::borrow::Cow<'_, str> {
    match value {
        serde_json::Value::String(text) => text.as_str().into(),
        other => other.to_string().into(),
    }
}
