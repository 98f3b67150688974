//! One run of one case.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use toolmill_api::{Error, Outcome, Result};
use toolmill_coding::hides_calls;
use toolmill_payload::Payload;
use toolmill_replay::{Journal, TestDoubles};
use toolmill_runtime::{
    FinishedRun, RequestContext, RunSpec, Variant, find_tool, run_agent, test_tool,
};
use toolmill_secrets::{REDACTED, Redactor};
use toolmill_text::excerpt;
use toolmill_trace::{Message, Run, Stage, Steps, TraceRedactor};
use toolmill_workspace::{Case, Subject};

use super::judge::judge;
use crate::miss::explain_miss;
use crate::observed::{Observed, Views};
use crate::recording::joined_steps;
use crate::verdict::{is_expected_error, unmet};

/// One run of one case, and how it went.
#[derive(Default)]
pub(super) struct Attempt {
    /// What happened, with `[redacted]` for each secret.
    pub observed: Observed,
    pub redactor: Redactor,
    /// The expectations that it missed.
    pub failures: Vec<String>,
    /// Whether it ran to its end, so that its steps are complete and its expectations were looked at.
    pub is_complete: bool,
    pub has_started: bool,
    /// Whether a replay asked for something that the recording lacks.
    pub has_missed: bool,
    /// Why a model or the judge gave no reply.
    pub outage: Option<String>,
    /// Whether it passed before its snapshot was looked at.
    pub has_passed_itself: bool,
    pub debug_id: Option<String>,
    pub steps: Steps,
    /// The case's own runs, nested ones and the judge's. Only the last of a chat has its history.
    pub runs: Vec<Run>,
}

/// Runs `case` once, as a root run even if an agent asked for it. With a `journal` it is a replay.
pub(super) async fn run_attempt(
    cx: &RequestContext,
    case: &Case,
    variant: Option<Arc<Variant>>,
    journal: Option<Journal>,
    dry_run: bool,
) -> Attempt {
    let doubles = Arc::new(TestDoubles::new(journal, &case.mocks));

    let spec = RunSpec {
        user: case.user.clone(),
        dry_run,
        doubles: Some(doubles.clone()),
        variant,
        ..RunSpec::default()
    };
    let mut own = Vec::new();
    let started = run_subject(cx, case, spec.clone(), &mut own).await;
    let mut nested = doubles.take_nested_runs();
    if own.len() + nested.len() > 1 {
        // A later run may have shown that an earlier one held a secret.
        let redactor = TraceRedactor::new(doubles.redactor.clone());
        for run in own.iter_mut().chain(&mut nested) {
            run.redact(&redactor);
        }
    }
    let observed = Observed::of(&own, &nested);
    let views = observed.views(&doubles.redactor);
    let mut attempt = Attempt {
        is_complete: started.is_ok()
            && (observed.error.is_none() || is_expected_error(case, &views)),
        debug_id: own.last().map(|run| run.debug_id.clone()),
        has_started: started.is_ok(),
        failures: started.map_or_else(|error| vec![error.to_string()], |()| unmet(case, &views)),
        observed: observed.clone().blanked(),
        redactor: doubles.redactor.clone(),
        ..Attempt::default()
    };
    let failures = &mut attempt.failures;
    failures.extend(unseen_calls(cx, case, own.iter().chain(&nested)));
    if attempt.is_complete && !doubles.has_missed() {
        failures.extend(unmet_filters(cx, case, &views).await);
        // A grade costs tokens, and could not save a run that has failed already.
        if failures.is_empty()
            && let Some(rubric) = &case.expect.judge
        {
            // An old recording has the judge's question with its credentials.
            let graded = if doubles.is_replay() {
                observed.clone().restored(&doubles.redactor)
            } else {
                observed.clone()
            };
            let grade = judge(cx, case, rubric, &graded, spec, &mut own).await;
            attempt.is_complete = grade.is_ok();
            attempt.outage = grade.as_ref().err().cloned();
            failures.extend(grade.unwrap_or_else(Some));
        }
    }
    // A tool's error can be caught by a hook or passed to a model, so the doubles are asked.
    if let Some((missed, recorded)) = doubles.miss() {
        attempt.failures = vec![explain_miss(&missed, &recorded)];
        (attempt.is_complete, attempt.has_missed) = (false, true);
    }
    if cx.cancel.is_cancelled() {
        (attempt.failures, attempt.is_complete) = (vec!["It was cancelled.".to_owned()], false);
    }
    // Failures are stored, and may quote what the case expected.
    for failure in &mut attempt.failures {
        doubles.redactor.text(failure);
    }
    drop((observed, views));
    attempt
        .observed
        .drop_bodies(case.expect.snapshot && matches!(case.subject, Subject::Tool { .. }));
    if !doubles.is_replay() {
        let history = conversation_of(&own).to_vec();
        let steps = own.iter_mut().map(|run| std::mem::take(&mut run.steps));
        attempt.steps = joined_steps(steps, &history);
    }
    attempt.outage = attempt.outage.or_else(|| doubles.outage().cloned());
    attempt.has_passed_itself = attempt.failures.is_empty();
    attempt.runs = own.into_iter().chain(nested).collect();
    attempt
}

/// All the messages of the chat that `runs` hold.
pub(super) fn conversation_of(runs: &[Run]) -> &[Message] {
    let last = runs.iter().rfind(|run| run.previous_id.is_some());
    last.map_or(&[], |run| &run.history)
}

/// Why the case cannot tell that a call was not made, if a program that reports none took part.
fn unseen_calls<'a>(
    cx: &RequestContext,
    case: &Case,
    runs: impl Iterator<Item = &'a Run>,
) -> Option<String> {
    let key = case.expect.key_against_calls()?;
    let is_blind = |name: &&String| {
        cx.settings()
            .provider(name)
            .is_ok_and(|provider| hides_calls(&provider))
    };
    let turns = runs.flat_map(|run| &run.turns);
    let provider = turns.map(|turn| &turn.provider).find(is_blind)?;
    Some(format!(
        "{key}: this cannot be checked, since the program of '{provider}' does not report its calls."
    ))
}

/// Runs the case's tool or agent, and adds each run to `runs`. A conversation ends at its first failure.
async fn run_subject(
    cx: &RequestContext,
    case: &Case,
    mut spec: RunSpec,
    runs: &mut Vec<Run>,
) -> Result<()> {
    match &case.subject {
        Subject::Tool { name, args } => {
            let args = match args {
                Some(args) if case.is_textual => Some(typed(cx, name, args, &spec).await?),
                args => args.clone(),
            };
            add_started(test_tool(cx, name, args, spec).await?.finished, runs)?;
        }
        Subject::Agent { key, inputs } => {
            for input in inputs {
                let finished = run_agent(cx, key, input, spec.clone()).await?.finished;
                spec.follow(&finished.run);
                // This run has all of it too, and a long chat would otherwise be held many times over.
                if let Some(earlier) = runs.last_mut() {
                    earlier.history = Vec::new();
                }
                let has_failed = finished.run.error.is_some();
                add_started(finished, runs)?;
                if has_failed {
                    break;
                }
            }
        }
    }
    Ok(())
}

/// Gives a CSV's cells the types of the tool's schema, as `key=value` on the command line does.
async fn typed(
    cx: &RequestContext,
    tool: &str,
    args: &Map<String, Value>,
    spec: &RunSpec,
) -> Result<Map<String, Value>> {
    let tool = find_tool(cx, tool, spec.clone()).await?;
    let mut args = args.clone();
    for (name, value) in &mut args {
        if let Some(text) = value.as_str() {
            *value = tool.parameters().typed(name, text);
        }
    }
    Ok(args)
}

/// A failure for each of the case's jq filters that does not give true.
async fn unmet_filters(cx: &RequestContext, case: &Case, views: &Views) -> Vec<String> {
    let limits = cx.settings().limits.script;
    let engine = &cx.runtime.engine;
    let run = async |filter: &str, seen: &Observed| match engine
        .jq(filter, &json!(seen).into(), None, &Value::Null, limits)
        .await
        .map(Payload::into_value)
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

/// Adds a run to `runs`, and fails if the machine kept it from starting, as by a missing variable.
/// That is never the error that a case expects; arguments that a tool refuses may be.
fn add_started(FinishedRun { run, outcome, .. }: FinishedRun, runs: &mut Vec<Run>) -> Result<()> {
    let stage = run.tool_calls.first().and_then(|call| call.stage);
    let is_unstarted =
        outcome == Outcome::Unstarted && matches!(stage, None | Some(Stage::Placeholders));
    let error = run.error.clone().filter(|_| is_unstarted);
    runs.push(run);
    error.map_or(Ok(()), |error| {
        Err(Error::Refused(format!("The run could not start: {error}")))
    })
}
