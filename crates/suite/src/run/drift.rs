//! `tm test --drift`: the recorded reads, asked of the live API.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::Value;
use toolmill_api::testing::RunTests;
use toolmill_api::{Error, Result};
use toolmill_replay::TestDoubles;
use toolmill_runtime::{RequestContext, RunSpec, UserSecrets, test_tool};
use toolmill_secrets::has_reference;
use toolmill_text::plain_text;
use toolmill_trace::{Step, Steps, has_file_reference};

use super::cases::{PlannedCase, TestOptions, chosen_cases};
use super::conversation::user_secrets;
use super::server_drift::server_drift;
use crate::drift::{OVER_TIME, drift};
use crate::recording::{Recording, joined_steps};

/// How the recorded reads compare with the live API.
#[derive(Serialize)]
pub struct DriftReport {
    pub same: usize,
    pub changed: usize,
    pub unchecked: usize,
    /// The routes of the reads that cannot be sent again.
    pub skipped: BTreeSet<String>,
    pub reads: Vec<DriftedRead>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// One recorded read, sent again.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DriftedRead {
    pub tool: String,
    pub args: Value,
    pub request: String,
    pub debug_id: Option<String>,
    /// `same`, `changed` or `unchecked`.
    pub status: &'static str,
    pub changes: Vec<String>,
    pub additions: Vec<String>,
}

/// A tool call that some recording holds, with the requests that it sent.
struct RecordedCall {
    by: Value,
    user: Option<String>,
    user_secrets: Arc<UserSecrets>,
    steps: Vec<Step>,
}

impl DriftReport {
    pub(super) fn of(reads: Vec<DriftedRead>, skipped: BTreeSet<String>) -> Self {
        let count = |status: &str| reads.iter().filter(|read| read.status == status).count();
        Self {
            same: count("same"),
            changed: count("changed"),
            unchecked: count("unchecked"),
            skipped,
            reads,
            error: None,
        }
    }
}

/// The steps in the recording of the case `key` that `is_wanted` accepts.
pub(super) fn steps_of_recording(
    cx: &RequestContext,
    key: &str,
    is_wanted: fn(&Step) -> bool,
) -> Result<Vec<Step>> {
    let recording = Recording::read(&cx.workspace, key).map_err(|reason| {
        Error::Refused(format!("{reason} Record it again with `tm test --record`."))
    })?;
    let journals = recording.map(Recording::into_journals).unwrap_or_default();
    let steps = journals.iter().flat_map(|journal| journal.steps.iter());
    Ok(steps.filter(|step| is_wanted(step)).cloned().collect())
}

/// The requests in the recording of the case `key`.
pub(super) fn recorded_steps(cx: &RequestContext, key: &str) -> Result<Vec<Step>> {
    let mut sent = steps_of_recording(cx, key, |step| {
        step.kind.is_request() && !step.is_held_back()
    })?;
    for step in &mut sent {
        if step.is_of_program() && step.response.get("body").is_some() {
            step.response["body"] = step.parsed_body();
        }
    }
    Ok(sent)
}

pub(super) fn route(step: &Step) -> String {
    let [method, path] = ["method", "path"].map(|field| plain_text(&step.request[field]));
    format!("{method} {path}")
}

/// Sends the recorded reads again. Each call runs as a dry run, since only the pipeline can sign it.
pub async fn check_drift(cx: &RequestContext, options: &TestOptions) -> Result<DriftReport> {
    cx.caller.allow::<RunTests>()?;
    let cases = chosen_cases(cx, options.filter.as_deref(), true)?;
    let (calls, skipped) = recorded_calls(cx, &cases)?;
    let pending: Vec<_> = calls.iter().map(|call| drift_of(cx, call)).collect();
    let each = stream::iter(pending).buffered(options.jobs.unwrap_or(4).max(1));
    let mut reads = each.collect::<Vec<_>>().await.concat();
    reads.extend(server_drift(cx, &cases).await?);
    if reads.is_empty() {
        return Err(Error::Refused(
            "No recording holds a tool's read. Make some with `tm test --record`; those of programs cannot be checked.".to_owned(),
        ));
    }
    let mut report = DriftReport::of(reads, skipped);
    let (changed, unchecked) = (report.changed, report.unchecked);
    report.error = (changed + unchecked > 0).then(|| {
        format!("Of the recorded reads, {changed} changed and {unchecked} could not be checked. Mend the tools, then record again.")
    });
    Ok(report)
}

/// The distinct calls in the recordings of `cases`, and the routes of reads that cannot be sent again.
fn recorded_calls(
    cx: &RequestContext,
    cases: &[PlannedCase],
) -> Result<(Vec<RecordedCall>, BTreeSet<String>)> {
    let mut calls = BTreeMap::new();
    let mut skipped = BTreeSet::new();
    for PlannedCase { case, key } in cases {
        let is_read =
            |step: &Step| step.by["read"] == true && step.response.get("status").is_some();
        for step in recorded_steps(cx, key)? {
            if (step.by.is_null() || step.is_of_program()) && step.request["method"] == "GET" {
                skipped.insert(route(&step));
            }
            if !is_read(&step) || !step.by["tool"].is_string() {
                continue;
            }
            // The value that it was called with is not in the recording.
            let args = &step.by["args"];
            if has_reference(args) || has_file_reference(&args.to_string()) {
                skipped.insert(route(&step));
                continue;
            }
            let call = calls
                .entry((step.by.to_string(), case.user.clone()))
                .or_insert_with(|| RecordedCall {
                    by: step.by.clone(),
                    user: case.user.clone(),
                    user_secrets: user_secrets(cx, case, true).unwrap_or_default(),
                    steps: Vec::new(),
                });
            if !call.steps.iter().any(|known| known.request == step.request) {
                call.steps.push(step);
            }
        }
    }
    Ok((calls.into_values().collect(), skipped))
}

async fn drift_of(cx: &RequestContext, call: &RecordedCall) -> Vec<DriftedRead> {
    let mut doubles = TestDoubles::default();
    (doubles.forbids_models, doubles.approves) = (true, Some(true));

    let spec = RunSpec {
        user: call.user.clone(),
        user_secrets: call.user_secrets.clone(),
        dry_run: true,
        doubles: Some(Arc::new(doubles)),
        ..RunSpec::default()
    };
    let tool = plain_text(&call.by["tool"]);
    let args = call.by["args"].as_object().cloned();
    let (steps, error, debug_id) = match test_tool(cx, &tool, args, spec)
        .await
        .map(|ran| ran.finished.run)
    {
        Ok(run) => (
            joined_steps([run.steps].into_iter(), &[]),
            run.error,
            Some(run.debug_id),
        ),
        Err(error) => (Steps::default(), Some(error.to_string()), None),
    };
    let unsent = error.unwrap_or_else(|| "The tool no longer sends it in a dry run.".to_owned());
    let is_sent = |step: &&Step| step.kind.is_request() && !step.is_made_up();
    let sent = || steps.iter().filter(is_sent);
    let report = |recorded: &Step| {
        // A query or a body may hold today's date.
        let exact = sent().find(|live| live.request == recorded.request);
        let live = exact.or_else(|| sent().find(|live| route(live) == route(recorded)));
        let (status, changes, additions) =
            match live.map(|live| drift(&recorded.response, &live.response, &OVER_TIME)) {
                Some(found) if found.changes.is_empty() => ("same", found.changes, found.additions),
                Some(found) => ("changed", found.changes, found.additions),
                None => ("unchecked", vec![unsent.clone()], Vec::new()),
            };
        DriftedRead {
            tool: tool.to_string(),
            args: call.by["args"].clone(),
            request: route(recorded),
            debug_id: debug_id.clone(),
            status,
            changes,
            additions,
        }
    };
    call.steps.iter().map(report).collect()
}
