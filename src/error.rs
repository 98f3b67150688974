//! The library's error.

use toolmill_api::ErrorCode;

/// What went wrong, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kind of an [`Error`]. Unlike its text, it stays the same between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no such folder, tool or agent.
    NotFound,
    /// An argument cannot be used, such as a name that is taken.
    InvalidInput,
    /// A file of the workspace is broken.
    InvalidFiles,
    /// The agent that `TM_AGENT_ID` names may not do this.
    AccessDenied,
    /// The store cannot be read or written.
    Store,
    /// A [`Context`](crate::Context) was used after its function had ended.
    ContextEnded,
    /// It was tried, and went wrong.
    Failed,
}

impl Error {
    /// The kind of failure, for a program to act on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn of(error: toolmill_api::Error) -> Self {
        let kind = match error.code() {
            ErrorCode::NotFound | ErrorCode::AgentNotFound => ErrorKind::NotFound,
            ErrorCode::InvalidRequest | ErrorCode::RequestTooLarge => ErrorKind::InvalidInput,
            ErrorCode::InvalidFiles => ErrorKind::InvalidFiles,
            ErrorCode::AccessDenied => ErrorKind::AccessDenied,
            ErrorCode::StoreFailed | ErrorCode::StoreUnavailable => ErrorKind::Store,
            _ => ErrorKind::Failed,
        };
        kind.because(error)
    }
}

impl ErrorKind {
    pub(crate) fn because(self, reason: impl ToString) -> Error {
        Error {
            kind: self,
            message: reason.to_string(),
        }
    }
}
