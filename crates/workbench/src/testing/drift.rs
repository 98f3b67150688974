//! `tm test --drift`: the recorded reads, asked of the live API.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use toolmill_replay::TestDoubles;
use toolmill_secrets::has_reference;
use toolmill_suite::{Recording, Shelf, drift};
use toolmill_text::plain_text;
use toolmill_trace::Step;

use super::{Planned, TestOptions};
use crate::{Error, Operation, Outcome, Reply, Result, RunOptions, Session};

/// A tool call that some recording holds, with the requests that it sent.
struct RecordedCall {
    by: Value,
    user: Option<String>,
    steps: Vec<Step>,
}

fn route(step: &Step) -> String {
    format!(
        "{} {}",
        plain_text(&step.request["method"]),
        plain_text(&step.request["path"])
    )
}

impl Session {
    /// Each call runs again as a dry run, since only the pipeline can sign and authorise its request.
    pub async fn check_drift(&self, options: &TestOptions) -> Result<Reply> {
        self.caller.allow(Operation::RunTests)?;
        let cases = self.chosen_cases(options.filter.as_deref(), true)?;
        let (calls, skipped) = self.recorded_calls(&cases)?;
        let pending: Vec<_> = calls.iter().map(|call| self.drift_of(call)).collect();
        let each = stream::iter(pending).buffered(options.jobs.unwrap_or(4).max(1));
        let reads = each.collect::<Vec<_>>().await.concat();
        let count = |status: &str| reads.iter().filter(|read| read["status"] == status).count();
        let (same, changed, unchecked) = (count("same"), count("changed"), count("unchecked"));
        if reads.is_empty() {
            return Err(Error::Refused(
                "No recording holds a tool's read. Make some with `tm test --record`.".to_owned(),
            ));
        }
        let mut fields = json!({"same": same, "changed": changed, "unchecked": unchecked, "skipped": skipped, "reads": reads});
        if changed + unchecked == 0 {
            return Ok(Reply::success(fields));
        }
        fields["error"] = format!("Of the recorded reads, {changed} changed and {unchecked} could not be checked. Mend the tools, then record again.").into();
        Ok(Reply::new(Outcome::Failed, fields))
    }

    /// Each once, however many recordings have it. Also the reads that cannot be sent again.
    fn recorded_calls(&self, cases: &[Planned]) -> Result<(Vec<RecordedCall>, BTreeSet<String>)> {
        let (mut calls, mut skipped) = (BTreeMap::new(), BTreeSet::new());
        for Planned { case, key } in cases {
            let journals = Shelf::recordings(&self.workspace)
                .read(key, |text| Recording::parse(text)?.into_journals());
            let journals = journals.map_err(|reason| {
                Error::Refused(format!("{reason} Record it again with `tm test --record`."))
            })?;
            let is_read = |step: &Step| {
                step.kind.is_request()
                    && step.by["read"] == true
                    && step.response.get("status").is_some()
            };
            for step in journals
                .into_iter()
                .flatten()
                .flat_map(|journal| journal.steps)
            {
                if step.by.is_null() && step.request["method"] == "GET" {
                    skipped.insert(route(&step));
                }
                if !is_read(&step) || !step.by["tool"].is_string() {
                    continue;
                }
                // The value that it was called with is not in the recording.
                if has_reference(&step.by["args"]) {
                    skipped.insert(route(&step));
                    continue;
                }
                let call = calls
                    .entry((step.by.to_string(), case.user.clone()))
                    .or_insert_with(|| RecordedCall {
                        by: step.by.clone(),
                        user: case.user.clone(),
                        steps: Vec::new(),
                    });
                if !call.steps.iter().any(|known| known.request == step.request) {
                    call.steps.push(step);
                }
            }
        }
        Ok((calls.into_values().collect(), skipped))
    }

    async fn drift_of(&self, call: &RecordedCall) -> Vec<Value> {
        let mut doubles = TestDoubles::default();
        doubles.forbids_models = true;
        let session = Self {
            doubles: Some(Arc::new(doubles)),
            ..self.clone()
        };
        let options = RunOptions {
            user: call.user.clone(),
            dry_run: true,
            previous: None,
        };
        let (tool, args) = (
            plain_text(&call.by["tool"]),
            call.by["args"].as_object().cloned(),
        );
        let (steps, error, debug_id) = match session.test_tool(&tool, args, options).await {
            Ok(ended) => (
                ended.finished.run.steps,
                ended.finished.run.error,
                Some(ended.finished.run.debug_id),
            ),
            Err(error) => (Vec::new(), Some(error.to_string()), None),
        };
        let sent = || {
            steps
                .iter()
                .filter(|step| step.kind.is_request() && !step.is_made_up())
        };
        let report = |recorded: &Step| {
            // A query or a body may hold today's date.
            let exact = sent().find(|live| live.request == recorded.request);
            let live = exact.or_else(|| sent().find(|live| route(live) == route(recorded)));
            let mut read = json!({"tool": tool, "args": call.by["args"], "request": route(recorded), "debugId": debug_id});
            let (status, changes, additions) =
                match live.map(|live| drift(&recorded.response, &live.response)) {
                    Some(found) => (
                        if found.changes.is_empty() {
                            "same"
                        } else {
                            "changed"
                        },
                        found.changes,
                        found.additions,
                    ),
                    None => {
                        let reason = error
                            .as_deref()
                            .unwrap_or("The tool no longer sends it in a dry run.");
                        ("unchecked", vec![reason.to_owned()], Vec::new())
                    }
                };
            (read["status"], read["changes"], read["additions"]) =
                (json!(status), json!(changes), json!(additions));
            read
        };
        call.steps.iter().map(report).collect()
    }
}
