//! Answers a test's run from its recording and its mocks.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use serde_json::Value;

use crate::{Clip, Redactor, Run, Track, is_same};

/// What a test puts in the place of the outside, for one run of one case.
#[derive(Default)]
pub struct Rig {
    /// Present in a replay, each with whether it was used.
    clips: Option<Mutex<Vec<(Clip, bool)>>>,
    /// Each tool's responses, the next one last.
    mocks: Mutex<HashMap<String, Vec<Value>>>,
    pub forbids_models: bool,
    miss: OnceLock<Clip>,
    runs: Mutex<Vec<Run>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Rig {
    /// With `clips` it is a replay. A mock has the shape of an HTTP clip's response.
    pub fn new<'a>(
        clips: Option<Vec<Clip>>,
        mocks: impl IntoIterator<Item = (&'a String, &'a Vec<Value>)>,
    ) -> Self {
        let reversed = |(tool, mocks): (&String, &Vec<Value>)| {
            (tool.clone(), mocks.iter().rev().cloned().collect())
        };
        Self {
            clips: clips.map(|clips| Mutex::new(clips.into_iter().map(|it| (it, false)).collect())),
            mocks: Mutex::new(mocks.into_iter().map(reversed).collect()),
            ..Self::default()
        }
    }

    pub fn is_replay(&self) -> bool {
        self.clips.is_some()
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
    fn find(&self, track: Track, request: &Value, through_redaction: bool) -> Option<Value> {
        let mut clips = lock(self.clips.as_ref()?);
        let mut unused = clips.iter_mut().filter(|(_, is_used)| !is_used);
        let (clip, is_used) = unused.find(|(clip, _)| {
            clip.track == track && is_same(&clip.request, request, through_redaction)
        })?;
        *is_used = !track.is_lasting();
        Some(clip.response.clone())
    }

    /// An exact match first. Most requests hold no secret, and need no redacted copy.
    pub(crate) fn recall(
        &self,
        track: Track,
        request: &Value,
        redactor: &Redactor,
    ) -> Option<Value> {
        self.find(track, request, false).or_else(|| {
            let request = redactor.redacted_json(request);
            (self.find(track, &request, false)).or_else(|| self.find(track, &request, true))
        })
    }

    /// After one miss nothing more is played, since all that follows is a consequence of it.
    pub(crate) fn play(
        &self,
        track: Track,
        request: &Value,
        redactor: &Redactor,
    ) -> Result<Value, String> {
        let found = (self.miss.get().is_none()).then(|| self.recall(track, request, redactor));
        found.flatten().ok_or_else(|| {
            (self.miss)
                .get_or_init(|| Clip::new(track, redactor.redacted_json(request), Value::Null));
            "The recording has no such request.".to_owned()
        })
    }

    /// The first request that the recording lacked, and its clips with whether each was used.
    pub fn miss(&self) -> Option<(&Clip, Vec<(Clip, bool)>)> {
        Some((self.miss.get()?, lock(self.clips.as_ref()?).clone()))
    }

    pub fn keep(&self, run: Run) {
        lock(&self.runs).push(run);
    }

    /// The runs that have ended since the last call, nested ones before their parents.
    pub fn take_runs(&self) -> Vec<Run> {
        std::mem::take(&mut lock(&self.runs))
    }
}
