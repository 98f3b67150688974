//! Holds a stored run against expectations, without running it again.

use std::sync::Arc;

use serde_json::{Value, json};
use toolmill_api::{Error, Result};
use toolmill_replay::TestDoubles;
use toolmill_runtime::{RequestContext, RunSpec};
use toolmill_trace::{Compaction, Role, Run, RunKind, Status};
use toolmill_workspace::{Case, Expect, KnownNames, Subject};

use super::cases::other_tools;
use super::expectations::{Evidence, check};
use super::judge::grade;
use crate::observed::Observed;
use crate::unseen::uncheckable;
use crate::verdict::unmet_error;

/// The expectations that a run missed, and what the judge used.
pub struct Scored {
    pub failures: Vec<String>,
    pub tokens: u64,
    pub cost: Option<f64>,
}

/// Checks `run` against the expectations in `text`, which came from `file`.
pub async fn score_run(
    cx: &RequestContext,
    mut run: Run,
    file: &str,
    text: &str,
) -> Result<Scored> {
    let names = KnownNames {
        workspace: &cx.workspace,
        other_tools: &other_tools(cx),
        other_agents: &[],
    };
    let expect = names.expect_of_stored_run(file, text, run.is_of_program())?;
    if run.replayed || !matches!(run.run_status, Status::Success | Status::Error) {
        return Err(Error::Refused(format!(
            "The run {} is a replay, or did not come to its end. Score a live run that succeeded or failed.",
            run.debug_id
        )));
    }
    run.steps = cx.read(|store| Ok(store.steps(&run.debug_id)?))?;
    let nested = nested_runs(cx, &run)?;
    let case = as_case(&run, file, expect);
    let runs = &[run];
    let redactor = &cx.secrets();
    let views = &Observed::of(runs, &nested).views(redactor);
    let mut failures = Vec::from_iter(unmet_error(&case.expect, views));
    // Whatever else is missed follows from a failure that was not expected.
    if views.shown.error.is_none() || case.expect.error.is_some() {
        let evidence = Evidence {
            views,
            states: &[],
            runs,
            redactor,
        };
        failures.extend(check(cx, &case, &case.expect, evidence).await);
        failures.extend(uncheckable(cx, &case, runs, &nested));
        if !case.expect.not_contains.is_empty() && views.real.text().contains("[redacted") {
            let text = "not_contains: this cannot be checked, since a value in the stored answer is redacted.";
            failures.push(text.to_owned());
        }
    }
    let mut grades = Vec::new();
    // A grade costs tokens, and could not save a run that has failed already.
    if case.expect.judge.is_some() && failures.is_empty() {
        let (input, spec) = (input_of(&runs[0]), judge_spec(&runs[0]));
        let graded = grade(cx, &case.expect, input, &views.shown, spec, &mut grades).await;
        failures.extend(graded.map_err(Error::Failed)?);
    }
    if cx.cancel.is_cancelled() {
        return Err(Error::Failed("It was cancelled.".to_owned()));
    }
    redactor.texts(&mut failures);
    let judged = Observed::of(&grades, &[]);
    Ok(Scored {
        failures,
        tokens: judged.usage.total_tokens,
        cost: judged.cost,
    })
}

/// The runs that `run` started, at any depth.
fn nested_runs(cx: &RequestContext, run: &Run) -> Result<Vec<Run>> {
    let mut waiting = Vec::from_iter(run.nested_runs.iter().map(|it| it.debug_id.clone()));
    let mut found: Vec<Run> = Vec::new();
    while let Some(id) = waiting.pop() {
        // An imported store could have a loop.
        if id != run.debug_id && found.iter().all(|known| known.debug_id != id) {
            let inner = cx.stored_run(&id)?;
            waiting.extend(inner.nested_runs.iter().map(|it| it.debug_id.clone()));
            found.push(inner);
        }
    }
    found.sort_by_key(|inner| inner.created_at);
    Ok(found)
}

/// A case that has only its expectations, for the checks that tests have too.
fn as_case(run: &Run, file: &str, expect: Expect) -> Case {
    let subject = Subject::Agent {
        key: run.name.clone(),
        inputs: Vec::new(),
        simulation: None,
    };
    Case {
        expect: Box::new(expect),
        ..Case::plain(run.debug_id.clone(), file, subject)
    }
}

/// A tool's arguments, or the user's message after the conversation that the model was sent with it.
fn input_of(run: &Run) -> Value {
    if run.kind == RunKind::Tool {
        return json!(run.tool_calls.first().map(|call| &call.args));
    }
    if run.earlier_messages == 0 {
        return json!([run.input]);
    }
    let earlier = Compaction::applied(&run.history[..run.earlier_messages.min(run.history.len())]);
    let said = earlier.iter().filter(|it| !it.content.is_empty());
    let said = said.filter(|it| it.role != Role::User || it.is_request());
    let said = said.map(|it| json!({"role": it.role, "text": it.content}));
    said.chain([json!({"role": Role::User, "text": run.input})])
        .collect()
}

/// The judge runs as a part of a test, so that its own run is never scored in turn.
fn judge_spec(judged: &Run) -> RunSpec {
    let mut doubles = TestDoubles::new(None, []);
    doubles.is_holdout = judged.holdout;
    RunSpec {
        doubles: Some(Arc::new(doubles)),
        ..RunSpec::default()
    }
}
