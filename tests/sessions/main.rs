//! Agents on coding CLIs, their sessions and a person's consent, through the real binary.
//! Every CLI here is standin.sh.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod chat;
mod consent;
mod elicitation;
mod headless;
mod hosting;
mod leftovers;
mod requests;
mod started_by_agents;
mod support;
mod terminals;
mod tty;
mod variables;
