//! Runs that wait for a person, and the tasks that start without one, through the real binary.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod applications;
mod calls;
mod cases;
mod continuing;
mod credentials;
mod parallel;
mod recovery;
mod routes;
mod schedules;
mod support;
mod tasks;
#[expect(dead_code, reason = "the tests of sessions use the rest")]
#[path = "../sessions/tty.rs"]
mod tty;
mod webhooks;
