//! Keeps the large values of a reply out of its parsed JSON, until it is written.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use serde::{Serialize, Serializer};
use serde_json::Value;
use toolmill_payload::Payload;

/// The values that were taken out of a reply, by the text that stands in their place.
#[derive(Debug, Default)]
pub struct LargeValues(HashMap<String, Payload>);

impl LargeValues {
    /// Takes those of `payloads` that are not held parsed.
    pub fn take<'a>(payloads: impl IntoIterator<Item = &'a mut Payload>) -> Self {
        let large = payloads.into_iter().filter(|it| it.as_parsed().is_none());
        let taken = large.enumerate().map(|(index, payload)| {
            // No data can have this text, since nobody knows it beforehand.
            let mark = format!("large value {index} {}", RandomState::new().hash_one(index));
            let value = std::mem::replace(payload, Value::from(mark.as_str()).into());
            (mark, value)
        });
        Self(taken.collect())
    }

    /// The length of their JSON.
    pub fn size(&self) -> usize {
        self.0.values().map(Payload::size).sum()
    }

    pub fn payloads_mut(&mut self) -> impl Iterator<Item = &mut Payload> {
        self.0.values_mut()
    }

    /// `value` as it is written, with each of them back in its place.
    pub(crate) fn within<'a>(&'a self, value: &'a Value) -> impl Serialize {
        Restored { large: self, value }
    }
}

struct Restored<'a> {
    large: &'a LargeValues,
    value: &'a Value,
}

impl Serialize for Restored<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let large = self.large;
        let inner = |value| Restored { large, value };
        match self.value {
            _ if large.0.is_empty() => self.value.serialize(serializer),
            Value::String(mark) if let Some(value) = large.0.get(mark) => {
                value.serialize(serializer)
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(inner)),
            Value::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(name, item)| (name, inner(item))))
            }
            other => other.serialize(serializer),
        }
    }
}
