//! References such as `[redacted:kqzvtmah]`, which stand for learned secrets.
//!
//! A model passes a reference on where it would have passed the value, and the tool gets the value.
//! In a recording they are numbered instead, at the same length, so that it does not change with
//! each run.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde_json::{Map, Value};
use toolmill_text::{REFERENCE_ID_LENGTH, REFERENCE_PREFIX};

use crate::REDACTED;

/// What a model is told once it has been shown a reference.
pub const REFERENCE_HINT: &str = "Text of the form [redacted:...] stands for a real value that is hidden from you. To use that value, pass the text unchanged as a tool's argument, and the tool gets the real one.";

/// A vault forgets a value once this many bytes of others have come twice over.
const GENERATION_BYTES: usize = 4 << 20;

/// The values behind references, kept in memory so that a later run of a conversation can use them.
#[derive(Debug, Default)]
pub struct Vault(Mutex<Generations>);

#[derive(Debug, Default)]
struct Generations {
    /// The values by owner and reference.
    recent: HashMap<(u64, String), Value>,
    older: HashMap<(u64, String), Value>,
    recent_bytes: usize,
}

impl Vault {
    fn get(&self, owner: u64, reference: &str) -> Option<Value> {
        let held = self.0.lock();
        let key = (owner, reference.to_owned());
        held.recent.get(&key).or(held.older.get(&key)).cloned()
    }

    fn put(&self, owner: u64, reference: &str, value: &Value) {
        const OVERHEAD: usize = 128;
        let held = &mut *self.0.lock();
        if held.recent_bytes > GENERATION_BYTES {
            held.older = std::mem::take(&mut held.recent);
            held.recent_bytes = 0;
        }
        let key = (owner, reference.to_owned());
        if held.recent.insert(key, value.clone()).is_none() {
            held.recent_bytes += OVERHEAD + value.as_str().map_or(0, str::len);
        }
    }
}

/// The references of one run.
#[derive(Debug, Default)]
pub(super) struct References {
    held: Mutex<HashMap<String, Value>>,
    vault: Option<Arc<Vault>>,
    owner: u64,
}

/// Random for each process, so that a reference tells nothing of its value.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

impl References {
    pub fn in_vault(vault: Arc<Vault>, owner: impl std::hash::Hash) -> Self {
        Self {
            held: Mutex::default(),
            vault: Some(vault),
            owner: HASHER.hash_one(owner),
        }
    }

    pub fn value_of(&self, reference: &str) -> Option<Value> {
        let held = self.held.lock().get(reference).cloned();
        held.or_else(|| self.vault.as_ref()?.get(self.owner, reference))
    }

    pub fn bind(&self, reference: &str, value: Value) {
        self.held.lock().insert(reference.to_owned(), value);
    }

    /// As [`Self::bind`], for the owner's later runs too.
    pub fn keep(&self, reference: &str, value: Value) {
        if let Some(vault) = &self.vault {
            vault.put(self.owner, reference, &value);
        }
        self.bind(reference, value);
    }

    pub fn all(&self) -> Map<String, Value> {
        self.held.lock().clone().into_iter().collect()
    }

    pub fn refer_to(&self, value: Value) -> String {
        let mut digest = HASHER.hash_one((self.owner, value.to_string()));
        loop {
            let letter = |place| char::from(b'a' + (digest / 26_u64.pow(place) % 26) as u8);
            let id: String = (0..REFERENCE_ID_LENGTH as u32).map(letter).collect();
            let reference = format!("{REFERENCE_PREFIX}{id}]");
            if self.value_of(&reference).is_none_or(|held| held == value) {
                self.keep(&reference, value);
                return reference;
            }
            digest = HASHER.hash_one(digest);
        }
    }
}

/// The ranges where `text` has `[redacted]` or a reference.
pub fn redacted_ranges(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("[redacted").filter_map(|(start, _)| {
        let rest = &text[start..];
        if rest.starts_with(REDACTED) {
            return Some(start..start + REDACTED.len());
        }
        let (id, after) = rest
            .strip_prefix(REFERENCE_PREFIX)?
            .split_at_checked(REFERENCE_ID_LENGTH)?;
        let is_id = id.bytes().all(|byte| byte.is_ascii_lowercase())
            || id.bytes().all(|byte| byte.is_ascii_digit());
        (is_id && after.starts_with(']'))
            .then(|| start..start + REFERENCE_PREFIX.len() + REFERENCE_ID_LENGTH + 1)
    })
}

/// Whether `mark` is a reference of a recording.
pub fn is_numbered_reference(mark: &str) -> bool {
    mark.contains(|c: char| c.is_ascii_digit())
}

/// Replaces each reference in `text` for which `replacement` has something.
pub(super) fn replace_in(text: &mut String, mut replacement: impl FnMut(&str) -> Option<String>) {
    let mut changed = String::new();
    let mut copied = 0;
    for mark in redacted_ranges(text).filter(|mark| mark.len() > REDACTED.len()) {
        if let Some(new) = replacement(&text[mark.clone()]) {
            changed.extend([&text[copied..mark.start], &new]);
            copied = mark.end;
        }
    }
    if copied > 0 {
        *text = changed + &text[copied..];
    }
}

/// Rebuilds `object` with changed keys. Two that become equal are both kept.
pub(super) fn change_keys(object: &mut Map<String, Value>, mut change: impl FnMut(&mut String)) {
    for (position, (mut key, item)) in std::mem::take(object).into_iter().enumerate() {
        change(&mut key);
        if object.contains_key(&key) {
            key = format!("{key} {}", position + 1);
        }
        object.insert(key, item);
    }
}

/// Replaces each reference, in the strings and keys of `value`, for which `replacement` has one.
pub fn replace_references(value: &mut Value, replacement: &mut impl FnMut(&str) -> Option<String>) {
    match value {
        Value::String(text) => replace_in(text, replacement),
        Value::Array(items) => {
            for item in items {
                replace_references(item, replacement);
            }
        }
        Value::Object(object) => {
            for item in object.values_mut() {
                replace_references(item, replacement);
            }
            if object.keys().any(|key| key.contains(REFERENCE_PREFIX)) {
                change_keys(object, |key| replace_in(key, &mut *replacement));
            }
        }
        _ => {}
    }
}

/// Makes each reference a plain `[redacted]`, for output that must be the same in every run.
pub fn blank_references(value: &mut Value) {
    replace_references(value, &mut |_| Some(REDACTED.to_owned()));
}

/// As [`blank_references`], for text.
pub fn without_references(mut text: String) -> String {
    replace_in(&mut text, |_| Some(REDACTED.to_owned()));
    text
}

/// Numbers the references of `values` in their order.
pub fn number_references<'a>(values: impl IntoIterator<Item = &'a mut Value>) {
    let mut numbers = HashMap::new();
    let mut numbered = |reference: &str| {
        let next = numbers.len() + 1;
        let number = numbers.entry(reference.to_owned()).or_insert(next);
        Some(format!("{REFERENCE_PREFIX}{number:0REFERENCE_ID_LENGTH$}]"))
    };
    for value in values {
        replace_references(value, &mut numbered);
    }
}

pub fn text_has_reference(text: &str) -> bool {
    redacted_ranges(text).any(|mark| mark.len() > REDACTED.len())
}

/// Whether a string or a key of `value` has `[redacted]` or a reference.
pub fn is_redacted(value: &Value) -> bool {
    let has_mark = |text: &str| redacted_ranges(text).next().is_some();
    match value {
        Value::String(text) => has_mark(text),
        Value::Array(items) => items.iter().any(is_redacted),
        Value::Object(object) => object
            .iter()
            .any(|(key, item)| has_mark(key) || is_redacted(item)),
        _ => false,
    }
}

pub fn has_reference(value: &Value) -> bool {
    match value {
        Value::String(text) => text_has_reference(text),
        Value::Array(items) => items.iter().any(has_reference),
        Value::Object(object) => object.values().any(has_reference),
        _ => false,
    }
}
