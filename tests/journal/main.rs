//! Runs that are under way, killed or resumed, and what runs store, through the real binary.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod crashes;
mod properties;
mod resume;
mod sizes;
mod support;
