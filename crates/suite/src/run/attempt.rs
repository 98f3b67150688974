//! One run of one case.

use std::collections::BTreeSet;
use std::sync::Arc;

use toolmill_replay::{FakeState, Journal, TestDoubles};
use toolmill_runtime::{RequestContext, RunSpec, Variant};
use toolmill_secrets::Redactor;
use toolmill_trace::{Message, Run, Steps, TraceRedactor};
use toolmill_workspace::{Case, Expect, Subject};

use super::conversation::Played;
use super::expectations::{Evidence, check};
use super::judge::{Material, judge};
use crate::miss::{explain_miss, explain_untaken};
use crate::observed::{Observed, Views};
use crate::recording::joined_steps;
use crate::unseen::uncheckable;
use crate::verdict::{is_expected_error, unmet_error};

/// Where a run's answers come from, where no mock or fake gives them.
pub(super) enum Answers {
    Live,
    Replay(Journal),
    /// From the journal where it has them, and else live.
    Refresh(Journal),
}

/// One run of one case, and how it went.
#[derive(Default)]
pub(super) struct Attempt {
    /// What happened, with `[redacted]` for each secret.
    pub observed: Observed,
    /// What the simulated user did, if there is one.
    pub user: Option<Observed>,
    pub redactor: Redactor,
    /// The expectations that it missed.
    pub failures: Vec<String>,
    /// Whether it ran to its end, so that its steps are complete and its expectations were looked at.
    pub is_complete: bool,
    pub has_started: bool,
    /// Whether a replay asked for something that the recording lacks.
    pub has_missed: bool,
    /// Whether a fake, or something else of the test's own set-up, failed.
    pub has_fault: bool,
    /// Whether the simulated user failed, so that the agent was not judged.
    pub has_user_failed: bool,
    /// Why a model, the simulated user or the judge gave no reply.
    pub outage: Option<String>,
    /// Whether it passed before its snapshot was looked at.
    pub has_passed_itself: bool,
    pub debug_id: Option<String>,
    pub steps: Steps,
    /// The keys of the mocks that answered a request.
    pub used_mocks: BTreeSet<String>,
    /// The case's own runs, the simulated user's, the judge's and nested ones. Only the last of a chat has
    /// its history.
    pub runs: Vec<Run>,
}

fn doubles_for(cx: &RequestContext, case: &Case, answers: Answers) -> Arc<TestDoubles> {
    let mut doubles = match answers {
        Answers::Live => TestDoubles::new(None, &case.mocks),
        Answers::Replay(journal) => TestDoubles::new(Some(journal), &case.mocks),
        Answers::Refresh(journal) => TestDoubles::new(Some(journal), &case.mocks).refreshing(),
    };
    doubles.fakes = cx.start_fakes(&case.fakes);
    (doubles.approves, doubles.rejection_reason) =
        (Some(case.approves), case.rejection_reason.clone());
    doubles.is_holdout = case.holdout.is_some();
    doubles.agent_mocks.clone_from(&case.agent_mocks);
    Arc::new(doubles.with_masks(case.masks.clone()))
}

/// Runs `case` once, as a root run even if an agent asked for it.
pub(super) async fn run_attempt(
    cx: &RequestContext,
    case: &Case,
    variant: Option<Arc<Variant>>,
    answers: Answers,
    dry_run: bool,
) -> Attempt {
    // An observer may be an agent, which is told of each call as progress.
    let quiet = case.holdout.as_ref().map(|_| cx.quiet());
    let cx = quiet.as_ref().unwrap_or(cx);
    let doubles = doubles_for(cx, case, answers);
    let spec = RunSpec {
        user: case.user.clone(),
        for_app: case.is_of_app,
        dry_run,
        doubles: Some(doubles.clone()),
        variant,
        ..RunSpec::default()
    };
    let mut played = Played::default();
    let started = played.run(cx, case, &spec).await;
    let mut nested = doubles.take_nested_runs();
    if played.runs.len() + played.user_runs.len() + nested.len() > 1 {
        // A later run may have shown that an earlier one held a secret.
        let redactor = TraceRedactor::new(doubles.redactor.clone());
        let own = played.runs.iter_mut().chain(&mut played.user_runs);
        own.chain(&mut nested).for_each(|run| run.redact(&redactor));
    }
    let mut attempt = Attempt {
        observed: Observed::of(&played.runs, &nested),
        user: (!played.user_runs.is_empty()).then(|| Observed::of(&played.user_runs, &[])),
        debug_id: played.telling_run().map(|run| run.debug_id.clone()),
        has_started: started.is_ok(),
        redactor: doubles.redactor.clone(),
        ..Attempt::default()
    };
    let mut grades = Vec::new();
    if let Err(error) = started {
        attempt.failures.push(error.to_string());
    } else if let Some(reason) = &played.user_failure {
        let failure =
            format!("simulate: the simulated user failed, so the agent was not judged. {reason}");
        (attempt.outage, attempt.has_user_failed) = (Some(failure.clone()), !doubles.has_missed());
        attempt.failures.push(failure);
    } else if !doubles.has_missed() && doubles.fault().is_none() {
        let assessor = Assessor {
            cx,
            case,
            spec,
            doubles: &doubles,
            played: &played,
            nested: &nested,
        };
        assessor.assess(&mut attempt, &mut grades).await;
    }
    // A tool's error can be caught by a hook or passed to a model, so the doubles are asked.
    if let Some(fault) = doubles.fault() {
        (attempt.failures, attempt.has_fault) = (vec![fault.clone()], true);
    } else if let Some((missed, recorded)) = doubles.miss() {
        attempt.failures = vec![explain_miss(&missed, &recorded)];
        (attempt.is_complete, attempt.has_missed) = (false, true);
    } else if let Some(step) = doubles.untaken_step().filter(|_| attempt.is_complete) {
        attempt.failures = vec![explain_untaken(&step)];
        (attempt.is_complete, attempt.has_missed) = (false, true);
    }
    attempt.used_mocks = doubles.used_mocks();
    if cx.cancel.is_cancelled() {
        (attempt.failures, attempt.is_complete) = (vec!["It was cancelled.".to_owned()], false);
    }
    // Failures are stored, and may quote what the case expected.
    for text in &mut attempt.failures {
        doubles.redactor.text(text);
    }
    attempt.observed = attempt.observed.blanked();
    attempt
        .observed
        .drop_bodies(case.expect.snapshot && matches!(case.subject, Subject::Tool { .. }));
    let mut own = played.runs;
    own.extend(played.user_runs.into_iter().chain(grades));
    if !doubles.is_replay() {
        let history = conversation_of(&own).to_vec();
        let steps = own.iter_mut().map(|run| std::mem::take(&mut run.steps));
        attempt.steps = joined_steps(steps, &history);
    }
    attempt.outage = attempt.outage.or_else(|| doubles.outage().cloned());
    attempt.has_passed_itself = attempt.failures.is_empty();
    own.append(&mut nested);
    attempt.runs = own;
    attempt
}

/// Holds what was played against the expectations of a case and of its turns.
struct Assessor<'a> {
    cx: &'a RequestContext,
    case: &'a Case,
    spec: RunSpec,
    doubles: &'a TestDoubles,
    played: &'a Played,
    nested: &'a [Run],
}

impl Assessor<'_> {
    /// The turns that have expectations, by index.
    fn turns(&self) -> Vec<(usize, &Expect)> {
        let Subject::Agent { inputs, .. } = &self.case.subject else {
            return Vec::new();
        };
        let each = inputs.iter().enumerate();
        let checked = each.filter_map(|(turn, input)| Some((turn, input.expect.as_deref()?)));
        checked.collect()
    }

    fn observed_in(&self, turn: usize) -> Observed {
        Observed::of(&self.played.runs[turn..=turn], self.nested)
    }

    async fn check(&self, expect: &Expect, views: &Views, states: &[FakeState]) -> Vec<String> {
        let evidence = Evidence {
            views,
            states,
            runs: &self.played.runs,
            redactor: &self.doubles.redactor,
        };
        check(self.cx, self.case, expect, evidence).await
    }

    /// Fills in the failures of `attempt`, and adds the judge's runs to `grades`.
    async fn assess(&self, attempt: &mut Attempt, grades: &mut Vec<Run>) {
        let Self {
            cx,
            case,
            played,
            doubles,
            ..
        } = *self;
        let runs = &played.runs[..];
        let views = &attempt.observed.views(&doubles.redactor);
        let has_failed = attempt.observed.error.is_some();
        attempt.is_complete = !has_failed || is_expected_error(&case.expect, views);
        let failures = &mut attempt.failures;
        failures.extend(unmet_error(&case.expect, views));
        // Whatever else is missed follows from a failure that was not expected.
        if has_failed && case.expect.error.is_none() {
            return;
        }
        for (turn, expect) in self.turns() {
            let missed = match played.states.get(turn) {
                Some(states) => {
                    let views = &self.observed_in(turn).views(&doubles.redactor);
                    self.check(expect, views, states).await
                }
                None => vec!["the conversation ended before it".to_owned()],
            };
            failures.extend(missed.iter().map(|failure| in_turn(Some(turn), failure)));
        }
        if played.is_out_of_turns {
            failures.push(format!(
                "simulate: the user had not ended the conversation after `max_turns` ({}). The last answer was: {}",
                played.user_runs.len(),
                toolmill_text::excerpt(&views.shown.text(), 200)
            ));
        }
        let states = &doubles.fakes.states();
        failures.extend(self.check(&case.expect, views, states).await);
        failures.extend(uncheckable(cx, case, runs, self.nested));
        self.grade(attempt, grades).await;
    }

    async fn grade(&self, attempt: &mut Attempt, grades: &mut Vec<Run>) {
        let of_turns = self.turns().into_iter().map(|(turn, it)| (Some(turn), it));
        for (turn, expect) in Vec::from_iter(of_turns.chain([(None, &*self.case.expect)])) {
            // A grade costs tokens, and could not save a run that has failed already.
            if expect.judge.is_none() || !attempt.failures.is_empty() {
                continue;
            }
            let mut observed =
                turn.map_or_else(|| attempt.observed.clone(), |it| self.observed_in(it));
            // An old recording has the judge's question with its credentials.
            if self.doubles.is_replay() {
                observed = observed.restored(&self.doubles.redactor);
            }
            let material = Material {
                subject: &self.case.subject,
                turn,
                runs: &self.played.runs,
                observed: &observed,
            };
            let grade = judge(self.cx, expect, material, self.spec.clone(), grades).await;
            attempt.is_complete = grade.is_ok();
            attempt.outage = grade.as_ref().err().cloned();
            let failure = grade.unwrap_or_else(Some);
            attempt
                .failures
                .extend(failure.map(|it| in_turn(turn, &it)));
        }
    }
}

fn in_turn(turn: Option<usize>, failure: &str) -> String {
    let place = turn.map(|turn| format!("turn {}: ", turn + 1));
    place.unwrap_or_default() + failure
}

/// All the messages of the chat that `runs` hold.
pub(super) fn conversation_of(runs: &[Run]) -> &[Message] {
    let last = runs
        .iter()
        .rfind(|run| run.previous_id.is_some() || run.earlier_messages > 0);
    last.map_or(&[], |run| &run.history)
}
