//! Internal to Toolmill: every operation that a front end can ask for, and every permission rule.
//!
//! An operation is declared once, as the struct of its arguments. Its MCP tool, its REST route and
//! its OpenAPI schemas are derived from that. This crate does no I/O.

#[macro_use]
mod declare;

pub mod admin;
pub mod agent_changes;
pub mod agents;
pub mod app_runs;
pub mod approvals;
mod endpoint;
mod error;
mod large;
pub mod lists;
mod policy;
mod reply;
pub mod reviews;
pub mod runs;
pub mod sandbox;
pub mod sessions;
pub mod tasks;
pub mod testing;
mod values;

pub use declare::{Operation, Visit};
pub use endpoint::{Effect, Endpoint, ToolDefinition};
pub use error::{Error, ErrorCode, Result};
pub use large::LargeValues;
pub use policy::{Caller, Role, Rule};
pub use reply::{Outcome, Reply, WAITING};
pub use values::{OrText, Page, Paging, UserId, non_blank};

/// What an agent's tool list puts before the name of an operation.
pub const TOOL_PREFIX: &str = "tm__";

// Recordings hold the order of the tools, so operations that are tools keep theirs.
areas!(
    runs,
    testing,
    agents,
    sessions,
    sandbox,
    agent_changes,
    lists,
    approvals,
    admin,
    app_runs,
    reviews,
    tasks
);
