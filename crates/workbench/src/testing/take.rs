//! One run of one case.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use toolmill_suite::{Observed, explain_miss, is_expected_error, unmet};
use toolmill_trace::{Clip, Rig, Run, Stage, excerpt};
use toolmill_workspace::{Case, Subject};

use crate::{Error, Finished, Outcome, Result, RunOptions, Session};

#[derive(Default)]
pub(super) struct Take {
    pub observed: Observed,
    /// All but the snapshot's.
    pub failures: Vec<String>,
    /// Whether it ran to its end, so that its tape is whole and its expectations were looked at.
    pub is_complete: bool,
    pub has_started: bool,
    pub has_missed: bool,
    /// Before its snapshot was looked at.
    pub has_passed_itself: bool,
    pub debug_id: Option<String>,
    pub tape: Vec<Clip>,
    /// The case's own, nested ones and the judge's.
    pub runs: Vec<Run>,
}

impl Session {
    /// With a `tape` it is a replay.
    pub(super) async fn take(&self, case: &Case, tape: Option<Vec<Clip>>, dry_run: bool) -> Take {
        let rig = Arc::new(Rig::new(tape, &case.mocks));
        let session = Self {
            rig: Some(rig.clone()),
            ..self.clone()
        };
        let options = RunOptions {
            user: case.user.clone(),
            dry_run,
            previous: None,
        };
        let mut own = Vec::new();
        let started = session.run_subject(case, options.clone(), &mut own).await;
        let nested = rig.take_runs();
        let observed = Observed::of(&own, &nested);
        let is_expected = |error: &String| is_expected_error(case, error);
        let mut take = Take {
            is_complete: started.is_ok() && observed.error.as_ref().is_none_or(is_expected),
            debug_id: own.last().map(|run| run.debug_id.clone()),
            has_started: started.is_ok(),
            failures: started
                .map_or_else(|error| vec![error.to_string()], |()| unmet(case, &observed)),
            observed,
            ..Take::default()
        };
        if take.is_complete && rig.miss().is_none() {
            take.failures
                .extend(session.unmet_filters(case, &take.observed).await);
            // A grade costs tokens, and could not save a run that has failed already.
            if let Some(rubric) = case
                .expect
                .judge
                .as_ref()
                .filter(|_| take.failures.is_empty())
            {
                let grade = session
                    .judge(case, rubric, &take.observed, options, &mut own)
                    .await;
                take.is_complete = grade.is_ok();
                take.failures.extend(grade.unwrap_or_else(Some));
            }
        }
        // A tool's error can be caught by a hook or passed to a model, so the rig is asked.
        if let Some((missed, recorded)) = rig.miss() {
            take.failures = vec![explain_miss(missed, &recorded)];
            (take.is_complete, take.has_missed) = (false, true);
        }
        if self.cancel.is_cancelled() {
            (take.failures, take.is_complete) = (vec!["It was cancelled.".to_owned()], false);
        }
        if !rig.is_replay() {
            take.tape = own
                .iter()
                .flat_map(|run| run.tape.iter().cloned())
                .collect();
        }
        take.has_passed_itself = take.failures.is_empty();
        take.runs = own.into_iter().chain(nested).collect();
        take
    }

    /// Adds each run to `runs`. A conversation ends at the first that fails.
    async fn run_subject(
        &self,
        case: &Case,
        mut options: RunOptions,
        runs: &mut Vec<Run>,
    ) -> Result<()> {
        match &case.subject {
            Subject::Tool { name, args } => {
                let args = match args {
                    Some(args) if case.is_textual => Some(self.typed(name, args, case).await?),
                    args => args.clone(),
                };
                keep(self.test_tool(name, args, options).await?.finished, runs)?;
            }
            Subject::Agent { key, inputs } => {
                for input in inputs {
                    let history = runs
                        .last()
                        .map(|run| run.history.clone())
                        .unwrap_or_default();
                    let finished = self
                        .run_agent(key, input, history, options.clone())
                        .await?
                        .finished;
                    options.previous = Some(finished.run.debug_id.clone());
                    let has_failed = finished.run.error.is_some();
                    keep(finished, runs)?;
                    if has_failed {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// A CSV's cells take their types from the schema, as `key=value` does.
    async fn typed(
        &self,
        tool: &str,
        args: &Map<String, Value>,
        case: &Case,
    ) -> Result<Map<String, Value>> {
        let tool = self.find_tool(tool, case.user.as_deref()).await?;
        let typed = |(name, value): (&String, &Value)| {
            let value = value
                .as_str()
                .map_or_else(|| value.clone(), |text| tool.parameters().typed(name, text));
            (name.clone(), value)
        };
        Ok(args.iter().map(typed).collect())
    }

    async fn unmet_filters(&self, case: &Case, observed: &Observed) -> Vec<String> {
        let limits = self.workspace.settings().limits.script;
        let mut failures = Vec::new();
        for filter in &case.expect.jq {
            let gave =
                match (self
                    .bench
                    .engine
                    .jq(filter, &json!(observed), None, &Value::Null, limits))
                .await
                {
                    Ok(Value::Bool(true)) => continue,
                    Ok(other) => format!("gave {}", excerpt(&other.to_string(), 200)),
                    Err(error) => format!("failed: {error}"),
                };
            failures.push(format!(
                "jq: expected `{}` to give true, and it {gave}\n  the run gave: {}",
                excerpt(filter, 200),
                excerpt(&observed.text(), 200)
            ));
        }
        failures
    }
}

/// Fails for a run that the machine kept from starting, as by a missing variable. That is never the
/// error that a case expects; arguments that a tool refuses may be.
fn keep(Finished { run, outcome, .. }: Finished, runs: &mut Vec<Run>) -> Result<()> {
    let stage = run.tool_calls.first().and_then(|call| call.stage);
    let is_unstarted =
        outcome == Outcome::Unstarted && matches!(stage, None | Some(Stage::Placeholders));
    let error = run.error.clone().filter(|_| is_unstarted);
    runs.push(run);
    error.map_or(Ok(()), |error| {
        Err(Error::Refused(format!("The run could not start: {error}")))
    })
}
