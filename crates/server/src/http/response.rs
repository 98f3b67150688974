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
use toolmill_transport::offload;

/// An error with its code, which decides the status.
pub(crate) struct HttpError {
    pub code: ErrorCode,
    reply: Reply,
    /// The seconds after which to try again, if that may help.
    retry_after: u64,
    /// Present if it is not the one that goes with the code.
    status: Option<StatusCode>,
}

/// What a response says of its error, for a front end that gives errors another shape.
#[derive(Clone)]
pub(super) struct ErrorSummary {
    pub code: ErrorCode,
    pub text: String,
}

impl HttpError {
    pub fn new(code: ErrorCode, text: impl Into<String>) -> Self {
        Self::with_reply(code, Error::refused(text).into())
    }

    fn with_reply(code: ErrorCode, reply: Reply) -> Self {
        Self {
            code,
            reply,
            retry_after: 1,
            status: None,
        }
    }

    /// `reply` if it is no failure. That of a failed run is whole, and has a code too.
    pub(super) fn of_reply(reply: Reply) -> Result<Reply, Self> {
        match reply.outcome {
            Outcome::Success | Outcome::Waiting => Ok(reply),
            Outcome::Failed => Err(Self::with_reply(ErrorCode::Failed, reply)),
            Outcome::Unstarted => Err(Self::with_reply(ErrorCode::InvalidRequest, reply)),
        }
    }

    pub(super) fn retried_after(self, seconds: u64) -> Self {
        Self {
            retry_after: seconds,
            ..self
        }
    }

    pub(super) fn with_status(self, status: StatusCode) -> Self {
        Self {
            status: Some(status),
            ..self
        }
    }

    pub(super) fn summary(&self) -> ErrorSummary {
        ErrorSummary {
            code: self.code,
            text: self.text().to_owned(),
        }
    }

    pub(super) fn into_reply(mut self) -> Reply {
        self.reply.body["code"] = json!(self.code);
        self.reply
    }

    /// The error for a request whose handler panicked.
    pub fn internal() -> Self {
        let text = "The request failed inside tm. Please report this fault.";
        Self::new(ErrorCode::Internal, text)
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
        if let Some(status) = self.status {
            return status;
        }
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
            TooManyRuns | ServerBusy | RateLimited => StatusCode::TOO_MANY_REQUESTS,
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
        Self::with_reply(error.code(), error.into())
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let (status, summary, seconds) = (self.status(), self.summary(), self.retry_after);
        let mut response = (status, json_body(self.into_reply())).into_response();
        let headers = response.headers_mut();
        match status.as_u16() {
            401 => headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            429 | 503 => headers.insert(RETRY_AFTER, seconds.into()),
            _ => None,
        };
        response.extensions_mut().insert(summary);
        response
    }
}

fn is_large(reply: &Reply) -> bool {
    reply.large.size() > 256 << 10
}

fn json_body(reply: Reply) -> Response {
    let reply = reply.stamped();
    let spooled = is_large(&reply).then(|| spooled(&reply).ok()).flatten();
    let body = spooled.unwrap_or_else(|| {
        let bytes = serde_json::to_vec(&reply).unwrap_or_default();
        bytes.into_response()
    });
    let status = match reply.outcome {
        Outcome::Waiting => StatusCode::ACCEPTED,
        _ => StatusCode::OK,
    };
    (status, [(CONTENT_TYPE, "application/json")], body).into_response()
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

/// An operation's reply as a response.
pub(crate) fn json_response(reply: Reply) -> Response {
    HttpError::of_reply(reply).map(json_body).into_response()
}

/// As [`json_response`], for a reply that may take long to write.
pub(super) async fn reply_response(reply: Reply) -> Response {
    if is_large(&reply) {
        return offload(|| json_response(reply)).await;
    }
    json_response(reply)
}

pub(crate) fn sse_response(events: impl Stream<Item = Event> + Send + 'static) -> Response {
    let stream = Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
    // Without this, nginx holds events back.
    ([("x-accel-buffering", "no")], stream).into_response()
}

pub(super) async fn no_route(request: Request) -> HttpError {
    let text = format!(
        "There is no route {} {}. /api/v1/openapi.json lists the REST API's; MCP is at /mcp and /mcp/tools, and OpenAI's API at /v1/chat/completions.",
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
