//! A tool's `parameters`, as they are collected.

use serde_json::{Map, Value};
use toolmill_text::head;

use crate::names;

#[derive(Default)]
pub(crate) struct Arguments {
    pub properties: Map<String, Value>,
    pub required: Vec<String>,
    pub examples: Map<String, Value>,
}

impl Arguments {
    /// Gives the argument's name: `wanted`, unless models refuse that or it is taken.
    pub(crate) fn add(
        &mut self,
        wanted: &str,
        place: &str,
        schema: Value,
        is_required: bool,
    ) -> String {
        let spelt = (wanted.replace("<=", "_lte").replace(">=", "_gte"))
            .replace('<', "_lt")
            .replace('>', "_gt");
        let is_safe = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let safe = match spelt.chars().all(is_safe) {
            true => spelt,
            false => names::safe(&spelt, "-."),
        };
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
            let start = head(&name, 56).to_owned();
            name = format!(
                "{start}_{}",
                names::digest(&format!("{name}{}", self.properties.len()), 4)
            );
        }
        self.properties.insert(name.clone(), schema);
        self.required.extend(is_required.then(|| name.clone()));
        name
    }

    pub(crate) fn schema(&self) -> Option<Value> {
        let mut schema = Map::new();
        schema.insert("properties".to_owned(), self.properties.clone().into());
        if !self.required.is_empty() {
            schema.insert("required".to_owned(), self.required.clone().into());
        }
        (!self.properties.is_empty()).then(|| schema.into())
    }
}

/// An object of those entries that say something.
pub(crate) fn present<const N: usize>(entries: [(&str, Value); N]) -> Value {
    let is_said = |value: &Value| !value.is_null() && !value.as_object().is_some_and(Map::is_empty);
    entries.into_iter().filter(|(_, it)| is_said(it)).collect()
}
