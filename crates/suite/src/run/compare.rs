//! `tm compare`: the same cases, live, on two sides.

use std::sync::Arc;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use toolmill_api::testing::{Compare, ComparedCase, Comparison, HELD_OUT, SideSummary};
use toolmill_api::{Error, Result, non_blank};
use toolmill_runtime::{RequestContext, Variant};
use toolmill_store::{Approval, ApprovalRequest, ApprovalState, stored_id};
use toolmill_text::{elapsed_ms, excerpt, plain_text};
use toolmill_trace::{Step, StepKind, add_costs};
use toolmill_workspace::{Case, Subject};

use super::attempt::{Answers, run_attempt};
use super::cases::{PlannedCase, chosen_cases, public_filter, tell_progress};
use super::proposal::attach_to_proposal;
use crate::git::at_ref;
use crate::statistics::{chance_of_difference, interval_over_cases};

const SIGNIFICANCE: f64 = 0.05;

/// One side of a comparison: the definitions, and what it changes about the agent.
struct Side {
    cx: RequestContext,
    variant: Option<Arc<Variant>>,
}

impl Side {
    fn named(cx: &RequestContext, name: &str) -> Result<Self> {
        let (cx, variant) = match name.strip_prefix("git:") {
            Some(name) => (at_ref(cx, name)?.0, None),
            None => (cx.clone(), Some(Arc::new(variant(cx, name)?))),
        };
        Ok(Self { cx, variant })
    }

    fn with_prompt(cx: &RequestContext, key: &str, text: &str) -> Result<Self> {
        let variant = Variant::Prompt {
            agent: key.to_owned(),
            text: text.to_owned(),
        };
        variant.apply(&mut cx.load_agent(key)?)?;
        Ok(Self {
            cx: cx.clone(),
            variant: Some(Arc::new(variant)),
        })
    }

    /// Fails if a fake stands in for nothing on this side, whose tools would then reach the real service.
    fn check_fakes(&self, name: &str, cases: &[PlannedCase]) -> Result<()> {
        let settings = self.cx.settings();
        let mut fakes = cases
            .iter()
            .flat_map(|it| &it.case.fakes)
            .map(|it| &it.fake.name);
        match fakes.find(|it| settings.service(it).is_err() && !settings.has_mcp_server(it)) {
            None => Ok(()),
            Some(fake) => Err(Error::Refused(format!(
                "'{name}' has no service `{fake}` for the cases' fake to stand in for. Compare with a commit that has it."
            ))),
        }
    }

    fn agent(&self) -> Option<&str> {
        self.variant.as_ref()?.agent()
    }
}

/// Finds a variant by an agent's key, a preset's key or `preset:KEY`, or a pending proposal's id.
fn variant(cx: &RequestContext, name: &str) -> Result<Variant> {
    cx.read(|store| {
        if let Some(key) = name.strip_prefix("preset:") {
            return cx.preset(store, key).map(|_| Variant::Preset(key.to_owned()));
        }
        match cx.agent(store, name) {
            Err(Error::AgentNotFound(_)) => {}
            found => return found.map(|_| Variant::Agent(name.to_owned())),
        }
        if cx.preset(store, name).is_ok() {
            return Ok(Variant::Preset(name.to_owned()));
        }
        match store.approval(&stored_id(name))?.filter(|approval| approval.state == ApprovalState::Pending) {
            Some(Approval { agent_id, request: ApprovalRequest::Prompt { proposed, .. }, .. }) => {
                Ok(Variant::Prompt { agent: agent_id, text: proposed })
            }
            _ => Err(Error::NotFound(format!(
                "'{}' is no agent, preset or pending proposal. `tm agents list`, `tm models` and `tm approvals list` name them.",
                excerpt(name, 100)
            ))),
        }
    })
}

/// The agent cases for `own`. Without a filter, only those of the agents that the sides name, if there are any.
fn cases_for(
    cx: &RequestContext,
    own: &Side,
    other: &Side,
    asked: &Compare,
) -> Result<Vec<PlannedCase>> {
    const USUAL_REPEAT: u32 = 5;
    let mut cases = chosen_cases(cx, non_blank(&asked.filter), false)?;
    cases.retain(|planned| matches!(planned.case.subject, Subject::Agent { .. }));
    let is_named = |planned: &PlannedCase| {
        [own.agent(), other.agent()].contains(&Some(planned.case.subject.name()))
    };
    if non_blank(&asked.filter).is_none() && cases.iter().any(is_named) {
        cases.retain(is_named);
    }
    if cases.is_empty() {
        return Err(Error::Refused(
            "No agent case found. Write some in tests/NAME.yaml, or change the filter.".to_owned(),
        ));
    }
    for PlannedCase { case, .. } in &mut cases {
        case.repeat = asked.repeat.unwrap_or(case.repeat.max(USUAL_REPEAT));
        // A snapshot is one side's own words.
        case.expect.snapshot = false;
        if let (Subject::Agent { key, .. }, Some(agent)) =
            (&mut case.subject, own.agent().or(other.agent()))
        {
            agent.clone_into(key);
        }
    }
    Ok(cases)
}

/// Runs the same cases live on two sides. Writes are held back on both.
pub async fn compare(cx: &RequestContext, asked: &Compare) -> Result<Comparison> {
    cx.caller.allow::<Compare>()?;
    let tried = asked
        .prompt
        .as_ref()
        .map(|_| format!("{} (new prompt)", asked.b));
    let names = [asked.a.as_str(), tried.as_deref().unwrap_or(&asked.b)];
    let first = Side::named(cx, &asked.a)?;
    let second = match &asked.prompt {
        Some(text) => Side::with_prompt(cx, &asked.b, text)?,
        None => Side::named(cx, &asked.b)?,
    };
    let cases = [
        cases_for(cx, &first, &second, asked)?,
        cases_for(cx, &second, &first, asked)?,
    ];
    for (side, name) in [&first, &second].into_iter().zip(names) {
        side.check_fakes(name, &cases[0])?;
    }
    let jobs = asked.jobs.unwrap_or(8).max(1) as usize;
    let pairs = run_pairs(cx, &[first, second], &cases, jobs).await?;

    for (side, name) in names.iter().enumerate() {
        let mut trials = pairs.iter().flatten().map(|pair| &pair[side]);
        if trials.clone().all(|trial| !trial.has_started)
            && let Some(reason) = trials.find_map(|trial| trial.failures.last())
        {
            return Err(Error::Refused(format!(
                "Nothing ran for '{name}'. {reason}"
            )));
        }
    }
    let mut comparison = report(names, &cases[0], &pairs, cx.hides_holdout());
    comparison.filter = non_blank(&asked.filter).map(str::to_owned);
    if asked.prompt.is_none() && comparison.error.is_none() {
        let public = Comparison {
            filter: public_filter(comparison.filter.as_deref(), &cases[0]),
            ..report(names, &cases[0], &pairs, true)
        };
        attach_to_proposal(cx, public)?;
    }
    Ok(comparison)
}

/// Runs each case in pairs. The two runs of a pair follow one another, and take turns to go first,
/// so that whatever changes over time meets both sides alike.
async fn run_pairs(
    cx: &RequestContext,
    sides: &[Side; 2],
    cases: &[Vec<PlannedCase>; 2],
    jobs: usize,
) -> Result<Vec<Vec<Pair>>> {
    let mut order = Vec::new();
    for (index, planned) in cases[0].iter().enumerate() {
        order.extend((0..planned.case.repeat as usize).map(|round| (round, index)));
    }
    order.sort_unstable();
    let total = order.len();
    let mut running = stream::iter(order)
        .map(|(round, case)| async move {
            let mut pair = Pair::default();
            for side in [round + case, round + case + 1].map(|turn| turn % 2) {
                pair[side] = trial(&sides[side], &cases[side][case].case).await;
            }
            (case, pair)
        })
        .buffer_unordered(jobs);
    let mut pairs: Vec<_> = cases[0].iter().map(|_| Vec::new()).collect();
    for done in 0..total {
        tell_progress(cx, done, total);
        if let Some((case, pair)) = running.next().await {
            pairs[case].push(pair);
        }
        if cx.cancel.is_cancelled() {
            return Err(Error::Failed(
                "The comparison was cancelled before it ended.".to_owned(),
            ));
        }
    }
    tell_progress(cx, total, total);
    Ok(pairs)
}

async fn trial(side: &Side, case: &Case) -> Trial {
    let started = Instant::now();
    let attempt = run_attempt(&side.cx, case, side.variant.clone(), Answers::Live, true).await;
    let unstarted = attempt.failures.first().filter(|_| !attempt.has_started);
    let outage = attempt.outage.or(unstarted.cloned());
    let outage = outage.or_else(|| attempt.steps.iter().find_map(api_outage));
    let is_holdout = case.holdout.is_some();
    let is_hidden = is_holdout && side.cx.hides_holdout();
    let shown = |text: String| if is_hidden { HELD_OUT.to_owned() } else { text };
    Trial {
        outage: outage.filter(|_| !attempt.failures.is_empty()).map(shown),
        has_started: attempt.has_started,
        tokens: attempt.observed.usage.total_tokens,
        cost: attempt.observed.cost,
        duration_ms: elapsed_ms(started),
        failures: attempt
            .failures
            .into_iter()
            .map(shown)
            .take(if is_hidden { 1 } else { usize::MAX })
            .collect(),
        // A held-out run is stored only with the results of a suite.
        debug_id: attempt.debug_id.filter(|_| !is_holdout),
    }
}

/// One run of one case on one side.
#[derive(Default)]
struct Trial {
    failures: Vec<String>,
    /// Why it failed, if that was not the side's doing.
    outage: Option<String>,
    has_started: bool,
    debug_id: Option<String>,
    tokens: u64,
    cost: Option<f64>,
    duration_ms: f64,
}

/// A run of the same case on each side.
type Pair = [Trial; 2];

/// Why an API could not answer a request, if it could not.
fn api_outage(step: &Step) -> Option<String> {
    if step.kind != StepKind::Http || step.is_made_up() {
        return None;
    }
    match step.response["status"].as_u64() {
        Some(status @ (429 | 502..=504)) => Some(format!("An API answered {status}.")),
        Some(_) => None,
        None => Some(plain_text(&step.response["error"]).into_owned()),
    }
}

/// One side's runs of a case, from the pairs in which neither side had an outage.
fn compared(pairs: &[Pair], side: usize) -> impl Iterator<Item = &Trial> + Clone {
    let is_fair = |pair: &&Pair| pair.iter().all(|trial| trial.outage.is_none());
    pairs.iter().filter(is_fair).map(move |pair| &pair[side])
}

/// How many runs of a case were compared, and how many of them each side passed.
fn tally(pairs: &[Pair]) -> (u32, [u32; 2]) {
    let has_passed = |trial: &&Trial| trial.failures.is_empty();
    let passes = |side| compared(pairs, side).filter(has_passed).count() as u32;
    (compared(pairs, 0).count() as u32, [0, 1].map(passes))
}

fn outages(pairs: &[Pair], side: usize) -> impl Iterator<Item = &String> {
    pairs.iter().flat_map(move |pair| &pair[side].outage)
}

const ONLY_OUTAGES: &str =
    "Nothing could be compared: each pair of runs had an outage. Read each side's `firstOutage`.";

fn report(
    names: [&str; 2],
    cases: &[PlannedCase],
    pairs: &[Vec<Pair>],
    hides_names: bool,
) -> Comparison {
    let compare = |(planned, pairs): (&PlannedCase, &Vec<Pair>)| {
        compared_case(&planned.case, pairs, hides_names)
    };
    let cases: Vec<_> = cases.iter().zip(pairs).map(compare).collect();
    let counts = |case: &ComparedCase| (case.runs, case.passes[0], case.passes[1]);
    let chance = chance_of_difference(&Vec::from_iter(cases.iter().map(counts)));
    let sides = [0, 1].map(|side| summary(names[side], pairs, side));
    let leader = names[usize::from(sides[0].passes < sides[1].passes)];
    Comparison {
        error: (sides[0].runs == 0).then(|| ONLY_OUTAGES.to_owned()),
        sides,
        filter: None,
        p_value: chance,
        could_be_chance: chance >= SIGNIFICANCE,
        better: (chance < SIGNIFICANCE).then(|| leader.to_owned()),
        cases,
    }
}

fn compared_case(case: &Case, pairs: &[Pair], hides_name: bool) -> ComparedCase {
    let (runs, passes) = tally(pairs);
    let telling = [0, 1].map(|side| {
        let failed = compared(pairs, side).find(|trial| !trial.failures.is_empty());
        failed.or_else(|| compared(pairs, side).last())
    });
    ComparedCase {
        name: case
            .holdout
            .as_ref()
            .filter(|_| hides_name)
            .unwrap_or(&case.name)
            .clone(),
        holdout: case.holdout.is_some(),
        file: case.file.to_string(),
        runs,
        passes,
        outages: [0, 1].map(|side| outages(pairs, side).count()),
        failures: telling.map(|trial| trial.map_or(Vec::new(), |trial| trial.failures.clone())),
        debug_ids: telling.map(|trial| trial?.debug_id.clone()),
    }
}

fn summary(name: &str, cases: &[Vec<Pair>], side: usize) -> SideSummary {
    let trials = || cases.iter().flat_map(|pairs| compared(pairs, side));
    let tallies = || cases.iter().map(|pairs| tally(pairs));
    let cost = trials().map(|trial| trial.cost).reduce(add_costs);
    let rates: Vec<_> = tallies()
        .filter(|(runs, _)| *runs > 0)
        .map(|(runs, passes)| f64::from(passes[side]) / f64::from(runs))
        .collect();
    let runs = trials().count();
    let mean = |total: f64| if runs == 0 { 0.0 } else { total / runs as f64 };
    let all_outages = || cases.iter().flat_map(|pairs| outages(pairs, side));
    SideSummary {
        name: name.to_owned(),
        runs,
        passes: tallies().map(|(_, passes)| passes[side]).sum::<u32>(),
        outages: all_outages().count(),
        first_outage: all_outages().next().cloned(),
        pass_rate: (runs > 0).then(|| rates.iter().sum::<f64>() / rates.len() as f64),
        interval: interval_over_cases(&rates),
        mean_tokens: mean(trials().map(|trial| trial.tokens as f64).sum()),
        mean_cost: cost.flatten().map(mean),
        mean_ms: mean(trials().map(|trial| trial.duration_ms).sum()),
    }
}
