//! `tm serve`: MCP, the REST API, OpenAI's API and the console, over HTTP.

mod agent_runs;
mod auth;
mod background;
mod body;
mod connections;
pub(crate) mod cookies;
mod events;
mod held;
mod hosts;
mod limits;
mod mcp;
mod metrics;
mod openai;
mod openapi;
mod rates;
mod response;
mod rest;
mod webhooks;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures_util::FutureExt;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolmill_api::{Caller, ErrorCode, Reply, Role};
use toolmill_runtime::Runtime;
use toolmill_store::blocking;
use toolmill_workbench::{app_runs, sessions, upkeep};

pub(crate) use auth::{Principal, bearer};
pub(crate) use body::{check_text_size, read_body, read_small_body, read_upload};
pub(crate) use events::log_end_of_stream;
pub(crate) use held::BodyPermit;
pub use hosts::Hosts;
pub(crate) use limits::RunPermit;
pub(crate) use response::{HttpError, json_response, sse_response};
pub(crate) use rest::body_arguments;

const API: &str = "/api/v1";
const ADOPTION_INTERVAL: Duration = Duration::from_millis(500);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(60);

/// How a server is reached, and how it is stopped.
pub struct HttpOptions {
    pub hosts: Hosts,
    /// Cancelled to stop taking requests, and end when those under way have.
    pub drain: CancellationToken,
    /// Cancelled to end the runs that are still under way.
    pub abort: CancellationToken,
}

/// What all requests share. None of it is needed by another replica.
pub(crate) struct App {
    pub runtime: Runtime,
    pub options: HttpOptions,
    metrics: Arc<metrics::Metrics>,
    runs_under_way: AtomicU32,
    held_requests: held::HeldRequests,
    rates: rates::Rates,
    mcp_calls: mcp::OpenCalls,
    /// Connections, and the calls that may outlive theirs.
    pub tasks: TaskTracker,
}

/// Serves until `options.drain` is cancelled and every request has its answer.
pub async fn serve_http(runtime: Runtime, listener: TcpListener, options: HttpOptions) {
    let metrics = Arc::new(metrics::Metrics::new());
    let counting = metrics.clone();
    let app = Arc::new(App {
        runtime: runtime.with_run_watcher(Arc::new(move |run| counting.count_run(run))),
        options,
        metrics,
        runs_under_way: AtomicU32::new(0),
        held_requests: held::HeldRequests::default(),
        rates: rates::Rates::default(),
        mcp_calls: mcp::OpenCalls::default(),
        tasks: TaskTracker::new(),
    });
    app.tasks.spawn(run_upkeep(app.clone()));
    app.tasks.spawn(adopt_sessions(app.clone()));
    let presence = background::Presence::announce(&app);
    app.tasks
        .spawn(background::run_due_work(app.clone(), presence));
    connections::accept(listener, router(app.clone()), &app).await;
    // A session has no end to wait for.
    app.runtime.closing.cancel();
    app.tasks.close();
    app.tasks.wait().await;
}

fn router(app: Arc<App>) -> Router {
    let guarded = rest::routes()
        .merge(mcp::routes())
        .merge(openai::routes())
        .route(
            &format!("{API}/runs/{{id}}/events"),
            get(agent_runs::pick_up),
        )
        .route(&format!("{API}/events/stream"), get(events::stream))
        .route(&format!("{API}/openapi.json"), get(openapi::serve))
        .route("/metrics", get(metrics::serve))
        .method_not_allowed_fallback(response::wrong_method)
        .fallback(response::no_route)
        .layer(from_fn_with_state(app.clone(), auth::require_token));
    // A load balancer and a webhook's sender ask under any name, and have no token.
    Router::new()
        .route("/healthz", get(health))
        .route("/hooks/{name}", post(webhooks::receive))
        .merge(crate::console::routes(&app))
        .merge(guarded)
        .layer(from_fn_with_state(app.clone(), observe))
        .with_state(app)
}

/// Counts and logs each request, by its route's pattern and not by anything that the client wrote.
async fn observe(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    let mut known = ["GET", "POST", "PATCH", "DELETE"].into_iter();
    let method = known
        .find(|name| request.method() == name)
        .unwrap_or("other");
    let started = Instant::now();
    let is_openai = openai::is_its_path(request.uri().path());
    let mut response = catch_panic(next.run(request)).await;
    if is_openai {
        response = openai::reshape_error(response);
    }
    let (status, duration) = (response.status().as_u16(), started.elapsed());
    app.metrics.count_request(method, route, status, duration);
    let caller = || response.extensions().get().map(Caller::name);
    if status >= 500 {
        tracing::error!(status, ?duration, caller = caller(), "{method} {route}");
    } else {
        tracing::debug!(status, ?duration, caller = caller(), "{method} {route}");
    }
    response
}

/// Turns a panic into a 500, so that the client gets a reply and the request is counted.
async fn catch_panic(response: impl Future<Output = Response>) -> Response {
    AssertUnwindSafe(response)
        .catch_unwind()
        .await
        .unwrap_or_else(|_| HttpError::internal().into_response())
}

/// Answers /healthz. Anyone may ask, so the reply says nothing of the database.
async fn health(State(app): State<Arc<App>>) -> Result<Response, HttpError> {
    app.runtime.storage.check().map_err(|error| {
        tracing::error!("{error}");
        let text =
            "The store cannot be reached, or cannot be written. Check the database and its disk.";
        HttpError::new(ErrorCode::StoreUnavailable, text)
    })?;
    Ok(json_response(Reply::success(())))
}

impl App {
    /// Waits for `pause`, and tells whether the server still takes requests.
    async fn goes_on_after(&self, pause: Duration) -> bool {
        let slept = self.options.drain.run_until_cancelled(sleep(pause));
        slept.await.is_some()
    }
}

/// Also ends the approvals that have expired, which makes their runs due.
async fn adopt_sessions(app: Arc<App>) {
    let mut was_failing = false;
    while app.goes_on_after(ADOPTION_INTERVAL).await {
        let adopted = sessions::adopt_sessions(&app.runtime);
        if !was_failing && let Err(error) = &adopted {
            tracing::warn!("Approved sessions cannot be started for now. {error}");
        }
        was_failing = adopted.is_err();
    }
}

/// Prunes and indexes old runs, and logs traces that were lost. It also reads a new revision's tools, so that
/// the first to list thousands of them does not wait for that.
async fn run_upkeep(app: Arc<App>) {
    let drain = &app.options.drain;
    loop {
        let pruned = blocking(|| {
            let cx = app.runtime.request(Caller::person(Role::Admin))?;
            let names = cx.workspace.tool_names();
            for name in names.take_while(|_| !drain.is_cancelled()) {
                // Whoever uses a broken tool is told of it.
                let _ = cx.workspace.tool(name);
            }
            let cx = cx.cancelled_by(drain.clone());
            upkeep::apply_retention(&cx)?;
            app_runs::prune_streams(&cx)?;
            upkeep::index_runs(&cx)
        });
        if let Err(error) = pruned {
            tracing::warn!("Old runs were not pruned or indexed. {error}");
        }
        if let Err(loss) = app.runtime.flush_traces().await {
            tracing::warn!("{loss}");
        }
        if !app.goes_on_after(UPKEEP_INTERVAL).await {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_panic_is_a_500_that_does_not_quote_it() {
        let response = super::catch_panic(async { panic!("hunter2") }).await;
        assert_eq!(response.status(), 500);
        let body = axum::body::to_bytes(response.into_body(), 1000)
            .await
            .unwrap();
        let body = String::from_utf8_lossy(&body);
        assert!(
            body.contains(r#""code":"internal""#) && !body.contains("hunter2"),
            "{body}"
        );
    }
}
