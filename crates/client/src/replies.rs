//! Decodes a server's response into the reply or the error that it was there.

use serde::Deserialize;
use serde_json::Value;
use toolmill_api::{Error, ErrorCode, Outcome, Reply, Result};
use toolmill_transport::StreamingResponse;

use crate::{Remote, no_answer};

impl Remote {
    pub(crate) async fn reply(&self, response: StreamingResponse) -> Result<Reply> {
        let response = response.read_to_end().await.map_err(no_answer)?;
        let Some(body) = parse(&response.body) else {
            return Err(Error::Failed(format!(
                "{} answered {} with something that is not a reply of tm: {}. Check TM_SERVER, and any proxy before the server.",
                self.origin(),
                response.status,
                self.quote(&String::from_utf8_lossy(&response.body))
            )));
        };
        decoded(body, response.status.as_u16())
    }
}

/// The reply in the last event of a run's stream.
pub fn reply_of_event(data: &str) -> Result<Reply> {
    let unreadable =
        "The end of the run's stream cannot be read. Use the version of tm that the server has.";
    let mut body = parse(data.as_bytes()).ok_or_else(|| Error::Failed(unreadable.to_owned()))?;
    body.as_object_mut()
        .map(|fields| fields.shift_remove("type"));
    let status = if body["status"] == "error" { 422 } else { 200 };
    decoded(body, status)
}

fn decoded(mut body: Value, status: u16) -> Result<Reply> {
    let code = ErrorCode::deserialize(&body["code"]).ok();
    if let Some(fields) = body.as_object_mut() {
        // Only REST has these, and a command prints the same wherever it ran.
        fields.retain(|name, _| name != "timestamp" && name != "code");
    }
    let mut outcome = match body["status"].as_str() {
        Some("waiting") => Outcome::Waiting,
        _ => Outcome::Success,
    };
    if !(200..300).contains(&status) {
        let error = Error::from_reply(code.unwrap_or_else(|| code_of_status(status)), &body);
        let has_run = body.get("debugId").is_some() || body.get("cases").is_some();
        if !has_run {
            return Err(error);
        }
        outcome = error.outcome();
    }
    Ok(Reply::of_body(outcome, body))
}

/// The likely code where the server gave none, or one that this version does not know.
fn code_of_status(status: u16) -> ErrorCode {
    match status {
        403 => ErrorCode::AccessDenied,
        404 => ErrorCode::NotFound,
        422 | 429 | 500.. => ErrorCode::Failed,
        _ => ErrorCode::InvalidRequest,
    }
}

fn parse(bytes: &[u8]) -> Option<Value> {
    // A trace wraps a few levels around values that may be as deep as the parser's limit.
    let body = serde_json::from_slice(bytes).ok().or_else(|| {
        let depths = bytes.iter().scan(0_i64, |depth, byte| {
            *depth += i64::from(b"[{".contains(byte)) - i64::from(b"]}".contains(byte));
            Some(*depth)
        });
        let mut reader = serde_json::Deserializer::from_slice(bytes);
        reader.disable_recursion_limit();
        (depths.max()? < 200).then(|| Value::deserialize(&mut reader).ok())?
    });
    body.filter(|body: &Value| {
        matches!(body["status"].as_str(), Some("success" | "waiting"))
            || body["error"].is_string() && body["status"] == "error"
    })
}
