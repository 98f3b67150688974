//! Internal to Toolmill: what tests of the real `tm` binary share.

#![expect(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

pub mod awkward;
mod http;
mod mcp;
pub mod model;
mod process;
mod project;
mod property;
mod running;
mod served;
mod server;

use std::time::{Duration, Instant};

pub use http::{Answer, Client, Event, Events, Pending};
pub use mcp::Mcp;
pub use process::{is_running, signal};
pub use project::{Output, Project};
pub use property::for_all;
pub use proptest;
pub use running::{Running, terminate};
pub use served::Served;
pub use server::{Request, Response, Server};

/// Only a hang takes this long, however busy the machine is.
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Asserts that `text`, which may be a JSON string, has each of `parts`.
#[track_caller]
pub fn assert_has(text: &(impl Text + ?Sized), parts: &[&str]) {
    let text = text.text();
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

/// Asserts that `value` fits a JSON Schema.
#[track_caller]
pub fn assert_fits(value: &serde_json::Value, schema: &serde_json::Value, what: &str) {
    if let Err(error) = jsonschema::validate(schema, value) {
        panic!("{what}: {error}, in:\n{value:#}");
    }
}

/// One field of each item, by its JSON pointer without the first slash.
#[track_caller]
pub fn column(list: &serde_json::Value, field: &str) -> serde_json::Value {
    let items = list.as_array().unwrap().iter();
    let found = items.map(|item| item.pointer(&format!("/{field}")));
    found.map(|it| it.cloned().unwrap_or_default()).collect()
}

pub trait Text {
    fn text(&self) -> String;
}

impl Text for str {
    fn text(&self) -> String {
        self.to_owned()
    }
}

impl Text for String {
    fn text(&self) -> String {
        self.clone()
    }
}

impl Text for serde_json::Value {
    fn text(&self) -> String {
        self.as_str()
            .map_or_else(|| self.to_string(), str::to_owned)
    }
}
