//! The log as server-sent events. An event's id is its cursor, which holds on every replica.

use axum::Extension;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use axum::response::sse::Event;
use futures_util::{StreamExt, stream};
use serde_json::{Map, Value, json};
use toolmill_api::admin::{EventPage, ListEvents};
use toolmill_api::{Error, Operation, Result};
use toolmill_workbench::log::read_log;

use super::auth::Principal;
use super::response::HttpError;
use super::rest::url_arguments;

pub(super) async fn stream(
    Extension(principal): Extension<Principal>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    principal.caller.allow::<ListEvents>()?;
    let endpoint = ListEvents::endpoint();
    let mut args = Map::from_iter(url_arguments(endpoint, &uri));
    if let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) {
        let id = String::from_utf8_lossy(id.as_bytes());
        let after = id.parse::<i64>().map_or_else(|_| json!(id), Value::from);
        args.insert("after".to_owned(), after);
    }
    let mut query = ListEvents::decode(args)?;
    query.last.get_or_insert(0);
    let changes = principal.app.runtime.storage.changes();
    let page = read_page(&principal, &mut query)?;
    // It gives a client that has seen no event yet the place to resume from.
    let ready = Event::default().event("ready").id(page.cursor.to_string());
    let ready = ready.data(json!({"cursor": page.cursor}).to_string());
    let first = stream::iter(page.events).map(event);
    // An error ends the stream, and the client resumes it when it can.
    let start = (principal.clone(), query, changes, page.has_more);
    let later = stream::unfold(
        start,
        async |(principal, mut query, mut changes, has_more)| {
            if !has_more {
                changes.changed().await.ok()?;
            }
            let page = read_page(&principal, &mut query)
                .inspect_err(log_end_of_stream)
                .ok()?;
            let next = (principal, query, changes, page.has_more);
            Some((stream::iter(page.events), next))
        },
    );
    let events = first.chain(stream::iter([ready]));
    Ok(principal.event_stream(events.chain(later.flatten().map(event))))
}

fn event(entry: Value) -> Event {
    let event = Event::default().id(entry["cursor"].to_string());
    event.data(entry.to_string())
}

/// Reads the next page, and moves `query` past it.
fn read_page(principal: &Principal, query: &mut ListEvents) -> Result<EventPage> {
    let page = read_log(&principal.app.runtime, &principal.caller, query.clone())?;
    if !page.events.is_empty() {
        // After the read, so that nothing from after a revocation is sent.
        principal.recheck()?;
    }
    query.after = Some(page.cursor);
    Ok(page)
}

/// Logs why a stream ends, unless that is a revocation, which is no fault.
pub(crate) fn log_end_of_stream(error: &Error) {
    if !matches!(error, Error::Unauthenticated(_)) {
        tracing::warn!("A stream of events ended early. {error}");
    }
}
