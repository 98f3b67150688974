//! `allOf`, `oneOf`, `anyOf` and `nullable`, folded into one schema where that says the same.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::document::{list, text};
use super::schema::{Schema, get, set, types};

/// Adds what `base` says and `schema` does not. Where they differ, one rule of the two is enough.
pub(super) fn merge(schema: &mut Schema, mut base: Schema) {
    // Documents close a part and then extend it, which no server takes literally.
    if schema.contains_key("properties") && base.contains_key("properties") {
        for part in [&mut *schema, &mut base] {
            part.retain(|key, value| key != "additionalProperties" || *value != false);
        }
    }
    for (key, value) in base {
        match (key.as_str(), schema.get_mut(&key), value) {
            ("properties", Some(Value::Object(own)), Value::Object(more)) => {
                for (name, inner) in more {
                    match (own.get_mut(&name), inner) {
                        (Some(Value::Object(known)), Value::Object(inner)) => merge(known, inner),
                        (_, inner) => drop(own.insert(name, inner)),
                    }
                }
            }
            ("required", Some(Value::Array(own)), Value::Array(more)) => own.extend(more),
            ("items", Some(Value::Object(own)), Value::Object(more)) => merge(own, more),
            ("enum", Some(Value::Array(own)), Value::Array(more)) if more.len() < own.len() => {
                *own = more
            }
            (_, Some(_), _) => {}
            (_, None, value) => drop(schema.insert(key, value)),
        }
    }
}

/// Adds `choices` to `schema`, never as `oneOf`: once choices are cut short, a valid value may fit
/// several.
pub(super) fn choose(schema: &mut Schema, choices: Vec<Schema>) {
    let mut flat = IndexSet::new();
    for choice in choices {
        match choice.get("anyOf") {
            Some(inner) if choice.len() == 1 => {
                flat.extend(list(inner).iter().filter_map(Value::as_object).cloned())
            }
            _ => drop(flat.insert(choice)),
        }
    }
    if flat.is_empty() || flat.iter().any(Schema::is_empty) {
        return;
    }
    let (nulls, mut others): (Vec<_>, Vec<_>) = flat
        .into_iter()
        .partition(|choice| get(choice, "type") == "null");
    let says_only =
        |choice: &Schema, keys: &[&str]| choice.keys().all(|key| keys.contains(&key.as_str()));
    let is_listed = |choice: &Schema| {
        choice.contains_key("enum") && says_only(choice, &["enum", "type", "description"])
    };
    // "Any text, or the empty text" is any text.
    let unbounded = others.iter().filter(|choice| says_only(choice, &["type"]));
    let unbounded: IndexSet<_> = unbounded
        .map(|choice| get(choice, "type").clone())
        .collect();
    others.retain(|choice| {
        choice.len() == 1 || !is_listed(choice) || !unbounded.contains(get(choice, "type"))
    });
    let mut one = Schema::new();
    if others.len() == 1 {
        one = others.remove(0);
    } else if others.is_empty() {
        one.insert("type".to_owned(), "null".into());
    } else if others.iter().all(is_listed) {
        let values: IndexSet<_> = others
            .iter()
            .flat_map(|choice| list(get(choice, "enum")))
            .collect();
        one.insert("enum".to_owned(), values.into_iter().cloned().collect());
    } else if others.iter().all(|choice| says_only(choice, &["type"])) {
        let names: IndexSet<_> = others.iter().flat_map(types).collect();
        one.insert("type".to_owned(), names.into_iter().collect());
    } else {
        // A choice may name fields that its siblings' schema does not close over.
        if others
            .iter()
            .any(|choice| choice.contains_key("properties"))
        {
            schema.retain(|key, value| key != "additionalProperties" || *value != false);
        }
        one.insert("anyOf".to_owned(), others.into());
    }
    if !nulls.is_empty() {
        allow_null(&mut one);
    }
    merge(schema, one);
}

pub(super) fn allow_null(schema: &mut Schema) {
    let mut names: Vec<_> = types(schema).into_iter().map(Value::from).collect();
    if !names.is_empty() && !names.contains(&"null".into()) {
        names.push("null".into());
        schema.insert("type".to_owned(), names.into());
    }
    for (key, null) in [("enum", Value::Null), ("anyOf", json!({"type": "null"}))] {
        if let Some(Value::Array(items)) = schema.get_mut(key)
            && !items.contains(&null)
        {
            items.push(null);
        }
    }
}

/// Leaves out what only responses have, and does not require it either.
pub(super) fn drop_read_only(schema: &mut Schema, mut dropped: IndexSet<String>) {
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.retain(|name, inner| {
            let is_read_only = inner["readOnly"] == true;
            dropped.extend(is_read_only.then(|| name.clone()));
            !is_read_only
        });
    }
    let names = list(get(schema, "required")).iter().map(text);
    let required: IndexSet<_> = names.filter(|name| !dropped.contains(*name)).collect();
    if required.is_empty() {
        schema.shift_remove("required");
    } else {
        let required = Value::from_iter(required);
        set(schema, "required", required);
    }
    for (inner, is_deeper) in children(schema) {
        let inherited = (!is_deeper).then(|| dropped.clone());
        drop_read_only(inner, inherited.unwrap_or_default());
    }
}

/// The schemas within it, and whether each describes a field rather than the value or its items.
pub(super) fn children(schema: &mut Schema) -> Vec<(&mut Schema, bool)> {
    let mut all = Vec::new();
    for (key, value) in schema {
        let (values, is_deeper): (Vec<_>, _) = match (key.as_str(), value) {
            ("properties", Value::Object(named)) => (named.values_mut().collect(), true),
            ("additionalProperties", inner) => (vec![inner], true),
            ("anyOf", Value::Array(several)) => (several.iter_mut().collect(), false),
            ("items", inner) => (vec![inner], false),
            _ => continue,
        };
        let schemas = values.into_iter().filter_map(Value::as_object_mut);
        all.extend(schemas.map(|inner| (inner, is_deeper)));
    }
    all
}
