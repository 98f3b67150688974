//! What a fake's code returned, as the response of a step.

use serde_json::{Map, Value, json};
use toolmill_text::{excerpt, plain_text};

/// The response of a route. The error says what is wrong with what it `returned`.
pub(super) fn of_route(returned: Value) -> Result<Value, String> {
    let mut fields = match returned {
        Value::Null => return Ok(json!({"status": 204, "headers": {}, "body": null})),
        Value::Object(fields) => fields,
        other => {
            let start = excerpt(&other.to_string(), 100);
            return Err(format!("it returned {start}. Return {{body: ...}}."));
        }
    };
    let [status, headers, body] =
        ["status", "headers", "body"].map(|key| fields.shift_remove(key).unwrap_or_default());
    if let Some(key) = fields.keys().next() {
        return Err(format!(
            "it returned the key `{key}`, and a response has only status, headers and body. Return {{body: ...}}."
        ));
    }
    let status = match status.as_u64() {
        Some(status @ 100..600) => status,
        None if status.is_null() => 200,
        _ => {
            return Err(format!(
                "it returned the status {status}, which is no number from 100 to 599. Data goes under `body`."
            ));
        }
    };
    if !headers.is_null() && !headers.is_object() {
        return Err("its `headers` are no object.".to_owned());
    }
    let headers = headers.as_object().into_iter().flatten();
    let headers = headers.map(|(name, value)| (name.to_lowercase(), plain_text(value).into()));
    Ok(json!({"status": status, "headers": Map::from_iter(headers), "body": body}))
}

/// The response of an MCP server's tool. One that reports an error has the status that a live call has.
pub(super) fn of_tool(mut returned: Value) -> Value {
    if returned["isError"] != true {
        return json!({"status": 200, "body": returned});
    }
    let said = returned.get_mut("message").map(Value::take);
    json!({"status": 500, "body": said.unwrap_or(returned)})
}
