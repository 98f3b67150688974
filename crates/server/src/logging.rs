//! The log on stderr, which MCP clients and service managers keep.

use std::io::{Write, stderr};

use toolmill_trace::Event;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::NoSubscriber;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

/// Starts the log on stderr, at the level in TM_LOG. It leaves a subscriber that is set alone.
pub fn init_logging() {
    let variable = std::env::var_os("TM_LOG").unwrap_or_default();
    let level = match variable.to_string_lossy().trim() {
        "" => Some(LevelFilter::INFO),
        name => name.parse().ok(),
    };
    // Other crates stay off at every level, since they log headers and bodies.
    let ours = ["toolmill", "tm::"].map(|prefix| (prefix, level.unwrap_or(LevelFilter::INFO)));
    let fields = debug_fn(|out, field, value| {
        let text = on_one_line(&format!("{value:?}"));
        match field.name() {
            "message" => write!(out, "{text}"),
            name => write!(out, "{name}={text}"),
        }
    });
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(stderr)
        .with_target(false)
        .fmt_fields(fields.delimited(" "));
    let subscriber = tracing_subscriber::registry().with(lines);
    if subscriber.with(Targets::from_iter(ours)).try_init().is_ok() && level.is_none() {
        tracing::warn!(
            "TM_LOG is not a level, so info is used. Set it to off, error, warn, info or debug."
        );
    }
}

/// Logs a run's notices, such as a model's download or a trace that was not stored.
pub(crate) fn log_notice(event: &Event) {
    let Event::Notice(text) = event else { return };
    // A program that serves MCP through the library may have no subscriber.
    if tracing::dispatcher::get_default(|dispatch| dispatch.is::<NoSubscriber>()) {
        let _ = writeln!(stderr(), "{}", on_one_line(text));
    } else {
        tracing::warn!("{text}");
    }
}

/// Keeps a text from forging a line of the log, or steering a terminal.
fn on_one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
