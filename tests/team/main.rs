//! `tm serve` and the commands around it, through the real binary on SQLite.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod access;
mod agent_tokens;
mod error_codes;
mod gate;
mod large_requests;
mod lifetime;
mod log;
mod logging;
mod plain_calls;
mod relay;
mod remote;
mod restarts;
mod revisions;
mod support;
mod sync;
mod tokens;
mod upkeep;
mod watch;
