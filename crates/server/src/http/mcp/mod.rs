//! MCP over streamable HTTP. No session is kept, so any replica answers any request.

mod plain_call;

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use rmcp::ErrorData;
use rmcp::model::ServerJsonRpcMessage;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use toolmill_api::{Endpoint, Error, Result};
use toolmill_runtime::RequestContext;
use toolmill_workbench::endpoints;

use super::App;
use super::auth::Principal;
use super::body::read_body;
use super::held::BodyPermit;
use super::limits::RunPermit;
use super::response::{HttpError, wrong_method};
use crate::mcp::{McpServer, Offer, list_changed};
use plain_call::PlainCall;

const EVENT_STREAM: &str = "text/event-stream";
const SESSION: &str = "mcp-session-id";
const VERSION: &str = "mcp-protocol-version";
const TOOLS_PATH: &str = "/mcp/tools";

pub(super) fn routes() -> Router<Arc<App>> {
    let route = post(message);
    Router::new()
        .route("/mcp", route.clone())
        .route(TOOLS_PATH, route.get(list_changes))
}

/// The tools that a URL asks for. A mistyped `dryRun` must not send writes, so no other query passes.
fn offer(uri: &Uri) -> Result<Offer> {
    match (uri.path() == TOOLS_PATH, uri.query().unwrap_or_default()) {
        (false, "") => Ok(Offer::Workbench),
        (true, "" | "dryRun=false") => Ok(Offer::WorkspaceTools { dry_run: false }),
        (true, "dryRun=true") => Ok(Offer::WorkspaceTools { dry_run: true }),
        _ => Err(Error::refused(
            "The only query that MCP takes is that of /mcp/tools?dryRun=true. Correct the URL.",
        )),
    }
}

async fn message(
    Extension(principal): Extension<Principal>,
    request: Request,
) -> Result<Response, HttpError> {
    let (head, body) = request.into_parts();
    let offer = offer(&head.uri)?;
    let cx = Arc::new(principal.context()?);
    let (body, held) = read_body(body, &principal, &cx).await?;
    let mut message = match serde_json::from_slice::<Value>(&body) {
        Ok(message) => message,
        Err(error) => return Ok(unreadable(&error)),
    };
    drop(body);
    // A workbench tool may put a question to the client, which takes the SDK.
    if offer != Offer::Workbench
        && let Some(call) = PlainCall::take(&mut message, &head.headers)
    {
        let _permit = RunPermit::acquire(&principal.app, &cx)?;
        let key = call_key(&principal, &head, &message["id"]);
        let server = server(&principal, offer, Some(cx));
        return Ok(tokio::select! {
            biased;
            () = principal.app.mcp_calls.until_cancelled(key) => no_answer(),
            answer = call.answer(&server) => Json(answer).into_response(),
        });
    }
    Box::pin(through_sdk(principal, cx, offer, head, message, held)).await
}

/// Has the SDK answer a message, within the limits that the server sets around it.
async fn through_sdk(
    principal: Principal,
    cx: Arc<RequestContext>,
    offer: Offer,
    head: Parts,
    message: Value,
    held: BodyPermit,
) -> Result<Response, HttpError> {
    let (method, params) = (&message["method"], &message["params"]);
    if method == "notifications/cancelled" {
        let call = call_key(&principal, &head, &params["requestId"]);
        principal.app.mcp_calls.cancel(call);
    }
    let is_run = |endpoint: &Endpoint| endpoint.starts_runs() && params["name"] == endpoint.name;
    let starts_runs =
        method == "tools/call" && (offer != Offer::Workbench || endpoints().any(is_run));
    let key = call_key(&principal, &head, &message["id"]);
    let server = server(&principal, offer, Some(cx.clone()));
    let is_subscription = method == "subscriptions/listen";
    if is_subscription {
        server.note_listing();
    }
    let is_greeting = method == "initialize";
    // The SDK is given what was read here, so that a repeated key cannot mean two things.
    let body = message.to_string().into_bytes();
    drop(message);
    // Ends the exchange early. An answer that reports progress is a stream, and takes this along.
    let mut interruption = Box::pin(async move {
        let _held = held;
        if is_subscription {
            principal.until_revoked_or_draining().await;
        } else {
            let acquire = || RunPermit::acquire(&principal.app, &cx);
            let _permit = starts_runs.then(acquire).transpose()?;
            let key = key.filter(|_| starts_runs);
            principal.app.mcp_calls.until_cancelled(key).await;
        }
        Ok::<_, HttpError>(())
    });
    let mut response = tokio::select! {
        biased;
        ended = &mut interruption => return ended.map(|()| no_answer()),
        answer = ask_sdk(server, head, body) => answer,
    };
    // Older clients listen for changes, and can cancel, only if they are given a session.
    if is_greeting && let Ok(id) = ulid::Ulid::generate().to_string().parse() {
        response.headers_mut().insert(SESSION, id);
    }
    let kind = response.headers().get(CONTENT_TYPE);
    if kind.is_none_or(|kind| kind != EVENT_STREAM) {
        return Ok(response);
    }
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(interruption))))
}

fn server(principal: &Principal, offer: Offer, cx: Option<Arc<RequestContext>>) -> McpServer {
    McpServer {
        runtime: principal.app.runtime.clone(),
        caller: principal.caller.clone(),
        http_request: cx,
        offer,
        calls: principal.app.tasks.clone(),
        stop: principal.app.options.abort.clone(),
        listed: Arc::default(),
    }
}

/// The refusal of a body that is not JSON. The SDK must not see one: if it could read it, the call
/// would pass no limit.
fn unreadable(error: &serde_json::Error) -> Response {
    let advice = "Send one JSON object, in valid Unicode and nested less than 128 deep.";
    let text = format!("The message cannot be read: {error}. {advice}");
    let refusal = ServerJsonRpcMessage::error(ErrorData::parse_error(text, None), None);
    (StatusCode::BAD_REQUEST, Json(refusal)).into_response()
}

/// What a cancelled request gets.
fn no_answer() -> Response {
    [(CONTENT_TYPE, EVENT_STREAM)].into_response()
}

async fn ask_sdk(server: McpServer, head: Parts, body: Vec<u8>) -> Response {
    // The Host, the Origin and the size have been checked.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_max_request_body_bytes(usize::MAX)
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let sessions = Arc::<NeverSessionManager>::default();
    let service = StreamableHttpService::new(move || Ok(server.clone()), sessions, config);
    let request = Request::from_parts(head, Body::from(body));
    Box::pin(service.handle(request)).await.map(Body::new)
}

/// The stream on which the revisions before 2026-07-28 hear that the tools changed.
async fn list_changes(
    Extension(principal): Extension<Principal>,
    request: Request,
) -> Result<Response, HttpError> {
    let version = request.headers().get(VERSION);
    if version.is_some_and(|version| version.as_bytes() >= b"2026".as_slice()) {
        return Err(wrong_method(request).await);
    }
    let server = server(&principal, offer(request.uri())?, None);
    let seen = server.stamp();
    let changes = stream::unfold((server, seen), |(server, seen)| async move {
        let stamp = server.next_change(seen).await?;
        let event = Event::default().data(list_changed().to_string());
        Some((event, (server, Some(stamp))))
    });
    // Some clients and proxies do not see a stream until it has a byte.
    let opening = stream::iter([Event::default().comment("open")]);
    Ok(principal.event_stream(opening.chain(changes)))
}

/// What tells calls apart: the token, the session and the request's id.
type CallKey = (Arc<str>, HeaderValue, String);

fn call_key(principal: &Principal, head: &Parts, id: &Value) -> Option<CallKey> {
    let session = head.headers.get(SESSION)?.clone();
    Some((principal.secret.clone(), session, id.to_string()))
}

/// The calls that an older client may cancel by a message, if that reaches the same replica.
#[derive(Default)]
pub(super) struct OpenCalls(Mutex<HashMap<CallKey, CancellationToken>>);

struct OpenCall<'a> {
    calls: &'a OpenCalls,
    key: CallKey,
}

impl OpenCalls {
    async fn until_cancelled(&self, key: Option<CallKey>) {
        let Some(key) = key else {
            return std::future::pending().await;
        };
        let cancel = CancellationToken::new();
        self.0.lock().insert(key.clone(), cancel.clone());
        let _open = OpenCall { calls: self, key };
        cancel.cancelled().await;
    }

    fn cancel(&self, key: Option<CallKey>) {
        if let Some(cancel) = key.and_then(|key| self.0.lock().remove(&key)) {
            cancel.cancel();
        }
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.calls.0.lock().remove(&self.key);
    }
}
