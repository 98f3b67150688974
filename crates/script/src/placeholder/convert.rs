//! Between JSON and MiniJinja's values, without serde, which would mangle exact numbers.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use minijinja::value::{DynObject, Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};
use serde_json::{Map, Number, Value as Json};

/// The deepest value: twice what a definition or a response may have, so that an expression can
/// wrap either.
const MAX_DEPTH: usize = 256;
/// The bytes that one unit of fuel pays for, at MiniJinja's own rate.
const BYTES_PER_FUEL: usize = 64;
const FUEL_PER_VALUE: usize = 4;

/// A number that would print differently as a MiniJinja number: `10.50`, or a huge integer.
#[derive(Debug)]
pub(super) struct ExactNumber(Number);

impl ExactNumber {
    pub fn is_integer(&self) -> bool {
        !self.0.as_str().contains(['.', 'e', 'E'])
    }

    pub fn approximate(&self) -> f64 {
        self.0.as_str().parse().unwrap_or(f64::NAN)
    }
}

impl Object for ExactNumber {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.approximate() != 0.0
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        let other = other.downcast_ref::<Self>()?;
        let by_size = self.approximate().total_cmp(&other.approximate());
        Some(by_size.then_with(|| self.0.as_str().cmp(other.0.as_str())))
    }

    fn render(self: &Arc<Self>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.0.as_str())
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

pub(super) fn from_number(number: &Number) -> Value {
    let text = number.as_str();
    let prints_the_same =
        |float: &f64| Number::from_f64(*float).is_some_and(|same| same.as_str() == text);
    let small = text.parse::<i64>().map(Value::from).ok();
    small
        .or_else(|| text.parse::<i128>().map(Value::from).ok())
        .or_else(|| text.parse().ok().filter(prints_the_same).map(Value::from))
        .unwrap_or_else(|| Value::from_object(ExactNumber(number.clone())))
}

pub(super) fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::from(()),
        Json::Bool(truth) => Value::from(*truth),
        Json::Number(number) => from_number(number),
        Json::String(text) => Value::from(text.as_str()),
        Json::Array(items) => Value::from(items.iter().map(from_json).collect::<Vec<_>>()),
        Json::Object(fields) => {
            let keys = fields.keys().map(String::as_str);
            Value::from_pairs(keys.zip(fields.values().map(from_json)))
        }
    }
}

pub(super) type Leaf = fn(&Value) -> Value;

/// Copies a value with `leaf` applied to all but its lists and maps, paying fuel for the copy.
///
/// Lists can be lazy or share their items, so a value that was cheap to make may be enormous.
pub(super) fn rebuild(state: &State, value: &Value, leaf: Leaf) -> Result<Value, Error> {
    rebuild_at(0, state, value, leaf)
}

fn rebuild_at(depth: usize, state: &State, value: &Value, leaf: Leaf) -> Result<Value, Error> {
    if depth > MAX_DEPTH {
        return Err(invalid("the value is nested too deeply"));
    }
    let bytes = match value.downcast_object_ref::<ExactNumber>() {
        Some(exact) => exact.0.as_str().len(),
        None => value.as_str().map_or(0, str::len),
    };
    state.consume_fuel((FUEL_PER_VALUE + bytes / BYTES_PER_FUEL) as u64)?;
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            let items = value.try_iter()?.checked();
            let items = items.map(|item| rebuild_at(depth + 1, state, &item?, leaf));
            Ok(Value::from(items.collect::<Result<Vec<_>, _>>()?))
        }
        ValueKind::Map => {
            let mut entries = Vec::new();
            for key in value.try_iter()? {
                let item = rebuild_at(depth + 1, state, &value.get_item(&key)?, leaf)?;
                entries.push((rebuild_at(depth + 1, state, &key, Value::clone)?, item));
            }
            Ok(Value::from_pairs(entries))
        }
        _ => Ok(leaf(value)),
    }
}

/// Converts what [`rebuild`] gave, whose size is known to be bounded.
pub(super) fn to_json(value: &Value) -> Result<Json, Error> {
    if let Some(exact) = value.downcast_object_ref::<ExactNumber>() {
        return Ok(Json::Number(exact.0.clone()));
    }
    match value.kind() {
        ValueKind::None => Ok(Json::Null),
        ValueKind::Bool => Ok(Json::Bool(value.is_true())),
        ValueKind::String => Ok(Json::String(value.to_string())),
        ValueKind::Number => {
            let number = if value.is_integer() {
                value.to_string().parse().ok()
            } else {
                Number::from_f64(f64::try_from(value.clone())?)
            };
            let number = number.ok_or_else(|| invalid("the result is not a finite number"));
            number.map(Json::Number)
        }
        ValueKind::Seq => value.try_iter()?.map(|item| to_json(&item)).collect(),
        ValueKind::Map => {
            let mut fields = Map::new();
            for key in value.try_iter()? {
                let item = value.get_item(&key)?;
                if !item.is_undefined() {
                    fields.insert(to_text(&key)?, to_json(&item)?);
                }
            }
            Ok(Json::Object(fields))
        }
        ValueKind::Undefined => Err(invalid("an item of the list is undefined")),
        other => Err(invalid(format!(
            "the result is not JSON, but of the kind {other}"
        ))),
    }
}

/// A string as it is, and anything else as JSON.
pub(super) fn to_text(value: &Value) -> Result<String, Error> {
    Ok(match to_json(value)? {
        Json::String(text) => text,
        other => other.to_string(),
    })
}
