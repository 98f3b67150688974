//! Replies, errors and streams of events as HTTP responses.

use std::convert::Infallible;
use std::io::{self, BufWriter, Read, Seek};

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde_json::json;
use toolmill_api::{Error, ErrorCode, Outcome, Reply};
use toolmill_text::excerpt;

/// An error with its code, which decides the status.
pub(crate) struct HttpError {
    pub code: ErrorCode,
    reply: Reply,
}

impl HttpError {
    pub fn new(code: ErrorCode, text: impl Into<String>) -> Self {
        let reply = Error::refused(text).into();
        Self { code, reply }
    }

    /// An error for someone who is not signed in, and must not learn where the database is.
    pub fn for_strangers(error: Error) -> Self {
        match error {
            Error::Store(error) => Self::no_store(&error),
            error => error.into(),
        }
    }

    /// Logs `cause`, and tells the client only to try again.
    pub fn no_store(cause: &impl std::error::Error) -> Self {
        tracing::error!("{cause}");
        let text = "The store cannot be reached. Try again shortly.";
        Self::new(ErrorCode::StoreUnavailable, text)
    }

    pub fn status(&self) -> StatusCode {
        use ErrorCode::*;
        match self.code {
            InvalidRequest | InvalidFiles => StatusCode::BAD_REQUEST,
            Unauthenticated => StatusCode::UNAUTHORIZED,
            AccessDenied | UntrustedOrigin => StatusCode::FORBIDDEN,
            AgentNotFound | NotFound => StatusCode::NOT_FOUND,
            MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            RequestTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            // A run that failed is no 5xx, which a proxy might send again.
            Failed => StatusCode::UNPROCESSABLE_ENTITY,
            TooManyRuns | ServerBusy => StatusCode::TOO_MANY_REQUESTS,
            StoreFailed | Internal => StatusCode::INTERNAL_SERVER_ERROR,
            StoreUnavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    pub fn text(&self) -> &str {
        self.reply.body["error"].as_str().unwrap_or_default()
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        if let Error::Store(error) = &error {
            tracing::error!("{error}");
        }
        let code = error.code();
        let reply = error.into();
        Self { code, reply }
    }
}

impl IntoResponse for HttpError {
    fn into_response(mut self) -> Response {
        self.reply.body["code"] = json!(self.code);
        let mut response = (self.status(), json_body(self.reply)).into_response();
        let (name, value) = match self.code {
            ErrorCode::Unauthenticated => (WWW_AUTHENTICATE, "Bearer"),
            ErrorCode::TooManyRuns | ErrorCode::ServerBusy | ErrorCode::StoreUnavailable => {
                (RETRY_AFTER, "1")
            }
            _ => return response,
        };
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
        response
    }
}

pub(super) fn is_large(reply: &Reply) -> bool {
    reply.large.size() > 256 << 10
}

fn json_body(reply: Reply) -> Response {
    let reply = reply.stamped();
    let spooled = is_large(&reply).then(|| spooled(&reply).ok()).flatten();
    let body = spooled.unwrap_or_else(|| {
        let bytes = serde_json::to_vec(&reply).unwrap_or_default();
        bytes.into_response()
    });
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

/// `reply` from a temporary file, so that clients who read slowly hold none of the server's memory.
fn spooled(reply: &Reply) -> io::Result<Response> {
    const CHUNK: u64 = 64 << 10;
    let mut writer = BufWriter::with_capacity(CHUNK as usize, tempfile::tempfile()?);
    serde_json::to_writer(&mut writer, reply)?;
    let mut file = writer.into_inner()?;
    let length = file.stream_position()?;
    file.rewind()?;
    let chunks = (0..length.div_ceil(CHUNK)).map(move |_| {
        let mut chunk = Vec::with_capacity(CHUNK as usize);
        (&file).take(CHUNK).read_to_end(&mut chunk).map(|_| chunk)
    });
    let body = Body::from_stream(stream::iter(chunks));
    Ok(([(CONTENT_LENGTH, length)], body).into_response())
}

/// An operation's reply as a response. That of a failed run is whole, and has a code too.
pub(crate) fn json_response(reply: Reply) -> Response {
    let code = match reply.outcome {
        Outcome::Success => return json_body(reply),
        Outcome::Failed => ErrorCode::Failed,
        Outcome::Unstarted => ErrorCode::InvalidRequest,
    };
    HttpError { code, reply }.into_response()
}

pub(crate) fn sse_response(events: impl Stream<Item = Event> + Send + 'static) -> Response {
    let stream = Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
    // Without this, nginx holds events back.
    ([("x-accel-buffering", "no")], stream).into_response()
}

pub(super) async fn no_route(request: Request) -> HttpError {
    let text = format!(
        "There is no route {} {}. /api/v1/openapi.json lists the REST API's; MCP is at /mcp and /mcp/tools.",
        excerpt(request.method().as_str(), 20),
        excerpt(request.uri().path(), 200)
    );
    HttpError::new(ErrorCode::NotFound, text)
}

pub(super) async fn wrong_method(request: Request) -> HttpError {
    let mut error = no_route(request).await;
    error.code = ErrorCode::MethodNotAllowed;
    error
}
