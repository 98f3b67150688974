//! `tm compare`: the same cases, live, on two sides.

use std::sync::Arc;

use serde_json::{Value, json};
use toolmill_store::{Approval, ApprovalRequest, ApprovalState, Definition};
use toolmill_suite::{CaseReport, chance_of_difference, wilson_interval};
use toolmill_trace::{add_costs, excerpt, stored_id};
use toolmill_workspace::Subject;

use super::{Mode, Planned, TestOptions};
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
            case.min_pass = case.repeat;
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
        let options = TestOptions {
            mode: Mode::Live,
            allow_writes: false,
            update: false,
            ..options
        };
        let mut sides = Vec::new();
        for (own, other) in [(&first, &second), (&second, &first)] {
            let cases = self.cases_for(own, other, &options, repeat)?;
            let session = Self {
                variant: Some(own.clone()),
                ..self.clone()
            };
            sides.push(
                session
                    .run_cases(cases, options.clone(), &mut Vec::new())
                    .await?
                    .0,
            );
            if self.cancel.is_cancelled() {
                return Err(Error::Failed(
                    "The comparison was cancelled before it ended.".to_owned(),
                ));
            }
        }
        for (name, cases) in names
            .iter()
            .zip(&sides)
            .filter(|(_, it)| it.iter().all(|case| case.started == 0))
        {
            if let Some(reason) = cases.iter().find_map(|case| case.failures.last()) {
                return Err(Error::Refused(format!(
                    "Nothing ran for '{name}'. {reason}"
                )));
            }
        }
        let pairs = || sides[0].iter().zip(&sides[1]);
        let counts: Vec<_> = pairs().map(|(a, b)| (a.runs, a.passes, b.passes)).collect();
        let chance = chance_of_difference(&counts);
        let lead: i64 = counts
            .iter()
            .map(|(_, a, b)| i64::from(*a) - i64::from(*b))
            .sum();
        let cases = pairs().map(|(a, b)| {
            json!({
                "name": a.name,
                "file": a.file,
                "runs": a.runs,
                "passes": [a.passes, b.passes],
                "failures": [a.failures, b.failures],
                "debugIds": [a.debug_id, b.debug_id],
            })
        });
        Ok(json!({
            "sides": [summary(names[0], &sides[0]), summary(names[1], &sides[1])],
            "pValue": chance,
            "couldBeChance": chance >= SIGNIFICANCE,
            "better": (chance < SIGNIFICANCE).then(|| names[usize::from(lead < 0)]),
            "cases": cases.collect::<Value>(),
        }))
    }
}

fn summary(name: &str, cases: &[CaseReport]) -> Value {
    let (runs, passes) = cases
        .iter()
        .fold((0, 0), |sum, it| (sum.0 + it.runs, sum.1 + it.passes));
    let mean = |total: f64| total / f64::from(runs.max(1));
    let cost = cases.iter().map(|it| it.cost).reduce(add_costs).flatten();
    json!({
        "name": name,
        "runs": runs,
        "passes": passes,
        "passRate": mean(passes.into()),
        "interval": wilson_interval(passes, runs),
        "meanTokens": mean(cases.iter().map(|it| it.tokens as f64).sum()),
        "meanCost": cost.map(mean),
        "meanMs": mean(cases.iter().map(|it| it.duration_ms).sum()),
    })
}
