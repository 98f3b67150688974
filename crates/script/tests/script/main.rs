//! The crate as its callers use it, with real worker processes.
#![cfg(test)]

mod filters;
mod hooks;
mod host_calls;
mod placeholders;
mod properties;
mod support;
mod workers;
