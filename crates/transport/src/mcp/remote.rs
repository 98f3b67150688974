//! Messages over streamable HTTP.

use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, COOKIE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};
use toolmill_secrets::Redactor;
use toolmill_text::excerpt;
use url::Url;

use super::authorizer::{Header, SharedAuthorizer, missing_scopes};
use super::server::ChangeCounter;
use super::{McpError, STATELESS_VERSION, handle_unsolicited, headers, result_of};
use crate::{
    Error, Purpose, Request, Retries, Rules, StreamingResponse, Timeout, Transport, density,
};

const SESSION: &str = "mcp-session-id";
/// The time limit for the stream of changes. Callers set shorter ones for their requests.
const LONGEST_SILENCE: Duration = Duration::from_secs(24 * 3600);
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(2);

/// A server at a URL, with its session if it has one.
pub(super) struct Remote {
    pub transport: Transport,
    pub url: Url,
    pub headers: HeaderMap,
    pub authorizer: Option<SharedAuthorizer>,
    /// The last request's credential. Messages that nobody waits for use it, and never start a renewal.
    pub credential: Mutex<Option<Header>>,
    pub max_bytes: u64,
    pub changes: ChangeCounter,
    pub session: OnceLock<HeaderValue>,
    pub is_forgotten: AtomicBool,
}

impl From<Error> for McpError {
    fn from(error: Error) -> Self {
        Self::Failed(format!("gave no answer. {error}"))
    }
}

impl Remote {
    pub fn is_open(&self) -> bool {
        !self.is_forgotten.load(Ordering::Relaxed)
    }

    /// Builds a request with the protocol's headers. `version` is absent only for `initialize`.
    fn request_for(&self, method: Method, version: Option<&'static str>) -> Request {
        let mut request = Request::new(method, self.url.clone());
        request.headers = self.headers.clone();
        let accepted = HeaderValue::from_static("application/json, text/event-stream");
        request.headers.insert(ACCEPT, accepted);
        if let Some(version) = version.map(HeaderValue::from_static) {
            request.headers.insert("mcp-protocol-version", version);
        }
        if let Some(session) = self.session.get() {
            request.headers.insert(SESSION, session.clone());
        }
        request
    }

    fn post(&self, message: &Value, version: Option<&'static str>, schema: &Value) -> Request {
        let mut request = self.request_for(Method::POST, version);
        let json = HeaderValue::from_static("application/json");
        request.headers.insert(CONTENT_TYPE, json);
        if version == Some(STATELESS_VERSION) {
            headers::mirror(message, schema, &mut request.headers);
        }
        request.body = message.to_string().into();
        request
    }

    /// Sends `request` with the current credential, and once more if a 401 leads to another.
    ///
    /// That is safe for a write too: the protocol has a server check credentials before it reads the message.
    async fn open_authorized(
        &self,
        request: &Request,
        secrets: &Redactor,
    ) -> Result<StreamingResponse, McpError> {
        let Some(SharedAuthorizer(authorizer)) = &self.authorizer else {
            return Ok(self.open(request, secrets).await?);
        };
        let send = async |credential: &Option<Header>| {
            self.credential.lock().clone_from(credential);
            self.open(
                &with_credential(request.clone(), credential.clone()),
                secrets,
            )
            .await
        };
        let first = authorizer.header(None, &self.transport, secrets).await;
        let first = first.map_err(McpError::Unauthorized)?;
        let incoming = send(&first).await?;
        let (StatusCode::UNAUTHORIZED, Some((_, refused))) = (incoming.status(), &first) else {
            return Ok(incoming);
        };
        let second = authorizer
            .header(Some(refused), &self.transport, secrets)
            .await;
        match second.map_err(McpError::Unauthorized)? {
            second if second.is_some() && second != first => Ok(send(&second).await?),
            _ => Ok(incoming),
        }
    }

    async fn open(
        &self,
        request: &Request,
        secrets: &Redactor,
    ) -> Result<StreamingResponse, Error> {
        let rules = Rules {
            purpose: Purpose::Mcp,
            timeout: Timeout::Idle(LONGEST_SILENCE),
            max_bytes: self.max_bytes,
            retries: Retries::default(),
        };
        let notes = &mut Vec::new();
        self.transport.open(request, &rules, secrets, notes).await
    }

    /// Sends what needs no answer. Should it be lost, the next request says why.
    async fn send_unanswered(&self, request: Request) {
        let request = with_credential(request, self.credential.lock().clone());
        let _ =
            tokio::time::timeout(NOTIFY_TIMEOUT, self.open(&request, &Redactor::default())).await;
    }

    pub async fn send(&self, message: &Value, version: Option<&'static str>) {
        self.send_unanswered(self.post(message, version, &Value::Null))
            .await;
    }

    pub async fn request(
        &self,
        message: &Value,
        version: Option<&'static str>,
        schema: &Value,
        secrets: &Redactor,
    ) -> Result<Value, McpError> {
        let request = self.post(message, version, schema);
        let incoming = self.open_authorized(&request, secrets).await?;
        let status = incoming.status();
        if status.is_success() {
            if version.is_none()
                && let Some(session) = incoming.headers().get(SESSION)
            {
                self.session.get_or_init(|| session.clone());
            }
            if is_stream(&incoming) {
                return self.follow(incoming, message.get("id"), version).await;
            }
        }
        let crate::Response { headers, body, .. } = incoming.read_to_end().await?;
        density::check(&body, self.max_bytes)?;
        let response = super::message::read(&body).unwrap_or_default();
        let said = || excerpt(&secrets.redacted(&String::from_utf8_lossy(&body)), 500);
        let answered = |advice: &str| format!("answered {status} '{}'. {advice}", said());
        Err(match status.as_u16() {
            401 | 403 => McpError::Unauthorized(answered(&match &self.authorizer {
                Some(it) => it.0.advice(status, &missing_scopes(&headers, &self.url)),
                None => "Check its `auth` and `headers` in tm.yaml.".to_owned(),
            })),
            // The specification says 404, and the official examples answer 400.
            400 | 404 if self.session.get().is_some() => {
                self.is_forgotten.store(true, Ordering::Relaxed);
                McpError::Ended(answered(
                    "It has ended the session; the next call opens one.",
                ))
            }
            _ if response.get("jsonrpc").is_some() => return result_of(response),
            429 | 500.. => McpError::Refused(answered("Try again later.")),
            _ => McpError::Refused(answered(
                "Check that its `url` is a streamable HTTP endpoint, which often ends in /mcp.",
            )),
        })
    }

    /// Reads a stream up to the response to `id`.
    async fn follow(
        &self,
        mut incoming: StreamingResponse,
        id: Option<&Value>,
        version: Option<&'static str>,
    ) -> Result<Value, McpError> {
        // The transport bounds the whole body.
        let mut parser = SseDecoder::with_limit(NonZeroUsize::MAX);
        let mut is_over = false;
        while !is_over {
            let chunk = incoming.chunk().await?;
            is_over = chunk.is_none();
            // Some servers leave out the blank line after their last event.
            let mut bytes = chunk.as_deref().unwrap_or(b"\n\n");
            while let Some(event) = parser.next(&mut bytes) {
                let Ok(SseEvent::Message(event)) = event else {
                    continue;
                };
                density::check(event.data.as_bytes(), self.max_bytes)?;
                let message = super::message::read(event.data.as_bytes()).unwrap_or_default();
                if message.get("method").is_none() && id.is_some() && message.get("id") == id {
                    return result_of(message);
                }
                if let Some(answer) = handle_unsolicited(&message, &self.changes) {
                    self.send(&answer, version).await;
                }
            }
        }
        Err(McpError::Failed(
            "closed its stream before it answered.".to_owned(),
        ))
    }

    /// Follows the stream on which the handshake revisions announce changes. A server need not have it.
    pub async fn listen(&self, version: Option<&'static str>) {
        let request = self.request_for(Method::GET, version);
        let request = with_credential(request, self.credential.lock().clone());
        if let Ok(incoming) = self.open(&request, &Redactor::default()).await
            && is_stream(&incoming)
        {
            let _ = self.follow(incoming, None, version).await;
        }
    }

    pub async fn close(&self, version: Option<&'static str>) {
        if self.session.get().is_some() && !self.is_forgotten.swap(true, Ordering::Relaxed) {
            self.send_unanswered(self.request_for(Method::DELETE, version))
                .await;
        }
    }
}

fn with_credential(mut request: Request, credential: Option<Header>) -> Request {
    let Some((name, mut value)) = credential else {
        return request;
    };
    // A request may have only one Cookie header.
    if let Some(own) = request.headers.get(COOKIE).filter(|_| name == COOKIE)
        && let Ok(both) =
            HeaderValue::from_bytes(&[own.as_bytes(), b"; ", value.as_bytes()].concat())
    {
        value = both;
        value.set_sensitive(true);
    }
    request.headers.insert(name, value);
    request
}

fn is_stream(incoming: &StreamingResponse) -> bool {
    let kind = incoming.headers().get(CONTENT_TYPE);
    let kind = kind.map(|kind| kind.as_bytes().to_ascii_lowercase());
    kind.is_some_and(|kind| kind.starts_with(b"text/event-stream"))
}
