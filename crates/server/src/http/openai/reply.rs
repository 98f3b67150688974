//! A run's answer, stream and errors in OpenAI's shapes.

use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_LENGTH;
use axum::http::{HeaderValue, StatusCode};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use toolmill_api::app_runs::RunEvent;
use toolmill_api::runs::AgentRunReply;
use toolmill_api::{ErrorCode, Outcome, Result};
use toolmill_trace::Usage;
use toolmill_workbench::app_runs::Update;

use crate::http::response::{ErrorSummary, HttpError};
use toolmill_workbench::app_runs::WAITING_TEXT;

pub(super) fn is_answer(reply: &Result<AgentRunReply>) -> bool {
    reply.as_ref().is_ok_and(|reply| reply.error.is_none())
}

/// The reply of a run that has answered, or else its failure.
fn answered(reply: Result<AgentRunReply>) -> Result<AgentRunReply, HttpError> {
    let mut reply = reply?;
    match (reply.error.take(), reply.outcome) {
        (None, _) => Ok(reply),
        (Some(error), Outcome::Unstarted) => Err(HttpError::new(ErrorCode::InvalidRequest, error)),
        // LangChain sends a request again after a 422, whatever the headers say. No client does after a 400.
        (Some(error), _) if reply.has_written => {
            Err(HttpError::new(ErrorCode::Failed, error).with_status(StatusCode::BAD_REQUEST))
        }
        (Some(error), _) => Err(HttpError::new(ErrorCode::Failed, error)),
    }
}

/// `object` with the fields by which an application learns that the run waits.
fn with_waiting(mut object: Value, reply: &AgentRunReply) -> Value {
    object["status"] = "waiting".into();
    object["debugId"] = json!(reply.debug_id);
    object["approvals"] = json!(reply.approvals);
    object
}

fn error_body(status: StatusCode, error: &ErrorSummary) -> Value {
    let kind = match status.as_u16() {
        401 => "authentication_error",
        403 => "permission_error",
        429 => "rate_limit_error",
        500.. => "server_error",
        _ if error.code == ErrorCode::Failed => "server_error",
        _ => "invalid_request_error",
    };
    let code = match error.code {
        ErrorCode::AgentNotFound => json!("model_not_found"),
        ErrorCode::Unauthenticated => json!("invalid_api_key"),
        code => json!(code),
    };
    let message = error.text.replace("Use list_agents", "Use GET /v1/models");
    json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
}

/// Gives an error OpenAI's shape, and tells its clients whether they may send the request again.
pub(in crate::http) fn reshape_error(response: Response) -> Response {
    let (mut head, body) = response.into_parts();
    let Some(error) = head.extensions.remove::<ErrorSummary>() else {
        return Response::from_parts(head, body);
    };
    // These come before a run starts. A retry of a lost reply is recognised by its fingerprint.
    let is_passing = matches!(head.status.as_u16(), 408 | 429 | 503);
    let advice = HeaderValue::from_static(if is_passing { "true" } else { "false" });
    head.headers.insert("x-should-retry", advice);
    head.headers.remove(CONTENT_LENGTH);
    let body = Body::from(error_body(head.status, &error).to_string());
    Response::from_parts(head, body)
}

fn usage(usage: Usage) -> Value {
    json!({
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.thinking_tokens},
    })
}

/// The fields that all parts of one reply share.
pub(super) struct Completion {
    id: String,
    created: i64,
    model: String,
    wants_usage: bool,
}

impl Completion {
    pub fn new(debug_id: &str, agent: &str, wants_usage: bool) -> Self {
        Self {
            id: format!("chatcmpl-{debug_id}"),
            created: Timestamp::now().as_second(),
            model: agent.to_owned(),
            wants_usage,
        }
    }

    fn object(&self, kind: &str, choices: Value) -> Value {
        json!({"id": self.id, "object": kind, "created": self.created, "model": self.model, "choices": choices})
    }

    pub fn whole(self, reply: Result<AgentRunReply>) -> Response {
        let reply = match answered(reply) {
            Ok(reply) => reply,
            Err(error) => return error.into_response(),
        };
        let is_waiting = reply.outcome == Outcome::Waiting;
        let content = if is_waiting {
            Some(WAITING_TEXT)
        } else {
            reply.answer.as_deref()
        };
        let message = json!({"role": "assistant", "content": content, "refusal": null});
        let choice =
            json!({"index": 0, "message": message, "logprobs": null, "finish_reason": "stop"});
        let mut body = self.object("chat.completion", json!([choice]));
        body["usage"] = usage(reply.usage);
        if is_waiting {
            return (StatusCode::ACCEPTED, Json(with_waiting(body, &reply))).into_response();
        }
        Json(body).into_response()
    }

    fn chunk_object(&self, delta: Value, finish_reason: Option<&str>) -> Value {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
        self.object("chat.completion.chunk", json!([choice]))
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> String {
        self.chunk_object(delta, finish_reason).to_string()
    }

    fn ending(&self, reply: Result<AgentRunReply>) -> Vec<String> {
        let mut parts = Vec::new();
        match answered(reply) {
            Ok(reply) => {
                if reply.outcome == Outcome::Waiting {
                    let chunk =
                        self.chunk_object(json!({"content": format!("\n\n{WAITING_TEXT}")}), None);
                    parts.push(with_waiting(chunk, &reply).to_string());
                }
                parts.push(self.chunk(json!({}), Some("stop")));
                if self.wants_usage {
                    let mut last = self.object("chat.completion.chunk", json!([]));
                    last["usage"] = usage(reply.usage);
                    parts.push(last.to_string());
                }
            }
            Err(error) => parts.push(error_body(error.status(), &error.summary()).to_string()),
        }
        parts.push("[DONE]".to_owned());
        parts
    }

    /// The text among `updates`. A client would take the agent's tool calls for its own to make.
    pub fn chunks(
        self,
        updates: impl Stream<Item = Update> + Send,
    ) -> impl Stream<Item = Event> + Send {
        let opening = self.chunk(json!({"role": "assistant", "content": ""}), None);
        let rest = updates.flat_map(move |update| {
            stream::iter(match update {
                Update::Event(_, RunEvent::Text { text }) => {
                    vec![self.chunk(json!({"content": text}), None)]
                }
                Update::Event(..) => Vec::new(),
                Update::End(reply) => self.ending(*reply),
            })
        });
        let all = stream::iter([opening]).chain(rest);
        all.map(|data| Event::default().data(data))
    }
}
