//! The tools of other MCP servers, through the real binary.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod agents;
mod answers;
mod calls;
mod issuer;
mod lifetime;
mod listing;
mod logins;
mod recordings;
mod remote;
mod resources;
mod restarts;
mod rounds;
mod support;
mod users;
