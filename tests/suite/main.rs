//! `tm test`, `tm compare` and `tm inspect --save-test`, through the real binary.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod by_agents;
mod compare;
mod credentials;
mod data;
mod drift;
mod example;
mod expectations;
mod false_passes;
mod files;
mod misses;
mod properties;
mod real_inputs;
mod recording;
mod replay;
mod reports;
mod safeguards;
mod saving;
mod secrets;
mod snapshots;
mod support;
mod writes;
