//! Internal to Toolmill: model wire formats.

mod request;

pub use request::{ModelError, ModelReply, ModelRequest, Sampling, ToolSpec};
