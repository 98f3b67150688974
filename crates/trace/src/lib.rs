//! Internal to Toolmill: events, usage, secrets and their redaction.
//!
//! A run emits [`Event`]s through a [`Tracer`], which redacts them, shows them to an observer and
//! folds them into the [`Run`] that is stored.

mod credentials;
mod encoding;
mod event;
mod http;
mod mask;
mod media;
mod message;
mod reasoning;
mod record;
mod redact;
mod rig;
mod schema;
mod tape;
mod text;
mod tracer;
mod usage;

pub use credentials::{
    FieldRules, is_credential_variable, is_cursor_name, is_listed, plain_name, vendor_keys,
};
pub use encoding::{DecodedText, decode, is_charset};
pub use event::{Event, HANDLER, Remark};
pub use http::{cookie_value, is_credential_header, method_reads, split_scheme};
pub use mask::{MASK, mask};
pub use media::{Media, take_mcp_media, take_media};
pub use message::{CallRequest, Message, Native, Role, Stop};
pub use reasoning::{AnswerFilter, split_reasoning};
pub use record::{
    Exchange, Failure, MCP_CALL, NestedRun, Run, RunKind, ShownRequest, ShownResponse, Stage,
    StageRecord, Status, ToolCall, Turn,
};
pub use redact::references::{
    REFERENCE_HINT, Vault, blank_references, has_reference, number_references, text_has_reference,
    without_references,
};
pub use redact::{REDACTED, Redactor, STAND_IN};
pub use rig::TestDoubles;
pub use schema::referred_schema;
pub use tape::{Journal, Step, StepKind, is_same, is_same_number, pack, unpack, without_origins};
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

/// The variables that any program needs to run at all. A child inherits no others unasked.
pub const BASIC_VARIABLES: [&str; 11] = [
    "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ",
    "USER",
];
