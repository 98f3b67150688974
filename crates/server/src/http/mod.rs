//! `tm serve`: MCP, the REST API, the log's stream and the console, over HTTP.

mod connections;
pub(crate) mod cookies;
mod events;
mod gate;
mod hosts;
mod mcp;
mod metrics;
mod openapi;
mod response;
mod rest;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Router, middleware};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolmill_workbench::{Caller, Reply, Role, Workbench, blocking};

pub(crate) use events::event_stream;
pub(crate) use gate::{Visitor, admitted, bearer, read_body};
pub use hosts::Hosts;
pub(crate) use response::{Refusal, of_reply};
pub(crate) use rest::body_arguments;

const API: &str = "/api/v1";
const UPKEEP_INTERVAL: Duration = Duration::from_secs(60);

pub struct HttpOptions {
    pub hosts: Hosts,
    /// Cancelled to stop taking requests, and end when those under way have.
    pub drain: CancellationToken,
    /// Cancelled to end the runs that are still under way.
    pub abort: CancellationToken,
}

/// What all requests share. None of it is needed by another replica.
pub(crate) struct App {
    pub bench: Workbench,
    pub options: HttpOptions,
    metrics: Arc<metrics::Metrics>,
    runs_under_way: AtomicU32,
    mcp_calls: mcp::Calls,
    /// Connections, and the calls that may outlive theirs.
    pub tasks: TaskTracker,
}

/// Serves until `options.drain` is cancelled and every request has its answer.
pub async fn serve_http(bench: Workbench, listener: TcpListener, options: HttpOptions) {
    let metrics = Arc::new(metrics::Metrics::new());
    let counting = metrics.clone();
    let app = Arc::new(App {
        bench: bench.with_run_watcher(Arc::new(move |run| counting.count_run(run))),
        options,
        metrics,
        runs_under_way: AtomicU32::new(0),
        mcp_calls: mcp::Calls::default(),
        tasks: TaskTracker::new(),
    });
    app.tasks.spawn(keep_up(app.clone()));
    app.tasks.spawn(adopt_sessions(app.clone()));
    connections::accept(listener, router(app.clone()), &app).await;
    // A session has no end to wait for.
    app.bench.end_sessions();
    app.tasks.close();
    app.tasks.wait().await;
}

fn router(app: Arc<App>) -> Router {
    let guarded = Router::new()
        .merge(rest::routes())
        .merge(mcp::routes())
        .route(&format!("{API}/events/stream"), get(events::stream))
        .route(&format!("{API}/openapi.json"), get(openapi::serve))
        .route("/metrics", get(metrics::serve))
        .method_not_allowed_fallback(response::wrong_method)
        .fallback(response::no_route)
        .layer(middleware::from_fn_with_state(app.clone(), gate::admit));
    // A load balancer asks under any name, and has no token.
    Router::new()
        .route("/healthz", get(health))
        .merge(crate::console::routes(&app))
        .merge(guarded)
        .layer(middleware::from_fn_with_state(
            app.clone(),
            metrics::measure,
        ))
        .with_state(app)
}

/// Anyone may ask, so the reply says nothing of the database.
async fn health(State(app): State<Arc<App>>) -> Response {
    match app.bench.check_store() {
        Ok(()) => response::of_reply(Reply::success(json!({}))),
        Err(_) => response::refusal(
            StatusCode::SERVICE_UNAVAILABLE,
            "The store cannot be reached, or cannot be written. Check the database and its disk.",
        ),
    }
}

async fn adopt_sessions(app: Arc<App>) {
    let rest = || tokio::time::sleep(Duration::from_millis(500));
    while (app.options.drain.run_until_cancelled(rest()).await).is_some() {
        // While the store fails, there is nothing to adopt.
        let _ = app.bench.adopt_sessions();
    }
}

/// Prunes old runs, and tells of traces that were lost. It also reads a new revision's tools, so that
/// the first to list thousands of them does not wait for that.
async fn keep_up(app: Arc<App>) {
    let drain = &app.options.drain;
    loop {
        let pruned = blocking(|| {
            let session = app.bench.session(Caller::person(Role::Admin))?;
            let workspace = session.workspace();
            for name in workspace.tool_names().take_while(|_| !drain.is_cancelled()) {
                let _ = workspace.tool(name);
            }
            session.cancelled_by(drain.clone()).apply_retention()
        });
        if let Err(error) = pruned {
            crate::tell(&format!("Old runs were not pruned. {error}"));
        }
        if let Err(loss) = app.bench.flush_traces().await {
            crate::tell(&loss);
        }
        let rest = tokio::time::sleep(UPKEEP_INTERVAL);
        if drain.run_until_cancelled(rest).await.is_none() {
            return;
        }
    }
}
