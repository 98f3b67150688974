//! The web console. Its pages are rendered from the workbench's operations, so the policy decides
//! what each shows.

mod arguments;
mod assets;
mod avatar;
mod chart;
mod chat;
mod diff;
mod files;
mod format;
mod live;
mod markdown;
mod markup;
mod merge;
mod pages;
mod prelude;
mod request;
mod shell;
mod sign_in;
mod submit;
mod terminal;
mod timeline;
mod wording;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use toolmill_api::ErrorCode;
use toolmill_api::agent_changes::{DeleteAgent, RollBackAgent, UpdateAgent};
use toolmill_api::agents::AgentsSave;
use toolmill_api::app_runs::CancelRun;
use toolmill_api::approvals::DecideApproval;
use toolmill_api::sessions::{AgentsSpawn, StopSession};
use toolmill_api::tasks::RunTask;
use toolmill_api::testing::RunTests;

use crate::http::{App, Principal, bearer};
use pages::{
    agents, approvals, conversation, editor, history, runs, sessions, tasks, tests, tools, usage,
};
use request::{USER, user_mark};
use shell::page;
use submit::{action, agent_action};

/// Where the routes are that only the console's own scripts use.
const OWN: &str = "/console/";

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) fn routes(app: &Arc<App>) -> Router<Arc<App>> {
    Router::new()
        .route("/", get(async || Redirect::to("/runs")))
        .route("/agents", page(agents::list))
        .route("/agents/{key}", page(conversation::show))
        .route("/agents/{key}/settings", page(editor::settings))
        .route("/agents/{key}/history", page(history::show))
        .route("/new-agent", page(editor::new))
        .route("/templates/{id}", page(agents::template))
        .route("/tools", page(tools::list))
        .route("/tools/{name}", page(tools::one))
        .route("/tasks", page(tasks::list))
        .route("/runs", page(runs::list))
        .route("/runs/{id}", page(runs::one))
        .route("/runs/{id}/test", page(runs::as_test))
        .route("/tests", page(tests::results))
        .route("/usage", page(usage::charts))
        .route("/approvals", page(approvals::list))
        .route("/approvals/{id}", page(approvals::one))
        .route("/sessions", page(sessions::list))
        .route("/sessions/{id}", page(sessions::one))
        .route("/console/sidebar", get(shell::sidebar))
        .route("/console/changes", get(live::changes))
        .route("/console/runs/{id}/steps", get(runs::steps))
        .route("/console/runs/{id}/file", get(files::serve))
        .route("/console/user", get(StatusCode::NO_CONTENT))
        .route("/console/tool-names", get(editor::tool_names))
        .route("/console/merge", post(merge::answer))
        .merge(submissions())
        .route("/console/submissions/{key}", get(submit::find_reply))
        .route("/console/stop/{subject}", post(submit::stop))
        .route("/console/sessions/{id}/terminal", get(terminal::open))
        .route("/console/sign-out", post(sign_in::sign_out))
        .route_layer(middleware::from_fn_with_state(app.clone(), require_sign_in))
        .route("/sign-in", get(sign_in::form))
        .route("/console/sign-in", post(sign_in::sign_in))
        .route("/console/assets/{version}/{file}", get(assets::serve))
        .route_layer(middleware::from_fn_with_state(app.clone(), protect))
}

/// The routes that change something. Each happens once, however often its request is sent.
fn submissions() -> Router<Arc<App>> {
    Router::new()
        .route("/console/tools/{name}/runs", post(tools::run))
        .route("/console/agents", action::<AgentsSave>())
        .route("/console/agents/{key}/chat", post(chat::answer))
        .route(
            "/console/agents/{key}/delete",
            agent_action::<DeleteAgent>(),
        )
        .route(
            "/console/agents/{key}/update",
            agent_action::<UpdateAgent>(),
        )
        .route(
            "/console/agents/{key}/rollback",
            agent_action::<RollBackAgent>(),
        )
        .route(
            "/console/agents/{key}/session",
            agent_action::<AgentsSpawn>(),
        )
        .route("/console/decisions", action::<DecideApproval>())
        .route("/console/stop-session", action::<StopSession>())
        .route("/console/tasks", action::<RunTask>())
        .route("/console/cancel-run", action::<CancelRun>())
        .route("/console/tests", action::<RunTests>())
}

/// Passes on a request, unless it would act for someone whom its page does not show. The response
/// says who is signed in, so that the page can catch up.
async fn as_shown_user(principal: Principal, request: Request, next: Next) -> Response {
    let user = user_mark(&principal.caller);
    let shown = request.headers().get(USER);
    let mut response = if shown.is_some_and(|shown| *shown != user) && !request.method().is_safe() {
        request::other_user().into_response()
    } else {
        principal.run(request, next).await
    };
    response
        .headers_mut()
        .extend(user.parse().map(|user| (USER, user)));
    response
}

/// Sends a browser that has not signed in to do so, after which it comes back.
async fn require_sign_in(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let is_page = !request.uri().path().starts_with(OWN);
    match Principal::of(app, &request, true, std::time::Instant::now()) {
        Ok(principal) => as_shown_user(principal, request, next).await,
        Err(error) if !is_page || bearer(request.headers()).is_some() => error.into_response(),
        Err(error) if error.code == ErrorCode::Unauthenticated => {
            let wanted = request.uri().path_and_query();
            let wanted = wanted.map_or("/", |path| path.as_str());
            let wanted: String = url::form_urlencoded::byte_serialize(wanted.as_bytes()).collect();
            Redirect::to(&format!("/sign-in?next={wanted}")).into_response()
        }
        Err(error) => shell::outage(&error),
    }
}

/// Checks the Host and the Origin, and adds the headers that keep other sites out.
async fn protect(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let mut response = match app.options.hosts.check(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-frame-options", "DENY"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
        ("cross-origin-resource-policy", "same-origin"),
    ] {
        let value = HeaderValue::from_static(value);
        response.headers_mut().entry(name).or_insert(value);
    }
    response
}
