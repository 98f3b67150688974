//! The embedded model, from a mock hub to a reply. Only the ignored tests use the network.

#![expect(
    clippy::unwrap_used,
    reason = "a test's helpers fail by panicking, as it does"
)]

mod calls;
mod downloads;
mod environment;
mod folders;
mod mock_hub;
mod network;
mod prompts;
mod real_models;
mod replies;
mod support;
mod tagged_calls;
mod tiny_model;
