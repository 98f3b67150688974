//! Walks JSON text, and parses only a small part of it at a time.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Result, Value};

use crate::LARGEST_PIECE;

/// Each level reads its text once more, so what lies deeper than this is parsed whole.
const DEEPEST_SPLIT: usize = 12;

/// How many fields an outline keeps from each end of a large object.
const OUTLINED_FIELDS: usize = 200;

/// A value within JSON text.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    text: &'a str,
    depth: usize,
}

/// What a [`Node`] holds: all of a small value, or the members of a large one.
pub enum Piece<'a> {
    Whole(Value),
    List(Box<dyn ExactSizeIterator<Item = Node<'a>> + 'a>),
    Object(IndexMap<String, Node<'a>>),
}

impl<'a> Node<'a> {
    /// The value of a payload's JSON text.
    pub fn root(text: &'a str) -> Self {
        Self { text, depth: 0 }
    }

    /// All of it, parsed.
    pub fn value(self) -> Value {
        let mut reader = serde_json::Deserializer::from_str(self.text);
        // Its depth was bounded when it was first read.
        reader.disable_recursion_limit();
        Value::deserialize(&mut reader).unwrap_or_default()
    }

    pub fn as_string(self) -> Option<String> {
        serde_json::from_str(self.text).ok()
    }

    pub fn piece(self) -> Piece<'a> {
        self.split().unwrap_or_else(|_| Piece::Whole(self.value()))
    }

    fn split(self) -> Result<Piece<'a>> {
        let depth = self.depth + 1;
        let member = move |raw: &'a RawValue| Self {
            text: raw.get(),
            depth,
        };
        let is_large = self.text.len() > LARGEST_PIECE && depth <= DEEPEST_SPLIT;
        let start = self.text.trim_start();
        if is_large && start.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(self.text)?;
            return Ok(Piece::List(Box::new(items.into_iter().map(member))));
        }
        if is_large && start.starts_with('{') {
            let fields: IndexMap<String, &RawValue> = serde_json::from_str(self.text)?;
            // A long string takes no more room parsed, and may need the fields beside it to be understood.
            let texts = fields.values().filter(|raw| raw.get().starts_with('"'));
            let in_strings: usize = texts.map(|raw| raw.get().len()).sum();
            if self.text.len() - in_strings > LARGEST_PIECE {
                let fields = fields.into_iter().map(|(name, raw)| (name, member(raw)));
                return Ok(Piece::Object(fields.collect()));
            }
        }
        serde_json::from_str(self.text).map(Piece::Whole)
    }

    /// Its compact text, after `change` has seen each piece as [`crate::Payload::edit`] describes.
    pub(crate) fn rewritten(self, change: &mut dyn FnMut(&str, &mut Value)) -> Result<String> {
        let mut out = Vec::with_capacity(self.text.len());
        self.rewrite("", change, &mut out)?;
        String::from_utf8(out).map_err(serde::ser::Error::custom)
    }

    fn rewrite(
        self,
        field: &str,
        change: &mut dyn FnMut(&str, &mut Value),
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match self.split()? {
            Piece::Whole(mut value) => {
                change(field, &mut value);
                serde_json::to_writer(out, &value)?;
            }
            Piece::List(items) => {
                out.push(b'[');
                for (index, item) in items.enumerate() {
                    out.extend((index > 0).then_some(b','));
                    item.rewrite(field, change, out)?;
                }
                out.push(b']');
            }
            Piece::Object(fields) => {
                let nulls = fields.keys().map(|name| (name.clone(), Value::Null));
                let mut keys = Value::Object(nulls.collect());
                change(field, &mut keys);
                let changed = keys.as_object().into_iter().flatten();
                out.push(b'{');
                for (index, ((name, node), (key, new))) in fields.iter().zip(changed).enumerate() {
                    out.extend((index > 0).then_some(b','));
                    serde_json::to_writer(&mut *out, key)?;
                    out.push(b':');
                    match new {
                        Value::Null => node.rewrite(name, change, out)?,
                        new => serde_json::to_writer(&mut *out, new)?,
                    }
                }
                out.push(b'}');
            }
        }
        Ok(())
    }
}

impl Serialize for Node<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        match self.piece() {
            Piece::Whole(value) => value.serialize(serializer),
            Piece::List(items) => serializer.collect_seq(items),
            Piece::Object(fields) => serializer.collect_map(fields),
        }
    }
}

/// A value in which each large list has only its first item, and each large object its ends.
pub struct Outline<'a> {
    pub value: Cow<'a, Value>,
    /// The length of the longest list that was cut.
    pub longest_cut: Option<usize>,
}

impl<'a> Outline<'a> {
    pub(crate) fn whole(value: &'a Value) -> Self {
        Self {
            value: Cow::Borrowed(value),
            longest_cut: None,
        }
    }

    pub(crate) fn of(node: Node<'_>) -> Self {
        let mut longest_cut = None;
        Self {
            value: Cow::Owned(outline(node, &mut longest_cut)),
            longest_cut,
        }
    }
}

fn outline(node: Node<'_>, longest_cut: &mut Option<usize>) -> Value {
    match node.piece() {
        Piece::Whole(value) => value,
        Piece::List(items) => {
            *longest_cut = Some(items.len()).max(*longest_cut);
            items.take(1).map(|item| outline(item, &mut None)).collect()
        }
        Piece::Object(fields) => {
            let middle = OUTLINED_FIELDS..fields.len().saturating_sub(OUTLINED_FIELDS);
            let mut kept = Map::new();
            for (index, (name, node)) in fields.into_iter().enumerate() {
                if !middle.contains(&index) {
                    kept.insert(name, outline(node, longest_cut));
                }
            }
            kept.into()
        }
    }
}
