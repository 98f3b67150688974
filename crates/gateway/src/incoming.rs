//! A program's request, and the way to answer it.

use std::io;

use bytes::Bytes;
use http::{HeaderMap, Method, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use toolmill_text::is_header_of_connection;
use url::Url;

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;

/// A request, read to its end.
pub struct Incoming {
    pub method: Method,
    pub target: Target,
    /// Without those that were only about its connection.
    pub headers: HeaderMap,
    pub body: Bytes,
    pub responder: Responder,
}

/// Where a program sent a request.
pub enum Target {
    /// The path and the query below the gateway's base URL.
    Gateway(String),
    /// Another server, with the gateway as its proxy.
    Proxied(Url),
}

/// Answers one request. A program that has stopped waiting is no error.
pub struct Responder {
    pub(crate) sender: oneshot::Sender<Response<Body>>,
    /// Whether the response has a length and no body.
    pub(crate) is_head: bool,
    pub(crate) _room: OwnedSemaphorePermit,
}

/// The rest of a response's body, which ends when this is dropped.
pub struct BodySender(mpsc::UnboundedSender<io::Result<Frame<Bytes>>>);

/// `headers` without those that describe one connection, or the coding of a body on it.
pub(crate) fn end_to_end_headers(headers: &HeaderMap) -> HeaderMap {
    let all = headers.iter();
    let kept = all.filter(|(name, _)| !is_header_of_connection(name.as_str()));
    kept.map(|(name, it)| (name.clone(), it.clone())).collect()
}

fn response(status: StatusCode, headers: HeaderMap, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, end_to_end_headers(&headers));
    response
}

pub(crate) fn whole(bytes: Bytes) -> Body {
    let body = Full::new(bytes).map_err(|never| match never {});
    body.boxed_unsync()
}

/// A response in the shape that the providers' SDKs show to their users.
pub(crate) fn error_response(status: StatusCode, message: &str) -> Response<Body> {
    let body = json!({"error": {"type": "toolmill_gateway", "message": message}});
    let json = header::HeaderValue::from_static("application/json");
    let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, json)]);
    response(status, headers, whole(body.to_string().into()))
}

impl Responder {
    pub fn send(self, status: StatusCode, headers: HeaderMap, body: Bytes) {
        let length = headers
            .get(header::CONTENT_LENGTH)
            .filter(|_| self.is_head)
            .cloned();
        let mut response = response(status, headers, whole(body));
        response
            .headers_mut()
            .extend(length.map(|it| (header::CONTENT_LENGTH, it)));
        let _ = self.sender.send(response);
    }

    /// Says that the request got no response.
    pub fn fail(self, message: &str) {
        let _ = self
            .sender
            .send(error_response(StatusCode::BAD_GATEWAY, message));
    }

    /// Sends the status and the headers, and leaves the body to follow.
    pub fn stream(self, status: StatusCode, headers: HeaderMap) -> BodySender {
        let (sender, mut frames) = mpsc::unbounded_channel();
        let frames = futures_util::stream::poll_fn(move |context| frames.poll_recv(context));
        let body = StreamBody::new(frames).boxed_unsync();
        let _ = self.sender.send(response(status, headers, body));
        BodySender(sender)
    }
}

impl BodySender {
    pub fn send(&self, bytes: Bytes) {
        let _ = self.0.send(Ok(Frame::data(bytes)));
    }

    /// Breaks the connection, so that the program does not take a part for the whole.
    pub fn break_off(self) {
        let _ = self.0.send(Err(io::ErrorKind::ConnectionAborted.into()));
    }
}
