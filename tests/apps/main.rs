//! Agents behind an application, through `tm serve` on SQLite.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod completions;
mod conversations;
mod limits;
mod retries;
mod secrets;
mod streams;
mod support;
mod tokens;
