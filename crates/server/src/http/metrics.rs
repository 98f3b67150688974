//! What this replica has done since it started, for Prometheus.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use axum::Extension;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use toolmill_trace::Run;
use toolmill_workbench::{Error, Operation};

use super::App;
use super::gate::Visitor;
use super::response::Refusal;

/// Models and callers make names up, and each one is a series for as long as the server runs.
const MOST_NAMES: usize = 2500;

type Labels<const N: usize> = [(&'static str, String); N];
type Histograms = Family<Labels<1>, Histogram, fn() -> Histogram>;

pub(super) struct Metrics {
    registry: Registry,
    requests: Family<Labels<3>, Counter>,
    request_time: Histograms,
    runs: Family<Labels<2>, Counter>,
    run_time: Histograms,
    runs_under_way: Gauge,
    tool_calls: Family<Labels<2>, Counter>,
    tokens: Family<Labels<2>, Counter>,
    cost: Family<Labels<1>, Counter<f64, AtomicU64>>,
    names: Mutex<HashSet<String>>,
}

fn registered<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

/// From a millisecond to about ten minutes.
fn histograms() -> Histograms {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 3.0, 13)))
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("tm");
        let it = &mut registry;
        Self {
            requests: registered(it, "http_requests", "Requests answered", Family::default()),
            request_time: registered(
                it,
                "http_request_duration_seconds",
                "Time to a response's headers",
                histograms(),
            ),
            runs: registered(it, "runs", "Runs that ended", Family::default()),
            run_time: registered(it, "run_duration_seconds", "Time of a run", histograms()),
            runs_under_way: registered(
                it,
                "runs_in_flight",
                "Requests that count against limits.concurrent_runs",
                Gauge::default(),
            ),
            tool_calls: registered(it, "tool_calls", "Tool calls", Family::default()),
            tokens: registered(
                it,
                "model_tokens",
                "Tokens of model calls",
                Family::default(),
            ),
            cost: registered(
                it,
                "model_cost_usd",
                "Cost of the model calls that have a price",
                Family::default(),
            ),
            names: Mutex::default(),
            registry,
        }
    }

    /// A tool's or a model's name as a label's value, which the library does not escape.
    fn label(&self, name: &str) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:/@".contains(c);
        let mut names = self.names.lock().unwrap_or_else(PoisonError::into_inner);
        if names.len() < MOST_NAMES && name.len() <= 128 && name.chars().all(is_plain) {
            names.insert(name.to_owned());
        }
        names.get(name).map_or("other", String::as_str).to_owned()
    }

    pub fn count_run(&self, run: &Run) {
        let kind = ("kind", run.kind.as_str().to_owned());
        let status = |status: toolmill_trace::Status| ("status", status.as_str().to_owned());
        self.runs
            .get_or_create(&[kind.clone(), status(run.run_status)])
            .inc();
        self.run_time
            .get_or_create(&[kind])
            .observe(run.duration_ms / 1000.0);
        for call in &run.tool_calls {
            let labels = [("tool", self.label(&call.tool)), status(call.status)];
            self.tool_calls.get_or_create(&labels).inc();
        }
        for turn in &run.turns {
            let model = ("model", self.label(&turn.model));
            let usage = turn.usage;
            for (kind, count) in [
                ("input", usage.prompt_tokens),
                ("output", usage.completion_tokens),
            ] {
                let labels = [model.clone(), ("type", kind.to_owned())];
                self.tokens.get_or_create(&labels).inc_by(count);
            }
            if let Some(cost) = turn.cost {
                self.cost.get_or_create(&[model]).inc_by(cost);
            }
        }
    }
}

pub(super) async fn measure(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let matched = request.extensions().get::<MatchedPath>();
    let route = (
        "route",
        matched.map_or("other", MatchedPath::as_str).to_owned(),
    );
    let known = ["GET", "POST", "PATCH", "DELETE"]
        .into_iter()
        .find(|it| request.method() == it);
    let method = ("method", known.unwrap_or("other").to_owned());
    let started = Instant::now();
    let response = next.run(request).await;
    let status = ("status", response.status().as_str().to_owned());
    let metrics = &app.metrics;
    metrics
        .requests
        .get_or_create(&[route.clone(), method, status])
        .inc();
    metrics
        .request_time
        .get_or_create(&[route])
        .observe(started.elapsed().as_secs_f64());
    response
}

pub(super) async fn serve(
    State(app): State<Arc<App>>,
    Extension(visitor): Extension<Visitor>,
) -> Result<Response, Refusal> {
    const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    visitor.caller.allow(Operation::ReadMetrics)?;
    let (metrics, mut text) = (&app.metrics, String::new());
    (metrics.runs_under_way).set(app.runs_under_way.load(Ordering::Relaxed).into());
    prometheus_client::encoding::text::encode(&mut text, &metrics.registry)
        .map_err(|error| Error::Failed(format!("The metrics cannot be written: {error}.")))?;
    Ok(([(CONTENT_TYPE, FORMAT)], text).into_response())
}
