//! The fields of a query or a form, with lists and maps spelt in their styles.

use serde_json::{Map, Value};
use toolmill_text::plain_text;
use toolmill_workspace::{FieldStyle, Styles};

use crate::address::encode;

/// One `key=value`. The items of a joined list stay apart, since only their commas are escaped.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Field {
    pub key: String,
    items: Vec<String>,
    separator: char,
}

impl Field {
    pub(crate) fn single(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            items: vec![value.into()],
            separator: ',',
        }
    }

    pub(crate) fn value(&self) -> String {
        self.items.join(&self.separator.to_string())
    }

    fn encoded(&self) -> String {
        let separator = match self.separator {
            ',' => ",".to_owned(),
            other => encode(&other.to_string()),
        };
        let items: Vec<_> = self.items.iter().map(|item| encode(item)).collect();
        format!("{}={}", encode(&self.key), items.join(&separator))
    }
}

pub(crate) fn styled(fields: &Map<String, Value>, styles: &Styles) -> Vec<Field> {
    let mut all = Vec::new();
    for (key, value) in fields {
        let style = styles.of(key).unwrap_or_default();
        spell(key.clone(), value, style, &mut all);
    }
    all
}

/// Adds to `all` the fields that spell `value` in `style`. Null is left out.
pub(super) fn spell(key: String, value: &Value, style: FieldStyle, all: &mut Vec<Field>) {
    let text = |value: &Value| plain_text(value).into_owned();
    let mut join = |key, separator, items: Vec<String>| {
        all.extend((!items.is_empty()).then_some(Field {
            key,
            items,
            separator,
        }));
    };
    match (value, style) {
        (Value::Null, _) => {}
        (_, FieldStyle::Json) => all.push(Field::single(key, value.to_string())),
        (Value::Array(items), FieldStyle::Joined(separator)) => {
            let present = items.iter().filter(|item| !item.is_null());
            join(key, separator, present.map(text).collect());
        }
        (Value::Object(map), FieldStyle::Joined(separator)) => {
            let present = map.iter().filter(|(_, item)| !item.is_null());
            let items = present.flat_map(|(name, item)| [name.clone(), text(item)]);
            join(key, separator, items.collect());
        }
        (Value::Object(map), FieldStyle::Spread) => {
            for (name, item) in map {
                spell(name.clone(), item, FieldStyle::Repeat, all);
            }
        }
        (Value::Object(map), _) => {
            for (name, item) in map {
                spell(format!("{key}[{name}]"), item, style, all);
            }
        }
        (Value::Array(items), _) => {
            for (index, item) in items.iter().enumerate() {
                let key = match item {
                    _ if style == FieldStyle::Spread => key.clone(),
                    Value::Object(_) | Value::Array(_) => format!("{key}[{index}]"),
                    _ if style == FieldStyle::Brackets => format!("{key}[]"),
                    _ => key.clone(),
                };
                spell(key, item, style, all);
            }
        }
        (scalar, _) => all.push(Field::single(key, text(scalar))),
    }
}

pub(crate) fn query_string(fields: &[Field]) -> String {
    let encoded: Vec<_> = fields.iter().map(Field::encoded).collect();
    encoded.join("&")
}

/// Makes the fields of a form what is sent of them, so that a trace shows no more than that.
///
/// An empty list becomes `key=` in the styles that can say it. An empty map never does, since some
/// APIs would take that as an order to delete all that the field holds.
pub(crate) fn normalize_empty_values(fields: &mut Map<String, Value>, styles: &Styles) {
    fn is_sent(value: &mut Value, style: FieldStyle) -> bool {
        match (value, style) {
            (Value::Null, _) => false,
            (_, FieldStyle::Json) => true,
            (list @ Value::Array(_), FieldStyle::Joined(_) | FieldStyle::Brackets) => {
                if list.as_array().is_some_and(Vec::is_empty) {
                    *list = "".into();
                }
                true
            }
            (Value::Array(items), _) => !items.is_empty(),
            (Value::Object(map), _) => {
                map.retain(|_, item| is_sent(item, style));
                !map.is_empty()
            }
            _ => true,
        }
    }
    fields.retain(|key, value| is_sent(value, styles.of(key).unwrap_or_default()));
}
