//! Answers a test's run from its recording and its mocks.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use serde_json::Value;
use toolmill_secrets::{Redactor, has_reference, is_numbered_reference, replace_references};
use toolmill_text::plain_text;

use crate::tape::fits;
use crate::{Journal, Run, Step, StepKind, is_same};

/// A request and its headers.
type Asked<'a> = [&'a Value; 2];

/// What a test puts in the place of the outside, for one run of one case.
#[derive(Default)]
pub struct TestDoubles {
    /// Present in a replay, each with whether it was used.
    clips: Option<Mutex<Vec<(Step, bool)>>>,
    /// Each tool's responses, the next one last.
    mocks: Mutex<HashMap<String, Vec<Value>>>,
    is_lenient: bool,
    pub forbids_models: bool,
    /// Shared by the case's runs, since a later one may learn that an earlier one held a secret.
    pub redactor: Redactor,
    miss: OnceLock<Step>,
    outage: OnceLock<String>,
    runs: Mutex<Vec<Run>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl TestDoubles {
    /// With a `tape` it is a replay. A mock has the shape of an HTTP clip's response.
    pub fn new<'a>(
        tape: Option<Journal>,
        mocks: impl IntoIterator<Item = (&'a String, &'a Vec<Value>)>,
    ) -> Self {
        let reversed = |(tool, mocks): (&String, &Vec<Value>)| {
            (tool.clone(), mocks.iter().rev().cloned().collect())
        };
        let unused = |tape: Journal| tape.clips.into_iter().map(|clip| (clip, false)).collect();
        Self {
            is_lenient: tape.as_ref().is_some_and(|tape| !tape.is_strict),
            clips: tape.map(unused).map(Mutex::new),
            mocks: Mutex::new(mocks.into_iter().map(reversed).collect()),
            ..Self::default()
        }
    }

    pub fn is_replay(&self) -> bool {
        self.clips.is_some()
    }

    /// Notes that something other than the case's subject failed, such as a budget or a provider.
    pub fn note_outage(&self, reason: &str) {
        self.outage.get_or_init(|| self.redactor.redacted(reason));
    }

    pub fn outage(&self) -> Option<&String> {
        self.outage.get()
    }

    pub(crate) fn is_strict(&self) -> bool {
        !self.is_lenient
    }

    pub fn is_mocked(&self, tool: &str) -> bool {
        lock(&self.mocks).contains_key(tool)
    }

    /// The last of a sequence repeats.
    pub fn next_mock(&self, tool: &str) -> Option<Value> {
        match lock(&self.mocks).get_mut(tool)? {
            last if last.len() == 1 => last.first().cloned(),
            several => several.pop(),
        }
    }

    /// An exchange is used up, so that a request made once too often is noticed.
    fn find(&self, track: StepKind, is_match: impl Fn(&Step) -> bool) -> Option<Value> {
        let mut clips = lock(self.clips.as_ref()?);
        let mut unused = clips.iter_mut().filter(|(_, is_used)| !is_used);
        let (clip, is_used) = unused.find(|(clip, _)| clip.track == track && is_match(clip))?;
        *is_used = !track.is_lasting();
        Some(clip.response.clone())
    }

    /// An exact match comes first. Most requests hold no secret, and need no copy.
    /// `args` are those of the tool call that asks, or null.
    pub(crate) fn recall(&self, track: StepKind, asked: Asked<'_>, args: &Value) -> Option<Value> {
        let is_equal = |recorded: Asked<'_>, asked: Asked<'_>| {
            compared(recorded, asked).all(|(recorded, asked)| is_same(recorded, asked, false))
        };
        let exact = self.find(track, |clip| {
            is_equal([&clip.request, &clip.headers], asked)
        });
        let mut response = exact.or_else(|| {
            let asked = self.comparable(asked);
            let recorded = |clip: &Step| self.comparable([&clip.request, &clip.headers]);
            self.find(track, |clip| {
                is_equal(recorded(clip).each_ref(), asked.each_ref())
            })
            .or_else(|| {
                let mut args = args.clone();
                self.redactor.restore(&mut args);
                self.find(track, |clip| {
                    let stated = meanings_in(&clip.by["args"], &args);
                    self.covers(recorded(clip).each_ref(), asked.each_ref(), &stated)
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

    /// With learned secrets as their values, and configured ones hidden.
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
            .all(|(recorded, asked)| fits(recorded, asked, &mut may_cover));
        for (reference, value) in meanings.into_iter().filter(|_| is_covered) {
            self.redactor.bind(&reference, value);
        }
        is_covered
    }

    /// After one miss nothing more is played, since all that follows is a consequence of it.
    pub(crate) fn play(
        &self,
        track: StepKind,
        asked: Asked<'_>,
        args: &Value,
    ) -> Result<Value, String> {
        let found = self
            .miss
            .get()
            .is_none()
            .then(|| self.recall(track, asked, args));
        found.flatten().ok_or_else(|| {
            self.miss.get_or_init(|| Step {
                headers: asked[1].clone(),
                ..Step::new(track, asked[0].clone(), Value::Null)
            });
            "The recording has no such request.".to_owned()
        })
    }

    pub fn has_missed(&self) -> bool {
        self.miss.get().is_some()
    }

    /// The first request that the recording lacked, and its clips with whether each was used.
    pub fn miss(&self) -> Option<(Step, Vec<(Step, bool)>)> {
        let (mut missed, mut recorded) =
            (self.miss.get()?.clone(), lock(self.clips.as_ref()?).clone());
        for clip in recorded
            .iter_mut()
            .map(|(clip, _)| clip)
            .chain([&mut missed])
        {
            clip.redact(&self.redactor);
        }
        Some((missed, recorded))
    }

    pub fn keep(&self, run: Run) {
        lock(&self.runs).push(run);
    }

    /// The runs that have ended since the last call, nested ones before their parents.
    pub fn take_runs(&self) -> Vec<Run> {
        std::mem::take(&mut lock(&self.runs))
    }
}

/// What each reference in a call's `recorded` arguments stands for in its present `args`.
fn meanings_in(recorded: &Value, args: &Value) -> Vec<(String, Value)> {
    let mut meanings = Vec::new();
    fits(recorded, args, &mut |mark, value| {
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
