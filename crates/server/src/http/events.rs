//! The log as server-sent events. An event's id is its cursor, which holds on every replica.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, Uri};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Map, json};
use tokio::sync::watch;
use toolmill_workbench::{LogPage, Operation, Start, endpoint};

use super::App;
use super::gate::Visitor;
use super::response::Refusal;
use super::rest::query_arguments;

pub(super) async fn stream(
    State(app): State<Arc<App>>,
    Extension(visitor): Extension<Visitor>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    visitor.caller.allow(Operation::ListEvents)?;
    let endpoint = endpoint("list_events")?;
    let mut args = Map::from_iter(query_arguments(endpoint, &uri));
    if let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) {
        let id = String::from_utf8_lossy(id.as_bytes());
        args.insert(
            "after".to_owned(),
            endpoint.parameters().typed("after", &id),
        );
    }
    let (start, kinds) = Start::of(&endpoint.checked(args)?, 0);
    let changes = app.bench.log_changes();
    let page = app.bench.read_log(&visitor.caller, start, &kinds)?;
    let follower = Follower {
        app: app.clone(),
        visitor: visitor.clone(),
        kinds,
        changes,
        cursor: page.cursor,
        has_more: page.has_more,
    };
    // It gives a client that has seen no event yet the place to resume from.
    let ready = Event::default().event("ready").id(page.cursor.to_string());
    let ready = ready.data(json!({"cursor": page.cursor}).to_string());
    let first = events(page).chain([ready]);
    let later = stream::unfold(follower, |mut follower| async {
        Some((stream::iter(events(follower.next().await?)), follower))
    });
    Ok(event_stream(
        app,
        visitor,
        stream::iter(first).chain(later.flatten()),
    ))
}

fn events(page: LogPage) -> impl Iterator<Item = Event> {
    let event = |it: serde_json::Value| {
        Event::default()
            .id(it["cursor"].to_string())
            .data(it.to_string())
    };
    page.events.into_iter().map(event)
}

/// `events` for as long as the visitor is welcome.
pub(crate) fn event_stream(
    app: Arc<App>,
    visitor: Visitor,
    events: impl Stream<Item = Event> + Send + 'static,
) -> Response {
    let events = events.take_until(async move { app.until_unwelcome(&visitor).await });
    let stream = Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
    // Without this, nginx holds events back.
    ([("x-accel-buffering", "no")], stream).into_response()
}

struct Follower {
    app: Arc<App>,
    visitor: Visitor,
    kinds: Vec<String>,
    changes: watch::Receiver<()>,
    cursor: i64,
    has_more: bool,
}

impl Follower {
    /// `None` ends the stream, and the client resumes it when it can.
    async fn next(&mut self) -> Option<LogPage> {
        if !self.has_more {
            self.changes.changed().await.ok()?;
        }
        let (bench, start) = (&self.app.bench, Start::After(self.cursor));
        let page = bench
            .read_log(&self.visitor.caller, start, &self.kinds)
            .ok()?;
        if !page.events.is_empty() {
            // After the read, so that nothing from after a revocation is sent.
            self.app.identify(&self.visitor).ok()?;
        }
        (self.cursor, self.has_more) = (page.cursor, page.has_more);
        Some(page)
    }
}
