//! Who sent a request, and whether their token or sign-in still works.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::Next;
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use toolmill_api::{Caller, Error, Result, Rule};
use toolmill_runtime::RequestContext;
use toolmill_workbench::{sign_in, tokens};

use super::response::{HttpError, sse_response};
use super::{API, App, cookies, openai};
use crate::logging::log_notice;

/// Whoever sent a request with a good token or cookie.
#[derive(Clone)]
pub(crate) struct Principal {
    pub app: Arc<App>,
    pub caller: Caller,
    /// The token or the cookie's secret, kept so that a stream can end when it is revoked.
    pub secret: Arc<str>,
    pub has_cookie: bool,
    arrived: Instant,
}

/// The middleware before every route but the console's and /healthz.
pub(super) async fn require_token(
    State(app): State<Arc<App>>,
    request: Request,
    next: Next,
) -> Response {
    // The console uses the REST API, and none of the other routes here.
    let takes_cookie = request.uri().path().starts_with(API);
    // The requests that are ready get here first, and can then share a look at the store.
    let arrived = Instant::now();
    tokio::task::yield_now().await;
    let mut response = match Principal::of(app, &request, takes_cookie, arrived) {
        Ok(principal) => principal.run(request, next).await,
        Err(error) => error.into_response(),
    };
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Whether it is a read that no other page made, or a link from anywhere to a page of the console.
fn is_harmless(request: &Request) -> bool {
    let says = |name, value| request.headers().get(name).is_some_and(|own| own == value);
    let is_link = says("sec-fetch-mode", "navigate") && !request.uri().path().starts_with(API);
    let is_foreign = says("sec-fetch-site", "same-site") || says("sec-fetch-site", "cross-site");
    request.method().is_safe() && (is_link || !is_foreign)
}

/// Whether each route at `path` has a rule of its own. All others are closed to applications.
fn may_admit_apps(path: &str) -> bool {
    openai::is_its_path(path) || (path.starts_with(API) && !path.ends_with("/openapi.json"))
}

fn authenticate(app: &App, secret: &str, is_cookie: bool, arrived: Instant) -> Result<Caller> {
    if is_cookie {
        sign_in::authenticate_browser(&app.runtime, secret)
    } else {
        tokens::authenticate(&app.runtime, secret, arrived)
    }
}

impl Principal {
    /// Authenticates a request. A bearer token counts before a cookie, and another scheme is
    /// ignored, since it may carry a proxy's own password.
    pub fn of(
        app: Arc<App>,
        request: &Request,
        takes_cookie: bool,
        arrived: Instant,
    ) -> Result<Self, HttpError> {
        let headers = request.headers();
        app.options.hosts.check(headers)?;
        let has_cookie = takes_cookie && bearer(headers).is_none();
        let secrets = if has_cookie {
            cookies::secrets(headers)
        } else {
            Vec::from_iter(bearer(headers))
        };
        let mut failure = Error::Unauthenticated(
            "A token is required. Send it as `Authorization: Bearer TOKEN`; `tm token create` makes one.",
        );
        for secret in secrets {
            match authenticate(&app, secret, has_cookie, arrived) {
                Ok(caller) => {
                    if has_cookie && !is_harmless(request) {
                        app.options.hosts.check_same_origin(headers)?;
                    }
                    if !may_admit_apps(request.uri().path()) {
                        caller.require(Rule::Viewer)?;
                    }
                    return Ok(Self {
                        app,
                        caller,
                        secret: secret.into(),
                        has_cookie,
                        arrived,
                    });
                }
                Err(error @ Error::Unauthenticated(_)) => failure = error,
                Err(error) => return Err(HttpError::for_strangers(error)),
            }
        }
        Err(failure.into())
    }

    /// Hands the request to its handler.
    pub async fn run(self, mut request: Request, next: Next) -> Response {
        let caller = self.caller.clone();
        request.extensions_mut().insert(self);
        let mut response = next.run(request).await;
        // The log of requests reads it from here.
        response.extensions_mut().insert(caller);
        response
    }

    /// The request's context, on the revision that was current once it had come.
    pub fn context(&self) -> Result<RequestContext> {
        let runtime = &self.app.runtime;
        let cx = runtime.request_since(self.caller.clone(), self.arrived)?;
        let cx = cx.observed_by(Arc::new(log_notice));
        Ok(cx.cancelled_by(self.app.options.abort.clone()))
    }

    /// As [`Self::context`], for a request that counts against an application's limit.
    pub fn counted_context(&self) -> Result<RequestContext, HttpError> {
        let cx = self.context()?;
        self.app.rates.count_request(&cx)?;
        Ok(cx)
    }

    /// Fails if the token or the sign-in has stopped working since the request came.
    pub fn recheck(&self) -> Result<()> {
        authenticate(&self.app, &self.secret, self.has_cookie, Instant::now()).map(drop)
    }

    /// Waits until the token or the sign-in has stopped working.
    pub async fn until_revoked(self) {
        while !matches!(self.recheck(), Err(Error::Unauthenticated(_))) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub async fn until_revoked_or_draining(self) {
        let drain = self.app.options.drain.clone();
        drain.run_until_cancelled(self.until_revoked()).await;
    }

    /// A response that streams `events` until the token stops working or the server drains.
    pub fn event_stream(self, events: impl Stream<Item = Event> + Send + 'static) -> Response {
        sse_response(events.take_until(self.until_revoked_or_draining()))
    }
}
