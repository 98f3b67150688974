//! `tm test`, `tm compare` and `tm inspect --save-test`, through the real binary.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod baseline;
mod by_agents;
mod compare;
mod credentials;
mod data;
mod drift;
mod example;
mod expectations;
mod fakes;
mod false_passes;
mod files;
mod jobs;
mod misses;
mod properties;
mod proposals;
mod real_inputs;
mod recording;
mod refresh;
mod replay;
mod reports;
mod safeguards;
mod saving;
mod secrets;
mod simulated_users;
mod snapshots;
mod support;
mod writes;
