//! A case's recording, as it is committed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolmill_replay::{Edition, Journal};
use toolmill_runtime::{mask, parse_versioned};
use toolmill_secrets::{blank_references, number_references};
use toolmill_trace::{Step, StepKind, pack_steps, unpack_steps};

const FORMAT_VERSION: u32 = 1;

/// All that a case's runs read from outside, so that they can run again offline.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recording {
    version: u32,
    /// The case's name, for whoever reads the file.
    case: String,
    /// A replay holds back the same requests as the recorded run did.
    pub dry_run: bool,
    /// Whether its [`Edition`] is the strict one.
    #[serde(default)]
    strict: bool,
    /// The steps of each repeat.
    takes: Vec<Vec<Step>>,
}

impl Recording {
    pub fn new(case: &str, dry_run: bool, journals: Vec<Vec<Step>>) -> Self {
        // A stored run may come from a tm that recorded no headers.
        let is_old = |step: &Step| step.kind == StepKind::Http && step.headers.is_null();
        Self {
            strict: !journals.iter().flatten().any(is_old),
            version: FORMAT_VERSION,
            case: case.to_owned(),
            dry_run,
            takes: journals.into_iter().map(tidy).collect(),
        }
    }

    /// Whether it has the same responses as `other`, but for the fields `volatile`. It says nothing
    /// of the requests, which only a replay can compare.
    pub fn has_same_responses(&self, other: &Self, volatile: &[String]) -> bool {
        (self.dry_run, self.strict) == (other.dry_run, other.strict)
            && self.hidden_values() == other.hidden_values()
            && self.stable_responses(volatile) == other.stable_responses(volatile)
    }

    fn hidden_values(&self) -> usize {
        json!(self.takes).to_string().matches("[redacted").count()
    }

    /// The responses of each repeat, sorted, without the parts that differ from run to run.
    fn stable_responses(&self, volatile: &[String]) -> Vec<Vec<(StepKind, String)>> {
        let mut headers: Vec<_> = volatile.iter().map(|name| name.to_lowercase()).collect();
        headers.push("date".to_owned());
        let stable = |step: &Step| {
            let mut response = step.response.clone();
            mask(&mut response, volatile);
            if let Some(own) = response.get_mut("headers") {
                mask(own, &headers);
            }
            if step.kind == StepKind::Model {
                // Another value in a prompt may be another number of tokens.
                mask(&mut response, &["usage".to_owned()]);
            }
            blank_references(&mut response);
            (step.kind, response.to_string())
        };
        let of_repeat = |steps: &Vec<Step>| {
            let mut responses: Vec<_> = steps.iter().map(stable).collect();
            responses.retain(|(kind, _)| *kind != StepKind::ClockAndRandom);
            responses.sort();
            responses
        };
        self.takes.iter().map(of_repeat).collect()
    }

    /// Reads a recording's file. The error says what is wrong, without a full stop.
    pub fn parse(text: &str) -> Result<Self, String> {
        parse_versioned(text, FORMAT_VERSION, |recording: &Self| recording.version)
    }

    /// Gives a journal for each repeat, if every step is well formed.
    pub fn into_journals(self) -> Result<Vec<Journal>, String> {
        for (take, steps) in self.takes.iter().enumerate() {
            if let Some(at) = steps.iter().position(|step| !has_response(step)) {
                return Err(format!("the response of .takes[{take}][{at}] is malformed"));
            }
        }
        let edition = if self.strict {
            Edition::Strict
        } else {
            Edition::Lenient
        };
        let journal = |take| unpack_steps(take).map(|steps| Journal { steps, edition });
        let journals = self.takes.into_iter().map(journal).collect::<Option<_>>();
        journals.ok_or_else(|| "a `continues` names no earlier model call".to_owned())
    }
}

/// Whether a step's response is whole. A replay would take whatever is missing for an empty success.
fn has_response(Step { kind, response, .. }: &Step) -> bool {
    let has_failed = response["error"].is_string();
    match kind {
        StepKind::Variable => response.is_string(),
        StepKind::Notes | StepKind::ToolList => response.is_array(),
        StepKind::ClockAndRandom => response.is_object(),
        StepKind::Http | StepKind::Mcp => {
            has_failed || matches!(response["status"].as_u64(), Some(100..1000))
        }
        StepKind::Tool => has_failed || response.get("result").is_some(),
        StepKind::Model => {
            response.is_object()
                && response.get("text").is_none_or(Value::is_string)
                && response.get("calls").is_none_or(Value::is_array)
        }
    }
}

/// Packs steps, in an order that does not depend on which of two parallel calls ended first.
fn tidy(mut steps: Vec<Step>) -> Vec<Step> {
    steps.retain(|step| !step.is_made_up());
    steps.sort_by_cached_key(|step| {
        let turn = step.request["messages"].as_array().map(Vec::len);
        let mut request = step.request.clone();
        blank_references(&mut request);
        (step.kind, turn, request.to_string())
    });
    number_references(steps.iter_mut().flat_map(Step::values_mut));
    steps.dedup_by(|a, b| a.kind.is_lasting() && a == b);
    let packed = pack_steps(&steps).into_iter();
    packed.map(|step| step.into_owned()).collect()
}
