//! Why an operation did nothing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolmill_store::Error as StoreError;
use toolmill_text::excerpt;
use toolmill_workspace::{LoadError, Problem};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation did nothing. Each text says what to do next.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller's role or agent may not do this. [`Error::denied`] makes one.
    #[error("{0}")]
    Denied(String),
    #[error("Agent not found: '{0}'. Use list_agents to get available keys.")]
    AgentNotFound(String),
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("{0}")]
    NotFound(String),
    /// The request or the settings are at fault.
    #[error("{0}")]
    Refused(String),
    /// A part of the request is past its limit.
    #[error("{0}")]
    TooLarge(String),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Store(#[from] StoreError),
    /// It was tried, and went wrong.
    #[error("{0}")]
    Failed(String),
}

/// The kind of an error, for programs. Unlike the text, it stays the same between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    Unauthenticated,
    AccessDenied,
    AgentNotFound,
    NotFound,
    InvalidRequest,
    InvalidFiles,
    TooManyRuns,
    StoreUnavailable,
    StoreFailed,
    Failed,
    // Only a server gives these.
    UntrustedOrigin,
    MethodNotAllowed,
    RequestTimeout,
    RequestTooLarge,
    ServerBusy,
    RateLimited,
    Internal,
}

impl Error {
    pub fn denied(reason: impl std::fmt::Display) -> Self {
        Self::Denied(format!("Access denied. {reason}"))
    }

    pub fn refused(text: impl Into<String>) -> Self {
        Self::Refused(text.into())
    }

    pub fn agent_not_found(key: &str) -> Self {
        Self::AgentNotFound(excerpt(key, 200))
    }

    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Unauthenticated(_) => ErrorCode::Unauthenticated,
            Self::Denied(_) => ErrorCode::AccessDenied,
            Self::AgentNotFound(_) => ErrorCode::AgentNotFound,
            Self::NotFound(_) | Self::Load(LoadError::NotFound(_)) => ErrorCode::NotFound,
            Self::Refused(_) => ErrorCode::InvalidRequest,
            Self::TooLarge(_) => ErrorCode::RequestTooLarge,
            Self::Load(LoadError::Broken(_)) => ErrorCode::InvalidFiles,
            Self::Store(error) if error.is_unavailable() => ErrorCode::StoreUnavailable,
            Self::Store(_) => ErrorCode::StoreFailed,
            Self::Failed(_) => ErrorCode::Failed,
        }
    }

    /// The places in files, if that is where the fault lies.
    pub fn problems(&self) -> &[Problem] {
        match self {
            Self::Load(LoadError::Broken(problems)) => problems,
            _ => &[],
        }
    }
}
