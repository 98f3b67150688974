//! JSON Schemas reduced to what providers accept.
//!
//! A tool's schema only guides the model: arguments are checked against the original. So it may be
//! loosened here, but never tightened.

use serde_json::{Map, Value, json};
use toolmill_text::referred_schema;

use crate::Format;

type Schema = Map<String, Value>;

/// Bounds on inlining, since references that fan out grow a schema exponentially.
const MOST_INLINED: usize = 1000;
const DEEPEST_INLINED: usize = 32;

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const REFUSED_AT_ROOT: [&str; 6] = ["not", "enum", "const", "if", "then", "else"];
const BOOKKEEPING: [&str; 5] = ["$schema", "$id", "$comment", "$defs", "definitions"];

/// The keywords that Anthropic's and OpenAI's constrained decoding both enforce.
const ENFORCEABLE: [&str; 13] = [
    "type",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "enum",
    "const",
    "anyOf",
    "$ref",
    "$defs",
    "definitions",
    "title",
    "description",
];

/// `schema` with no references, and those that had to be left out.
fn inlined(root: &Value) -> (Schema, Vec<String>) {
    let mut inliner = Inliner {
        root,
        open: vec!["#".to_owned()],
        inlined: 0,
        losses: Vec::new(),
    };
    let mut schema = root.as_object().cloned().unwrap_or_default();
    inliner.inline(&mut schema, 0);
    (schema, inliner.losses)
}

/// A tool's schema as `format` takes it, and what was lost on the way.
pub(crate) fn for_tool(format: Format, parameters: &Value) -> (Schema, Vec<String>) {
    let (mut schema, mut losses) = inlined(parameters);
    flatten(&mut schema, &mut losses);
    schema.insert("type".to_owned(), "object".into());
    schema.entry("properties").or_insert_with(|| json!({}));
    walk(&mut schema, &mut |schema| {
        if has_type(schema, "array") {
            schema.entry("items").or_insert_with(|| json!({}));
        }
        if format == Format::Gemini
            && let Some(only) = schema.shift_remove("const")
        {
            schema.insert("enum".to_owned(), json!([only]));
        }
    });
    losses.sort();
    losses.dedup();
    (schema, losses)
}

/// Whether OpenAI's strict mode, which refuses every other schema, takes this one for an answer.
pub(crate) fn is_strict(schema: &Value) -> bool {
    let mut root = schema.as_object().cloned().unwrap_or_default();
    let mut strict = schema["type"] == "object" && !root.contains_key("anyOf");
    root.remove("$schema");
    walk(&mut root, &mut |schema| {
        strict &= schema.keys().all(|key| ENFORCEABLE.contains(&key.as_str()));
        strict &= has_any(schema, &["type", "anyOf", "$ref"]);
        strict &= !schema.contains_key("$ref") || schema.len() == 1;
        strict &= !has_type(schema, "array") || schema.get("items").is_some_and(Value::is_object);
        if has_type(schema, "object") {
            let required = required(schema);
            let properties = schema.get("properties").and_then(Value::as_object);
            strict &= schema.get("additionalProperties") == Some(&Value::Bool(false));
            let is_required = |(name, property): (&String, &Value)| {
                property.is_object() && required.iter().any(|listed| listed == name)
            };
            strict &= properties.is_some_and(|all| all.iter().all(is_required));
        }
    });
    strict
}

/// Whether Anthropic would refuse `schema` for an answer, or enforce a narrower one. It takes no
/// recursion, and only objects whose keys are all named.
pub(crate) fn is_beyond_anthropic(schema: &Value) -> bool {
    let (mut root, losses) = inlined(schema);
    let mut has_open_map = false;
    walk(&mut root, &mut |schema| {
        let others = schema.get("additionalProperties");
        let is_named = schema.contains_key("properties") || has_any(schema, &COMBINATORS);
        has_open_map |= others.is_some_and(Value::is_object)
            || schema.contains_key("patternProperties")
            || (has_type(schema, "object") && !is_named && others != Some(&Value::Bool(false)));
    });
    has_open_map || !losses.is_empty()
}

/// Gives each of several types a choice of its own, since Anthropic refuses `enum` beside a list of
/// types.
fn split_enum_by_type(schema: &mut Schema) {
    let (Some(Value::Array(types)), Some(Value::Array(values))) =
        (schema.get("type"), schema.get("enum"))
    else {
        return;
    };
    let choices = types.iter().filter_map(|name| {
        let is_of_type = |value: &&Value| match name.as_str().unwrap_or_default() {
            "string" => value.is_string(),
            "integer" => value.is_i64(),
            "number" => value.is_number(),
            "boolean" => value.is_boolean(),
            "null" => value.is_null(),
            _ => false,
        };
        match Vec::from_iter(values.iter().filter(is_of_type))[..] {
            [] => None,
            [Value::Null] => Some(json!({"type": name})),
            ref own => Some(json!({"type": name, "enum": own})),
        }
    });
    let choices: Value = choices.collect();
    schema.retain(|key, _| key != "type" && key != "enum");
    schema.insert("anyOf".to_owned(), choices);
}

/// An answer's schema as Anthropic takes it: objects closed, and other rules put into words.
pub(crate) fn for_anthropic_answer(schema: &Value) -> Value {
    let mut root = schema.as_object().cloned().unwrap_or_default();
    walk(&mut root, &mut |schema| {
        split_enum_by_type(schema);
        if let Some(choices) = schema.shift_remove("oneOf") {
            schema.entry("anyOf").or_insert(choices);
        }
        let (kept, mut worded): (Schema, Schema) = std::mem::take(schema)
            .into_iter()
            .partition(|(key, _)| ENFORCEABLE.contains(&key.as_str()) || key == "allOf");
        *schema = kept;
        worded.retain(|key, _| !BOOKKEEPING.contains(&key.as_str()));
        if !worded.is_empty() {
            let before = schema.get("description").and_then(Value::as_str);
            let description = format!("{} {}", before.unwrap_or_default(), Value::from(worded));
            schema.insert("description".to_owned(), description.trim().into());
        }
        if has_type(schema, "object") || schema.contains_key("properties") {
            schema.entry("type").or_insert_with(|| "object".into());
            schema.insert("additionalProperties".to_owned(), false.into());
        }
    });
    root.into()
}

struct Inliner<'a> {
    root: &'a Value,
    /// The references being inlined; meeting one again means that the schema contains itself.
    open: Vec<String>,
    inlined: usize,
    losses: Vec<String>,
}

impl Inliner<'_> {
    fn inline(&mut self, schema: &mut Schema, depth: usize) {
        schema.retain(|key, _| !BOOKKEEPING.contains(&key.as_str()));
        for child in children(schema) {
            self.inline(child, depth + 1);
        }
        let Some(Value::String(reference)) = schema.shift_remove("$ref") else {
            return;
        };
        let target = referred_schema(self.root, &reference);
        let Some(target) = target.and_then(Value::as_object) else {
            self.losses.push(format!(
                "the reference '{reference}' cannot be followed, so it is left out"
            ));
            return;
        };
        let loss = if self.open.contains(&reference) {
            format!(
                "the reference '{reference}' contains itself, so only its first level is described"
            )
        } else if self.inlined >= MOST_INLINED || depth > DEEPEST_INLINED {
            "the references are too many or too deep to inline, so some are left out".to_owned()
        } else {
            let mut target = target.clone();
            self.inlined += 1;
            self.open.push(reference);
            self.inline(&mut target, depth + 1);
            self.open.pop();
            return merge(schema, target);
        };
        self.losses.push(loss);
        if let Some(kind) = target.get("type") {
            schema.entry("type").or_insert_with(|| kind.clone());
        }
    }
}

/// Leaves one plain object, since providers refuse combinators at the root.
fn flatten(schema: &mut Schema, losses: &mut Vec<String>) {
    for keyword in REFUSED_AT_ROOT {
        if schema.shift_remove(keyword).is_some() {
            losses.push(format!("`{keyword}` at the top of the schema is left out"));
        }
    }
    for keyword in COMBINATORS {
        let Some(Value::Array(branches)) = schema.shift_remove(keyword) else {
            continue;
        };
        let branches = branches.iter().filter_map(Value::as_object);
        let mut branches: Vec<Schema> = branches.cloned().collect();
        for branch in &mut branches {
            flatten(branch, losses);
        }
        if keyword == "allOf" {
            for branch in branches {
                merge(schema, branch);
            }
        } else {
            losses.push(format!(
                "`{keyword}` at the top of the schema becomes one object with the properties of every choice"
            ));
            merge(schema, union(&branches));
        }
    }
}

/// An object that takes whatever one of `choices` takes.
fn union(choices: &[Schema]) -> Schema {
    let mut common = choices.first().map(required).unwrap_or_default();
    let mut variants: Map<String, Value> = Map::new();
    for choice in choices {
        let required = required(choice);
        common.retain(|name| required.contains(name));
        let properties = choice.get("properties").and_then(Value::as_object);
        for (name, property) in properties.into_iter().flatten() {
            if let Value::Array(known) = variants.entry(name).or_insert_with(|| json!([]))
                && !known.contains(property)
            {
                known.push(property.clone());
            }
        }
    }
    for property in variants.values_mut() {
        *property = match property.as_array().map(Vec::as_slice) {
            Some([only]) => only.clone(),
            _ => json!({"anyOf": property}),
        };
    }
    let mut union = Schema::from_iter([("properties".to_owned(), variants.into())]);
    if !common.is_empty() {
        union.insert("required".to_owned(), common.into());
    }
    union
}

/// Adds the rules of `other`. Where both have one, that of `schema` stays.
fn merge(schema: &mut Schema, other: Schema) {
    for (keyword, value) in other {
        match (keyword.as_str(), schema.get_mut(&keyword), value) {
            ("properties", Some(Value::Object(own)), Value::Object(more)) => {
                for (name, property) in more {
                    own.entry(name).or_insert(property);
                }
            }
            ("required", Some(Value::Array(own)), Value::Array(mut more)) => {
                more.retain(|name| !own.contains(name));
                own.append(&mut more);
            }
            (_, Some(_), _) => {}
            (_, None, value) => drop(schema.insert(keyword, value)),
        }
    }
}

fn required(schema: &Schema) -> Vec<Value> {
    let names = schema.get("required").and_then(Value::as_array);
    names.cloned().unwrap_or_default()
}

fn has_any(schema: &Schema, keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| schema.contains_key(*keyword))
}

fn has_type(schema: &Schema, name: &str) -> bool {
    match schema.get("type") {
        Some(Value::Array(names)) => names.iter().any(|one| one == name),
        Some(one) => one == name,
        None => false,
    }
}

fn walk(schema: &mut Schema, visit: &mut impl FnMut(&mut Schema)) {
    visit(schema);
    for child in children(schema) {
        walk(child, visit);
    }
}

/// The schemas directly inside one. A property's name and a `default` are data, however they read.
fn children(schema: &mut Schema) -> Vec<&mut Schema> {
    let mut found = Vec::new();
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            (
                "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions",
                Value::Object(named),
            ) => found.extend(named.values_mut().filter_map(Value::as_object_mut)),
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(listed)) => {
                found.extend(listed.iter_mut().filter_map(Value::as_object_mut));
            }
            (
                "items"
                | "additionalProperties"
                | "unevaluatedProperties"
                | "unevaluatedItems"
                | "propertyNames"
                | "contains"
                | "not"
                | "if"
                | "then"
                | "else",
                Value::Object(single),
            ) => found.push(single),
            _ => {}
        }
    }
    found
}
