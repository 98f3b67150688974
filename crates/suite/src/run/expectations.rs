//! Checks one `expect`, that of a case or of a turn, with all that needs a script or another run.

use std::sync::Arc;

use serde_json::{Value, json};
use toolmill_payload::Payload;
use toolmill_replay::{FakeState, Journal, TestDoubles};
use toolmill_runtime::{RequestContext, RunSpec, find_tool, test_tool};
use toolmill_secrets::{REDACTED, Redactor};
use toolmill_text::{excerpt, plain_text};
use toolmill_trace::{Run, Stage, StepKind, Steps, ToolCall};
use toolmill_workspace::{Case, Expect};

use super::conversation::{stand_in_secrets, typed};
use crate::diff::{Rule, differences, hidden};
use crate::observed::Views;
use crate::state::{unlike_states, unmet_state};
use crate::unseen::unknown_sender;
use crate::verdict::unmet;

/// What an `expect` is held against.
pub(super) struct Evidence<'a> {
    pub views: &'a Views,
    pub states: &'a [FakeState],
    /// All the runs of the case's subject.
    pub runs: &'a [Run],
    pub redactor: &'a Redactor,
}

/// The failures of `expect`, leaving out `error`, `judge` and `snapshot`.
pub(super) async fn check(
    cx: &RequestContext,
    case: &Case,
    expect: &Expect,
    evidence: Evidence<'_>,
) -> Vec<String> {
    let rule = if case.is_textual {
        Rule::TextualSubset
    } else {
        Rule::Subset
    };
    let mut failures = unmet(expect, evidence.views, rule);
    if failures.iter().any(|it| it.starts_with("requests")) {
        failures.extend(unknown_sender(expect, evidence.runs));
    }
    failures.extend(unmet_state(
        &expect.state,
        evidence.states,
        rule,
        evidence.redactor,
    ));
    if let Some(calls) = &expect.same_state_as {
        match Box::pin(states_after(cx, case, &calls.values(), evidence.runs)).await {
            Ok(expected) => {
                failures.extend(unlike_states(&expected, evidence.states, evidence.redactor))
            }
            Err(reason) => failures.push(format!("same_state_as: {reason}")),
        }
    }
    failures.extend(unmet_filters(cx, expect, &evidence).await);
    failures
}

/// The states of fresh fakes after `calls`. They are made as a replay of `runs`, so they send nothing, and
/// read the same variables, clocks and other services as those did.
async fn states_after(
    cx: &RequestContext,
    case: &Case,
    calls: &[Value],
    runs: &[Run],
) -> Result<Vec<FakeState>, String> {
    let steps = runs.iter().flat_map(|run| run.steps.all_whole());
    let steps = steps.filter(|it| it.step.kind != StepKind::Model && !it.step.is_made_up());
    let mut steps = Steps::from_iter(steps);
    steps.iter_mut().for_each(|step| step.inline_parts());
    let journal = Journal {
        steps,
        ..Journal::default()
    };
    let mut doubles = TestDoubles::new(Some(journal), []);
    doubles.approves = Some(true);
    doubles.fakes = cx.start_fakes(&case.fakes);
    doubles.agent_mocks.clone_from(&case.agent_mocks);
    let doubles = Arc::new(doubles);
    let spec = RunSpec {
        user: case.user.clone(),
        user_secrets: stand_in_secrets(case),
        for_app: case.is_of_app,
        dry_run: runs.first().is_none_or(|run| run.dry_run),
        doubles: Some(doubles.clone()),
        ..RunSpec::default()
    };
    let cx = &cx.quiet();
    for call in calls {
        let tool = plain_text(&call["tool"]);
        let unmade =
            |reason: &dyn std::fmt::Display| format!("its call of {tool} cannot be made. {reason}");
        let mut args = call["args"].as_object().cloned().unwrap_or_default();
        if case.is_textual {
            args = typed(cx, &tool, &args, &spec)
                .await
                .map_err(|it| unmade(&it))?;
        }
        let made = test_tool(cx, &tool, Some(args), spec.clone()).await;
        let run = made.map_err(|error| unmade(&error))?.finished.run;
        if doubles.has_missed() {
            return Err(unmade(&"It needs a model, or a service that has no fake."));
        }
        let stage = run.tool_calls.first().and_then(|call| call.stage);
        let is_unstarted = matches!(stage, Some(Stage::Arguments | Stage::Placeholders));
        if let Some(reason) = doubles
            .fault()
            .or(run.error.as_ref().filter(|_| is_unstarted))
        {
            return Err(unmade(reason));
        }
        let Some((error, refused)) = run.error.as_ref().zip(run.tool_calls.first()) else {
            continue;
        };
        // A refusal that the run met too is a part of the job. Any other would pass for "no change".
        let is_same = |own: &ToolCall| {
            let found = differences(&refused.args, &own.args, Rule::Equal);
            own.tool == tool && own.error.is_some() && found.is_empty()
        };
        let found = find_tool(cx, &tool, spec.clone()).await;
        if !found.is_ok_and(|it| it.is_read_only())
            && !runs.iter().flat_map(|it| &it.tool_calls).any(is_same)
        {
            return Err(format!(
                "its call of {tool} failed, and so would change nothing. Correct it or remove it. {}",
                excerpt(error, 300)
            ));
        }
    }
    Ok(doubles.fakes.states())
}

/// A failure for each jq filter that does not give true.
async fn unmet_filters(
    cx: &RequestContext,
    expect: &Expect,
    evidence: &Evidence<'_>,
) -> Vec<String> {
    let Evidence { views, states, .. } = evidence;
    let limits = cx.settings().limits.script;
    let engine = &cx.runtime.engine;
    let run = async |filter: &str, is_real: bool| {
        let mut input = json!(if is_real { &views.real } else { &views.shown });
        // A state may be large, so only a filter that may read it gets it.
        if !states.is_empty() && filter.contains("state") {
            let each = states.iter().map(|it| (&it.name, it.state.to_value()));
            let state = each.collect();
            input["state"] = if is_real {
                state
            } else {
                hidden(state, evidence.redactor)
            };
        }
        let gave = engine
            .jq(filter, &input.into(), None, &Value::Null, limits)
            .await;
        match gave.map(Payload::into_value) {
            Ok(Value::Bool(true)) => None,
            Ok(other) => Some(format!("gave {}", excerpt(&other.to_string(), 200))),
            Err(error) => Some(format!("failed: {error}")),
        }
    };
    let mut failures = Vec::new();
    for filter in &expect.jq {
        let asks_for_mark = filter.contains(REDACTED);
        if run(filter, !asks_for_mark).await.is_none() {
            continue;
        }
        // What it made of the real values may hold a part of a secret.
        let gave = run(filter, false).await;
        failures.push(format!(
            "jq: expected `{}` to give true, and it {}\n  the run gave: {}",
            excerpt(filter, 200),
            gave.as_deref().unwrap_or("did not for the hidden values"),
            excerpt(&views.shown.text(), 200)
        ));
    }
    failures
}
