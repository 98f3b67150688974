//! A stream that any role may follow, since it says only which kinds of things have changed.

use std::time::Duration;

use axum::Extension;
use axum::response::Response;
use axum::response::sse::Event;
use futures_util::stream;
use serde_json::json;
use toolmill_workbench::log::change_stamps;

use crate::http::{Principal, log_end_of_stream};

/// The longest time between two looks. Work under way, and its process dying, are not in the log.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// The shortest time between two looks, so that a busy log does not keep the server reading.
const SHORTEST_WAIT: Duration = Duration::from_millis(150);

pub(super) async fn changes(Extension(principal): Extension<Principal>) -> Response {
    let log = principal.app.runtime.storage.changes();
    let start = (log, principal.clone(), String::new());
    let events = stream::unfold(start, async |(mut log, principal, sent)| {
        loop {
            let stamps = change_stamps(&principal.app.runtime, &principal.caller);
            let stamps = json!(stamps.inspect_err(log_end_of_stream).ok()?.stamps).to_string();
            if stamps != sent {
                return Some((Event::default().data(&stamps), (log, principal, stamps)));
            }
            tokio::time::sleep(SHORTEST_WAIT).await;
            let _ = tokio::time::timeout(LONGEST_WAIT, log.changed()).await;
        }
    });
    principal.event_stream(events)
}
