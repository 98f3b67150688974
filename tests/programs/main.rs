//! Programs as agents, through the real binary. They need Python and the right to make a network
//! namespace, so `checks/programs` runs them.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod cases;
mod exec;
mod failures;
mod isolation;
mod models;
mod requests;
mod support;
mod web;
