//! A large JSON object that scripts read a piece at a time and change in place.
//!
//! It is a tree whose leaves are small values as text. A change makes a new tree that shares all
//! the rest with the old one, so neither a script's run nor a copy costs the size of the whole.

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::{ScriptError, json};

/// The size from which an object or a list is split into its items.
const LARGEST_LEAF: usize = 8 * 1024;
const MOST_LEVELS_SPLIT: usize = 16;
/// About how much a script gets for one question, so that a scan needs few of them.
const PAGE_BYTES: usize = 16 * 1024;

/// One version of a JSON value. Cloning it copies nothing.
#[derive(Clone, Debug)]
pub struct State(Arc<Node>);

#[derive(Debug)]
enum Node {
    /// Compact JSON.
    Leaf(Box<str>),
    Branch {
        /// `None` for a list.
        keys: Option<Arc<IndexSet<String>>>,
        items: Vec<State>,
    },
}

/// A place where two states may differ, with what each has there.
#[derive(Clone, Debug)]
pub struct DifferingPart {
    /// The path, such as `.issues[2]`.
    pub path: String,
    pub sides: [Option<State>; 2],
}

/// A script's question about the branch at `path`: its items from the index `from` on, or the index of
/// `key`, or else all its keys.
#[derive(Deserialize)]
struct Question {
    path: Vec<usize>,
    from: Option<usize>,
    key: Option<String>,
    /// Whether the items after the first are likely to be wanted too.
    #[serde(default)]
    scan: bool,
}

/// A branch as a script left it.
#[derive(Deserialize)]
pub(crate) struct Changes {
    keys: Option<Vec<String>>,
    /// Whether it has only the fields that are new or changed.
    #[serde(default)]
    partial: bool,
    /// Each is the index of an unchanged item, new JSON as text, or `[index, changes]`.
    items: Vec<Value>,
}

impl State {
    /// Reads a JSON object.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::split_object(text, 0)
    }

    fn split_object(text: &str, level: usize) -> Result<Self, String> {
        let fields: IndexMap<String, &RawValue> =
            serde_json::from_str(text).map_err(|error| error.to_string())?;
        let items = fields.values().map(|it| Self::split(it.get(), level + 1));
        let items = items.collect::<Result<_, _>>()?;
        let keys = Arc::new(fields.into_keys().collect());
        Ok(Self::branch(Some(keys), items))
    }

    fn split(text: &str, level: usize) -> Result<Self, String> {
        let is_large = text.len() > LARGEST_LEAF && level < MOST_LEVELS_SPLIT;
        if is_large && text.starts_with('{') {
            return Self::split_object(text, level);
        }
        if is_large && text.starts_with('[') {
            let items: Vec<&RawValue> =
                serde_json::from_str(text).map_err(|error| error.to_string())?;
            let items = items.iter().map(|it| Self::split(it.get(), level + 1));
            return Ok(Self::branch(None, items.collect::<Result<_, _>>()?));
        }
        let mut value = json::parse(text).map_err(|error| error.to_string())?;
        drop_zero_fractions(&mut value);
        Ok(Self(Arc::new(Node::Leaf(value.to_string().into()))))
    }

    fn branch(keys: Option<Arc<IndexSet<String>>>, items: Vec<Self>) -> Self {
        Self(Arc::new(Node::Branch { keys, items }))
    }

    /// Whether it is `other`, as far as that shows without looking into a branch.
    fn is_plainly(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || matches!((&*self.0, &*other.0), (Node::Leaf(own), Node::Leaf(other)) if own == other)
    }

    fn items(&self) -> &[Self] {
        match &*self.0 {
            Node::Branch { items, .. } => items,
            Node::Leaf(_) => &[],
        }
    }

    fn keys(&self) -> Option<&Arc<IndexSet<String>>> {
        match &*self.0 {
            Node::Branch { keys, .. } => keys.as_ref(),
            Node::Leaf(_) => None,
        }
    }

    fn fields(&self) -> impl Iterator<Item = (&String, &Self)> {
        let keys = self.keys().into_iter().flat_map(|keys| keys.iter());
        keys.zip(self.items())
    }

    /// The field `key` of a whole state.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.items().get(self.keys()?.get_index_of(key)?)
    }

    /// The names of a whole state's fields.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields().map(|(key, _)| key.as_str())
    }

    /// Whether it is an object or a list.
    pub fn has_items(&self) -> bool {
        !matches!(&*self.0, Node::Leaf(text) if !text.starts_with(['{', '[']))
    }

    /// A whole state with the fields of `other` in the place of its own.
    pub fn with_fields(&self, other: &Self) -> Self {
        self.updated(other.fields().map(|(key, it)| (key.clone(), it.clone())))
    }

    /// This object with `fields` set. It shares its keys with the old one, unless one is new.
    fn updated(&self, fields: impl Iterator<Item = (String, Self)>) -> Self {
        let mut keys = self.keys().cloned().unwrap_or_default();
        let mut items = self.items().to_vec();
        for (key, item) in fields {
            if let Some(at) = keys.get_index_of(&key) {
                items[at] = item;
            } else {
                Arc::make_mut(&mut keys).insert(key);
                items.push(item);
            }
        }
        Self::branch(Some(keys), items)
    }

    pub fn to_value(&self) -> Value {
        self.select(&Value::Null)
    }

    /// The value, less those fields of large objects that the same place in `wanted` does not name.
    pub fn select(&self, wanted: &Value) -> Value {
        match &*self.0 {
            // It was parsed before it became a leaf.
            Node::Leaf(text) => json::parse(text).unwrap_or_default(),
            Node::Branch { keys: None, items } => {
                let items = items.iter().enumerate();
                items.map(|(at, item)| item.select(&wanted[at])).collect()
            }
            Node::Branch { .. } => {
                let is_operator = |key: &String| key.starts_with('$');
                let named = wanted.as_object().filter(|it| !it.keys().any(is_operator));
                let is_wanted = |key: &str| named.is_none_or(|named| named.contains_key(key));
                let fields = self.fields().filter(|(key, _)| is_wanted(key));
                let fields = fields.map(|(key, item)| (key.clone(), item.select(&wanted[key])));
                Map::from_iter(fields).into()
            }
        }
    }

    /// The smallest stored parts in which it differs from `other`. Equal values that are spelt
    /// differently are among them.
    pub fn differing_parts(&self, other: &Self) -> Vec<DifferingPart> {
        let mut found = Vec::new();
        gather_differing([Some(self), Some(other)], &String::new, &mut found);
        found
    }

    /// Answers a script's [`Question`]. Compact JSON has no tab, so tabs part the items of a page. It
    /// has `@` in the place of an object that is split, and `@` and its length in that of a list. A `#`
    /// comes before an item that needs care with its digits.
    pub(crate) fn answer(&self, question: &str) -> Option<String> {
        let Question {
            path,
            from,
            key,
            scan,
        } = serde_json::from_str(question).ok()?;
        let mut steps = path.into_iter();
        let branch = steps.try_fold(self, |branch, at| branch.items().get(at))?;
        let Some(from) = from else {
            let keys = branch.keys()?;
            return Some(match key {
                Some(key) => json!(keys.get_index_of(&key)).to_string(),
                None => json!(**keys).to_string(),
            });
        };
        let texts = branch.items().get(from..)?.iter().map(|it| match &*it.0 {
            Node::Leaf(text) if has_long_digits(text) => format!("#{text}").into(),
            Node::Leaf(text) => Cow::Borrowed(&**text),
            Node::Branch { keys: None, items } => format!("@{}", items.len()).into(),
            Node::Branch { .. } => "@".into(),
        });
        let mut size = 0;
        let page = texts.take_while(|text| {
            size += text.len();
            size == text.len() || (scan && size <= PAGE_BYTES)
        });
        Some(Vec::from_iter(page).join("\t"))
    }

    /// This branch after a script's `changes`.
    pub(crate) fn changed(&self, changes: Changes, level: usize) -> Result<Self, ScriptError> {
        let out_of_step = || ScriptError::Worker("changed a part that it was not given".to_owned());
        let old = |at: &Value| self.items().get(usize::try_from(at.as_u64()?).ok()?);
        let item = |item: &Value| match item {
            Value::String(text) => Self::split(text, level + 1).map_err(ScriptError::failed),
            Value::Array(_) => {
                let inner = Changes::deserialize(&item[1]).map_err(|_| out_of_step())?;
                let branch = old(&item[0]).ok_or_else(out_of_step)?;
                branch.changed(inner, level + 1)
            }
            at => old(at).cloned().ok_or_else(out_of_step),
        };
        let items: Vec<_> = changes.items.iter().map(item).collect::<Result<_, _>>()?;
        if changes.partial {
            return Ok(self.updated(changes.keys.into_iter().flatten().zip(items)));
        }
        let keys = changes.keys.map(|keys| match self.keys() {
            Some(same) if same.iter().eq(&keys) => same.clone(),
            _ => Arc::new(keys.into_iter().collect()),
        });
        Ok(Self::branch(keys, items))
    }
}

/// Spells `17.0` as JavaScript does, so that a script can tell by the text that a part is unchanged.
fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Object(fields) => fields.values_mut().for_each(drop_zero_fractions),
        Value::Number(number) => {
            let whole = number.as_str().strip_suffix(".0");
            if let Some(whole) = whole.and_then(|digits| digits.parse().ok()) {
                *number = whole;
            }
        }
        _ => {}
    }
}

/// Whether `json` may hold an integer that is too large for a double. Finding that out is slow in a script.
fn has_long_digits(json: &str) -> bool {
    let mut runs = json.as_bytes().split(|byte| !byte.is_ascii_digit());
    runs.any(|digits| digits.len() >= 16)
}

fn gather_differing(
    sides: [Option<&State>; 2],
    path: &dyn Fn() -> String,
    found: &mut Vec<DifferingPart>,
) {
    if let [Some(left), Some(right)] = sides {
        match (&*left.0, &*right.0) {
            _ if left.is_plainly(right) => return,
            (Node::Branch { keys: None, .. }, Node::Branch { keys: None, .. }) => {
                // Otherwise all that follows an added or a removed item would seem to differ.
                let ends = left.items().iter().rev().zip(right.items().iter().rev());
                let same_end = ends.take_while(|(a, b)| a.is_plainly(b)).count();
                let lists = [left, right].map(|it| &it.items()[..it.items().len() - same_end]);
                for at in 0..lists[0].len().max(lists[1].len()) {
                    let items = lists.map(|list| list.get(at));
                    gather_differing(items, &|| format!("{}[{at}]", path()), found);
                }
                return;
            }
            (
                Node::Branch {
                    keys: Some(own), ..
                },
                Node::Branch {
                    keys: Some(other), ..
                },
            ) if Arc::ptr_eq(own, other) => {
                for ((key, left), right) in left.fields().zip(right.items()) {
                    gather_differing(
                        [Some(left), Some(right)],
                        &|| format!("{}.{key}", path()),
                        found,
                    );
                }
                return;
            }
            (Node::Branch { keys: Some(_), .. }, Node::Branch { keys: Some(_), .. }) => {
                let added = right.names().filter(|key| left.get(key).is_none());
                for key in left.names().chain(added) {
                    let fields = [left, right].map(|object| object.get(key));
                    gather_differing(fields, &|| format!("{}.{key}", path()), found);
                }
                return;
            }
            _ => {}
        }
    }
    found.push(DifferingPart {
        path: path(),
        sides: sides.map(Option::<&State>::cloned),
    });
}
