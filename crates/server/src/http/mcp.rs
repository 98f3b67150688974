//! MCP over streamable HTTP. No session is kept, so any replica answers any request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};
use futures_util::{StreamExt, stream};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use toolmill_workbench::{Session, endpoint};

use super::App;
use super::events::event_stream;
use super::gate::{Visitor, read_body};
use super::response::{Refusal, wrong_method};
use crate::{Offer, Server};

const EVENT_STREAM: &str = "text/event-stream";
const SESSION: &str = "mcp-session-id";
const TOOLS_PATH: &str = "/mcp/tools";

pub(super) fn routes() -> Router<Arc<App>> {
    let route = post(message);
    Router::new()
        .route("/mcp", route.clone())
        .route(TOOLS_PATH, route.get(list_changes))
}

/// A mistyped `dryRun` must not send writes, so no other query is let through.
fn offer(uri: &Uri) -> Result<Offer, Refusal> {
    match (uri.path() == TOOLS_PATH, uri.query().unwrap_or_default()) {
        (false, "") => Ok(Offer::Workbench),
        (true, "" | "dryRun=false") => Ok(Offer::WorkspaceTools { dry_run: false }),
        (true, "dryRun=true") => Ok(Offer::WorkspaceTools { dry_run: true }),
        _ => Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            "The only query that MCP takes is that of /mcp/tools?dryRun=true. Correct the URL.",
        )),
    }
}

async fn message(
    State(app): State<Arc<App>>,
    Extension(visitor): Extension<Visitor>,
    request: Request,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let (offer, session) = (offer(&head.uri)?, Arc::new(app.session(&visitor)?));
    let most = session.workspace().settings().limits.server_request_size;
    let body = read_body(body, most, Some("server_request_size")).await?;
    // The SDK is given what was read here, so that a repeated key cannot mean two things.
    let (message, body) = match serde_json::from_slice::<Value>(&body) {
        Ok(message) => {
            let text = message.to_string();
            (message, text.into())
        }
        Err(_) => (Value::Null, body),
    };
    let (method, params) = (&message["method"], &message["params"]);
    if method == "notifications/cancelled" {
        let call = call_key(&visitor, &head, &params["requestId"]);
        app.mcp_calls.cancel(call);
    }
    let starts_runs = method == "tools/call"
        && (offer != Offer::Workbench
            || endpoint(params["name"].as_str().unwrap_or_default())
                .is_ok_and(|it| it.starts_runs));
    let key = call_key(&visitor, &head, &message["id"]);
    let server = server(&app, &visitor, offer, Some(session.clone()));
    let is_subscription = method == "subscriptions/listen";
    if is_subscription {
        server.note_listing();
    }
    // Ends the exchange early. An answer that reports progress is a stream, and takes this along.
    let mut interruption = Box::pin(async move {
        if is_subscription {
            app.until_unwelcome(&visitor).await;
        } else {
            let _place = starts_runs.then(|| app.take_place(&session)).transpose()?;
            let call = app.mcp_calls.open(key.filter(|_| starts_runs));
            call.cancel.cancelled().await;
        }
        Ok::<_, Refusal>(())
    });
    let service = service(server);
    let answer = tokio::select! {
        biased;
        // A cancelled request gets no answer.
        ended = &mut interruption => {
            return ended.map(|()| [(CONTENT_TYPE, EVENT_STREAM)].into_response());
        }
        answer = service.handle(Request::from_parts(head, Body::from(body))) => answer,
    };
    let mut response = answer.map(Body::new);
    if method == "initialize" {
        // Older clients listen for changes, and can cancel, only if they are given a session.
        let id = HeaderValue::try_from(ulid::Ulid::generate().to_string());
        response.headers_mut().extend(
            id.ok()
                .map(|id| (axum::http::HeaderName::from_static(SESSION), id)),
        );
    }
    if (response.headers().get(CONTENT_TYPE)).is_some_and(|it| it == EVENT_STREAM) {
        response =
            response.map(|it| Body::from_stream(it.into_data_stream().take_until(interruption)));
    }
    Ok(response)
}

fn server(app: &App, visitor: &Visitor, offer: Offer, session: Option<Arc<Session>>) -> Server {
    Server {
        bench: app.bench.clone(),
        caller: visitor.caller.clone(),
        session,
        offer,
        calls: app.tasks.clone(),
        stop: app.options.abort.clone(),
        listed: Arc::default(),
    }
}

fn service(server: Server) -> StreamableHttpService<Server, NeverSessionManager> {
    // The gate has checked the Host, the Origin and the size.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_max_request_body_bytes(usize::MAX)
        .with_legacy_session_mode(false)
        .with_json_response(true);
    StreamableHttpService::new(move || Ok(server.clone()), Arc::default(), config)
}

/// How the revisions before 2026-07-28 hear that the tools changed.
async fn list_changes(
    State(app): State<Arc<App>>,
    Extension(visitor): Extension<Visitor>,
    request: Request,
) -> Result<Response, Refusal> {
    let version = request.headers().get("mcp-protocol-version");
    if version.is_some_and(|it| it.as_bytes() >= b"2026".as_slice()) {
        return Err(wrong_method(request).await);
    }
    let server = server(&app, &visitor, offer(request.uri())?, None);
    let seen = server.stamp();
    let changes = stream::unfold((server, seen), |(server, seen)| async move {
        let stamp = server.next_change(seen).await?;
        let message = crate::list_changed();
        Some((
            Event::default().data(message.to_string()),
            (server, Some(stamp)),
        ))
    });
    // Some clients and proxies do not see a stream until it has a byte.
    let opening = stream::iter([Event::default().comment("open")]);
    Ok(event_stream(app, visitor, opening.chain(changes)))
}

/// The token, the session and the request's id.
type CallKey = (Arc<str>, HeaderValue, String);

fn call_key(visitor: &Visitor, head: &Parts, id: &Value) -> Option<CallKey> {
    let session = head.headers.get(SESSION)?.clone();
    Some((visitor.token.clone(), session, id.to_string()))
}

/// The calls that an older client may cancel by a message, if that reaches the same replica.
#[derive(Default)]
pub(super) struct Calls(Mutex<HashMap<CallKey, CancellationToken>>);

struct OpenCall<'a> {
    calls: &'a Calls,
    key: Option<CallKey>,
    cancel: CancellationToken,
}

impl Calls {
    fn lock(&self) -> MutexGuard<'_, HashMap<CallKey, CancellationToken>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open(&self, key: Option<CallKey>) -> OpenCall<'_> {
        let cancel = CancellationToken::new();
        if let Some(key) = &key {
            self.lock().insert(key.clone(), cancel.clone());
        }
        OpenCall {
            calls: self,
            key,
            cancel,
        }
    }

    fn cancel(&self, key: Option<CallKey>) {
        if let Some(cancel) = key.and_then(|key| self.lock().remove(&key)) {
            cancel.cancel();
        }
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        if let Some(key) = &self.key {
            self.calls.lock().remove(key);
        }
    }
}
