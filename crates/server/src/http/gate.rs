//! What every request passes before it reaches an operation.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use toolmill_text::human_bytes;
use toolmill_workbench::{Caller, Error, Session};

use super::response::{NO_STORE, Refusal};
use super::{API, App, cookies};

const LONGEST_PAUSE_IN_A_BODY: Duration = Duration::from_secs(30);
/// A body that comes within this time spares the store a second look at the token.
const PROMPT_BODY: Duration = Duration::from_millis(50);

/// Whoever sent a request with a good token.
#[derive(Clone)]
pub(crate) struct Visitor {
    pub caller: Caller,
    /// Kept so that a stream can end when it is revoked.
    pub token: Arc<str>,
    /// Whether `token` is the secret of a browser's cookie.
    pub has_cookie: bool,
    /// When its request came.
    arrived: Instant,
}

pub(super) async fn admit(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    // The console uses the REST API, and nothing else that is behind this gate.
    let takes_cookie = request.uri().path().starts_with(API);
    // The requests that are ready get here first, and can then share a look at the store.
    let arrived = Instant::now();
    tokio::task::yield_now().await;
    let mut response = match app.visitor(&request, takes_cookie, arrived) {
        Ok(visitor) => next.run(admitted(request, app, visitor)).await,
        Err(refusal) => refusal.into_response(),
    };
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// `request` as a handler gets it.
pub(crate) fn admitted(mut request: Request, app: Arc<App>, visitor: Visitor) -> Request {
    request.extensions_mut().insert(visitor.clone());
    request.map(|body| while_welcome(body, app, visitor))
}

/// `body`, ending in an error if the token no longer works by then. Otherwise a request that is
/// kept open would outlast a revocation.
fn while_welcome(body: Body, app: Arc<App>, visitor: Visitor) -> Body {
    let admitted = Instant::now();
    let verdict = stream::once(async move {
        if admitted.elapsed() > PROMPT_BODY {
            app.identify(&visitor).map_err(axum::Error::new)?;
        }
        Ok(Bytes::new())
    });
    Body::from_stream(body.into_data_stream().chain(verdict))
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// A read that no other page made, or a link from anywhere to one of the console's pages.
fn is_harmless(request: &Request) -> bool {
    let says = |name, values: &[&str]| {
        (request.headers().get(name)).is_some_and(|it| values.iter().any(|value| it == value))
    };
    let is_link = says("sec-fetch-mode", &["navigate"]) && !request.uri().path().starts_with(API);
    request.method().is_safe() && (is_link || !says("sec-fetch-site", &["same-site", "cross-site"]))
}

/// Counts as a run under way until it is dropped.
pub(crate) struct Place<'a>(&'a App);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.runs_under_way.fetch_sub(1, Ordering::Relaxed);
    }
}

impl App {
    /// A bearer token counts before a cookie. Another scheme may be that of a proxy's own password.
    pub(crate) fn visitor(
        &self,
        request: &Request,
        takes_cookie: bool,
        arrived: Instant,
    ) -> Result<Visitor, Refusal> {
        let headers = request.headers();
        if let Some(objection) = self.options.hosts.objection(headers) {
            return Err(Refusal::new(StatusCode::FORBIDDEN, objection));
        }
        let has_cookie = takes_cookie && bearer(headers).is_none();
        let secrets = match has_cookie {
            true => cookies::secrets(headers),
            false => Vec::from_iter(bearer(headers)),
        };
        let mut failure = Error::Unauthenticated(
            "A token is required. Send it as `Authorization: Bearer TOKEN`; `tm token create` makes one.",
        );
        for secret in secrets {
            match self.caller_of(secret, has_cookie, arrived) {
                Ok(caller) => {
                    if has_cookie && !is_harmless(request) {
                        self.check_same_origin(headers)?;
                    }
                    let token = secret.into();
                    return Ok(Visitor {
                        caller,
                        token,
                        has_cookie,
                        arrived,
                    });
                }
                Err(error @ Error::Unauthenticated(_)) => failure = error,
                Err(error) => return Err(Refusal::for_strangers(error)),
            }
        }
        Err(failure.into())
    }

    fn caller_of(&self, secret: &str, is_cookie: bool, arrived: Instant) -> Result<Caller, Error> {
        match is_cookie {
            true => self.bench.authenticate_browser(secret),
            false => self.bench.authenticate(secret, arrived),
        }
    }

    /// Fails if the visitor's token or sign-in has stopped working since.
    pub(crate) fn identify(&self, visitor: &Visitor) -> Result<Caller, Error> {
        self.caller_of(&visitor.token, visitor.has_cookie, Instant::now())
    }

    pub(crate) fn check_same_origin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        if self.options.hosts.is_same_origin(headers) {
            return Ok(());
        }
        let text = "Only the console's own pages may do this, and the Origin does not show one. From a program, send `Authorization: Bearer TOKEN`.";
        Err(Refusal::new(StatusCode::FORBIDDEN, text))
    }

    /// On the revision that was current once the request had come, which its runs keep to their end.
    pub(crate) fn session(&self, visitor: &Visitor) -> Result<Session, Error> {
        let session = self
            .bench
            .session_since(visitor.caller.clone(), visitor.arrived)?;
        Ok(crate::calls::served(session, self.options.abort.clone()))
    }

    pub(crate) fn take_place(&self, session: &Session) -> Result<Place<'_>, Refusal> {
        let most = session.workspace().settings().limits.concurrent_runs;
        let (before, place) = (
            self.runs_under_way.fetch_add(1, Ordering::Relaxed),
            Place(self),
        );
        if before < most {
            return Ok(place);
        }
        let text = format!(
            "The server has {most} runs under way, which is its limit. Try again shortly, or raise `limits.concurrent_runs` in tm.yaml."
        );
        Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, text))
    }

    /// Ends when the visitor's token has stopped working.
    pub(crate) async fn until_refused(&self, visitor: &Visitor) {
        while !matches!(self.identify(visitor), Err(Error::Unauthenticated(_))) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// As [`Self::until_refused`], or when the server drains.
    pub(crate) async fn until_unwelcome(&self, visitor: &Visitor) {
        let refused = self.until_refused(visitor);
        self.options.drain.run_until_cancelled(refused).await;
    }
}

/// What [`while_welcome`] put in `error`, if anything.
fn verdict(error: &(dyn std::error::Error + 'static)) -> Option<Refusal> {
    let mut causes = std::iter::successors(Some(error), |it| it.source());
    Some(match causes.find_map(|it| it.downcast_ref())? {
        Error::Unauthenticated(text) => Error::Unauthenticated(text).into(),
        _ => Refusal::new(StatusCode::SERVICE_UNAVAILABLE, NO_STORE),
    })
}

/// `setting` is the entry of `limits` that `most` comes from, if any.
pub(crate) async fn read_body(
    body: Body,
    most: u64,
    setting: Option<&str>,
) -> Result<Bytes, Refusal> {
    let (mut chunks, mut bytes, mut size) = (body.into_data_stream(), Vec::new(), 0);
    loop {
        match tokio::time::timeout(LONGEST_PAUSE_IN_A_BODY, chunks.next()).await {
            Ok(None) if size <= most => return Ok(bytes.into()),
            // A client that is cut off while it still sends would not get to read why.
            Ok(Some(Ok(chunk))) if size <= most.saturating_add(64 << 20) => {
                size += chunk.len() as u64;
                if size <= most {
                    bytes.extend_from_slice(&chunk);
                }
            }
            _ if size > most => {
                let or_else = setting.map_or(String::new(), |name| {
                    format!(", or raise `limits.{name}` in tm.yaml and sync that change first")
                });
                let text = format!(
                    "The request is larger than {}. Send less{or_else}.",
                    human_bytes(most)
                );
                return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, text));
            }
            Ok(Some(Err(error))) if let Some(refusal) = verdict(&error) => return Err(refusal),
            _ => {
                let text = "The request's body stalled or broke off. Send it again.";
                return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, text));
            }
        }
    }
}
