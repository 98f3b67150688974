//! Hides the fields that change from run to run.

use serde_json::Value;

pub const MASK: &str = "[volatile]";

pub fn mask(value: &mut Value, volatile: &[String]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, volatile)),
        Value::Object(fields) => {
            for (name, field) in fields {
                if volatile.contains(name) {
                    *field = MASK.into();
                } else {
                    mask(field, volatile);
                }
            }
        }
        _ => {}
    }
}
