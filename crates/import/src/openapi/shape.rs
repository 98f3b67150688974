//! A response's schema, one level at a time. Real ones are far too large to write out.

use indexmap::IndexMap;
use serde_json::Value;
use toolmill_workspace::json::texts;

use super::document::{Document, entries, is_true, list, text};
use super::media::is_json;

/// How many schemas may be merged into one.
const MOST_PARTS: usize = 32;

/// A schema with its references followed, its `allOf` merged, and the first of its choices taken.
pub(super) struct Shape<'a> {
    document: &'a Document,
    parts: Vec<&'a Value>,
}

/// The entry for JSON in a map of media types.
pub(super) fn json_entry(by_type: &Value) -> Option<&Value> {
    let found = entries(by_type).find(|(kind, _)| is_json(kind) || *kind == "*/*");
    found.map(|(_, entry)| entry)
}

/// The schema of a response's JSON.
pub(super) fn schema_of(response: &Value) -> &Value {
    &json_entry(&response["content"]).unwrap_or(response)["schema"]
}

impl<'a> Shape<'a> {
    pub fn new(document: &'a Document, schema: &'a Value) -> Self {
        Self::of_all(document, vec![schema])
    }

    fn of_all(document: &'a Document, mut waiting: Vec<&'a Value>) -> Self {
        let mut parts = Vec::new();
        while let Some(part) = waiting.pop().filter(|_| parts.len() < MOST_PARTS) {
            parts.push(part);
            let mut choices = list(&part["oneOf"]).iter().chain(list(&part["anyOf"]));
            waiting.extend(choices.find(|choice| choice["type"] != "null"));
            waiting.extend(list(&part["allOf"]).iter().take(MOST_PARTS).rev());
            waiting.extend(document.target(part).ok().flatten());
        }
        document.spend(parts.len());
        Self { document, parts }
    }

    /// The first value that a part gives for `keyword`.
    pub fn get(&self, keyword: &str) -> &'a Value {
        let mut given = self.parts.iter().filter_map(|part| part.get(keyword));
        given.next().unwrap_or(&Value::Null)
    }

    /// Its type besides null, or nothing if it takes any.
    pub fn kind(&self) -> &'a str {
        match self.get("type") {
            Value::String(only) => only,
            names @ Value::Array(_) => texts(names).find(|name| *name != "null").unwrap_or("null"),
            _ if self.get("properties").is_object() => "object",
            _ if self.get("items").is_object() => "array",
            _ => "",
        }
    }

    pub fn is_nullable(&self) -> bool {
        is_true(self.get("nullable"))
            || is_true(self.get("x-nullable"))
            || list(self.get("type")).contains(&"null".into())
            || self.choices().any(|choice| choice["type"] == "null")
    }

    /// Whether only one of its choices is described.
    pub fn has_choices(&self) -> bool {
        self.choices().nth(1).is_some()
    }

    fn choices(&self) -> impl Iterator<Item = &'a Value> {
        let [one_of, any_of] = ["oneOf", "anyOf"].map(|key| list(self.get(key)));
        one_of.iter().chain(any_of)
    }

    pub fn items(&self) -> Self {
        Self::new(self.document, self.get("items"))
    }

    /// The properties that a response can have, which are those that are not write-only.
    pub fn properties(&self) -> IndexMap<&'a str, Self> {
        let mut all: IndexMap<_, Vec<_>> = IndexMap::new();
        let parts = self.parts.iter();
        for (name, schema) in parts.flat_map(|part| entries(&part["properties"])) {
            all.entry(name.as_str()).or_default().insert(0, schema);
        }
        for name in self.parts.iter().flat_map(|part| list(&part["required"])) {
            all.entry(text(name)).or_default();
        }
        let shape = |(name, schemas)| (name, Self::of_all(self.document, schemas));
        let mut shapes: IndexMap<_, _> = all.into_iter().map(shape).collect();
        shapes.retain(|_, shape| !is_true(shape.get("writeOnly")));
        shapes
    }

    pub fn requires(&self, name: &str) -> bool {
        let mut required = self.parts.iter().flat_map(|part| list(&part["required"]));
        required.any(|known| known == name)
    }
}
