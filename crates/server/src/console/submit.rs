//! The requests that change something. Each happens once, and goes on if its page is closed.
//!
//! A reply is a JSON object with the status 200, also if it is an `error`. Any other status means that
//! the request may not have been looked at, so the browser keeps its key.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use serde_json::{Map, Value, json};
use tokio::task::JoinHandle;
use toolmill_api::ErrorCode;
use toolmill_api::app_runs::CancelRun;
use toolmill_workbench::Handler;
use toolmill_workbench::submissions::{self, Submission, earlier_reply};

use super::pages::agents;
use super::prelude::*;
use crate::http::{App, RunPermit};

type Outcome = Result<Value, HttpError>;

fn as_reply(outcome: Outcome) -> Value {
    outcome.unwrap_or_else(|error| json!({"error": error.text().advice()}))
}

fn respond(reply: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], reply.to_string()).into_response()
}

/// Does `work` apart from the connection, and keeps its reply. Stopping it or ending the sign-in cancels its runs.
pub(super) fn detach<Work>(
    mut request: ConsoleRequest,
    submission: Arc<Submission>,
    work: impl FnOnce(ConsoleRequest) -> Work,
) -> JoinHandle<Value>
where
    Work: Future<Output = Outcome> + Send + 'static,
{
    let principal = request.principal.clone();
    let stop = principal.app.options.abort.child_token();
    request.cx = request.cx.cancelled_by(stop.clone());
    let work = Box::pin(work(request));
    principal.app.tasks.clone().spawn(async move {
        let revoked = async {
            principal.until_revoked().await;
            stop.cancel();
            std::future::pending().await
        };
        let reply = tokio::select! {
            outcome = work => as_reply(outcome),
            never = submission.keep_alive(&stop) => match never {},
            reply = revoked => reply,
        };
        submission.answer(&reply.to_string());
        reply
    })
}

/// The reply to the request with the key `key`, or `{}` if the server has had none.
pub(super) async fn earlier_response(
    request: &ConsoleRequest,
    key: &str,
) -> Result<Response, HttpError> {
    let mut reply = match earlier_reply(&request.cx, key).await {
        Ok(None) => return Ok(respond(&json!({}))),
        Ok(Some(reply)) => serde_json::from_str(&reply).unwrap_or_default(),
        Err(error @ Error::Store(_)) => return Err(error.into()),
        Err(error) => as_reply(Err(error.into())),
    };
    reply["isRepeat"] = true.into();
    Ok(respond(&reply))
}

/// Does `work`, unless an earlier request with the same key has.
pub(super) async fn submit_once<Work>(
    request: ConsoleRequest,
    subject: &str,
    work: impl FnOnce(ConsoleRequest) -> Work,
) -> Result<Response, HttpError>
where
    Work: Future<Output = Outcome> + Send + 'static,
{
    let Some(submission) = Submission::claim(&request.cx, &request.key, subject)? else {
        return earlier_response(&request, &request.key).await;
    };
    let reply = detach(request, submission.into(), work).await;
    let broke = |_| {
        HttpError::new(
            ErrorCode::Internal,
            "The request failed inside tm. Please report this fault.",
        )
    };
    Ok(respond(&reply.map_err(broke)?))
}

/// Gives a page that was opened anew the reply that its earlier self waited for.
pub(super) async fn find_reply(request: ConsoleRequest) -> Result<Response, HttpError> {
    earlier_response(&request, &request.id).await
}

pub(super) async fn stop(request: ConsoleRequest) -> Response {
    let mut stopped = submissions::stop(&request.cx, &request.id);
    if matches!(stopped, Err(Error::Refused(_))) {
        // A chat's run that has waited goes on apart from its submission.
        let debug_id = request.id.clone();
        let cancelled = request.perform(CancelRun { debug_id }).await;
        if cancelled.is_ok_and(|run| run.was_running) {
            stopped = Ok(());
        }
    }
    respond(&as_reply(stopped.map(|()| json!({})).map_err(Into::into)))
}

/// The parts of an operation's reply that pages use. The rest need not be stored.
fn page_fields(reply: Value) -> Value {
    let pick = |from: &Value, names: &[&str]| -> Map<String, Value> {
        let field = |name: &&str| Some(((*name).to_owned(), from.get(name)?.clone()));
        names.iter().filter_map(field).collect()
    };
    let list = |name| reply[name].as_array().into_iter().flatten();
    let advice = |text: &Value| text.as_str().unwrap_or_default().advice();
    let dropped = list("droppedOverrides").map(|it| {
        // An option may be a key, and what was dropped is stored nowhere else.
        let value = Some(&it["value"]).filter(|_| it["field"] != "cliOptions");
        json!({"field": it["field"], "value": value, "reason": advice(&it["reason"])})
    });
    let mut fields = Value::from(pick(
        &reply,
        &["sessionId", "debugId", "created", "changed"],
    ));
    fields["agent"] = pick(&reply["agent"], &["key", "name", "version", "model"]).into();
    fields["dropped"] = dropped.collect();
    fields["warnings"] = list("warnings").map(advice).collect();
    fields
}

fn route<O: Handler>(is_on_agent: bool) -> MethodRouter<Arc<App>> {
    post(async move |request: ConsoleRequest, body: Body| {
        let (args, held) = request.arguments::<O>(body).await?;
        let work = async move |request: ConsoleRequest| {
            let acquire = || RunPermit::acquire(&request.principal.app, &request.cx);
            let _permits = (held, O::endpoint().starts_runs().then(acquire).transpose()?);
            if is_on_agent {
                let current = agents::find(&request).await?;
                request.check_definition(&agents::version(current.as_ref()))?;
            }
            let operation = O::decode(args)?;
            Ok(page_fields(json!(request.perform(operation).await?)))
        };
        submit_once(request, O::endpoint().name, work).await
    })
}

/// The route that performs `O` with the body as its arguments.
pub(super) fn action<O: Handler>() -> MethodRouter<Arc<App>> {
    route::<O>(false)
}

/// As [`action`], but only while the agent in the address is as its page showed it.
pub(super) fn agent_action<O: Handler>() -> MethodRouter<Arc<App>> {
    route::<O>(true)
}
