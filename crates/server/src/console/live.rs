//! A stream that any role may follow, since it says only which kinds of things have changed.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use axum::response::sse::Event;
use futures_util::stream;
use serde_json::Value;

use crate::http::{App, Visitor, event_stream};

/// Work that is under way, and its process dying, are not in the log.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A busy log must not keep the server reading.
const SHORTEST_WAIT: Duration = Duration::from_millis(150);

pub(super) async fn changes(
    State(app): State<Arc<App>>,
    Extension(visitor): Extension<Visitor>,
) -> Response {
    let (bench, caller) = (app.bench.clone(), visitor.caller.clone());
    let start = (bench.log_changes(), bench, caller, Value::Null);
    let events = stream::unfold(start, async |(mut log, bench, caller, sent)| {
        loop {
            let stamps = bench.change_stamps(&caller).ok()?;
            if stamps != sent {
                let event = Event::default().data(stamps.to_string());
                return Some((event, (log, bench, caller, stamps)));
            }
            tokio::time::sleep(SHORTEST_WAIT).await;
            let _ = tokio::time::timeout(LONGEST_WAIT, log.changed()).await;
        }
    });
    event_stream(app, visitor, events)
}
