//! What a tool may do in the place of an HTTP request.

mod command;
mod search;
mod sql;
mod statement;

use serde_json::{Value, json};

pub(crate) use command::{CommandFile, check_word};
pub use command::{CommandLine, CommandPart, expects_code};
pub use search::{DocumentSearch, documents_in};
pub(crate) use search::{SearchFile, is_document};
pub use sql::{Database, SqlQuery, SqlSource, has_password};
pub(crate) use sql::{DatabaseFile, SqlFile};
pub use statement::Statement;

/// A tool's `sql`, `command` or `search`.
#[derive(Debug)]
pub enum Action {
    Sql(SqlQuery),
    Command(CommandLine),
    Search(DocumentSearch),
}

impl Action {
    /// Its key in a tool's file.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Sql(_) => "sql",
            Self::Command(_) => "command",
            Self::Search(_) => "search",
        }
    }

    /// What stands in the place of an HTTP method in traces and recordings.
    pub fn method(&self) -> &'static str {
        match self {
            Self::Sql(_) => "SQL",
            Self::Command(_) => "RUN",
            Self::Search(_) => "SEARCH",
        }
    }

    /// The entry of `databases` that it uses.
    pub fn database(&self) -> Option<&str> {
        match self {
            Self::Sql(sql) => Some(&sql.database),
            _ => None,
        }
    }

    /// What it does, with its placeholders unfilled.
    pub fn as_written(&self) -> Value {
        let method = self.method();
        match self {
            Self::Sql(sql) => {
                json!({"method": method, "service": sql.database, "path": sql.as_written()})
            }
            Self::Command(command) => json!({"method": method, "path": command.as_written()}),
            Self::Search(search) => json!({"method": method, "path": search.folder}),
        }
    }
}
