//! Agents that make, try and change agents, through the real binary.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod sandbox;
mod support;
