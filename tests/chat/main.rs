//! Agent runs, their traces and what they cost, through the real binary against mock models.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod answers;
mod budgets;
mod checks;
mod demo;
mod failures;
mod formats;
mod handlers;
mod hosted_models;
mod interruptions;
mod ledger;
mod long_conversations;
mod ollama;
mod prices;
mod reasoning;
mod secrets;
mod support;
mod tool_calls;
mod traces;
mod unreported;
mod user_files;
