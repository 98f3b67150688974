//! What this replica has done since it started, for Prometheus.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Extension;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use toolmill_api::{Error, Rule};
use toolmill_trace::{Run, Status};

use super::auth::Principal;
use super::response::HttpError;

/// The bound on names in labels. Models and callers make names up, and each one is a series for good.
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

/// Histograms from a millisecond to about ten minutes.
fn histograms() -> Histograms {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 3.0, 13)))
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("tm"),
            requests: Family::default(),
            request_time: histograms(),
            runs: Family::default(),
            run_time: histograms(),
            runs_under_way: Gauge::default(),
            tool_calls: Family::default(),
            tokens: Family::default(),
            cost: Family::default(),
            names: Mutex::default(),
        };
        macro_rules! register {
            ($($field:ident: $name:literal, $help:literal;)*) => {
                $(metrics.registry.register($name, $help, metrics.$field.clone());)*
            };
        }
        register! {
            requests: "http_requests", "Requests answered";
            request_time: "http_request_duration_seconds", "Time to a response's headers";
            runs: "runs", "Runs that ended";
            run_time: "run_duration_seconds", "Time of a run";
            runs_under_way: "runs_in_flight", "Requests that count against limits.concurrent_runs";
            tool_calls: "tool_calls", "Tool calls";
            tokens: "model_tokens", "Tokens of model calls";
            cost: "model_cost_usd", "Cost of the model calls that have a price";
        }
        metrics
    }

    /// A tool's or a model's name as a label's value, which the library does not escape.
    fn label(&self, name: &str) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:/@".contains(c);
        let mut names = self.names.lock();
        if names.len() < MOST_NAMES && name.len() <= 128 && name.chars().all(is_plain) {
            names.insert(name.to_owned());
        }
        names.get(name).map_or("other", String::as_str).to_owned()
    }

    pub fn count_request(&self, method: &str, route: &str, status: u16, duration: Duration) {
        let route = ("route", route.to_owned());
        let method = ("method", method.to_owned());
        let labels = [route.clone(), method, ("status", status.to_string())];
        self.requests.get_or_create(&labels).inc();
        let seconds = duration.as_secs_f64();
        self.request_time.get_or_create(&[route]).observe(seconds);
    }

    pub fn count_run(&self, run: &Run) {
        let kind = ("kind", run.kind.as_str().to_owned());
        let status = |status: Status| ("status", status.as_str().to_owned());
        let labels = [kind.clone(), status(run.run_status)];
        self.runs.get_or_create(&labels).inc();
        let seconds = run.duration_ms / 1000.0;
        self.run_time.get_or_create(&[kind]).observe(seconds);
        for call in &run.tool_calls {
            let labels = [("tool", self.label(&call.tool)), status(call.status)];
            self.tool_calls.get_or_create(&labels).inc();
        }
        for turn in &run.turns {
            let model = ("model", self.label(&turn.model));
            for (kind, count) in [
                ("input", turn.usage.prompt_tokens),
                ("output", turn.usage.completion_tokens),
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

pub(super) async fn serve(principal: Extension<Principal>) -> Result<Response, HttpError> {
    const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    principal.caller.require(Rule::Viewer)?;
    let metrics = &principal.app.metrics;
    let runs = principal.app.runs_under_way.load(Ordering::Relaxed);
    metrics.runs_under_way.set(runs.into());
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &metrics.registry)
        .map_err(|error| Error::Failed(format!("The metrics cannot be written: {error}.")))?;
    Ok(([(CONTENT_TYPE, FORMAT)], text).into_response())
}
