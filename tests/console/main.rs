//! The web console over plain HTTP. checks/console uses it in a browser.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod live;
mod pages;
mod sign_in;
mod support;
mod terminal;
