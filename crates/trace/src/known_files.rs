//! The files of a run, by their references.
//!
//! A tool gets a file's base64 in the place of its reference, and traces and steps get the reference back.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde_json::Value;
use toolmill_payload::Payload;
use toolmill_text::excerpt;

use crate::attachment::{REFERENCE_DIGITS, REFERENCE_PREFIX};
use crate::{Attachment, Event, Step};

/// The size of the smallest file to look for. The base64 of a smaller one may be in any text.
const SMALLEST_SOUGHT: usize = 12;

/// The files that a root run, and the runs within it, have met.
#[derive(Default)]
pub struct KnownFiles {
    all: Mutex<BTreeMap<String, Attachment>>,
    /// Those that a tool was given.
    passed: Mutex<Vec<Attachment>>,
}

/// The reference that `text` starts with.
fn leading_reference(text: &str) -> Option<&str> {
    let digits = text
        .strip_prefix(REFERENCE_PREFIX)?
        .get(..REFERENCE_DIGITS)?;
    let is_hash = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash.then(|| &text[..REFERENCE_PREFIX.len() + REFERENCE_DIGITS])
}

/// Whether `text` has the reference of some file.
pub fn has_file_reference(text: &str) -> bool {
    let mut starts = text.match_indices(REFERENCE_PREFIX);
    starts.any(|(at, _)| leading_reference(&text[at..]).is_some())
}

/// Applies `change` to each string within `value`.
fn each_text(value: &mut Value, change: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => change(text),
        Value::Array(items) => items.iter_mut().for_each(|it| each_text(it, change)),
        Value::Object(fields) => fields.values_mut().for_each(|it| each_text(it, change)),
        _ => {}
    }
}

impl KnownFiles {
    pub(crate) fn add<'a>(&self, files: impl IntoIterator<Item = &'a Attachment>) {
        for file in files {
            self.all.lock().insert(file.reference(), file.clone());
        }
    }

    /// The files whose references are in `text`, each once.
    pub fn mentioned_in(&self, text: &str) -> Vec<Attachment> {
        let all = self.all.lock();
        let mut files = Vec::new();
        for (at, _) in text.match_indices(REFERENCE_PREFIX) {
            let file = leading_reference(&text[at..]).and_then(|reference| all.get(reference));
            files.extend(file.filter(|file| !files.contains(*file)).cloned());
        }
        files
    }

    /// Puts a file's base64 in the place of each string of `args` that is its reference. `most_bytes`
    /// bounds their sum, since a few words could otherwise ask for any amount of memory.
    pub fn fill_in(&self, args: &mut Value, most_bytes: u64) -> Result<(), String> {
        let (mut outcome, mut total) = (Ok(()), 0);
        each_text(args, &mut |text| {
            if outcome.is_err() || leading_reference(text) != Some(text) {
                return;
            }
            outcome = self.find(text).and_then(|file| {
                total += file.size as u64;
                if total > most_bytes {
                    return Err(
                        "The files of this call are too large together. Pass fewer at a time."
                            .to_owned(),
                    );
                }
                *text = file.base64()?;
                let passed = &mut *self.passed.lock();
                if file.size >= SMALLEST_SOUGHT && passed.iter().all(|it| it.hash != file.hash) {
                    passed.push(file);
                }
                Ok(())
            });
        });
        outcome
    }

    fn find(&self, reference: &str) -> Result<Attachment, String> {
        let all = self.all.lock();
        all.get(reference).cloned().ok_or_else(|| {
            let known = Vec::from_iter(all.keys().map(String::as_str)).join(", ");
            let choice = match known.as_str() {
                "" => "It has none.".to_owned(),
                known => format!("Its files are: {}.", excerpt(known, 1000)),
            };
            format!("{reference} is no file of this conversation. {choice}")
        })
    }

    fn has_passed_any(&self) -> bool {
        !self.passed.lock().is_empty()
    }

    /// Puts its reference in the place of the base64 of each file that a tool was given.
    pub fn hide_text(&self, text: &mut String) {
        let fits = |file: &&Attachment| file.size / 3 * 4 <= text.len();
        let mut files = Vec::from_iter(self.passed.lock().iter().filter(fits).cloned());
        // A file may start with all of a smaller one.
        files.sort_by_key(|file| std::cmp::Reverse(file.size));
        for file in files {
            let Ok(mut base64) = file.base64() else {
                continue;
            };
            // A query or a form has it escaped.
            if text.contains('%') && !text.contains(&base64) {
                let escaped = base64.replace('+', "%2B").replace('/', "%2F");
                base64 = escaped.replace('=', "%3D");
            }
            if text.contains(&base64) {
                *text = text.replace(&base64, &file.reference());
            }
        }
    }

    fn hide_json(&self, value: &mut Value) {
        each_text(value, &mut |text| self.hide_text(text));
    }

    pub fn hide_payload(&self, payload: &mut Payload) {
        if self.has_passed_any() {
            payload.edit(|_, value| self.hide_json(value));
        }
    }

    /// Hides the files in what `step` asks. Its response stays whole, since a replay answers with that.
    pub fn hide_in_step(&self, step: &mut Step) {
        if self.has_passed_any() {
            for value in [&mut step.by, &mut step.request, &mut step.headers] {
                self.hide_json(value);
            }
        }
    }

    pub(crate) fn hide_in_event(&self, event: &mut Event) {
        if !self.has_passed_any() {
            return;
        }
        match event {
            Event::ToolStarted { args, .. } => self.hide_json(args),
            Event::StageFinished { record, .. } => self.hide_payload(&mut record.output),
            Event::RequestStarted { exchange, .. } => {
                self.hide_text(&mut exchange.request.url);
                self.hide_json(&mut exchange.request.body);
                self.hide_text(&mut exchange.curl);
            }
            Event::RequestFinished {
                response: Some(response),
                ..
            } => self.hide_payload(&mut response.body),
            Event::ToolFinished { outcome, .. } => match outcome {
                Ok(result) => self.hide_payload(result),
                Err(failure) => self.hide_text(&mut failure.message),
            },
            Event::Log { line, .. } | Event::Remarked { text: line, .. } => self.hide_text(line),
            _ => {}
        }
    }
}
