//! The keywords of a schema that hold no other schema.

use serde_json::Value;

use super::document::{is_true, list, size, text};
use super::examples::coerced;
use super::schema::{BYTES_A_STEP, Schema, Walk};

const TYPES: [&str; 7] = [
    "string", "integer", "number", "boolean", "array", "object", "null",
];

impl<'a> Walk<'a> {
    pub(super) fn own_keywords(&mut self, written: &'a Value) -> Schema {
        let mut schema = Schema::new();
        let mut set = |key: &str, value: Value| drop(schema.insert(key.to_owned(), value));
        let names = match &written["type"] {
            Value::Array(several) => several.as_slice(),
            one @ Value::String(_) => std::slice::from_ref(one),
            _ => &[],
        };
        let is_named = |known: &&str| {
            names
                .iter()
                .any(|it| it.as_str().unwrap_or("null").eq_ignore_ascii_case(known))
        };
        let is_file = written["type"] == "file"
            || written["format"] == "binary"
            || (text(&written["contentMediaType"]).starts_with("application/octet")
                || text(&written["contentMediaType"]).starts_with("image/"))
                && written.get("contentEncoding").is_none();
        let kind = match TYPES.into_iter().filter(is_named).collect::<Vec<_>>()[..] {
            [] if is_file => "string".into(),
            [] => Value::Null,
            [only] => only.into(),
            ref several => several.into(),
        };
        if !kind.is_null() {
            set("type", kind.clone());
        }
        match text(&written["format"]) {
            _ if is_file => set("format", "binary".into()),
            format if format == "byte" || written["contentEncoding"] == "base64" => {
                set("contentEncoding", "base64".into())
            }
            "" | "int32" | "int64" | "float" | "double" | "password" | "string" => {}
            format if format.len() < 32 => set("format", format.into()),
            _ => {}
        }
        let description = self.converter.description(written);
        if !description.is_empty() {
            set("description", description.into());
        }
        let values = written
            .get("const")
            .map_or(list(&written["enum"]), std::slice::from_ref);
        if !values.is_empty() {
            self.steps += values.iter().map(size).sum::<usize>() / BYTES_A_STEP;
            // Some documents put a list's choices on the list.
            let is_misplaced = kind == "array" && !values.iter().any(Value::is_array);
            if !is_misplaced {
                set(
                    "enum",
                    values.iter().map(|it| coerced(it.clone(), &kind)).collect(),
                );
            }
        }
        bounds(written)
            .into_iter()
            .for_each(|(key, value)| set(key, value));
        if let Some(pattern) = written["pattern"]
            .as_str()
            .filter(|it| self.converter.compiles(it))
        {
            set("pattern", pattern.into());
        }
        for flag in ["readOnly", "deprecated", "uniqueItems"]
            .into_iter()
            .filter(|it| is_true(&written[*it]))
        {
            set(flag, true.into());
        }
        let example = written
            .get("example")
            .or(written.get("x-example"))
            .or(written["examples"].get(0));
        for (key, value) in [("default", written.get("default")), ("example", example)] {
            let Some(value) = value.filter(|it| !it.is_null()) else {
                continue;
            };
            self.steps += size(value) / BYTES_A_STEP;
            set(key, coerced(value.clone(), &kind));
        }
        schema
    }
}

/// Those that tell a model something. A bound of thousands of characters, or a type's own, does not.
fn bounds(written: &Value) -> Vec<(&'static str, Value)> {
    let number = |key: &str| coerced(written[key].clone(), &"number".into());
    let mut found = Vec::new();
    for (key, exclusive) in [
        ("minimum", "exclusiveMinimum"),
        ("maximum", "exclusiveMaximum"),
    ] {
        let (key, value) = match number(exclusive) {
            Value::Bool(true) => (exclusive, number(key)),
            value @ Value::Number(_) => (exclusive, value),
            _ => (key, number(key)),
        };
        let is_telling = value
            .as_f64()
            .is_some_and(|it| it.abs() < f64::from(i32::MAX));
        found.extend(is_telling.then_some((key, value)));
    }
    for key in ["minLength", "maxLength", "minItems", "maxItems"] {
        let is_telling = number(key)
            .as_u64()
            .is_some_and(|it| (1..5000).contains(&it));
        found.extend(is_telling.then(|| (key, number(key))));
    }
    found
}
