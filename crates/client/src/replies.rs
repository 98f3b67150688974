//! A server's response as the reply or the error that it was there.

use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use toolmill_transport::StreamingResponse;
use toolmill_workbench::{Error, Outcome, Reply, Result};
use toolmill_workspace::{LoadError, Problem};

use crate::{Remote, unreachable};

impl Remote {
    pub async fn reply(&self, incoming: StreamingResponse) -> Result<Reply> {
        let response = incoming.read_to_end().await.map_err(unreachable)?;
        let Some(mut body) = parse(&response.body) else {
            return Err(Error::Failed(format!(
                "{} answered {} with something that is not a reply of tm: {}. Check TM_SERVER, and any proxy before the server.",
                self.origin(),
                response.status,
                self.quote(&String::from_utf8_lossy(&response.body))
            )));
        };
        if let Some(fields) = body.as_object_mut() {
            fields.shift_remove("timestamp");
        }
        let status = response.status;
        let outcome = match status {
            _ if status.is_success() => Outcome::Success,
            StatusCode::UNPROCESSABLE_ENTITY | StatusCode::TOO_MANY_REQUESTS => Outcome::Failed,
            _ if status.is_server_error() => Outcome::Failed,
            _ => Outcome::Unstarted,
        };
        let has_run = body.get("debugId").is_some() || body.get("cases").is_some();
        match outcome == Outcome::Success || has_run {
            true => Ok(Reply { outcome, body }),
            false => Err(error(status, outcome, &body)),
        }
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
        body["status"] == "success" || body["error"].is_string() && body["status"] == "error"
    })
}

fn error(status: StatusCode, outcome: Outcome, body: &Value) -> Error {
    let text = body["error"].as_str().unwrap_or_default().to_owned();
    if let Ok(problems) = Vec::<Problem>::deserialize(&body["problems"]) {
        let problems = problems.into_iter().map(Problem::with_start_highlighted);
        return LoadError::Broken(problems.collect()).into();
    }
    match (body["agentKey"].as_str(), outcome) {
        (Some(key), _) => Error::AgentNotFound(key.to_owned()),
        (None, Outcome::Failed) => Error::Failed(text),
        (None, _) if status == StatusCode::NOT_FOUND => Error::NotFound(text),
        (None, _)
            if status == StatusCode::FORBIDDEN
                && let Some(why) = text.strip_prefix("Access denied. ") =>
        {
            Error::Denied(why.to_owned())
        }
        (None, _) => Error::Refused(text),
    }
}
