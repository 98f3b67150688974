//! What is asked of a model and what it gives, in no provider's format.

use serde_json::Value;
use toolmill_trace::{Message, Stop, Usage};

/// A tool as a model is told of it.
#[derive(Clone, Debug)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema of type object.
    pub parameters: Value,
    /// Example arguments, for models that need showing.
    pub example: Option<Value>,
}

/// Settings that are sent only when the user chose them.
#[derive(Clone, Debug, Default)]
pub struct Sampling {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_output_tokens: Option<u32>,
    pub reasoning_effort: Option<String>,
    /// A JSON Schema that the final answer must fit.
    pub output_schema: Option<Value>,
    /// Whether to leave out the marks that ask a provider to cache the prompt.
    pub skips_cache: bool,
}

/// What one model call asks.
#[derive(Clone, Copy, Debug)]
pub struct ModelRequest<'a> {
    pub model: &'a str,
    /// The system prompt, or empty for none.
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [ToolSpec],
    pub sampling: &'a Sampling,
}

/// What one model call gave.
#[derive(Clone, Debug)]
pub struct ModelReply {
    /// The assistant's turn.
    pub message: Message,
    pub stop: Stop,
    pub usage: Usage,
}

/// Receives the progress of a model call while it runs.
pub trait Listener: Send + Sync {
    /// The next piece of the answer. A reply that is not streamed comes as one piece.
    fn text(&self, delta: &str);
    /// Something for the trace, such as a retry or the reason for a refusal.
    fn note(&self, note: String);
    /// All the tokens that the provider has reported for this call, failed attempts included.
    fn usage(&self, so_far: Usage);
    /// The provider has begun to answer, or has sent `tokens` more of text, reasoning or calls.
    /// The count is an estimate, for a call that ends before its usage is reported.
    fn progress(&self, _tokens: u64) {}
}

/// A model call that gave no reply.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    /// What happened and what to do next.
    pub message: String,
    /// Tokens that were spent all the same.
    pub usage: Usage,
    /// Whether another provider might do better: an outage, a rate limit, a quota or a timeout.
    pub transient: bool,
    /// Whether the conversation is too long for the model.
    pub is_overflow: bool,
}

impl ModelError {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            usage: Usage::default(),
            transient: false,
            is_overflow: false,
        }
    }
}
