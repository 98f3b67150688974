//! The common ways in which the body of a 2xx response says that the request failed.
//!
//! A record that merely describes a failure, such as a job's or a log's, is data. It is told from
//! an error by its id, or by fields that no error has.

use serde_json::{Map, Value};
use toolmill_trace::plain_name;

const ERROR_FIELDS: &str =
    "error errors errormessage errormessages errormsg errmsg errorcode errcode";
const EXPLANATIONS: &str = "message messages msg reason detail details description code";
/// What an API puts around any response.
const ENVELOPE: &str = "status statuscode ok success meta metadata extensions timestamp time \
    version apiversion requestid traceid correlationid path warning warnings errordescription \
    errortype type documentationurl";

#[derive(Debug, PartialEq)]
pub(crate) enum EmbeddedError {
    /// What the API said.
    Whole(Value),
    /// There is some data beside these errors.
    Partial(Value),
}

fn is_in(list: &str, name: &str) -> bool {
    let name = plain_name(name);
    list.split(' ').any(|known| known == name)
}

/// Whether it says anything. A code of 0 and a message of "ok" are how some APIs say success.
fn is_filled(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty() && !is_in("0 ok success none noerror false", text),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(is_filled),
    }
}

impl EmbeddedError {
    pub fn in_body(body: &Value) -> Option<Self> {
        let fields = body.as_object()?;
        let whole = || Self::Whole(body.clone());
        if fields.contains_key("jsonrpc") {
            return is_filled(&body["error"]).then(|| Self::Whole(body["error"].clone()));
        }
        let is_id = |name: &String| {
            (name == "id" || name.ends_with("_id") || name.ends_with("Id"))
                && !is_in(ENVELOPE, name)
        };
        if let Some(found) = Self::of_graphql(fields) {
            return Some(found);
        }
        if fields.keys().any(is_id) {
            return None;
        }
        let has = |list: &str| {
            fields
                .iter()
                .any(|(name, value)| is_in(list, name) && is_filled(value))
        };
        let has_data = fields.iter().any(|(name, value)| {
            let is_known = [ERROR_FIELDS, EXPLANATIONS, ENVELOPE]
                .iter()
                .any(|list| is_in(list, name));
            !is_known && (is_filled(value) || value.is_boolean())
        });
        let says_failure = fields.iter().any(|(name, value)| match value {
            Value::Bool(false) => is_in("ok success", name),
            Value::String(word) if is_in("ok success", name) => word == "false",
            Value::String(word) => is_in("status stat result", name) && is_in("error fail", word),
            _ => false,
        });
        // JSend gives the reasons for a `fail` under `data`.
        let is_explained = has(ERROR_FIELDS) || has(EXPLANATIONS) || body["status"] == "fail";
        ((says_failure && (is_explained || !has_data)) || (has(ERROR_FIELDS) && !has_data))
            .then(whole)
    }

    fn of_graphql(fields: &Map<String, Value>) -> Option<Self> {
        let data = fields.get("data").filter(|_| !fields.contains_key("id"))?;
        let results = || data.as_object().into_iter().flat_map(Map::values);
        if let Some(errors) = fields
            .get("errors")
            .filter(|errors| errors.is_array() && is_filled(errors))
        {
            let has_data =
                results().any(|result| !result.is_null()) || (data.is_array() && is_filled(data));
            return Some(if has_data {
                Self::Partial(errors.clone())
            } else {
                Self::Whole(errors.clone())
            });
        }
        // A mutation that was refused, in Shopify's style.
        let refusals: Vec<_> = results()
            .map(|result| &result["userErrors"])
            .filter(|errors| is_filled(errors))
            .collect();
        let said = Value::clone(refusals.first()?);
        Some(if refusals.len() < results().count() {
            Self::Partial(said)
        } else {
            Self::Whole(said)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_common_conventions_are_errors() {
        for body in [
            json!({"data": null, "errors": [{"message": "denied"}]}),
            json!({"data": {"orders": null}, "errors": [{"message": "denied"}]}),
            json!({"errors": [{"message": "no such field"}]}),
            json!({"data": {"create": {"order": null, "userErrors": [{"message": "empty"}]}}}),
            json!({"ok": false, "error": "missing_scope", "needed": "chat:write"}),
            json!({"ok": false}),
            json!({"success": false, "message": "no", "data": null}),
            json!({"status": "error", "message": "no"}),
            json!({"status": "fail", "data": {"title": "is required"}}),
            json!({"error": {"code": 7, "message": "no"}, "request_id": "r1"}),
            json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32601}}),
            json!({"errcode": 40013, "errmsg": "invalid appid"}),
            json!({"error_message": "denied", "results": [], "status": "REQUEST_DENIED"}),
        ] {
            assert!(
                matches!(EmbeddedError::in_body(&body), Some(EmbeddedError::Whole(_))),
                "{body}"
            );
        }
    }

    #[test]
    fn data_that_speaks_of_failure_is_no_error() {
        for body in [
            json!({"data": {"orders": []}, "errors": []}),
            json!({"ok": true, "error": null}),
            json!({"id": 7, "status": "error", "error": "out of memory"}),
            json!({"job_id": 7, "success": false, "message": "tests failed"}),
            json!({"name": "build", "success": false}),
            json!({"valid": false, "errors": ["too short"]}),
            json!({"errcode": 0, "errmsg": "ok"}),
            json!([{"error": "a row"}]),
        ] {
            assert_eq!(EmbeddedError::in_body(&body), None, "{body}");
        }
    }
}
