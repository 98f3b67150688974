//! Internal to Toolmill: OpenAPI documents, curl commands and databases' tables as tool files.
//!
//! Nothing here reads a file or opens a socket. What is imported is not trusted: its text becomes a
//! placeholder only through [`placeholders`], and a file's name only through [`names`].

mod arguments;
pub mod curl;
mod in_use;
mod names;
pub mod openapi;
mod placeholders;
mod prose;
mod settings;
pub mod sql;
pub mod stamp;
mod yaml;

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::Value;

pub use in_use::{VariableUse, VariablesInUse};
pub use settings::Settings;

/// What an import would add to a workspace.
#[derive(Default)]
pub struct Plan {
    /// The service that names the tools and their folder.
    pub service: String,
    /// The services that the tools use, as entries of tm.yaml. Some may exist already.
    pub services: IndexMap<String, Value>,
    pub tools: Vec<ToolFile>,
    pub fakes: Vec<FakeFile>,
    pub skipped: Vec<Skipped>,
    /// What each variable that the plan may read should hold.
    pub variables: BTreeMap<String, String>,
    pub notes: Vec<String>,
}

/// A tool file that an import would write.
pub struct ToolFile {
    pub name: String,
    /// The operation that it calls, such as `GET /pets`.
    pub operation: String,
    pub text: String,
    pub is_read: bool,
    /// The arguments that `tm test-tool` must be given, for want of a fixture.
    pub needed_arguments: Vec<String>,
}

/// A fake that an import would write, unless its service has one.
pub struct FakeFile {
    pub service: String,
    pub text: String,
    pub collections: usize,
    pub routes: usize,
}

/// An operation that could not be imported, and why.
#[derive(Clone, serde::Serialize)]
pub struct Skipped {
    pub operation: String,
    pub reason: String,
}

/// Whether `text`, which import wrote, reads the variable `name`.
pub fn reads_variable(text: &str, name: &str) -> bool {
    text.contains(&format!("secrets.{name} ")) || text.contains(&format!("env.{name} "))
}
