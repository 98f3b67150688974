//! Takes the values that redaction removed from a read's response out of a repeat of that read.

use serde_json::Value;
use toolmill_secrets::{Redactor, is_redacted, text_has_reference};

use crate::matching::is_same_with;

/// Whether a field of this name is likely to differ each time that the same thing is read.
fn is_time(name: &str) -> bool {
    let lower = name.to_lowercase();
    let words = ["expir", "timestamp", "issued"];
    words.iter().any(|word| lower.contains(word)) || lower.ends_with("_at") || name.ends_with("At")
}

/// Gives the marks in the `recorded` response the values that the `fresh` one has in their places, if the
/// two are the same in all else but times. Otherwise the values may be those of another record.
pub(crate) fn fill_marks(recorded: &mut Value, fresh: &Value, redactor: &Redactor) {
    let mut filled = recorded.clone();
    let mut meanings = Vec::new();
    let is_alike = recorded["status"] == fresh["status"]
        && fill(&mut filled["body"], &fresh["body"], &mut meanings);
    if !is_alike {
        return;
    }
    // The body shows that it is the same record, and other headers change with every response.
    let headers = filled.get_mut("headers").and_then(Value::as_object_mut);
    for (name, value) in headers.into_iter().flatten() {
        if is_redacted(value) {
            fill(value, &fresh["headers"][name], &mut meanings);
        }
    }
    *recorded = filled;
    for (mark, value) in meanings.into_iter().filter(|it| text_has_reference(&it.0)) {
        redactor.bind(&mark, value);
    }
}

/// Whether `recorded` has a mark that `fresh` does not have too. Text such as a bug report may well say `[redacted]`.
pub(crate) fn has_own_mark(recorded: &Value, fresh: &Value) -> bool {
    match recorded {
        _ if recorded == fresh => false,
        Value::Object(fields) => fields.iter().any(|(name, field)| {
            has_own_mark(field, &fresh[name])
                || (fresh.get(name).is_none() && is_redacted(&name.as_str().into()))
        }),
        Value::Array(items) => {
            // A list may have gained items since.
            let others = fresh.as_array().map_or(&[][..], Vec::as_slice);
            let mut marked = items.iter().filter(|item| is_redacted(item));
            marked.any(|item| others.iter().all(|other| has_own_mark(item, other)))
        }
        _ => is_redacted(recorded),
    }
}

/// Fills the marks of `recorded`, and says whether it is like `fresh`. Its times stay as they were, since
/// the run's later steps were built on them.
fn fill(recorded: &mut Value, fresh: &Value, meanings: &mut Vec<(String, Value)>) -> bool {
    match (&mut *recorded, fresh) {
        (Value::Object(fields), Value::Object(fresh)) => fields.iter_mut().all(|(name, field)| {
            let is_skipped = is_time(name) && !is_redacted(field);
            is_skipped || fresh.get(name).is_some_and(|it| fill(field, it, meanings))
        }),
        (Value::Array(items), Value::Array(fresh)) => {
            let same_length = items.len() == fresh.len();
            let mut pairs = items.iter_mut().zip(fresh);
            same_length && pairs.all(|(item, fresh)| fill(item, fresh, meanings))
        }
        _ => {
            let is_alike = is_same_with(recorded, fresh, &mut |mark, value| {
                meanings.push((mark.to_owned(), value));
                true
            });
            if is_alike {
                *recorded = fresh.clone();
            }
            is_alike
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const MARK: &str = "[redacted:aaaaaaaa]";

    fn filled(body: Value, fresh: Value) -> (Value, Option<Value>) {
        let (mut recorded, redactor) = (json!({"status": 200, "body": body}), Redactor::default());
        fill_marks(
            &mut recorded,
            &json!({"status": 200, "body": fresh}),
            &redactor,
        );
        (recorded["body"].take(), redactor.value_of(MARK))
    }

    #[test]
    fn a_mark_is_filled_and_times_stay() {
        let (body, meaning) = filled(
            json!({"token": MARK, "expires_at": 1, "scopes": ["read"]}),
            json!({"token": "t-2", "expires_at": 2, "scopes": ["read"]}),
        );
        assert_eq!(
            body,
            json!({"token": "t-2", "expires_at": 1, "scopes": ["read"]})
        );
        assert_eq!(meaning, Some(json!("t-2")));
    }

    #[test]
    fn the_value_of_another_record_is_not_taken() {
        let body = json!({"id": 1, "account": {"iban": MARK}});
        let other = json!({"id": 2, "account": {"iban": "FR76"}});
        assert_eq!(filled(body.clone(), other), (body, None));
    }
}
