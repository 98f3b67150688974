//! OpenAI's Chat Completions API, in which a model is an agent.

mod reply;
mod request;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use toolmill_api::app_runs::RunEvent;
use toolmill_api::{Error, Rule};
use toolmill_runtime::runnable_agent;
use toolmill_workbench::app_runs::{Admission, Update, runnable_agents};

use super::App;
use super::agent_runs::{LiveRun, admit_order, order, with_run_headers};
use super::auth::Principal;
use super::body::{check_text_size, read_upload};
use super::response::{HttpError, sse_response};
use reply::Completion;
use request::Asked;

pub(super) use reply::reshape_error;

/// How long a stream's headers wait for its first text or call. Until then a failure has its own status.
const TIME_TO_BEGIN: Duration = Duration::from_secs(5);

/// Whether an OpenAI client asks for `path`, perhaps with a base URL that lacks its `/v1`.
pub(super) fn is_its_path(path: &str) -> bool {
    path.starts_with("/v1/") || matches!(path, "/chat/completions" | "/models")
}

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/v1/chat/completions", post(complete))
        .route("/v1/models", get(list_models))
        .route("/v1/models/{id}", get(one_model))
}

fn model(key: &str, created: Timestamp) -> Value {
    json!({"id": key, "object": "model", "created": created.as_second(), "owned_by": "toolmill"})
}

async fn list_models(Extension(principal): Extension<Principal>) -> Result<Json<Value>, HttpError> {
    let agents = runnable_agents(&principal.counted_context()?)?;
    let models = Value::from_iter(agents.iter().map(|(key, created)| model(key, *created)));
    Ok(Json(json!({"object": "list", "data": models})))
}

async fn one_model(
    Extension(principal): Extension<Principal>,
    key: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, HttpError> {
    let key = key.map_or(String::new(), |Path(key)| key);
    let agents = runnable_agents(&principal.counted_context()?)?;
    let created = agents
        .get(&key)
        .ok_or_else(|| Error::agent_not_found(&key))?;
    Ok(Json(model(&key, *created)))
}

async fn complete(
    Extension(principal): Extension<Principal>,
    request: Request,
) -> Result<Response, HttpError> {
    principal.caller.require(Rule::App)?;
    let cx = principal.counted_context()?;
    let (head, body) = request.into_parts();
    let (body, held) = read_upload(body, &principal, &cx).await?;
    let asked = Asked::parse(&body)?;
    check_text_size(&cx, &body, asked.files().map(|file| &*file.base64))?;
    let key = asked.operation.agent_key.clone();
    if asked.wants_json && !runnable_agent(&cx, &key)?.is_structured() {
        let text = "`response_format` asks for JSON, and the agent has no `output_schema`. Give it one, or leave `response_format` out.";
        return Err(Error::refused(text).into());
    }
    let is_streamed = asked.operation.stream;
    let order = order(&principal, &head, asked.operation, Some(asked.chat));
    drop(body);
    let completion = |id: &str| Completion::new(id, &key, asked.wants_usage);
    let (run, permit) = match admit_order(&principal, &cx, order).await? {
        (Admission::New(run), permit) => (run, permit),
        (Admission::Repeat(repeat), permit) => {
            drop((permit, held));
            let id = repeat.debug_id().to_owned();
            let response = match repeat.reply(&cx).await {
                Ok(reply) if is_streamed && reply.error.is_none() => {
                    let text = reply.answer.clone().unwrap_or_default();
                    let text = Update::Event(1, RunEvent::Text { text });
                    let updates = stream::iter([text, Update::End(Box::new(Ok(reply)))]);
                    sse_response(completion(&id).chunks(updates))
                }
                reply => completion(&id).whole(reply),
            };
            return Ok(with_run_headers(response, &id, true));
        }
    };
    let id = run.debug_id().to_owned();
    let mut run = LiveRun::start(&principal, cx, run, (permit, held));
    let response = if is_streamed {
        match tokio::time::timeout(TIME_TO_BEGIN, first_output(&mut run))
            .await
            .ok()
        {
            Some(Update::End(reply)) if !reply::is_answer(&reply) => completion(&id).whole(*reply),
            first => {
                let chunks = completion(&id).chunks(run.stream(first));
                sse_response(chunks.take_until(principal.until_revoked()))
            }
        }
    } else {
        completion(&id).whole(run.reply().await)
    };
    Ok(with_run_headers(response, &id, false))
}

async fn first_output(run: &mut LiveRun) -> Update {
    loop {
        match run.next().await {
            Update::Event(_, RunEvent::Start { .. } | RunEvent::Notice { .. }) => {}
            output => return output,
        }
    }
}
