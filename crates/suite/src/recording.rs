//! A case's recording, as it is committed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolmill_api::testing::TextFile;
use toolmill_replay::{Edition, Journal};
use toolmill_runtime::{encode_messages, mask, parse_versioned};
use toolmill_secrets::{blank_references, number_references};
use toolmill_trace::{Compaction, Message, Step, StepKind, StepMeta, Steps};
use toolmill_workspace::Workspace;

use crate::files::ArtifactDir;
use crate::shared;

/// The newest format, which has `files`. A recording has the oldest that will do, so that older releases read it too.
const FORMAT_VERSION: u32 = 3;
const FIRST_WITH_PARTS: u32 = 2;

/// All that a case's runs read from outside, so that they can run again offline.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recording {
    version: u32,
    /// The case's name, for whoever reads the file.
    case: String,
    /// A replay holds back the same requests as the recorded run did.
    pub dry_run: bool,
    /// Whether it was saved from a run that was no dry run, yet made no write.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reads_only: bool,
    /// Whether its [`Edition`] is the strict one.
    #[serde(default)]
    strict: bool,
    /// The number of a later edition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    edition: Option<u32>,
    /// The shared files whose names stand for base64 in its steps, as it is written.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    files: BTreeSet<String>,
    /// The steps of each repeat.
    takes: Vec<Steps>,
}

impl Recording {
    pub fn new(case: &str, dry_run: bool, journals: &[&Steps]) -> Self {
        // A stored run may come from a tm that recorded no headers.
        let is_old = |step: &Step| step.kind == StepKind::Http && step.headers.is_null();
        let strict = !journals.iter().any(|steps| steps.iter().any(is_old));
        Self {
            reads_only: false,
            strict,
            edition: strict.then_some(3),
            version: 1,
            case: case.to_owned(),
            dry_run,
            files: BTreeSet::new(),
            takes: journals.iter().copied().map(tidy).collect(),
        }
    }

    /// Whether it has the same responses as `other`, but for the fields `volatile`. It says nothing
    /// of the requests, which only a replay can compare.
    pub fn has_same_responses(&self, other: &Self, volatile: &[String]) -> bool {
        (self.dry_run, self.strict) == (other.dry_run, other.strict)
            && self.hidden_values() == other.hidden_values()
            && self.stable_responses(volatile) == other.stable_responses(volatile)
    }

    /// Whether it may have the responses to writes, which a dry run would hold back.
    pub fn has_writes(&self) -> bool {
        !self.dry_run && !self.reads_only
    }

    pub fn repeats(&self) -> usize {
        self.takes.len()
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
        let of_repeat = |steps: &Steps| {
            let mut responses: Vec<_> = steps.iter().map(stable).collect();
            responses.retain(|(kind, _)| *kind != StepKind::ClockAndRandom);
            responses.sort();
            responses
        };
        self.takes.iter().map(of_repeat).collect()
    }

    /// Reads the recording of the case `key`, if it has one.
    pub fn read(workspace: &Workspace, key: &str) -> Result<Option<Self>, String> {
        ArtifactDir::recordings(workspace).read(key, |text| {
            let mut recording = parse_versioned(text, FORMAT_VERSION, |it: &Self| it.version)?;
            let files = std::mem::take(&mut recording.files);
            for (take, steps) in recording.takes.iter_mut().enumerate() {
                for (at, step) in steps.iter_mut().enumerate() {
                    shared::restore(step, workspace.root())?;
                    if !files.is_empty() {
                        shared::restore_bytes(step, &files, workspace.root())?;
                    }
                    if !has_response(step) {
                        return Err(format!("the response of .takes[{take}][{at}] is malformed"));
                    }
                }
            }
            Ok(recording)
        })
    }

    /// The files that it shares with others, and last its own.
    pub fn to_files(&self, workspace: &Workspace, key: &str) -> Vec<TextFile> {
        let (mut written, mut shared) = (self.clone(), BTreeMap::new());
        for step in written.takes.iter_mut().flat_map(Steps::iter_mut) {
            shared::share_bytes(step, &mut written.files, &mut shared);
            shared::share(step, &mut shared);
        }
        if !written.files.is_empty() {
            written.version = FORMAT_VERSION;
        } else if !shared.is_empty() {
            written.version = FIRST_WITH_PARTS;
        }
        let text = serde_json::to_string_pretty(&written).unwrap_or_default() + "\n";
        let own = (ArtifactDir::recordings(workspace).path(key), text);
        let all = shared.into_iter().chain([own]);
        all.map(|(path, text)| TextFile { path, text }).collect()
    }

    /// Gives a journal for each repeat.
    pub fn into_journals(self) -> Vec<Journal> {
        let edition = match (self.strict, self.edition) {
            (false, _) => Edition::Lenient,
            (true, None) => Edition::Strict,
            (true, Some(_)) => Edition::Third,
        };
        let journal = |steps| Journal { steps, edition };
        self.takes.into_iter().map(journal).collect()
    }
}

/// Writes what [`Recording::to_files`] gave.
pub fn write_files(workspace: &Workspace, files: &[TextFile]) -> Result<(), String> {
    let folder = ArtifactDir::recordings(workspace);
    // The shared files come again after the recording, since another process may be pruning them.
    let mut writes = files.iter().chain(files.iter().rev().skip(1));
    writes.try_for_each(|file| folder.write_text(&file.path, &file.text))
}

/// Whether a step's response is whole. A replay would take whatever is missing for an empty success.
fn has_response(Step { kind, response, .. }: &Step) -> bool {
    let has_failed = response["error"].is_string();
    match kind {
        StepKind::Variable => response.is_string(),
        StepKind::Notes | StepKind::ToolList => response.is_array(),
        StepKind::ClockAndRandom => response.is_object(),
        StepKind::Http | StepKind::Mcp | StepKind::Action => {
            has_failed || matches!(response["status"].as_u64(), Some(100..1000))
        }
        StepKind::Approval => false,
        StepKind::Tool => has_failed || response.get("result").is_some(),
        StepKind::Model => {
            response.is_object()
                && response.get("text").is_none_or(Value::is_string)
                && response.get("calls").is_none_or(Value::is_array)
        }
    }
}

/// The steps of the `runs` of one conversation as one list, which needs nothing else to be understood.
/// `history` is the conversation, whose earlier messages each run leaves out.
pub fn joined_steps(runs: impl Iterator<Item = Steps>, history: &[Message]) -> Steps {
    let runs = Vec::from_iter(runs.map(|mut steps| {
        let omitted = Vec::from_iter(steps.iter().map(|it| it.meta.omitted_messages));
        for step in steps.iter_mut() {
            step.inline_parts();
            step.meta = StepMeta::default();
        }
        (steps, omitted)
    }));
    // A run leaves out the messages as the model was sent them, which each compaction changes.
    let carrier =
        |count: usize| Compaction::latest(&history[..count.min(history.len())]).map(|it| it.0);
    let counts = BTreeSet::from_iter(runs.iter().flat_map(|(_, omitted)| omitted).copied());
    let carriers = BTreeMap::from_iter(counts.iter().map(|count| (*count, carrier(*count))));
    let longest = BTreeMap::from_iter(carriers.iter().map(|(count, carrier)| (*carrier, *count)));
    let encoded = |(carrier, count): (Option<usize>, usize)| {
        let start = &history[..count.min(history.len())];
        let sent = encode_messages(&Compaction::applied(start));
        (carrier, (start.len() - sent.len(), sent))
    };
    let starts = BTreeMap::from_iter(longest.into_iter().map(encoded));
    let all = runs
        .iter()
        .flat_map(|(steps, omitted)| steps.all_whole().zip(omitted));
    let is_kept = |step: &Step| !step.response.is_null() && step.kind != StepKind::Approval;
    let answered = all.filter(|(whole, _)| is_kept(whole.step));
    let completed = answered.map(|(mut whole, omitted)| {
        let (dropped, start) = &starts[&carriers[omitted]];
        whole
            .messages
            .splice(..0, start.iter().take(omitted.saturating_sub(*dropped)));
        whole
    });
    completed.collect()
}

/// Puts steps in an order that does not depend on which of two parallel calls ended first.
fn tidy(steps: &Steps) -> Steps {
    let mut order = Vec::from_iter((0..steps.len()).filter(|&at| !steps[at].is_made_up()));
    let ranks = Vec::from_iter(
        steps
            .all_whole()
            .map(|it| (it.step.kind, it.messages.len())),
    );
    order.sort_by_key(|&at| ranks[at]);
    for tied in order.chunk_by_mut(|&a, &b| ranks[a] == ranks[b]) {
        tied.sort_by_cached_key(|&at| {
            let mut request = steps.whole(at).request();
            blank_references(&mut request);
            request.to_string()
        });
    }
    order.dedup_by(|a, b| steps[*a].kind.is_lasting() && steps[*a] == steps[*b]);
    let mut tidied: Steps = order.into_iter().map(|at| steps.whole(at)).collect();
    number_references(tidied.iter_mut().flat_map(Step::values_mut));
    tidied
}
