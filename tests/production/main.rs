//! From production back to tests, through the real binary: feedback, search, scores and saved cases.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod feedback;
mod saving;
mod scores;
mod search;
mod support;
