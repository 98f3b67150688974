//! Internal to Toolmill: JSON values of any size.
//!
//! Parsed JSON takes about fifteen times the room of its text. So a large [`Payload`] stays text or
//! compressed bytes, and is parsed one small [`Piece`] at a time.

mod blob;
mod pieces;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use toolmill_text::plain_text;

pub use blob::{BASE64_FIELD, Blob, Spool, hash_of};
pub use pieces::{Node, Outline, Piece};

/// The size of the largest text that is parsed at once.
const LARGEST_PIECE: usize = 64 << 10;

/// The size from which a text is worth compressing and storing by its hash.
pub const SMALLEST_BLOB: usize = 1 << 10;

/// The key under which stored JSON has the hash of a value that is kept apart.
pub const STORED_FILE: &str = "$file";

/// A JSON value that is cheap to clone.
#[derive(Clone, Debug)]
pub struct Payload(Form);

#[derive(Clone, Debug)]
enum Form {
    Parsed(Arc<Value>),
    /// Valid JSON, spelt as a `Value` would be.
    Text(Arc<String>),
    Packed(Arc<Blob>),
}

impl Payload {
    /// Reads JSON text.
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        if text.len() <= LARGEST_PIECE {
            return serde_json::from_str::<Value>(text).map(Self::from);
        }
        let compact = Node::root(text).rewritten(&mut |_, _| {})?;
        Ok(Self(Form::Text(Arc::new(compact))))
    }

    /// `data` as JSON. The payloads within it are not parsed whole.
    pub fn of(data: &impl Serialize) -> Self {
        Self::from_compact(serde_json::to_string(data).unwrap_or_else(|_| "null".to_owned()))
    }

    /// What stands for the blob `hash`, until the store puts that in its place.
    pub fn stored_as(hash: &str) -> Self {
        serde_json::json!({STORED_FILE: hash}).into()
    }

    fn from_compact(text: String) -> Self {
        if text.len() <= LARGEST_PIECE {
            Node::root(&text).value().into()
        } else {
            Self(Form::Text(Arc::new(text)))
        }
    }

    /// All of it, parsed.
    pub fn value(&self) -> Cow<'_, Value> {
        match &self.0 {
            Form::Parsed(value) => Cow::Borrowed(value),
            _ => Cow::Owned(Node::root(&self.json()).value()),
        }
    }

    pub fn into_value(self) -> Value {
        match self.0 {
            Form::Parsed(value) => Arc::unwrap_or_clone(value),
            _ => self.value().into_owned(),
        }
    }

    /// The value, if it is held parsed.
    pub fn as_parsed(&self) -> Option<&Value> {
        match &self.0 {
            Form::Parsed(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_blob(&self) -> Option<&Arc<Blob>> {
        match &self.0 {
            Form::Packed(blob) => Some(blob),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        self.as_parsed().is_some_and(Value::is_null)
    }

    /// Whether jq takes it for true.
    pub fn is_truthy(&self) -> bool {
        !matches!(*self.value(), Value::Null | Value::Bool(false))
    }

    /// Its compact JSON text.
    pub fn json(&self) -> Cow<'_, str> {
        match &self.0 {
            Form::Parsed(value) => value.to_string().into(),
            Form::Text(text) => text.as_str().into(),
            Form::Packed(blob) => {
                let unreadable = |error| Value::from(format!("[It cannot be read: {error}]"));
                let text = blob.text();
                text.unwrap_or_else(|error| unreadable(error).to_string())
                    .into()
            }
        }
    }

    /// Fails if its compressed bytes are damaged, which [`Self::json`] only says in its text.
    pub fn check(&self) -> std::io::Result<()> {
        match self.as_blob() {
            Some(blob) if hash_of(&blob.text()?) != blob.hash => {
                Err(std::io::Error::other("it differs from what was stored"))
            }
            _ => Ok(()),
        }
    }

    /// A string as it is, and anything else as JSON.
    pub fn plain_text(&self) -> Cow<'_, str> {
        if let Some(value) = self.as_parsed() {
            return plain_text(value);
        }
        let json = self.json();
        serde_json::from_str::<String>(&json).map_or(json, Cow::Owned)
    }

    /// The length of its JSON text.
    pub fn size(&self) -> usize {
        self.as_blob()
            .map_or_else(|| self.json().len(), |blob| blob.size)
    }

    /// Applies `change` to each piece, with the name of the field that holds the piece.
    ///
    /// The keys of a large object are given to `change` as an object of nulls. It may rename them,
    /// or put a value in the place of a null to replace that field.
    pub fn edit(&mut self, mut change: impl FnMut(&str, &mut Value)) {
        if let Form::Parsed(value) = &mut self.0 {
            return change("", Arc::make_mut(value));
        }
        let before = self.json();
        match Node::root(&before).rewritten(&mut change) {
            Ok(after) if after == before => {}
            // What cannot be edited must not pass for redacted.
            after => *self = Self::from_compact(after.unwrap_or_else(|_| "null".to_owned())),
        }
    }

    /// The value without most of the items of its large lists, to see what kind of thing it is.
    pub fn outline(&self) -> Outline<'_> {
        match self.as_parsed() {
            Some(value) => Outline::whole(value),
            None => Outline::of(Node::root(&self.json())),
        }
    }

    /// Compresses it into `spool`, unless it is small.
    pub fn pack(&mut self, spool: &Spool) {
        if self.as_blob().is_some() {
            return;
        }
        let json = self.json();
        if json.len() >= SMALLEST_BLOB
            && let Ok(blob) = spool.add(&json)
        {
            *self = blob.into();
        }
    }

    /// As [`Self::pack`], but only if it is too large to be held parsed.
    pub fn pack_if_large(&mut self, spool: &Spool) {
        if let Form::Text(_) = self.0 {
            self.pack(spool);
        }
    }
}

impl Default for Payload {
    fn default() -> Self {
        Value::Null.into()
    }
}

impl From<Value> for Payload {
    fn from(value: Value) -> Self {
        Self(Form::Parsed(Arc::new(value)))
    }
}

impl From<Arc<Blob>> for Payload {
    fn from(blob: Arc<Blob>) -> Self {
        Self(Form::Packed(blob))
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        match (self.as_blob(), other.as_blob()) {
            (Some(own), Some(other)) => own.hash == other.hash,
            _ => self.value() == other.value(),
        }
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.as_parsed() {
            Some(value) => value.serialize(serializer),
            None => Node::root(&self.json()).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::from)
    }
}

impl JsonSchema for Payload {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        Value::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Value::json_schema(generator)
    }
}
