//! Limits at their edges, and a disk or a store that fails, through the real binary.
#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod crowds;
mod damage;
mod definitions;
mod disk;
mod responses;
mod runaways;
mod support;
