//! `tm import`, through the real binary.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod again;
mod bad_input;
mod curl;
mod fakes;
mod requests;
mod responses;
mod schemas;
mod services;
mod support;
mod variables;
