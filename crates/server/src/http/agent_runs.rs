//! Runs of agents over HTTP: waited for, streamed or detached.

use axum::Extension;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use toolmill_api::app_runs::GetAnswer;
use toolmill_api::runs::{AgentRunReply, FileUpload, RunAgentTest};
use toolmill_api::{Error, Operation, Reply, Result, Rule, non_blank};
use toolmill_runtime::RequestContext;
use toolmill_store::stored_id;
use toolmill_text::hex;
use toolmill_trace::{Attachment, Status};
use toolmill_workbench::Handler;
use toolmill_workbench::app_runs::{
    Admission, Chat, Follower, PendingRun, RunOrder, Update, admit,
};

use super::auth::Principal;
use super::body::{check_text_size, hold_query, read_upload};
use super::events::log_end_of_stream;
use super::held::BodyPermit;
use super::limits::RunPermit;
use super::response::{HttpError, json_response, reply_response, sse_response};
use super::rest::arguments;
use crate::logging::log_notice;

const DEBUG_ID: HeaderName = HeaderName::from_static("x-debug-id");

/// An order for `operation`, with what the request's headers say of earlier tries.
pub(super) fn order(
    principal: &Principal,
    head: &Parts,
    operation: RunAgentTest,
    chat: Option<Chat>,
) -> RunOrder {
    let header = |name| {
        let text = String::from_utf8_lossy(head.headers.get(name)?.as_bytes());
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    };
    RunOrder {
        fingerprint: fingerprint(principal, &operation, chat.as_ref()),
        operation,
        chat,
        idempotency_key: header("idempotency-key"),
        is_retry: header("x-stainless-retry-count").is_some_and(|count| count != "0"),
    }
}

/// A hash of who asks for what, however the request spells it.
fn fingerprint(principal: &Principal, asked: &RunAgentTest, chat: Option<&Chat>) -> String {
    let said = |text: &str, files: &[FileUpload]| {
        let hashes = files.iter().map(|file| Attachment::hash_of(&file.base64));
        json!([text, Vec::from_iter(hashes)])
    };
    let chat = chat.map(|chat| {
        let earlier = chat.earlier.iter();
        let earlier = earlier.map(|it| json!([it.role, said(&it.text, &it.files)]));
        json!([chat.instructions, Vec::from_iter(earlier)])
    });
    let user = asked.user_id.as_ref().filter(|id| !id.0.is_empty());
    // A named user's secret may be renewed between two tries. Unnamed users differ only by theirs,
    // and the token, which the store does not have, keeps those from being guessed.
    let has_only_secrets = user.is_none() && !asked.user_secrets.is_empty();
    let secrets = has_only_secrets.then_some((&*principal.secret, &asked.user_secrets));
    let who = (principal.caller.name(), user, secrets);
    let previous = non_blank(&asked.previous_id).map(stored_id);
    let what = (&asked.agent_key, asked.dry_run, previous, chat);
    let all = json!([who, what, said(&asked.input, &asked.files)]);
    hex(&Sha256::digest(all.to_string()))
}

/// Admits `order` within the server's limits. A new run comes with its permit.
pub(super) async fn admit_order(
    principal: &Principal,
    cx: &RequestContext,
    order: RunOrder,
) -> Result<(Admission, RunPermit), HttpError> {
    let user = order.operation.user_id.as_ref().map(|id| id.0.as_str());
    principal.app.rates.count_run(cx, user)?;
    let permit = RunPermit::acquire(&principal.app, cx)?;
    Ok((admit(cx, order).await?, permit))
}

/// The updates of a run that this process carries out. Dropping it says that the client has left.
pub(super) struct LiveRun(UnboundedReceiver<Update>);

impl LiveRun {
    /// Starts `run` apart from the connection.
    pub fn start(
        principal: &Principal,
        cx: RequestContext,
        run: Box<PendingRun>,
        permits: (RunPermit, BodyPermit),
    ) -> Self {
        let (sender, receiver) = unbounded_channel();
        principal.app.tasks.spawn(async move {
            let reply = run.run(cx, &sender, log_notice).await;
            drop(permits);
            let _ = sender.send(Update::End(reply.into()));
        });
        Self(receiver)
    }

    pub async fn next(&mut self) -> Update {
        let fault = "The run failed inside tm. Please report this fault.";
        let broken = || Update::End(Box::new(Err(Error::Failed(fault.to_owned()))));
        self.0.recv().await.unwrap_or_else(broken)
    }

    pub async fn reply(mut self) -> Result<AgentRunReply> {
        loop {
            if let Update::End(reply) = self.next().await {
                return *reply;
            }
        }
    }

    /// The updates from `first` on, up to the end.
    pub fn stream(self, first: Option<Update>) -> impl Stream<Item = Update> + Send {
        stream::unfold(Some((self, first)), async |state| {
            let (mut run, first) = state?;
            let update = match first {
                Some(first) => first,
                None => run.next().await,
            };
            let goes_on = matches!(update, Update::Event(..));
            Some((update, goes_on.then_some((run, None))))
        })
    }
}

/// Names the run in a response, and says whether an earlier request started it.
pub(super) fn with_run_headers(
    mut response: Response,
    debug_id: &str,
    is_repeat: bool,
) -> Response {
    let headers = response.headers_mut();
    headers.extend(HeaderValue::try_from(debug_id).map(|id| (DEBUG_ID, id)));
    if is_repeat {
        headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
    }
    response
}

/// Answers `POST /agents/{agentKey}/runs`.
pub(super) async fn start(principal: Principal, request: Request) -> Result<Response, HttpError> {
    principal.caller.require(Rule::App)?;
    let cx = principal.counted_context()?;
    let (head, body) = request.into_parts();
    let (body, mut held) = read_upload(body, &principal, &cx).await?;
    hold_query(&head.uri, &mut held)?;
    let args = arguments(RunAgentTest::endpoint(), &head.uri, &body);
    if !args.as_ref().is_ok_and(|args| args.contains_key("files")) {
        check_text_size(&cx, &body, [])?;
    }
    let asked = RunAgentTest::decode(args?)?;
    check_text_size(&cx, &body, asked.files.iter().map(|file| &*file.base64))?;
    let (is_streamed, is_detached) = (asked.stream, asked.wait == Some(false));
    if is_streamed && is_detached {
        let text = "`stream` does not go with `wait: false`. Start the run with `wait: false`, and read its stream from /runs/{debugId}/events.";
        return Err(Error::refused(text).into());
    }
    let order = order(&principal, &head, asked, None);
    drop(body);
    let (run, permit) = match admit_order(&principal, &cx, order).await? {
        (Admission::New(run), permit) => (run, permit),
        (Admission::Repeat(repeat), permit) => {
            drop((permit, held));
            let id = repeat.debug_id().to_owned();
            let response = if is_detached {
                let debug_id = id.clone();
                accepted(&id, GetAnswer { debug_id }.handle(&cx).await?.run_status)
            } else if is_streamed {
                let follower = Follower::new(cx, &id, last_event(&head.headers)?)?;
                followed(principal, follower)
            } else {
                reply_response(as_reply(repeat.reply(&cx).await?)).await
            };
            return Ok(with_run_headers(response, &id, true));
        }
    };
    let id = run.debug_id().to_owned();
    let mut run = LiveRun::start(&principal, cx, run, (permit, held));
    let response = match run.next().await {
        Update::End(reply) => reply_response(as_reply((*reply)?)).await,
        _ if is_detached => accepted(&id, Status::Running),
        // Unlike one that is followed from the store, it goes on while the server drains.
        start if is_streamed => {
            let events = run.stream(Some(start)).map(event);
            sse_response(events.take_until(principal.until_revoked()))
        }
        _ => reply_response(as_reply(run.reply().await?)).await,
    };
    Ok(with_run_headers(response, &id, false))
}

/// Answers `GET /runs/{debugId}/events`.
pub(super) async fn pick_up(
    Extension(principal): Extension<Principal>,
    id: Result<Path<String>, PathRejection>,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    principal.caller.require(Rule::App)?;
    let cx = principal.counted_context()?;
    let id = id.map_or(String::new(), |Path(id)| id);
    let follower = Follower::new(cx, &id, last_event(&headers)?)?;
    Ok(followed(principal, follower))
}

fn last_event(headers: &HeaderMap) -> Result<u32> {
    let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) else {
        return Ok(0);
    };
    let number = id.to_str().ok().and_then(|id| id.parse().ok());
    number.ok_or_else(|| {
        Error::refused("Last-Event-ID is not the id of an event of this stream. Send the last that you got, or none.")
    })
}

fn followed(principal: Principal, follower: Follower) -> Response {
    // An error ends the stream, and the client picks it up when it can.
    let updates = stream::unfold(Some(follower), async |follower| {
        let mut follower = follower?;
        let update = follower.next().await.inspect_err(log_end_of_stream).ok()?;
        let goes_on = matches!(update, Update::Event(..));
        Some((update, goes_on.then_some(follower)))
    });
    principal.event_stream(updates.map(event))
}

fn as_reply(reply: AgentRunReply) -> Reply {
    Reply::for_writing(reply.outcome, reply, RunAgentTest::payloads)
}

fn accepted(debug_id: &str, status: Status) -> Response {
    let reply = Reply::success(json!({"debugId": debug_id, "runStatus": status}));
    (StatusCode::ACCEPTED, json_response(reply)).into_response()
}

fn event(update: Update) -> Event {
    match update {
        Update::Event(number, event) => Event::default()
            .event(event.name())
            .id(number.to_string())
            .data(json!(event).to_string()),
        Update::End(reply) => {
            let reply = reply.map_or_else(
                |error| HttpError::from(error).into_reply(),
                |reply| HttpError::of_reply(as_reply(reply)).unwrap_or_else(HttpError::into_reply),
            );
            let mut reply = reply.stamped();
            reply.body["type"] = "done".into();
            Event::default()
                .event("done")
                .data(json!(reply).to_string())
        }
    }
}
