//! Types that the arguments and replies of several operations share.

use std::borrow::Cow;
use std::collections::HashSet;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolmill_text::plain_text;

/// An optional text without its surrounding space. A blank one counts as not given.
pub fn non_blank(text: &Option<String>) -> Option<&str> {
    text.as_deref()
        .map(str::trim)
        .filter(|text| !text.is_empty())
}

/// An argument that may also come as text: "" to clear it, or a list with commas.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum OrText<T> {
    Value(T),
    Text(String),
}

impl OrText<Vec<String>> {
    /// Its items, without blanks or repeats.
    pub fn items(&self) -> Vec<String> {
        let items: Vec<&str> = match self {
            Self::Value(items) => items.iter().map(String::as_str).collect(),
            Self::Text(text) => text.split(',').collect(),
        };
        let mut seen = HashSet::new();
        let items = items.into_iter().map(str::trim);
        items
            .filter(|item| !item.is_empty() && seen.insert(*item))
            .map(str::to_owned)
            .collect()
    }
}

impl<T: JsonSchema> JsonSchema for OrText<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}OrText", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = T::json_schema(generator);
        schema.insert("type".to_owned(), json!([schema.get("type"), "string"]));
        schema
    }
}

/// An end user's id, given as a string or as an integer of any size.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Value")]
pub struct UserId(pub String);

impl From<Value> for UserId {
    fn from(id: Value) -> Self {
        Self(plain_text(&id).into_owned())
    }
}

impl JsonSchema for UserId {
    fn schema_name() -> Cow<'static, str> {
        "UserId".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["integer", "string"]})
    }
}

records! {
    /// The arguments that choose a part of a listing.
    #[derive(Default)]
    #[schemars(description = "")]
    struct Paging {
        search: Option<String>,
        #[schemars(range(min = 1))] limit: Option<u32>,
        offset: Option<u32>,
    }

    /// Where a reply's items stand in the whole listing.
    struct Page {
        count: usize,
        total: usize,
        next_offset: Option<usize>,
    }
}
