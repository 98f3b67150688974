//! Internal to Toolmill: model wire formats.
//!
//! [`complete`] makes one model call. A codec turns a conversation into a request body and a
//! reply's events into a turn; addresses, keys, framing and retries are handled around it, once.

mod call;
mod codec;
mod endpoint;
mod failure;
mod family;
mod files;
mod format;
mod names;
mod ollama;
mod passthrough;
mod reply_reader;
mod request;
mod schema;
mod toolbox;
mod wire_request;

pub use call::{complete, complete_from};
pub use endpoint::Endpoint;
pub use format::Format;
pub use passthrough::{ReplyTap, is_read_of_provider};
pub use request::{Listener, ModelError, ModelReply, ModelRequest, Sampling, ToolSpec};
pub use toolbox::tool_warnings;
pub use wire_request::{ToolResult, WireRequest};

/// The embedded model's default. It is here since a build without that model still replays its
/// recordings.
pub const DEFAULT_LOCAL_MODEL: &str = "ibm-granite/granite-4.0-350m";
