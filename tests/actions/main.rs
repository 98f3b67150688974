//! Tools that query a database, run a command or search documents, and the search for tools, through the real binary.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod commands;
mod documents;
mod pipeline;
mod postgres;
mod sql;
mod support;
mod tables;
mod tool_search;
