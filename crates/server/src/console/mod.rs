//! The web console. Its pages are rendered from the workbench's operations, so the policy decides
//! what each shows.

mod assets;
mod avatar;
mod chart;
mod chat;
mod diff;
mod fields;
mod live;
mod markup;
mod pages;
mod shell;
mod sign_in;
mod terminal;
mod timeline;
mod visit;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
    X_FRAME_OPTIONS,
};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};

use crate::http::{App, Refusal, admitted, bearer};
use pages::{agents, approvals, editor, runs, sessions, tests, tools, usage};
use shell::page;

/// Where the routes are that only the console's own scripts use.
const OWN: &str = "/console/";

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) fn routes(app: &Arc<App>) -> Router<Arc<App>> {
    Router::new()
        .route("/", get(async || Redirect::to("/runs")))
        .route("/agents", page(agents::list))
        .route("/agents/{key}", page(agents::chat))
        .route("/agents/{key}/settings", page(editor::settings))
        .route("/agents/{key}/history", page(agents::history))
        .route("/new-agent", page(editor::new))
        .route("/templates/{id}", page(agents::template))
        .route("/tools", page(tools::list))
        .route("/tools/{name}", page(tools::one))
        .route("/runs", page(runs::list))
        .route("/runs/{id}", page(runs::one))
        .route("/runs/{id}/test", page(runs::as_test))
        .route("/tests", page(tests::results))
        .route("/usage", page(usage::charts))
        .route("/approvals", page(approvals::list))
        .route("/sessions", page(sessions::list))
        .route("/sessions/{id}", page(sessions::one))
        .route("/console/sidebar", get(shell::sidebar))
        .route("/console/changes", get(live::changes))
        .route("/console/runs/{id}/steps", get(runs::steps))
        .route("/console/runs/{id}/aftermath", get(chat::aftermath))
        .route("/console/tools/{name}/runs", post(tools::run))
        .route("/console/agents/{key}/chat", post(chat::answer))
        .route("/console/sessions/{id}/terminal", get(terminal::open))
        .route("/console/sign-out", post(sign_in::leave))
        .route_layer(middleware::from_fn_with_state(app.clone(), admit))
        .route("/sign-in", get(sign_in::form))
        .route("/console/sign-in", post(sign_in::enter))
        .route("/console/assets/{version}/{file}", get(assets::serve))
        .route_layer(middleware::from_fn_with_state(app.clone(), protect))
}

/// A browser that has not signed in is sent to do so, and comes back.
async fn admit(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let is_page = !request.uri().path().starts_with(OWN);
    match app.visitor(&request, true, std::time::Instant::now()) {
        Ok(visitor) => next.run(admitted(request, app, visitor)).await,
        Err(refusal) if !is_page || bearer(request.headers()).is_some() => refusal.into_response(),
        Err(refusal) if refusal.status() == StatusCode::UNAUTHORIZED => {
            let wanted = request.uri().path_and_query().map_or("/", |it| it.as_str());
            let wanted: String = url::form_urlencoded::byte_serialize(wanted.as_bytes()).collect();
            Redirect::to(&format!("/sign-in?next={wanted}")).into_response()
        }
        Err(refusal) => shell::outage(&refusal),
    }
}

async fn protect(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let mut response = match app.options.hosts.objection(request.headers()) {
        Some(objection) => Refusal::new(StatusCode::FORBIDDEN, objection).into_response(),
        None => next.run(request).await,
    };
    let named = HeaderName::from_static;
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_FRAME_OPTIONS, "DENY"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
        (named("cross-origin-resource-policy"), "same-origin"),
    ] {
        (response.headers_mut().entry(name)).or_insert(HeaderValue::from_static(value));
    }
    response
}
