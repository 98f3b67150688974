//! Answers a test's run from its recording, its mocks and its fakes.

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;

use parking_lot::Mutex;
use serde_json::{Value, json};
use toolmill_secrets::{Redactor, has_reference, is_numbered_reference, replace_references};
use toolmill_text::plain_text;
use toolmill_trace::{Message, Run, Step, StepKind, Steps, TraceRedactor};
use toolmill_workspace::Masks;

use crate::matching::{comparable, is_same_with};
use crate::refresh::Refresh;
use crate::{Edition, Effect, Fakes, Journal, is_same};

/// A request and its headers.
type Asked<'a> = [&'a Value; 2];

/// What a test puts in the place of the outside, for one run of one case.
#[derive(Default)]
pub struct TestDoubles {
    /// The recording's steps. Present in a replay and in a refresh.
    pub(crate) steps: Option<Steps>,
    /// Present if what the recording lacks is asked of the real thing.
    pub(crate) refresh: Option<Refresh>,
    /// Whether each of them was used.
    used: Mutex<Vec<bool>>,
    /// The last model step that [`Self::next_turn`] gave, and the conversation that it was asked with.
    last_turn: Mutex<(Option<usize>, Vec<Message>)>,
    /// Each tool's responses, the next one last.
    mocks: Mutex<HashMap<String, Vec<Value>>>,
    used_mocks: Mutex<BTreeSet<String>>,
    /// The requests of a program that a mock or a fake has answered in a replay.
    made_up: Mutex<Vec<Value>>,
    /// The answer of each nested agent that is not to run.
    pub agent_mocks: Vec<(String, String)>,
    pub fakes: Fakes,
    masks: Masks,
    edition: Edition,
    /// Whether a call to a model is refused, as in a check for drift.
    pub forbids_models: bool,
    /// What the case says to every approval. `None` outside a test, where a person is asked.
    pub approves: Option<bool>,
    pub rejection_reason: Option<String>,
    /// Whether the case is held out.
    pub is_holdout: bool,
    /// Shared by the case's runs, since a later one may learn that an earlier one held a secret.
    pub redactor: Redactor,
    miss: OnceLock<Step>,
    outage: OnceLock<String>,
    fault: OnceLock<String>,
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
        Self {
            edition: edition.unwrap_or_default(),
            used: Mutex::new(vec![false; steps.as_deref().map_or(0, <[_]>::len)]),
            steps,
            mocks: Mutex::new(mocks.into_iter().map(reversed).collect()),
            ..Self::default()
        }
    }

    /// Whether the order of calls decides what they get, so that they must not run side by side.
    pub fn needs_order(&self) -> bool {
        let has_result = |mock: &Value| mock.get("result").is_some();
        let is_mixed = |all: &Vec<Value>| all.iter().any(has_result) && !all.iter().all(has_result);
        !self.fakes.is_empty() || self.mocks.lock().values().any(is_mixed)
    }

    /// Makes the run a live one that reuses what its recording has.
    pub fn refreshing(self) -> Self {
        Self {
            refresh: Some(Refresh::default()),
            edition: Edition::default(),
            ..self
        }
    }

    pub fn is_replay(&self) -> bool {
        self.steps.is_some() && !self.is_refresh()
    }

    pub fn is_refresh(&self) -> bool {
        self.refresh.is_some()
    }

    /// Notes that the test's own set-up failed, as a fake may. That fails the case, whatever the
    /// run makes of the error.
    pub fn note_fault(&self, reason: &str) {
        self.fault.get_or_init(|| self.redactor.redacted(reason));
    }

    pub fn fault(&self) -> Option<&String> {
        self.fault.get()
    }

    /// Makes a refresh ask anew for all model calls, since a coding CLI cannot take up a recorded turn.
    pub fn discard_model_steps(&self) {
        let steps = self.steps.iter().flat_map(|steps| steps.iter());
        for (is_used, step) in self.used.lock().iter_mut().zip(steps) {
            *is_used |= self.is_refresh() && step.kind == StepKind::Model;
        }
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
        let mut offered = self
            .steps
            .as_ref()
            .filter(|_| !self.is_refresh())?
            .iter()
            .filter(|step| step.kind == StepKind::Model)
            .filter_map(|step| step.request["tools"].as_array())
            .flatten();
        offered.find(|tool| tool["name"] == name).cloned()
    }

    pub(crate) fn is_mocked(&self, tool: &str) -> bool {
        self.mocks.lock().contains_key(tool)
    }

    /// The tools, and the requests of a program, that have mocks.
    pub fn mock_keys(&self) -> Vec<String> {
        self.mocks.lock().keys().cloned().collect()
    }

    /// The keys of the mocks that have answered a request.
    pub fn used_mocks(&self) -> BTreeSet<String> {
        self.used_mocks.lock().clone()
    }

    /// The test's own response to `effect`, if it has one. The last mock of a sequence repeats.
    pub(crate) fn mock(&self, effect: &Effect<'_>) -> Option<Value> {
        let tool = effect.tool.filter(|_| effect.step.kind.is_request())?;
        // A result may have come next since the call began. A mocked request is still not sent.
        let unanswered =
            || json!({"error": "The tool's mocks have no response left for this request."});
        let mock = self.next_mock(tool, |mock| mock.get("result").is_none());
        let mock = mock.or_else(|| self.is_mocked(tool).then(unanswered))?;
        self.used_mocks.lock().insert(tool.to_owned());
        Some(mock)
    }

    /// The result that replaces the next call of `tool` as a whole, if a mock has one.
    pub fn mocked_result(&self, tool: &str) -> Option<Value> {
        let mut mock = self.next_mock(tool, |mock| mock.get("result").is_some())?;
        Some(mock["result"].take())
    }

    /// Takes the next mock of `tool`, if it is of the kind that `fits`.
    fn next_mock(&self, tool: &str, fits: impl Fn(&Value) -> bool) -> Option<Value> {
        match self.mocks.lock().get_mut(tool)? {
            all if !all.last().is_some_and(&fits) => None,
            last if last.len() == 1 => last.first().cloned(),
            several => several.pop(),
        }
    }

    /// The response of the first unused step that matches. The step is used up,
    /// so that a request made once too often is noticed.
    fn find(
        &self,
        kind: StepKind,
        request: &Value,
        is_match: impl Fn(&Step) -> bool,
    ) -> Option<Value> {
        let steps = self.steps.as_ref()?;
        let is_match = |index: usize| match steps[index].continues {
            None => is_match(&steps[index]),
            Some(_) => {
                let whole = steps.whole(index);
                whole.messages.len() == message_count(request) && is_match(&whole.to_step())
            }
        };
        let mut used = self.used.lock();
        let mut unused = (0..steps.len()).filter(|&index| !used[index]);
        let index = unused.find(|&index| steps[index].kind == kind && is_match(index))?;
        used[index] = !kind.is_lasting();
        Some(steps[index].response.clone())
    }

    /// The recorded reply to the conversation `messages`, if only what it adds to the last turn needs
    /// comparing. Otherwise a long chat would be encoded and compared whole on each turn.
    ///
    /// `encode` gives the request with the messages from an index on.
    pub(crate) fn next_turn(
        &self,
        messages: &[Message],
        encode: impl FnOnce(usize) -> Option<Value>,
    ) -> Option<Value> {
        let steps = self.steps.as_ref().filter(|_| !self.has_missed())?;
        let (last, known) = &mut *self.last_turn.lock();
        if !messages.starts_with(known) {
            (*last, *known) = (None, Vec::new());
        }
        let asked = encode(known.len())?;
        let mut used = self.used.lock();
        let is_match = |&index: &usize| {
            let step = &steps[index];
            let is_next = step.kind == StepKind::Model && step.continues == *last;
            !used[index] && is_next && !has_reference(&step.response) && {
                let mut whole = steps.whole(index);
                whole
                    .messages
                    .drain(..known.len().min(whole.messages.len()));
                is_same(&whole.request(), &asked, false)
            }
        };
        let index = (0..steps.len()).find(is_match)?;
        (used[index], *last) = (true, Some(index));
        known.extend_from_slice(&messages[known.len()..]);
        Some(steps[index].response.clone())
    }

    /// Leaves what `masks` match out of every comparison with the recording.
    pub fn with_masks(mut self, masks: Masks) -> Self {
        let steps = self.steps.iter_mut().flat_map(Steps::iter_mut);
        for step in steps.filter(|step| !step.kind.is_lasting()) {
            masks.apply(&mut step.request);
            masks.apply(&mut step.headers);
        }
        Self { masks, ..self }
    }

    /// A copy of `asked` that can be compared with the masked recording, if the case has masks.
    fn masked(&self, kind: StepKind, asked: Asked<'_>) -> Option<[Value; 2]> {
        let mut parts =
            (!self.masks.is_empty() && !kind.is_lasting()).then(|| asked.map(Value::clone))?;
        parts.iter_mut().for_each(|part| self.masks.apply(part));
        Some(parts)
    }

    /// As [`comparable`], and then masked. A mask that came first might keep a secret from being recognised.
    fn comparable(&self, kind: StepKind, asked: Asked<'_>) -> [Value; 2] {
        let parts = comparable(asked, &self.redactor);
        self.masked(kind, parts.each_ref()).unwrap_or(parts)
    }

    /// The recorded response to `asked`. An exact match comes first.
    /// Most requests hold no secret, and need no copy.
    /// `args` are those of the tool call that asks, or null.
    pub(crate) fn recall(&self, kind: StepKind, asked: Asked<'_>, args: &Value) -> Option<Value> {
        let masked = self.masked(kind, asked);
        let as_it_is = masked.as_ref().map_or(asked, |it| it.each_ref());
        let is_equal = |recorded: Asked<'_>, asked: Asked<'_>| {
            compared(recorded, asked).all(|(recorded, asked)| is_same(recorded, asked, false))
        };
        let exact = self.find(kind, asked[0], |step| {
            is_equal([&step.request, &step.headers], as_it_is)
        });
        let mut response = exact.or_else(|| {
            let asked = self.comparable(kind, asked);
            let recorded = |step: &Step| self.comparable(kind, [&step.request, &step.headers]);
            self.find(kind, &asked[0], |step| {
                is_equal(recorded(step).each_ref(), asked.each_ref())
            })
            .or_else(|| {
                let mut args = args.clone();
                self.redactor.restore(&mut args);
                self.find(kind, &asked[0], |step| {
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

    /// In a refresh, the recorded response to `effect`, if there is one that still holds.
    pub(crate) fn reuse(&self, effect: &Effect<'_>) -> Option<Value> {
        let refresh = self.refresh.as_ref()?;
        let plain = |step: &Step| self.comparable(step.kind, [&step.request, &step.headers]);
        let asked = plain(&effect.step);
        let is_asked = |step: &Step| {
            let recorded = plain(step);
            let mut pairs = compared(recorded.each_ref(), asked.each_ref());
            pairs.all(|(a, b)| is_same(a, b, false))
        };
        let kind = effect.step.kind;
        let reusable = |step: &Step| is_asked(step) && refresh.may_reuse(effect, step);
        self.find(kind, &asked[0], reusable).or_else(|| {
            let is_repeat = effect.step.meta.is_write && self.find(kind, &asked[0], is_asked).is_some();
            let refusal = is_repeat.then(|| format!(
                "{} was not sent again. The recording has this write, but its response holds a hidden value that a live run cannot use. Record the case anew, with --record --allow-writes.",
                effect.step.describe()
            ))?;
            self.note_fault(&refusal);
            Some(json!({"error": refusal}))
        })
    }

    pub fn has_missed(&self) -> bool {
        self.miss.get().is_some()
    }

    /// The first request that the recording lacked, and the steps of its kind with whether each was
    /// used. Of a long conversation, only the nearest are given.
    pub fn miss(&self) -> Option<(Step, Vec<(Step, bool)>)> {
        const MOST_CONTINUING: usize = 16;
        let mut missed = self.miss.get()?.clone();
        let used = self.used.lock().clone();
        let steps = self.steps.as_ref()?;
        let alike = (0..steps.len()).filter(|&index| steps[index].kind == missed.kind);
        let (mut continuing, mut shown): (Vec<_>, Vec<_>) =
            alike.partition(|&index| steps[index].continues.is_some());
        let length = message_count(&missed.request);
        continuing.sort_by_cached_key(|&index| steps.whole(index).messages.len().abs_diff(length));
        shown.extend(continuing.into_iter().take(MOST_CONTINUING));
        shown.sort_unstable();
        let with_use = |index: usize| (steps.whole(index).to_step(), used[index]);
        let mut recorded: Vec<_> = shown.into_iter().map(with_use).collect();
        let redactor = TraceRedactor::new(self.redactor.clone());
        for step in recorded.iter_mut().map(|it| &mut it.0).chain([&mut missed]) {
            step.redact(&redactor);
        }
        if let Some(masked) = self.masked(missed.kind, [&missed.request, &missed.headers]) {
            [missed.request, missed.headers] = masked;
        }
        Some((missed, recorded))
    }

    /// Notes that a program still takes `step`, though a mock or a fake now answers it.
    pub(crate) fn note_made_up(&self, step: &Step) {
        let [request, _] = self.comparable(step.kind, [&step.request, &step.headers]);
        self.made_up.lock().push(request);
    }

    /// In a replay, a step that a program took when it was recorded, and has not taken now.
    pub fn untaken_step(&self) -> Option<Step> {
        let (steps, used) = (
            self.steps.as_ref().filter(|_| self.is_replay())?,
            self.used.lock(),
        );
        let made_up = self.made_up.lock();
        let is_made_up = |step: &Step| made_up.iter().any(|it| is_same(&step.request, it, true));
        let is_untaken =
            |&at: &usize| !used[at] && steps[at].is_of_program() && !is_made_up(&steps[at]);
        let index = (0..steps.len()).find(is_untaken)?;
        Some(steps.whole(index).to_step())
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

fn message_count(request: &Value) -> usize {
    request["messages"].as_array().map_or(0, Vec::len)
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
