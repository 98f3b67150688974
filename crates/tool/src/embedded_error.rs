//! The common ways in which the body of a 2xx response says that the request failed.
//!
//! A record that merely describes a failure, such as a job's or a log's, is data. It is told from
//! an error by its id, or by fields that no error has.

use serde_json::{Map, Value};
use toolmill_payload::Payload;
use toolmill_text::is_listed;

const ERROR_FIELDS: &str =
    "error errors errormessage errormessages errormsg errmsg errorcode errcode";
const EXPLANATIONS: &str = "message messages msg reason detail details description code";
/// What an API puts around any response.
const ENVELOPE: &str = "status statuscode ok success meta metadata extensions timestamp time \
    version apiversion requestid traceid correlationid path warning warnings errordescription \
    errortype erroruri errorid logid retryafter type documentationurl";

#[derive(Debug, PartialEq)]
pub(crate) enum EmbeddedError {
    /// The request failed, and this is what the API said.
    Whole(Value),
    /// There is some data beside these errors.
    Partial(Value),
}

/// Whether it says anything. A code of 0 and a message of "ok" are how some APIs say success.
fn is_filled(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => {
            !text.is_empty() && !is_listed("0 ok success none noerror false", text)
        }
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(is_filled),
    }
}

impl EmbeddedError {
    /// A large body is parsed only if its outline looks like an error.
    pub fn in_payload(body: &Payload) -> Option<Self> {
        Self::in_body(&body.outline().value)?;
        Self::in_body(&body.value())
    }

    fn in_body(body: &Value) -> Option<Self> {
        match body {
            Value::Object(fields) => Self::in_object(body, fields),
            // JSON lines that are only an error, or a batch of GraphQL queries that all failed.
            Value::Array(replies) => {
                let has_failed = |reply: &Value| {
                    let found = reply.as_object().and_then(Self::of_graphql);
                    let is_bare_error = reply.as_object().is_some_and(|fields| fields.len() == 1)
                        && reply["error"].is_object();
                    matches!(found, Some(Self::Whole(_))) || (is_bare_error && replies.len() == 1)
                };
                (!replies.is_empty() && replies.iter().all(has_failed))
                    .then(|| Self::Whole(body.clone()))
            }
            Value::String(xml) if is_soap_fault(xml) => Some(Self::Whole(body.clone())),
            _ => None,
        }
    }

    fn in_object(body: &Value, fields: &Map<String, Value>) -> Option<Self> {
        let whole = || Self::Whole(body.clone());
        if fields.contains_key("jsonrpc") {
            return is_filled(&body["error"]).then(|| Self::Whole(body["error"].clone()));
        }
        if let Some(found) = Self::of_graphql(fields) {
            return Some(found);
        }
        let any = |test: &dyn Fn(&str, &Value) -> bool| {
            fields.iter().any(|(name, value)| test(name, value))
        };
        let is_explained = any(&|name, value| is_listed(EXPLANATIONS, name) && is_filled(value));
        // A bare number under `errors` is a count, and under `error` it may be a margin.
        let has_error = any(&|name, value| {
            let is_figure = value.is_number() && is_listed("error errors", name) && !is_explained;
            is_listed(ERROR_FIELDS, name) && is_filled(value) && !is_figure
        });
        let is_denied = any(&|name, value| {
            is_listed("ok success", name) && (*value == false || value == "false")
        });
        if is_denied && has_error {
            return Some(whole());
        }
        let is_id = |name: &str| name == "id" || name.ends_with("_id") || name.ends_with("Id");
        if any(&|name, _| is_id(name) && !is_listed(ENVELOPE, name)) {
            return None;
        }
        let says = |words: &str, name: &str, value: &Value| {
            is_listed("status stat result", name)
                && value.as_str().is_some_and(|word| is_listed(words, word))
        };
        let has_data = any(&|name, value| {
            let is_known = [ERROR_FIELDS, EXPLANATIONS, ENVELOPE]
                .iter()
                .any(|list| is_listed(list, name));
            !is_known
                && !says("error fail", name, value)
                && (is_filled(value) || value.is_boolean())
        });
        let has_failing_code = any(&|name, value| {
            let is_failing = value
                .as_u64()
                .is_some_and(|code| (400..600).contains(&code));
            (is_failing && is_listed("code status statuscode", name))
                || says("failed failure", name, value)
        });
        let says_failure = is_denied || any(&|name, value| says("error fail", name, value));
        // JSend gives the reasons for a `fail` under `data`.
        let is_jsend = body["status"] == "fail" && fields.contains_key("data");
        let has_message = any(&|name, value| is_listed(EXPLANATIONS, name) && value.is_string());
        ((says_failure && (has_error || is_explained || is_jsend || !has_data))
            || (!has_data && (has_error || (has_failing_code && has_message))))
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

/// Whether `xml` as a whole is a SOAP fault. A page or a log may merely quote one.
fn is_soap_fault(xml: &str) -> bool {
    let mut tags = xml.split('<').skip(1);
    let root = tags.find(|tag| !tag.starts_with(['?', '!']));
    let name = root.and_then(|tag| tag.split(|c: char| c == '>' || c.is_whitespace()).next());
    xml.trim_start().starts_with('<')
        && name.is_some_and(|name| name.ends_with(":Envelope"))
        && xml.contains(":Fault>")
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
            json!({"error": "bad_code", "error_description": "no", "error_uri": "https://a.example"}),
            json!({"error": "quota exceeded", "retry_after": 30}),
            json!({"error": 10, "message": "Invalid key"}),
            json!({"status": "failed", "message": "no"}),
            json!({"code": 401, "message": "Unauthorized"}),
            json!({"result": "error", "error-type": "invalid-key"}),
            json!({"success": false, "error": "Insufficient funds", "account_id": "a1"}),
            json!({"errcode": 40013, "errmsg": "invalid appid", "log_id": "x"}),
            json!([{"data": null, "errors": [{"message": "denied"}]}]),
            json!([{"error": {"message": "denied"}}]),
            json!("<?xml version='1.0'?>\n<s:Envelope a='b'><s:Fault>no</s:Fault></s:Envelope>"),
            json!("<s:Envelope><s:Body><s:Fault>no</s:Fault></s:Body></s:Envelope>"),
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
            json!("<log><s:Envelope><s:Fault>no</s:Fault></s:Envelope></log>"),
            json!({"errors": 3, "warnings": 1}),
            json!({"error": 0.02}),
            json!({"number": 12, "status": "fail", "url": "x"}),
            json!({"status": "failed"}),
        ] {
            assert_eq!(EmbeddedError::in_body(&body), None, "{body}");
        }
    }
}
