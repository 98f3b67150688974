//! A tool's `parameters`, as they are collected.

use serde_json::{Map, Value, json};
use toolmill_text::head;
use toolmill_workspace::is_made_of;

use crate::names;

#[derive(Default)]
pub(crate) struct Arguments {
    pub properties: Map<String, Value>,
    pub required: Vec<String>,
    pub examples: Map<String, Value>,
}

impl Arguments {
    /// Adds an argument and returns its name: `wanted`, unless models refuse that or it is taken.
    pub(crate) fn add(
        &mut self,
        wanted: &str,
        place: &str,
        schema: Value,
        is_required: bool,
    ) -> String {
        let spelt = wanted.replace("<=", "_lte").replace(">=", "_gte");
        let mut safe = spelt.replace('<', "_lt").replace('>', "_gt");
        if !is_made_of(&safe, "_-.") {
            safe = names::safe(&safe, "-.");
        }
        // A leading `-` would make it a flag of `tm test-tool`.
        let safe = match safe.trim_start_matches('-') {
            "" => place,
            safe => head(safe, names::LONGEST),
        };
        let mut name = safe.to_owned();
        if self.properties.contains_key(&name) {
            name = format!("{place}_{}", head(safe, 48));
        }
        while self.properties.contains_key(&name) {
            let digest = names::digest(&format!("{name}{}", self.properties.len()), 4);
            name = format!("{}_{digest}", head(&name, 56));
        }
        self.properties.insert(name.clone(), schema);
        self.required.extend(is_required.then(|| name.clone()));
        name
    }

    /// Adds a required argument that is any text, and returns its name.
    pub(crate) fn add_text(&mut self, wanted: &str, place: &str) -> String {
        self.add(wanted, place, json!({"type": "string"}), true)
    }

    pub(crate) fn schema(&self) -> Option<Value> {
        let mut schema = json!({"properties": self.properties});
        if !self.required.is_empty() {
            schema["required"] = json!(self.required);
        }
        (!self.properties.is_empty()).then_some(schema)
    }
}

/// An object of the entries that are neither null nor an empty object.
pub(crate) fn present<const N: usize>(entries: [(&str, Value); N]) -> Value {
    let is_said = |value: &Value| !value.is_null() && !value.as_object().is_some_and(Map::is_empty);
    entries
        .into_iter()
        .filter(|(_, value)| is_said(value))
        .collect()
}
