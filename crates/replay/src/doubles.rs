//! Answers a test's run from its recording and its mocks.

use std::collections::HashMap;
use std::sync::OnceLock;

use parking_lot::Mutex;
use serde_json::Value;
use toolmill_secrets::{Redactor, has_reference, is_numbered_reference, replace_references};
use toolmill_text::plain_text;
use toolmill_trace::{Run, Step, StepKind};

use crate::matching::is_same_with;
use crate::{Edition, Effect, Journal, is_same};

/// A request and its headers.
type Asked<'a> = [&'a Value; 2];

/// What a test puts in the place of the outside, for one run of one case.
#[derive(Default)]
pub struct TestDoubles {
    /// The recording's steps, each with whether it was used. Present in a replay.
    steps: Option<Mutex<Vec<(Step, bool)>>>,
    /// Each tool's responses, the next one last.
    mocks: Mutex<HashMap<String, Vec<Value>>>,
    edition: Edition,
    /// Whether a call to a model is refused, as in a check for drift.
    pub forbids_models: bool,
    /// Shared by the case's runs, since a later one may learn that an earlier one held a secret.
    pub redactor: Redactor,
    miss: OnceLock<Step>,
    outage: OnceLock<String>,
    nested_runs: Mutex<Vec<Run>>,
}

impl TestDoubles {
    /// The doubles of a test, which is a replay if it has a `journal`. A mock has the shape of an
    /// HTTP step's response.
    pub fn new<'a>(
        journal: Option<Journal>,
        mocks: impl IntoIterator<Item = (&'a String, &'a Vec<Value>)>,
    ) -> Self {
        let reversed = |(tool, mocks): (&String, &Vec<Value>)| {
            (tool.clone(), mocks.iter().rev().cloned().collect())
        };
        let (steps, edition) = journal.map(|own| (own.steps, own.edition)).unzip();
        let unused = |steps: Vec<Step>| steps.into_iter().map(|step| (step, false)).collect();
        Self {
            edition: edition.unwrap_or_default(),
            steps: steps.map(unused).map(Mutex::new),
            mocks: Mutex::new(mocks.into_iter().map(reversed).collect()),
            ..Self::default()
        }
    }

    pub fn is_replay(&self) -> bool {
        self.steps.is_some()
    }

    /// Notes that something other than the case's subject failed, such as a budget or a provider.
    pub fn note_outage(&self, reason: &str) {
        self.outage.get_or_init(|| self.redactor.redacted(reason));
    }

    pub fn outage(&self) -> Option<&String> {
        self.outage.get()
    }

    pub(crate) fn edition(&self) -> Edition {
        self.edition
    }

    /// The definition of the tool `name`, as a model call of the recording offered it.
    pub fn recorded_tool(&self, name: &str) -> Option<Value> {
        let steps = self.steps.as_ref()?.lock();
        let mut offered = steps
            .iter()
            .filter(|(step, _)| step.kind == StepKind::Model)
            .filter_map(|(step, _)| step.request["tools"].as_array())
            .flatten();
        offered.find(|tool| tool["name"] == name).cloned()
    }

    pub(crate) fn is_mocked(&self, tool: &str) -> bool {
        self.mocks.lock().contains_key(tool)
    }

    /// The test's own response to `effect`, if it has one. The last mock of a sequence repeats.
    pub(crate) fn mock(&self, effect: &Effect<'_>) -> Option<Value> {
        let tool = effect.tool.filter(|_| effect.step.kind.is_request())?;
        match self.mocks.lock().get_mut(tool)? {
            last if last.len() == 1 => last.first().cloned(),
            several => several.pop(),
        }
    }

    /// The response of the first unused step that matches. The step is used up,
    /// so that a request made once too often is noticed.
    fn find(&self, kind: StepKind, is_match: impl Fn(&Step) -> bool) -> Option<Value> {
        let mut steps = self.steps.as_ref()?.lock();
        let mut unused = steps.iter_mut().filter(|(_, is_used)| !is_used);
        let (step, is_used) = unused.find(|(step, _)| step.kind == kind && is_match(step))?;
        *is_used = !kind.is_lasting();
        Some(step.response.clone())
    }

    /// The recorded response to `asked`. An exact match comes first.
    /// Most requests hold no secret, and need no copy.
    /// `args` are those of the tool call that asks, or null.
    pub(crate) fn recall(&self, kind: StepKind, asked: Asked<'_>, args: &Value) -> Option<Value> {
        let is_equal = |recorded: Asked<'_>, asked: Asked<'_>| {
            compared(recorded, asked).all(|(recorded, asked)| is_same(recorded, asked, false))
        };
        let exact = self.find(kind, |step| is_equal([&step.request, &step.headers], asked));
        let mut response = exact.or_else(|| {
            let asked = self.comparable(asked);
            let recorded = |step: &Step| self.comparable([&step.request, &step.headers]);
            self.find(kind, |step| {
                is_equal(recorded(step).each_ref(), asked.each_ref())
            })
            .or_else(|| {
                let mut args = args.clone();
                self.redactor.restore(&mut args);
                self.find(kind, |step| {
                    let stated = meanings_in(&step.by["args"], &args);
                    self.covers(recorded(step).each_ref(), asked.each_ref(), &stated)
                })
            })
        })?;
        if has_reference(&response) {
            // What the replay does not know travels as its reference, and must come back as that.
            replace_references(&mut response, &mut |reference| {
                if self.redactor.value_of(reference).is_none() {
                    self.redactor.bind(reference, reference.into());
                }
                None
            });
            self.redactor.restore(&mut response);
        }
        Some(response)
    }

    /// `parts` with learned secrets as their values, and configured ones hidden.
    fn comparable(&self, parts: Asked<'_>) -> [Value; 2] {
        parts.map(|part| {
            let mut part = part.clone();
            self.redactor.restore(&mut part);
            self.redactor.configured().json(&mut part);
            part
        })
    }

    /// Whether the marks of `recorded` can stand for what `asked` has in their places. If so, the
    /// replay knows from then on what those references mean, such as a password in a test's input.
    /// `stated` is what the call's arguments say of that.
    fn covers(&self, recorded: Asked<'_>, asked: Asked<'_>, stated: &[(String, Value)]) -> bool {
        let mut meanings: Vec<(String, Value)> = Vec::new();
        let mut may_cover = |mark: &str, value: Value| {
            if !is_numbered_reference(mark) || value == mark {
                return true;
            }
            let text = plain_text(&value);
            let came_in_a_response = self.redactor.value_of(mark).is_some();
            if text.contains("%5Bredacted") || text.contains("[redacted") {
                return !came_in_a_response || !has_reference(&value);
            }
            let mut known = stated.iter().chain(&meanings);
            let has_other_meaning =
                known.any(|(reference, meant)| reference == mark && plain_text(meant) != text);
            let is_possible =
                !has_other_meaning && (!came_in_a_response || self.redactor.has_learned(&text));
            meanings.push((mark.to_owned(), value));
            is_possible
        };
        let is_covered = compared(recorded, asked)
            .all(|(recorded, asked)| is_same_with(recorded, asked, &mut may_cover));
        for (reference, value) in meanings.into_iter().filter(|_| is_covered) {
            self.redactor.bind(&reference, value);
        }
        is_covered
    }

    /// The recorded response to `asked`. A miss fails the test, whatever the run makes of the error.
    pub(crate) fn play(&self, asked: &Step, args: &Value) -> Result<Value, String> {
        // After one miss nothing more is played, since all that follows is a consequence of it.
        if !self.has_missed()
            && let Some(response) = self.recall(asked.kind, [&asked.request, &asked.headers], args)
        {
            return Ok(response);
        }
        self.miss.get_or_init(|| asked.clone());
        Err("The recording has no such request.".to_owned())
    }

    pub fn has_missed(&self) -> bool {
        self.miss.get().is_some()
    }

    /// The first request that the recording lacked, and its steps with whether each was used.
    pub fn miss(&self) -> Option<(Step, Vec<(Step, bool)>)> {
        let mut missed = self.miss.get()?.clone();
        let mut recorded = self.steps.as_ref()?.lock().clone();
        for step in recorded
            .iter_mut()
            .map(|(step, _)| step)
            .chain([&mut missed])
        {
            step.redact(&self.redactor);
        }
        Some((missed, recorded))
    }

    /// Adds a run that another run of the case started.
    pub fn add_nested_run(&self, run: Run) {
        self.nested_runs.lock().push(run);
    }

    /// The nested runs that have ended since the last call, each before its parent.
    pub fn take_nested_runs(&self) -> Vec<Run> {
        std::mem::take(&mut self.nested_runs.lock())
    }
}

/// What each reference in a call's `recorded` arguments stands for in its present `args`.
fn meanings_in(recorded: &Value, args: &Value) -> Vec<(String, Value)> {
    let mut meanings = Vec::new();
    is_same_with(recorded, args, &mut |mark, value| {
        if is_numbered_reference(mark) && !has_reference(&value) {
            meanings.push((mark.to_owned(), value));
        }
        true
    });
    meanings
}

/// The parts to compare. Headers count only where they were recorded.
fn compared<'a>(
    recorded: Asked<'a>,
    asked: Asked<'a>,
) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    let count = if recorded[1].is_null() { 1 } else { 2 };
    recorded.into_iter().zip(asked).take(count)
}
