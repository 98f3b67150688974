//! Model calls against servers on loopback. `checks/providers/run` runs the ignored tests.

#![expect(clippy::unwrap_used, reason = "a helper that fails is a failed test")]
#![allow(
    clippy::print_stdout,
    reason = "a failed test shows which case it was in"
)]

mod client;
mod failures;
mod history;
mod llama_server;
mod mock;
mod ollama;
mod properties;
mod recordings;
mod replies;
mod requests;
mod retries;
mod sdk_requests;
mod stops;
mod streams;
mod tools;
mod wire;
