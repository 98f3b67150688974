//! Schemas that a model can afford. Each step only loosens one, so every valid call still passes.

use std::collections::{BinaryHeap, HashSet};

use indexmap::IndexSet;
use serde_json::{Map, Value};
use toolmill_text::plain_text;

use super::combine::children;
use super::document::{entries, list, size, text};
use super::schema::{Schema, description, get, set};
use crate::prose;

/// The budget for a tool's arguments as JSON: about 2,000 tokens.
const BYTES: usize = 8000;
const LONGEST_ENUM: usize = 1500;
const ORDER: [&str; 5] = ["type", "format", "enum", "description", "default"];
const LAST: [&str; 5] = [
    "items",
    "anyOf",
    "properties",
    "required",
    "additionalProperties",
];

/// Takes out what conversion kept for itself, and puts the rest in the order that people write.
pub(super) fn tidy(schema: &mut Schema) {
    for (inner, _) in children(schema) {
        tidy(inner);
    }
    // tm would send a `default`, and so reset a field that an update meant to leave alone.
    if let Some(default) = schema
        .shift_remove("default")
        .filter(|value| size(value) < 60)
        && !description(schema).to_lowercase().contains("default")
        && !plain_text(&default).is_empty()
    {
        note(schema, &format!("Default: {}.", plain_text(&default)));
    }
    if schema.shift_remove("deprecated").is_some()
        && !description(schema).to_lowercase().contains("deprecated")
    {
        note(schema, "Deprecated.");
    }
    if size(get(schema, "enum")) > LONGEST_ENUM {
        let values = schema.shift_remove("enum").unwrap_or_default();
        let values = list(&values);
        let some: Vec<_> = values
            .iter()
            .filter(|value| size(value) < 60)
            .take(3)
            .collect();
        note(schema, &format!("One of {} values.", values.len()));
        schema.insert("examples".to_owned(), some.into_iter().cloned().collect());
    }
    let is_all_unknown = entries(get(schema, "properties"))
        .all(|(_, field)| field.as_object().is_some_and(Map::is_empty));
    if is_all_unknown && schema.contains_key("properties") {
        name_fields(schema, KeptFields::Nothing);
    }
    schema.retain(|key, value| match key.as_str() {
        "example" | "readOnly" => false,
        "format" => value != "binary",
        "items" | "additionalProperties" => {
            value != true && !value.as_object().is_some_and(Map::is_empty)
        }
        _ => true,
    });
    sort_keywords(schema);
}

fn sort_keywords(schema: &mut Schema) {
    let rank = |key: &str| {
        let late = LAST.iter().position(|last| *last == key).map(|at| 10 + at);
        ORDER
            .iter()
            .position(|early| *early == key)
            .or(late)
            .unwrap_or(9)
    };
    let mut sorted: Vec<_> = std::mem::take(schema).into_iter().collect();
    sorted.sort_by_key(|(key, _)| rank(key));
    schema.extend(sorted);
}

pub(super) fn note(schema: &mut Schema, sentence: &str) {
    let longer = prose::joined(description(schema), sentence);
    set(schema, "description", longer);
}

/// Shrinks the largest argument, again and again, so that small ones keep all their detail.
pub(super) fn fit(arguments: &mut Map<String, Value>) {
    let mut arguments: Vec<_> = arguments.values_mut().collect();
    let mut largest: BinaryHeap<_> = arguments
        .iter()
        .map(|argument| size(argument))
        .zip(0..)
        .collect();
    let mut total: usize = largest.iter().map(|(bytes, _)| bytes).sum();
    while total > BYTES
        && let Some((before, index)) = largest.pop()
    {
        let argument: &mut Value = arguments[index];
        if argument.as_object_mut().is_some_and(shrink) {
            let after = size(argument);
            total = total + after - before;
            largest.push((after, index));
        }
    }
}

/// Takes one step of detail out of `schema`, and returns whether there was any to take.
fn shrink(schema: &mut Schema) -> bool {
    if reword(schema, 0, 1, prose::first_sentence) || reword(schema, 0, 2, |_| "") {
        return true;
    }
    // Required fields go last, since no call can be made without them.
    let is_huge = schema.values().map(size).sum::<usize>() > BYTES / 2;
    let stages = [KeptFields::Required, KeptFields::RequiredScalars].into_iter();
    for keep in stages.chain(is_huge.then_some(KeptFields::Nothing)) {
        if let Some(level) = deepest_to_cut(schema, keep) {
            cut(schema, level, keep);
            return true;
        }
    }
    // Hundreds of choices, which no depth bounds.
    let is_wide = |key: &&str| size(get(schema, key)) > BYTES / 2;
    match ["anyOf", "items", "required"].into_iter().find(is_wide) {
        Some(key) => schema.shift_remove(key).is_some(),
        None => reword(schema, 0, 0, prose::first_sentence),
    }
}

/// The fields that an object keeps when it is cut.
#[derive(Clone, Copy)]
enum KeptFields {
    Required,
    /// The required fields that are scalars, such as the `type` that tells choices apart.
    RequiredScalars,
    Nothing,
}

impl KeptFields {
    fn test(self, schema: &Schema) -> impl Fn(&str, &Value) -> bool + use<> {
        let required = list(get(schema, "required")).iter();
        let required: HashSet<_> = required.map(|name| text(name).to_owned()).collect();
        move |name, field| match self {
            Self::Required => required.contains(name),
            Self::RequiredScalars => {
                required.contains(name) && LAST.iter().all(|keyword| field.get(keyword).is_none())
            }
            Self::Nothing => false,
        }
    }
}

fn deepest_to_cut(schema: &mut Schema, keep: KeptFields) -> Option<usize> {
    let is_kept = keep.test(schema);
    let has_own = get(schema, "additionalProperties").is_object()
        || entries(get(schema, "properties")).any(|(name, field)| !is_kept(name, field));
    let below = children(schema)
        .into_iter()
        .filter_map(|(inner, is_deeper)| {
            let level = deepest_to_cut(inner, keep)?;
            Some(level + usize::from(is_deeper))
        });
    below.max().or(has_own.then_some(0))
}

const FIELDS: &str = "Fields: ";

/// Changes the descriptions from the level `from` down, but not the lists of fields in them.
fn reword(schema: &mut Schema, level: usize, from: usize, change: fn(&str) -> &str) -> bool {
    let mut changed = false;
    let before = description(schema);
    let (words, fields) = before.split_at(before.rfind(FIELDS).unwrap_or(before.len()));
    let after = prose::joined(change(words.trim_end()), fields);
    if level >= from && after.len() < before.len() {
        changed = true;
        if after.is_empty() {
            schema.shift_remove("description");
        } else {
            set(schema, "description", after);
        }
    }
    for (inner, is_deeper) in children(schema) {
        changed |= reword(inner, level + usize::from(is_deeper), from, change);
    }
    changed
}

/// Takes away the fields of the objects that lie `level` deep.
fn cut(schema: &mut Schema, level: usize, keep: KeptFields) {
    if level == 0 {
        name_fields(schema, keep);
    }
    for (inner, is_deeper) in children(schema) {
        if let Some(level) = level.checked_sub(usize::from(is_deeper)) {
            cut(inner, level, keep);
        }
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        let distinct: IndexSet<_> = choices.drain(..).collect();
        choices.extend(distinct);
    }
}

/// Puts the names of its fields in the place of their schemas.
fn name_fields(schema: &mut Schema, keep: KeptFields) {
    schema.shift_remove("additionalProperties");
    let Some(Value::Object(mut fields)) = schema.shift_remove("properties") else {
        return;
    };
    let count = fields.len();
    let names = fields.keys().cloned().collect::<Vec<_>>().join(", ");
    let is_kept = keep.test(schema);
    fields.retain(|name, field| is_kept(name, field));
    if fields.len() < count && !description(schema).contains(FIELDS) {
        note(schema, &prose::shortened(&format!("{FIELDS}{names}."), 240));
    }
    if !fields.is_empty() {
        schema.insert("properties".to_owned(), fields.into());
    }
    sort_keywords(schema);
}
