//! What can go wrong, in words for the person who must mend it.

use rusqlite::ErrorCode;
use tokio_postgres::error::SqlState;
use toolmill_text::{FREE_SPACE, space_advice};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "The store has format version {found}, and this tm reads up to {known}. A newer tm wrote it: upgrade tm. The store was not changed."
    )]
    Newer { found: u32, known: u32 },
    #[error("The folder .tm cannot be made: {0}. {advice}", advice = file_advice(.0))]
    Folder(std::io::Error),
    #[error("The store .tm/store.db failed: {0}. {advice}", advice = sqlite_advice(.0))]
    Sqlite(rusqlite::Error),
    #[error("Another process has held the store for too long. Try again, or end that process.")]
    Busy,
    #[error("The database URL cannot be used: {0}.")]
    Url(String),
    #[error(
        "PostgreSQL at {server} is not available: {reason}. Try again; if it lasts, check the server and the database URL."
    )]
    Unreachable { server: String, reason: String },
    #[error(
        "PostgreSQL at {server} cannot be used: {reason}. Check the database URL, the role's rights and the server's log."
    )]
    Postgres {
        server: String,
        reason: String,
        /// The SQLSTATE, if the server refused.
        code: Option<SqlState>,
    },
    #[error("The store cannot keep or read a value: {0}.")]
    Value(String),
    #[error("The store has no revision '{0}'. List the revisions to see which there are.")]
    NoRevision(String),
    #[error("The export cannot be written: {0}. {advice}", advice = file_advice(.0))]
    Export(std::io::Error),
    #[error("Line {line} of the export: {problem}. Nothing was imported.")]
    Import { line: u64, problem: String },
    #[error(
        "The store is not empty: it has rows in {0}. Import into a new store. Nothing was imported."
    )]
    NotEmpty(&'static str),
}

fn file_advice(error: &std::io::Error) -> &'static str {
    space_advice(error).unwrap_or("Check that the place is writable.")
}

/// Says what to do. Only a damaged store may be given up, and its newest part is in the files beside
/// it.
fn sqlite_advice(error: &rusqlite::Error) -> &'static str {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => FREE_SPACE,
        Some(ErrorCode::SystemIoFailure) => {
            "Free some space on the disk, or check the disk itself."
        }
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
            "Check that the folder .tm and its files are writable."
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            "It is damaged. Move the whole folder .tm away to start a new store, into which `tm store import` can restore an export."
        }
        _ => "Try again; if it lasts, keep the folder .tm and report this.",
    }
}

impl Error {
    /// Whether it is worth trying again.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Busy | Self::Unreachable { .. })
    }

    pub(crate) fn is_duplicate(&self) -> bool {
        match self {
            Self::Sqlite(error) => {
                error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation)
            }
            Self::Postgres { code, .. } => *code == Some(SqlState::UNIQUE_VIOLATION),
            _ => false,
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::Busy,
            _ => Self::Sqlite(error),
        }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
