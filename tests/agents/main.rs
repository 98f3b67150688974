//! Agents that make, try and change agents, through the real binary.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod callers;
mod concurrency;
mod fields;
mod history;
mod own_loop;
mod properties;
mod sandbox;
mod saving;
mod support;
mod transfer;
