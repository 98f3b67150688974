//! A case's recording, as it is committed.

use crate::mask;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolmill_replay::{Edition, Journal};
use toolmill_secrets::{blank_references, number_references};
use toolmill_trace::{Step, StepKind, pack_steps, unpack_steps};

use crate::files::parse_versioned;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recording {
    version: u32,
    /// For whoever reads the file.
    case: String,
    /// A replay holds back the same requests as the recorded run did.
    pub dry_run: bool,
    /// Whether its [`Edition`] is the strict one.
    #[serde(default)]
    strict: bool,
    /// One for each repeat.
    takes: Vec<Vec<Step>>,
}

impl Recording {
    pub fn new(case: &str, dry_run: bool, journals: impl IntoIterator<Item = Vec<Step>>) -> Self {
        let journals: Vec<_> = journals.into_iter().collect();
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
    pub fn answers_like(&self, other: &Self, volatile: &[String]) -> bool {
        (self.dry_run, self.strict) == (other.dry_run, other.strict)
            && self.hidden_values() == other.hidden_values()
            && self.lasting_responses(volatile) == other.lasting_responses(volatile)
    }

    fn hidden_values(&self) -> usize {
        json!(self.takes).to_string().matches("[redacted").count()
    }

    fn lasting_responses(&self, volatile: &[String]) -> Vec<Vec<(StepKind, String)>> {
        let headers: Vec<_> = volatile
            .iter()
            .map(|name| name.to_lowercase())
            .chain(["date".to_owned()])
            .collect();
        let lasting = |step: &Step| {
            let mut response = step.response.clone();
            mask(&mut response, volatile);
            response
                .get_mut("headers")
                .into_iter()
                .for_each(|own| mask(own, &headers));
            if step.kind == StepKind::Model {
                // Another value in a prompt may be another number of tokens.
                mask(&mut response, &["usage".to_owned()]);
            }
            blank_references(&mut response);
            (step.kind, response.to_string())
        };
        let of_take = |steps: &Vec<Step>| {
            let mut responses: Vec<_> = steps
                .iter()
                .filter(|step| step.kind != StepKind::ClockAndRandom)
                .map(lasting)
                .collect();
            responses.sort();
            responses
        };
        self.takes.iter().map(of_take).collect()
    }

    /// The error says what is wrong, without a full stop.
    pub fn parse(text: &str) -> Result<Self, String> {
        parse_versioned(text, FORMAT_VERSION, |recording: &Self| recording.version)
    }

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

/// A replay would take whatever is missing for an empty success.
fn has_response(Step { kind, response, .. }: &Step) -> bool {
    let has_failed = response["error"].is_string();
    match kind {
        StepKind::Variable => response.is_string(),
        StepKind::Notes | StepKind::ToolList => response.is_array(),
        StepKind::ClockAndRandom => response.is_object(),
        StepKind::Http | StepKind::Mcp => {
            has_failed || (response["status"].as_u64()).is_some_and(|it| (100..1000).contains(&it))
        }
        StepKind::Tool => has_failed || response.get("result").is_some(),
        StepKind::Model => {
            response.is_object()
                && response.get("text").is_none_or(Value::is_string)
                && response.get("calls").is_none_or(Value::is_array)
        }
    }
}

/// In an order that does not depend on which of two parallel calls ended first.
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
    pack_steps(&steps)
        .into_iter()
        .map(std::borrow::Cow::into_owned)
        .collect()
}
