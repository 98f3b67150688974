//! What goes wrong before a script runs, and while it does.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use toolmill_text::human_bytes;

/// Source that cannot run. It displays without its position, which the caller maps into a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SyntaxError {
    pub message: String,
    /// Counted from 1, in the given source.
    pub line: Option<usize>,
    /// In bytes, in the given source.
    pub offset: Option<usize>,
}

impl SyntaxError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            line: None,
            offset: None,
        }
    }

    pub(crate) fn at(message: impl Into<String>, source: &str, offset: usize) -> Self {
        let offset = source.floor_char_boundary(offset);
        Self {
            message: message.into(),
            line: Some(source[..offset].matches('\n').count() + 1),
            offset: Some(offset),
        }
    }
}

/// A placeholder that could not be evaluated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct EvalError {
    pub message: String,
}

/// A hook or a jq filter that gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum ScriptError {
    /// The hook threw, or the filter raised an error.
    #[error("{message}{}", line.map(|line| format!(" (line {line})")).unwrap_or_default())]
    Failed {
        message: String,
        line: Option<usize>,
    },
    #[error(
        "stopped after computing for {0:?}: look for an endless loop, or raise `limits.script_time` in tm.yaml"
    )]
    TimeLimit(Duration),
    #[error(
        "stopped for needing more than {} of memory: build less data, or raise `limits.script_memory` in tm.yaml",
        human_bytes(*.0)
    )]
    MemoryLimit(u64),
    /// The worker process could not start, or died.
    #[error("the process that runs scripts {0}")]
    Worker(String),
}

impl ScriptError {
    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::Failed {
            message: message.into(),
            line: None,
        }
    }
}

/// Whether the worker whose job ended with `outcome` is fit for another.
pub(crate) fn leaves_worker_healthy<T>(outcome: &Result<T, ScriptError>) -> bool {
    matches!(outcome, Ok(_) | Err(ScriptError::Failed { .. }))
}

impl From<SyntaxError> for ScriptError {
    fn from(error: SyntaxError) -> Self {
        Self::Failed {
            message: error.message,
            line: error.line,
        }
    }
}
