//! Internal to Toolmill: the handler of every operation, grouped by area.
//!
//! A front end opens a [`Runtime`], makes a request context for its caller, asks for one operation
//! and renders the reply. What only the local command line can do is a plain function of its area.

pub mod agents;
pub mod app_runs;
pub mod approvals;
pub mod check;
mod download;
mod handler;
pub mod import;
mod lists;
pub mod log;
mod own_runs;
mod paging;
pub mod prices;
mod registry;
mod reviews;
pub mod revisions;
mod run_lists;
mod runs;
pub mod sessions;
pub mod sign_in;
pub mod submissions;
pub mod tasks;
mod testing;
pub mod tokens;
mod tool_source;
pub mod tools;
pub mod upkeep;
mod usage;
pub mod waiting_runs;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolmill_runtime::Runtime;

pub use handler::{Handler, perform};
pub use registry::{call, call_for_writing, call_tool, endpoints, is_tool, tool_definitions};

/// A runtime for the workspace in `root`, whose agents can call operations as tools.
///
/// `worker` is the program that becomes a script worker or a supervisor, by its arguments.
pub fn open(root: &Path, environment: Option<String>, worker: PathBuf) -> Runtime {
    Runtime::new(root, environment, worker, Arc::new(tool_source::Operations))
}
