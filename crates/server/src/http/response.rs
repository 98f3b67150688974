//! Replies and errors as HTTP responses. Each is one JSON object with a `status`.

use axum::extract::Request;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use toolmill_text::excerpt;
use toolmill_workbench::{Error, Outcome, Reply};
use toolmill_workspace::LoadError;

pub(super) const NO_STORE: &str = "The store cannot be reached. Try again shortly.";

/// A request that reached no run.
pub(crate) struct Refusal {
    status: StatusCode,
    reply: Reply,
}

impl Refusal {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        let reply = Reply::new(Outcome::Unstarted, json!({"error": text.into()}));
        Self { status, reply }
    }

    /// Where the database is, and what ails it, is not for whoever asks.
    pub fn for_strangers(error: Error) -> Self {
        match error {
            Error::Store(error) => {
                crate::tell(&error.to_string());
                Self::new(StatusCode::SERVICE_UNAVAILABLE, NO_STORE)
            }
            error => error.into(),
        }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn text(&self) -> &str {
        self.reply.body["error"].as_str().unwrap_or_default()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Error::NeedsRole(_) | Error::Denied(_) => StatusCode::FORBIDDEN,
            Error::AgentNotFound(_) | Error::NotFound(_) | Error::Load(LoadError::NotFound(_)) => {
                StatusCode::NOT_FOUND
            }
            Error::Store(error) if error.is_unavailable() => StatusCode::SERVICE_UNAVAILABLE,
            Error::Store(_) => StatusCode::INTERNAL_SERVER_ERROR,
            other => status_of(other.outcome()),
        };
        if status.is_server_error() {
            crate::tell(&error.to_string());
        }
        let reply = error.into();
        Self { status, reply }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        respond(self.status, self.reply)
    }
}

/// As the exit codes 0, 1 and 2. A run that failed is no 5xx, which a proxy might send again.
fn status_of(outcome: Outcome) -> StatusCode {
    match outcome {
        Outcome::Success => StatusCode::OK,
        Outcome::Failed => StatusCode::UNPROCESSABLE_ENTITY,
        Outcome::Unstarted => StatusCode::BAD_REQUEST,
    }
}

fn respond(status: StatusCode, reply: Reply) -> Response {
    let body = reply.stamped().body.to_string();
    let mut response = (status, [(CONTENT_TYPE, "application/json")], body).into_response();
    let advice = match status {
        StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
        _ => None,
    };
    if let Some((name, value)) = advice {
        (response.headers_mut()).insert(name, HeaderValue::from_static(value));
    }
    response
}

pub(crate) fn of_reply(reply: Reply) -> Response {
    respond(status_of(reply.outcome), reply)
}

pub(super) fn refusal(status: StatusCode, text: &str) -> Response {
    Refusal::new(status, text).into_response()
}

fn unrouted(status: StatusCode, request: &Request) -> Refusal {
    let text = format!(
        "There is no route {} {}. /api/v1/openapi.json lists the REST API's; MCP is at /mcp and /mcp/tools.",
        excerpt(request.method().as_str(), 20),
        excerpt(request.uri().path(), 200)
    );
    Refusal::new(status, text)
}

pub(super) async fn no_route(request: Request) -> Refusal {
    unrouted(StatusCode::NOT_FOUND, &request)
}

pub(super) async fn wrong_method(request: Request) -> Refusal {
    unrouted(StatusCode::METHOD_NOT_ALLOWED, &request)
}
