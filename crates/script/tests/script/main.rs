//! The crate as its callers use it, with real worker processes.
#![cfg(test)]

mod filters;
mod hooks;
mod host_calls;
mod large_inputs;
mod placeholders;
mod properties;
mod queues;
mod state;
mod support;
mod workers;
