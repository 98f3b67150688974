//! The arguments of a workbench tool, once they have passed its schema.

use serde_json::{Map, Value};
use toolmill_text::plain_text;

use crate::{Error, Result};

#[derive(Debug, Default)]
pub(crate) struct Arguments(pub Map<String, Value>);

impl Arguments {
    /// Null counts as not passed.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// An empty string counts as not passed.
    pub fn word(&self, name: &str) -> Option<&str> {
        (self.text(name).map(str::trim)).filter(|word| !word.is_empty())
    }

    /// For a string that the schema requires.
    pub fn required(&self, name: &str) -> &str {
        self.text(name).unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.get(name) == Some(&Value::Bool(true))
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.get(name)?.as_f64()
    }

    /// `2.0` is an integer to JSON Schema.
    pub fn count(&self, name: &str) -> Option<u32> {
        self.number(name).map(|count| count as u32)
    }

    /// An id that may be an integer or a string.
    pub fn id(&self, name: &str) -> Option<String> {
        let id = plain_text(self.get(name)?);
        (!id.is_empty()).then(|| id.into_owned())
    }

    /// A list, or a comma-separated string, without blanks or repeats.
    pub fn list(&self, name: &str) -> Option<Vec<String>> {
        let items: Vec<&str> = match self.get(name)? {
            Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
            text => text.as_str()?.split(',').collect(),
        };
        let mut seen = std::collections::HashSet::new();
        let items = items.into_iter().map(str::trim);
        let kept = items.filter(|item| !item.is_empty() && seen.insert(*item));
        Some(kept.map(str::to_owned).collect())
    }

    /// For a field that is not text, whose schema lets a string through so that "" can clear it.
    /// Other text is read as JSON, since a model that is offered a string may send "true".
    pub fn clearable(
        &self,
        name: &str,
        expected: &str,
        fits: fn(&Value) -> bool,
    ) -> Result<Option<Option<Value>>> {
        match self.get(name) {
            Some(Value::String(text)) if text.is_empty() => Ok(Some(None)),
            Some(Value::String(text)) => match serde_json::from_str(text).ok().filter(fits) {
                Some(value) => Ok(Some(Some(value))),
                None => Err(Error::Refused(format!(
                    "Invalid argument `{name}`: pass {expected}, or \"\" to clear it."
                ))),
            },
            given => Ok(given.cloned().map(Some)),
        }
    }

    /// Each item is checked while the store is locked, so there may not be many.
    pub fn check_size(&self, name: &str) -> Result<()> {
        const MOST_ITEMS: usize = 1000;
        const MOST_BYTES: usize = 128 << 10;
        let Some(value) = self.get(name) else {
            return Ok(());
        };
        let items = value
            .as_object()
            .map(Map::len)
            .or_else(|| self.list(name).map(|it| it.len()));
        if items <= Some(MOST_ITEMS) && value.to_string().len() <= MOST_BYTES {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "Invalid argument `{name}`: it has more than {MOST_ITEMS} items or 128 KiB. Pass fewer; a glob names many tools."
        )))
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        if let Some(value) = self.0.shift_remove(from) {
            self.0.insert(to.to_owned(), value);
        }
    }
}
