//! A document's schema as plain JSON Schema 2020-12 with no `$ref`.
//!
//! It may be looser than the original, never stricter. Until [`super::budget`] tidies it, it also
//! keeps `default`, `example`, `readOnly` and `format: binary` for the steps in between.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::{Map, Value, json};
use toolmill_workspace::Parameters;

use super::combine::{allow_null, choose, merge};
use toolmill_workspace::json::texts;

use super::document::{Document, entries, is_true, list, size, text};
use crate::prose;

pub(super) type Schema = Map<String, Value>;

const DEEPEST: usize = 7;
/// The most steps for one schema. A step is one part of it, or some bytes that are copied.
const STEPS: usize = 20_000;
pub(super) const BYTES_A_STEP: usize = 256;
/// The most schemas that are open at once, since `$ref`, `allOf` and the like nest without any
/// level of data between them.
const MOST_OPEN: usize = 64;
const DESCRIPTION_BYTES: usize = 200;

pub(super) struct SchemaConverter<'a> {
    pub document: &'a Document,
    /// Whether the validator can compile each pattern that was seen.
    patterns: RefCell<HashMap<String, bool>>,
    /// Summaries by where their text lies in the document, since a shared schema is converted many
    /// times.
    descriptions: RefCell<HashMap<*const str, String>>,
}

enum ConvertError {
    TooLarge,
    Broken(String),
}

impl<'a> SchemaConverter<'a> {
    pub(super) fn new(document: &'a Document) -> Self {
        Self {
            document,
            patterns: RefCell::default(),
            descriptions: RefCell::default(),
        }
    }

    /// Converts `schema`, as deep as its references can be followed within the bound.
    pub(super) fn convert(&'a self, schema: &'a Value) -> Result<Schema, String> {
        for depth in [DEEPEST, 4, 3, 2, 1, 0] {
            if self.document.is_spent() {
                break;
            }
            let mut walk = SchemaWalk {
                converter: self,
                open: Vec::new(),
                steps: 0,
            };
            let converted = walk.schema(schema, depth);
            self.document.spend(walk.steps);
            match converted {
                Ok(schema) => return Ok(schema),
                Err(ConvertError::Broken(reason)) => return Err(reason),
                Err(ConvertError::TooLarge) => {}
            }
        }
        Err("its schema's references multiply, or nest, beyond what import expands".to_owned())
    }

    /// Gives `schema` the description of `holder`, if that has one.
    pub(super) fn describe(&self, schema: &mut Schema, holder: &'a Value) {
        let written = text(&holder["description"]);
        let mut known = self.descriptions.borrow_mut();
        let summary = || prose::summary(written, DESCRIPTION_BYTES);
        let description = known.entry(written).or_insert_with(summary);
        if !description.is_empty() {
            set(schema, "description", description.as_str());
        }
    }

    pub(super) fn compiles(&self, pattern: &str) -> bool {
        let mut known = self.patterns.borrow_mut();
        let compiles = || {
            self.document.spend(500);
            pattern.len() <= 200 && Parameters::new(json!({"pattern": pattern})).is_ok()
        };
        *known.entry(pattern.to_owned()).or_insert_with(compiles)
    }
}

pub(super) struct SchemaWalk<'a> {
    pub converter: &'a SchemaConverter<'a>,
    /// The schemas that are being converted; meeting one again means that it contains itself.
    open: Vec<&'a Value>,
    pub steps: usize,
}

impl<'a> SchemaWalk<'a> {
    fn schema(&mut self, written: &'a Value, depth: usize) -> Result<Schema, ConvertError> {
        self.steps += 1;
        if self.steps > STEPS || self.open.len() > MOST_OPEN {
            return Err(ConvertError::TooLarge);
        }
        // Once more inside itself, so that a model sees the shape of a tree's branches.
        let seen = self
            .open
            .iter()
            .filter(|open| std::ptr::eq(**open, written));
        let depth = match seen.count() {
            0 => depth,
            1 => 0,
            _ => return Ok(Schema::new()),
        };
        let mut schema = self.own_keywords(written);
        self.open.push(written);
        self.children(&mut schema, written, depth)?;
        let target = self.converter.document.target(written);
        let bases = target.map_err(ConvertError::Broken)?.into_iter();
        for base in bases.chain(list(&written["allOf"])) {
            merge(&mut schema, self.schema(base, depth)?);
        }
        for keyword in ["oneOf", "anyOf"] {
            // A parent that lists its children, each of which extends it, has nothing to add.
            let resolved = |part| self.converter.document.resolve(part).unwrap_or(part);
            let is_open = |part: &Value| self.open.iter().any(|open| std::ptr::eq(*open, part));
            if depth > 0
                && written["discriminator"].is_object()
                && list(&written[keyword]).iter().map(resolved).any(is_open)
            {
                continue;
            }
            let choices = list(&written[keyword]).iter();
            let choices: Result<_, _> = choices.map(|choice| self.schema(choice, depth)).collect();
            choose(&mut schema, choices?);
        }
        self.open.pop();
        if is_true(&written["nullable"]) || is_true(&written["x-nullable"]) {
            allow_null(&mut schema);
        }
        Ok(schema)
    }

    fn children(
        &mut self,
        schema: &mut Schema,
        written: &'a Value,
        depth: usize,
    ) -> Result<(), ConvertError> {
        let mut required = list(&written["required"]).to_vec();
        required.retain(Value::is_string);
        let mut properties = Map::new();
        for (name, inner) in entries(&written["properties"]).filter(|(_, field)| *field != false) {
            self.steps += 1 + name.len() / BYTES_A_STEP;
            // The JSON Schema of draft 3, which many documents still write.
            required.extend((inner["required"] == true).then(|| name.as_str().into()));
            let inner = match depth {
                0 => {
                    let inner = self.converter.document.resolve(inner).unwrap_or(inner);
                    let is_read_only = is_true(&inner["readOnly"]);
                    Schema::from_iter(is_read_only.then(|| ("readOnly".to_owned(), true.into())))
                }
                _ => self.schema(inner, depth - 1)?,
            };
            properties.insert(name.clone(), inner.into());
        }
        for name in &required {
            self.steps += 1 + size(name) / BYTES_A_STEP;
        }
        if !properties.is_empty() {
            schema.entry("type").or_insert_with(|| "object".into());
            schema.insert("properties".to_owned(), properties.into());
        }
        if !required.is_empty() {
            schema.insert("required".to_owned(), required.into());
        }
        if written["items"].is_object() && written.get("prefixItems").is_none() {
            schema.entry("type").or_insert_with(|| "array".into());
            // A list is no level of its own; `open` bounds a list of itself.
            set(schema, "items", self.schema(&written["items"], depth)?);
        }
        let others = match &written["additionalProperties"] {
            _ if written.get("patternProperties").is_some() => true.into(),
            inner @ Value::Object(_) if depth > 0 => self.schema(inner, depth - 1)?.into(),
            Value::Object(_) => true.into(),
            Value::Bool(allowed) => Value::Bool(*allowed),
            _ => return Ok(()),
        };
        schema.insert("additionalProperties".to_owned(), others);
        Ok(())
    }
}

pub(super) fn get<'a>(schema: &'a Schema, key: &str) -> &'a Value {
    schema.get(key).unwrap_or(&Value::Null)
}

pub(super) fn set(schema: &mut Schema, key: &str, value: impl Into<Value>) {
    schema.insert(key.to_owned(), value.into());
}

pub(super) fn types(schema: &Schema) -> Vec<&str> {
    texts(get(schema, "type")).collect()
}

pub(super) fn description(schema: &Schema) -> &str {
    text(get(schema, "description"))
}

/// The alternatives under `anyOf`.
pub(super) fn choices(schema: &Schema) -> impl Iterator<Item = &Schema> {
    let choices = list(get(schema, "anyOf")).iter();
    choices.filter_map(Value::as_object)
}

/// Whether a value of `schema` may be of the type `name`.
pub(super) fn may_be(schema: &Schema, name: &str) -> bool {
    types(schema).contains(&name) || choices(schema).any(|choice| may_be(choice, name))
}
