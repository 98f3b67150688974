//! Exports runs to a collector on loopback, and decodes what arrives.
#![allow(clippy::unwrap_used, clippy::panic)]

mod delivery;
mod spans;
mod support;
