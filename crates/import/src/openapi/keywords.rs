//! The keywords of a schema that hold no other schema.

use serde_json::Value;
use toolmill_workspace::json::{TYPES, one_or_many};

use super::document::{is_true, list, size, text};
use super::examples::coerced;
use super::schema::{BYTES_A_STEP, Schema, SchemaWalk, set};

impl<'a> SchemaWalk<'a> {
    pub(super) fn own_keywords(&mut self, written: &'a Value) -> Schema {
        let mut schema = Schema::new();
        let names = written
            .get("type")
            .filter(|kind| kind.is_array() || kind.is_string());
        let names = names.map_or(&[][..], one_or_many).iter();
        // YAML reads the name `null` as a null.
        let names = names.map(|name| name.as_str().unwrap_or("null"));
        let is_named = |known: &&str| names.clone().any(|name| name.eq_ignore_ascii_case(known));
        let media_type = text(&written["contentMediaType"]);
        let is_media =
            media_type.starts_with("application/octet") || media_type.starts_with("image/");
        let is_file = written["type"] == "file"
            || written["format"] == "binary"
            || (is_media && written.get("contentEncoding").is_none());
        let kind = match TYPES.into_iter().filter(is_named).collect::<Vec<_>>()[..] {
            [] if is_file => "string".into(),
            [] => Value::Null,
            [only] => only.into(),
            ref several => several.into(),
        };
        if !kind.is_null() {
            set(&mut schema, "type", kind.clone());
        }
        match text(&written["format"]) {
            _ if is_file => set(&mut schema, "format", "binary"),
            format if format == "byte" || written["contentEncoding"] == "base64" => {
                set(&mut schema, "contentEncoding", "base64")
            }
            "" | "int32" | "int64" | "float" | "double" | "password" | "string" => {}
            format if format.len() < 32 => set(&mut schema, "format", format),
            _ => {}
        }
        self.converter.describe(&mut schema, written);
        let only = written.get("const").map(std::slice::from_ref);
        let values = only.unwrap_or(list(&written["enum"]));
        if !values.is_empty() {
            self.steps += values.iter().map(size).sum::<usize>() / BYTES_A_STEP;
            // Some documents put a list's choices on the list.
            let is_misplaced = kind == "array" && !values.iter().any(Value::is_array);
            if !is_misplaced {
                let values = values.iter().map(|value| coerced(value.clone(), &kind));
                set(&mut schema, "enum", Value::from_iter(values));
            }
        }
        add_bounds(&mut schema, written);
        if let Some(pattern) = written["pattern"].as_str()
            && self.converter.compiles(pattern)
        {
            set(&mut schema, "pattern", pattern);
        }
        for flag in ["readOnly", "deprecated", "uniqueItems"] {
            if is_true(&written[flag]) {
                set(&mut schema, flag, true);
            }
        }
        let example = written.get("example").or(written.get("x-example"));
        let example = example.or(written["examples"].get(0));
        for (key, value) in [("default", written.get("default")), ("example", example)] {
            if let Some(value) = value.filter(|value| !value.is_null()) {
                self.steps += size(value) / BYTES_A_STEP;
                set(&mut schema, key, coerced(value.clone(), &kind));
            }
        }
        schema
    }
}

/// Copies the bounds that tell a model something. One of thousands, or a type's own, does not.
fn add_bounds(schema: &mut Schema, written: &Value) {
    let number = |key: &str| coerced(written[key].clone(), &"number".into());
    let is_telling = |bound: f64| bound.abs() < f64::from(i32::MAX);
    for (key, exclusive) in [
        ("minimum", "exclusiveMinimum"),
        ("maximum", "exclusiveMaximum"),
    ] {
        let (key, value) = match number(exclusive) {
            Value::Bool(true) => (exclusive, number(key)),
            value @ Value::Number(_) => (exclusive, value),
            _ => (key, number(key)),
        };
        if value.as_f64().is_some_and(is_telling) {
            set(schema, key, value);
        }
    }
    for key in ["minLength", "maxLength", "minItems", "maxItems"] {
        if let Some(1..5000) = number(key).as_u64() {
            set(schema, key, number(key));
        }
    }
}
