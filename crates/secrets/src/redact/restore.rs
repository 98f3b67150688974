//! Turns references back into the values that they stand for.

use serde_json::Value;
use toolmill_text::{REFERENCE_PREFIX, plain_text};

use super::references::{self, change_keys, is_numbered_reference, replace_in};
use super::{REDACTED, Redactor};
use crate::credentials::Found;

impl Redactor {
    /// Puts back the values behind references. Gives the first one that this process does not know.
    pub fn restore(&self, value: &mut Value) -> Option<String> {
        let mut unknown = None;
        self.restore_field("", value, &mut unknown);
        unknown
    }

    pub fn restored(&self, text: String) -> String {
        let mut value = Value::String(text);
        self.restore(&mut value);
        plain_text(&value).into_owned()
    }

    /// Says what a recording's `reference` stands for in this replay.
    pub fn bind(&self, reference: &str, value: Value) {
        self.hide_restored("", &value);
        self.shared.references.bind(reference, value);
    }

    /// The value behind `reference`, if this process knows it.
    pub fn value_of(&self, reference: &str) -> Option<Value> {
        self.shared.references.value_of(reference)
    }

    fn hide_restored(&self, field: &str, value: &Value) {
        self.hide([Found {
            field: field.to_owned(),
            value: plain_text(value).into_owned(),
            is_declared: true,
            is_vague: false,
        }]);
    }

    fn restore_field(&self, field: &str, value: &mut Value, unknown: &mut Option<String>) {
        let mut look_up = |reference: &str| {
            let held = self.value_of(reference);
            match &held {
                Some(held) => self.hide_restored(field, held),
                None if is_numbered_reference(reference) => {}
                None => drop(unknown.get_or_insert_with(|| reference.to_owned())),
            }
            held
        };
        match value {
            // A number comes back as a number.
            Value::String(text)
                if references::redacted_ranges(text).next() == Some(0..text.len()) =>
            {
                if let Some(held) = (text != REDACTED).then(|| look_up(text)).flatten() {
                    *value = held;
                }
            }
            Value::String(text) => {
                replace_in(text, |mark| Some(plain_text(&look_up(mark)?).into_owned()));
            }
            Value::Array(items) => {
                for item in items {
                    self.restore_field(field, item, unknown);
                }
            }
            Value::Object(object) => {
                if object.keys().any(|key| key.contains(REFERENCE_PREFIX)) {
                    change_keys(object, |key| {
                        replace_in(key, |mark| Some(plain_text(&look_up(mark)?).into_owned()));
                    });
                }
                for (field, item) in object {
                    self.restore_field(field, item, unknown);
                }
            }
            _ => {}
        }
    }
}
