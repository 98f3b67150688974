//! One run of one case.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use toolmill_coding::hides_calls;
use toolmill_replay::{Journal, TestDoubles};
use toolmill_secrets::{REDACTED, Redactor};
use toolmill_suite::{Observed, Views, explain_miss, is_expected_error, unmet};
use toolmill_text::excerpt;
use toolmill_trace::{Run, Stage, Step};
use toolmill_workspace::{Case, Subject};

use crate::{Error, Finished, Outcome, Result, RunOptions, Session};

#[derive(Default)]
pub(super) struct Take {
    /// With `[redacted]` for each secret.
    pub observed: Observed,
    pub redactor: Redactor,
    /// All but the snapshot's.
    pub failures: Vec<String>,
    /// Whether it ran to its end, so that its steps are complete and its expectations were looked at.
    pub is_complete: bool,
    pub has_started: bool,
    pub has_missed: bool,
    /// Why a model or the judge gave no reply.
    pub outage: Option<String>,
    /// Before its snapshot was looked at.
    pub has_passed_itself: bool,
    pub debug_id: Option<String>,
    pub steps: Vec<Step>,
    /// The case's own, nested ones and the judge's.
    pub runs: Vec<Run>,
}

impl Session {
    /// With a `journal` it is a replay.
    pub(super) async fn take(&self, case: &Case, journal: Option<Journal>, dry_run: bool) -> Take {
        let doubles = Arc::new(TestDoubles::new(journal, &case.mocks));
        let session = Self {
            doubles: Some(doubles.clone()),
            ..self.clone()
        };
        let options = RunOptions {
            user: case.user.clone(),
            dry_run,
            previous: None,
        };
        let mut own = Vec::new();
        let started = session.run_subject(case, options.clone(), &mut own).await;
        let mut nested = doubles.take_nested_runs();
        if own.len() + nested.len() > 1 {
            // A later run may have shown that an earlier one held a secret.
            for run in own.iter_mut().chain(&mut nested) {
                run.redact(&doubles.redactor);
                run.steps
                    .iter_mut()
                    .for_each(|step| step.redact(&doubles.redactor));
            }
        }
        let observed = Observed::of(&own, &nested);
        let views = observed.views(&doubles.redactor);
        let mut take = Take {
            is_complete: started.is_ok()
                && (observed.error.is_none() || is_expected_error(case, &views)),
            debug_id: own.last().map(|run| run.debug_id.clone()),
            has_started: started.is_ok(),
            failures: started
                .map_or_else(|error| vec![error.to_string()], |()| unmet(case, &views)),
            observed: observed.clone().blanked(),
            redactor: doubles.redactor.clone(),
            ..Take::default()
        };
        take.failures
            .extend(self.unseen_calls(case, own.iter().chain(&nested)));
        if take.is_complete && !doubles.has_missed() {
            take.failures
                .extend(session.unmet_filters(case, &views).await);
            // A grade costs tokens, and could not save a run that has failed already.
            if let Some(rubric) = case
                .expect
                .judge
                .as_ref()
                .filter(|_| take.failures.is_empty())
            {
                // An old recording has the judge's question with its credentials.
                let graded = if doubles.is_replay() {
                    observed.restored(&doubles.redactor)
                } else {
                    observed
                };
                let grade = session
                    .judge(case, rubric, &graded, options, &mut own)
                    .await;
                take.is_complete = grade.is_ok();
                take.outage = grade.as_ref().err().cloned();
                take.failures.extend(grade.unwrap_or_else(Some));
            }
        }
        // A tool's error can be caught by a hook or passed to a model, so the doubles are asked.
        if let Some((missed, recorded)) = doubles.miss() {
            take.failures = vec![explain_miss(&missed, &recorded)];
            (take.is_complete, take.has_missed) = (false, true);
        }
        if self.cancel.is_cancelled() {
            (take.failures, take.is_complete) = (vec!["It was cancelled.".to_owned()], false);
        }
        // They are stored, and may quote what the case expected.
        take.failures
            .iter_mut()
            .for_each(|failure| doubles.redactor.text(failure));
        if !doubles.is_replay() {
            take.steps = own
                .iter()
                .flat_map(|run| run.steps.iter().cloned())
                .collect();
        }
        take.outage = take.outage.or_else(|| doubles.outage().cloned());
        take.has_passed_itself = take.failures.is_empty();
        take.runs = own.into_iter().chain(nested).collect();
        take
    }

    /// Why the case cannot tell that a call was not made, if a program that reports none took part.
    fn unseen_calls<'a>(&self, case: &Case, runs: impl Iterator<Item = &'a Run>) -> Option<String> {
        let key = case.expect.key_against_calls()?;
        let settings = self.workspace.settings();
        let mut turns = runs.flat_map(|run| &run.turns);
        let unseen = turns.find(|turn| {
            settings
                .provider(&turn.provider)
                .is_ok_and(|provider| hides_calls(&provider))
        })?;
        Some(format!(
            "{key}: this cannot be checked, since the program of '{}' does not report its calls.",
            unseen.provider
        ))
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

    async fn unmet_filters(&self, case: &Case, views: &Views) -> Vec<String> {
        let limits = self.workspace.settings().limits.script;
        let run = async |filter: &str, seen: &Observed| match self
            .bench
            .engine
            .jq(filter, &json!(seen), None, &Value::Null, limits)
            .await
        {
            Ok(Value::Bool(true)) => None,
            Ok(other) => Some(format!("gave {}", excerpt(&other.to_string(), 200))),
            Err(error) => Some(format!("failed: {error}")),
        };
        let mut failures = Vec::new();
        for filter in &case.expect.jq {
            let asks_for_mark = filter.contains(REDACTED);
            let seen = if asks_for_mark {
                &views.shown
            } else {
                &views.real
            };
            if run(filter, seen).await.is_none() {
                continue;
            }
            // What it made of the real values may hold a part of a secret.
            let gave = run(filter, &views.shown).await;
            failures.push(format!(
                "jq: expected `{}` to give true, and it {}\n  the run gave: {}",
                excerpt(filter, 200),
                gave.as_deref().unwrap_or("did not for the hidden values"),
                excerpt(&views.shown.text(), 200)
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
