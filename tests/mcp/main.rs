//! `tm mcp` on raw stdio, through the real binary. The official clients are run by checks/mcp.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod client_config;
mod edits;
mod golden;
mod handshakes;
mod lifetime;
mod messages;
mod support;
mod workbench;
mod workspace_tools;
