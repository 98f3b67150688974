//! `tm import`, through the real binary.

mod again;
mod bad_input;
mod curl;
mod requests;
mod schemas;
mod services;
mod support;
