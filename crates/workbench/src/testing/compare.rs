//! `tm compare`: the same cases, live, on two sides.

use std::sync::Arc;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use toolmill_store::{Approval, ApprovalRequest, ApprovalState, Definition, stored_id};
use toolmill_suite::{chance_of_difference, interval_over_cases};
use toolmill_text::{elapsed_ms, excerpt, plain_text};
use toolmill_trace::{Step, StepKind, add_costs};
use toolmill_workspace::{Case, Subject};

use super::{Planned, TestOptions};
use crate::{Error, Operation, Result, Session};

const SIGNIFICANCE: f64 = 0.05;

/// What one side changes about the agent that a case names.
pub(crate) enum Variant {
    Agent(String),
    Preset(String),
    Prompt { agent: String, text: String },
}

impl Variant {
    fn agent(&self) -> Option<&str> {
        match self {
            Self::Agent(agent) | Self::Prompt { agent, .. } => Some(agent),
            Self::Preset(_) => None,
        }
    }

    pub fn apply(&self, agent: &mut Definition) {
        match self {
            Self::Agent(_) => {}
            Self::Prompt { text, .. } => agent.custom_system_prompt = Some(text.clone()),
            Self::Preset(key) => {
                agent.model_preset_key = Some(key.clone());
                (agent.provider, agent.model) = (None, None);
                (agent.reasoning_effort, agent.account_profile_id) = (None, None);
            }
        }
    }
}

impl Session {
    /// An agent's key, a preset's key or a pending proposal's id, in that order. `preset:KEY` is a preset.
    fn variant(&self, name: &str) -> Result<Variant> {
        self.read(|store| {
            if let Some(key) = name.strip_prefix("preset:") {
                return self.preset(store, key).map(|_| Variant::Preset(key.to_owned()));
            }
            match self.profile(store, name) {
                Err(Error::AgentNotFound(_)) => {}
                found => return found.map(|_| Variant::Agent(name.to_owned())),
            }
            if self.preset(store, name).is_ok() {
                return Ok(Variant::Preset(name.to_owned()));
            }
            match store.approval(&stored_id(name))?.filter(|it| it.state == ApprovalState::Pending) {
                Some(Approval { agent_id, request: ApprovalRequest::Prompt { proposed, .. }, .. }) => {
                    Ok(Variant::Prompt { agent: agent_id, text: proposed })
                }
                _ => Err(Error::Refused(format!(
                    "'{}' is no agent, preset or pending proposal. `tm agents list`, `tm models` and `tm approvals list` name them.",
                    excerpt(name, 100)
                ))),
            }
        })
    }

    /// The agent cases for `own`. Without a filter, only those of the agents that the sides name, if there are any.
    fn cases_for(
        &self,
        own: &Variant,
        other: &Variant,
        options: &TestOptions,
        repeat: Option<u32>,
    ) -> Result<Vec<Planned>> {
        const USUAL_REPEAT: u32 = 5;
        let mut cases = self.chosen_cases(options.filter.as_deref(), false)?;
        cases.retain(|it| matches!(it.case.subject, Subject::Agent { .. }));
        let is_named =
            |it: &Planned| [own.agent(), other.agent()].contains(&Some(it.case.subject.name()));
        if options.filter.is_none() && cases.iter().any(is_named) {
            cases.retain(is_named);
        }
        if cases.is_empty() {
            return Err(Error::Refused(
                "No agent case found. Write some in tests/NAME.yaml, or change the filter."
                    .to_owned(),
            ));
        }
        for Planned { case, .. } in &mut cases {
            case.repeat = repeat.unwrap_or(case.repeat.max(USUAL_REPEAT));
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

    /// Writes are held back on both sides.
    pub async fn compare(
        &self,
        names: [&str; 2],
        options: TestOptions,
        repeat: Option<u32>,
    ) -> Result<Value> {
        self.caller.allow(Operation::RunTests)?;
        let [first, second] = [
            Arc::new(self.variant(names[0])?),
            Arc::new(self.variant(names[1])?),
        ];
        let cases = [
            self.cases_for(&first, &second, &options, repeat)?,
            self.cases_for(&second, &first, &options, repeat)?,
        ];
        let sessions = [first, second].map(|variant| Self {
            variant: Some(variant),
            ..self.clone()
        });
        let pairs = self
            .run_pairs(&sessions, &cases, options.jobs.unwrap_or(8).max(1))
            .await?;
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
        Ok(report(names, &cases[0], &pairs))
    }

    /// For each case, its pairs of runs. The two runs of a pair follow one another, and take turns
    /// to go first, so that whatever changes over time meets both sides alike.
    async fn run_pairs(
        &self,
        sessions: &[Self; 2],
        cases: &[Vec<Planned>; 2],
        jobs: usize,
    ) -> Result<Vec<Vec<Pair>>> {
        let repeats = cases[0]
            .iter()
            .map(|planned| planned.case.repeat as usize)
            .enumerate();
        let mut order: Vec<_> = repeats
            .flat_map(|(case, repeat)| (0..repeat).map(move |round| (round, case)))
            .collect();
        order.sort_unstable();
        let total = order.len();
        let mut running = stream::iter(order)
            .map(|(round, case)| async move {
                let mut pair = Pair::default();
                for side in [round + case, round + case + 1].map(|turn| turn % 2) {
                    pair[side] = sessions[side].trial(&cases[side][case].case).await;
                }
                (case, pair)
            })
            .buffer_unordered(jobs);
        let mut pairs: Vec<_> = cases[0].iter().map(|_| Vec::new()).collect();
        for done in 0..total {
            self.tell_progress(done, total);
            if let Some((case, pair)) = running.next().await {
                pairs[case].push(pair);
            }
            if self.cancel.is_cancelled() {
                return Err(Error::Failed(
                    "The comparison was cancelled before it ended.".to_owned(),
                ));
            }
        }
        self.tell_progress(total, total);
        Ok(pairs)
    }

    async fn trial(&self, case: &Case) -> Trial {
        let started = Instant::now();
        let take = self.take(case, None, true).await;
        let unstarted = || take.failures.first().filter(|_| !take.has_started).cloned();
        let outage = take
            .outage
            .clone()
            .or_else(unstarted)
            .or_else(|| take.steps.iter().find_map(api_outage));
        Trial {
            outage: outage.filter(|_| !take.failures.is_empty()),
            has_started: take.has_started,
            tokens: take.observed.usage.total_tokens,
            cost: take.observed.cost,
            duration_ms: elapsed_ms(started),
            failures: take.failures,
            debug_id: take.debug_id,
        }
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

type Pair = [Trial; 2];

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
    let passes = |side| {
        compared(pairs, side)
            .filter(|trial| trial.failures.is_empty())
            .count() as u32
    };
    (compared(pairs, 0).count() as u32, [0, 1].map(passes))
}

fn outages(pairs: &[Pair], side: usize) -> impl Iterator<Item = &String> {
    pairs
        .iter()
        .filter_map(move |pair| pair[side].outage.as_ref())
}

fn report(names: [&str; 2], cases: &[Planned], pairs: &[Vec<Pair>]) -> Value {
    let tallies = pairs.iter().map(|pairs| tally(pairs));
    let counts: Vec<_> = tallies
        .map(|(runs, [first, second])| (runs, first, second))
        .collect();
    let chance = chance_of_difference(&counts);
    let lead: i64 = counts
        .iter()
        .map(|(_, a, b)| i64::from(*a) - i64::from(*b))
        .sum();
    let rows = cases
        .iter()
        .zip(pairs)
        .map(|(Planned { case, .. }, pairs)| {
            let (runs, passes) = tally(pairs);
            let telling = [0, 1].map(|side| {
                let failed = compared(pairs, side).find(|trial| !trial.failures.is_empty());
                failed.or_else(|| compared(pairs, side).last())
            });
            json!({
                "name": case.name,
                "file": &*case.file,
                "runs": runs,
                "passes": passes,
                "outages": ([0, 1].map(|side| outages(pairs, side).count())),
                "failures": telling.map(|trial| trial.map_or(&[][..], |trial| &trial.failures)),
                "debugIds": telling.map(|trial| trial?.debug_id.as_ref()),
            })
        });
    json!({
        "sides": [summary(names[0], pairs, 0), summary(names[1], pairs, 1)],
        "pValue": chance,
        "couldBeChance": chance >= SIGNIFICANCE,
        "better": (chance < SIGNIFICANCE).then(|| names[usize::from(lead < 0)]),
        "cases": rows.collect::<Value>(),
    })
}

fn summary(name: &str, cases: &[Vec<Pair>], side: usize) -> Value {
    let trials = || cases.iter().flat_map(|pairs| compared(pairs, side));
    let tallies = || {
        cases
            .iter()
            .map(|pairs| tally(pairs))
            .filter(|(runs, _)| *runs > 0)
    };
    let rates: Vec<_> = tallies()
        .map(|(runs, passes)| f64::from(passes[side]) / f64::from(runs))
        .collect();
    let runs = trials().count();
    let mean = |total: f64| if runs == 0 { 0.0 } else { total / runs as f64 };
    let all_outages = || cases.iter().flat_map(|pairs| outages(pairs, side));
    json!({
        "name": name,
        "runs": runs,
        "passes": tallies().map(|(_, passes)| passes[side]).sum::<u32>(),
        "outages": all_outages().count(),
        "firstOutage": all_outages().next(),
        "passRate": (runs > 0).then(|| rates.iter().sum::<f64>() / rates.len() as f64),
        "interval": interval_over_cases(&rates),
        "meanTokens": mean(trials().map(|trial| trial.tokens as f64).sum()),
        "meanCost": trials().map(|trial| trial.cost).reduce(add_costs).flatten().map(mean),
        "meanMs": mean(trials().map(|trial| trial.duration_ms).sum()),
    })
}
