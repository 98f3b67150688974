//! Admits a request for a run, and sees the run through whatever its client does.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, interval_at};
use toolmill_api::app_runs::RunEvent;
use toolmill_api::runs::{AgentRunReply, InspectAgentDebug, RunAgentTest};
use toolmill_api::{Error, Result};
use toolmill_runtime::{RequestContext, ResolvedAgent, RunSpec, run_for_app, runnable_agent};
use toolmill_store::{Durability, RunRequest};
use toolmill_trace::Event;

use super::feed::Feed;
use super::repeat::{Repeat, earlier_request, require_same};
use super::transcript::{Chat, Transcript, continue_chat};
use super::writes::{FirstRun, has_written};
use super::{Update, reply_of};
use crate::runs::spec_of;

/// How often a run stores its stream, and looks whether it was cancelled.
const TICK: Duration = Duration::from_millis(200);
const LONGEST_KEY: usize = 255;
const NOT_STORED: &str = "The request of a run was not stored.";

/// A request for a run of an agent.
pub struct RunOrder {
    pub operation: RunAgentTest,
    /// Present if the client holds the conversation itself.
    pub chat: Option<Chat>,
    /// A hash that only the same request of the same token has.
    pub fingerprint: String,
    pub idempotency_key: Option<String>,
    /// Whether the client says that it has sent this before.
    pub is_retry: bool,
}

pub enum Admission {
    New(Box<PendingRun>),
    Repeat(Box<Repeat>),
}

/// A run that has its id, and has not started.
pub struct PendingRun {
    agent: ResolvedAgent,
    input: String,
    spec: RunSpec,
    request: RunRequest,
    transcript: Option<Transcript>,
    is_streamed: bool,
    with_trace: bool,
    /// Whether its client may come back for it, so that it goes on when the client leaves.
    is_detached: bool,
}

/// Checks `order`, and finds out whether it is new.
pub async fn admit(cx: &RequestContext, mut order: RunOrder) -> Result<Admission> {
    let agent = runnable_agent(cx, &order.operation.agent_key)?;
    if order.operation.trace {
        cx.caller.allow::<InspectAgentDebug>()?;
    }
    if order
        .idempotency_key
        .as_ref()
        .is_some_and(|key| key.len() > LONGEST_KEY)
    {
        return Err(Error::Refused(format!(
            "The Idempotency-Key is longer than {LONGEST_KEY} bytes. Use a shorter one, such as a UUID."
        )));
    }
    let transcripts = order.chat.as_ref();
    let transcripts = transcripts.map_or(Vec::new(), |it| Transcript::of(cx, it, &order.operation));
    let transcript = transcripts.last().cloned();
    let repeat = |earlier| {
        let transcript = transcript.clone();
        Ok(Admission::Repeat(Box::new(Repeat {
            earlier,
            transcript,
        })))
    };
    if let Some(earlier) = earlier_request(cx, &order).await? {
        return repeat(earlier);
    }
    let asked = &mut order.operation;
    let mut spec = spec_of(cx, asked)?;
    spec.is_durable = asked.wait == Some(false) && agent.program().is_none();
    let can_be_picked_up = order.chat.is_none() && (asked.stream || asked.wait == Some(false));
    if let Some(chat) = order.chat {
        continue_chat(cx, chat, &transcripts, &mut spec)?;
    }
    let request = RunRequest {
        run_id: ulid::Ulid::generate().to_string(),
        created_at: Timestamp::now(),
        author: cx.caller.name(),
        agent: agent.key.clone(),
        fingerprint: order.fingerprint,
        idempotency_key: order.idempotency_key,
        ..RunRequest::default()
    };
    if let Some(first) = claim(cx, &request)? {
        require_same(&first, &request.fingerprint)?;
        return repeat(first);
    }
    (spec.id, spec.is_announced) = (Some(request.run_id.clone()), can_be_picked_up);
    Ok(Admission::New(Box::new(PendingRun {
        agent,
        spec,
        transcript,
        is_detached: can_be_picked_up || request.idempotency_key.is_some(),
        request,
        is_streamed: order.operation.stream,
        with_trace: order.operation.trace,
        input: order.operation.input,
    })))
}

/// Stores `request`, and gives the one that has taken its key in the meantime.
fn claim(cx: &RequestContext, request: &RunRequest) -> Result<Option<RunRequest>> {
    let storage = &cx.runtime.storage;
    let Some(key) = &request.idempotency_key else {
        // The run's first write is queued after this, so the model need not wait for it.
        let request = request.clone();
        let add = move |store: &toolmill_store::Transaction<'_>| store.add_run_request(&request);
        storage.queue.add(NOT_STORED, add);
        return Ok(None);
    };
    let first = storage.write(Durability::Crash, |store| {
        store.add_run_request(request)?;
        store.run_request_by_key(&request.author, key)
    })?;
    Ok(first.filter(|first| first.run_id != request.run_id))
}

fn store_request(cx: &RequestContext, request: &RunRequest) {
    let (queue, request) = (&cx.runtime.storage.queue, request.clone());
    queue.add(NOT_STORED, move |store| store.update_run_request(&request));
}

fn store_stream(cx: &RequestContext, run_id: &str, feed: &Mutex<Feed>) {
    let Some((last, events)) = feed.lock().take_unsaved() else {
        return;
    };
    let (queue, id) = (&cx.runtime.storage.queue, run_id.to_owned());
    queue.add("A part of a stream was not stored.", move |store| {
        store.add_to_stream(&id, last, &events)
    });
}

impl PendingRun {
    pub fn debug_id(&self) -> &str {
        &self.request.run_id
    }

    /// Runs the agent. `reader` gets its start, then its events if it asked for them, and is closed
    /// if the client leaves. `log` is shown the run's events too.
    pub async fn run(
        self,
        cx: RequestContext,
        reader: &UnboundedSender<Update>,
        log: fn(&Event),
    ) -> Result<AgentRunReply> {
        let (mut request, id) = (self.request.clone(), self.request.run_id.as_str());
        let is_kept = self.spec.is_announced;
        let mut feed = Feed::default();
        (feed.reader, feed.is_detailed) = (Some(reader.clone()), !cx.caller.is_app());
        feed.unsaved = is_kept.then(Vec::new);
        let (feed, first_run) = (Arc::new(Mutex::new(feed)), FirstRun::default());
        let (noted, started, watched) = (feed.clone(), feed.clone(), first_run.clone());
        let (stop, is_streamed) = (cx.cancel.child_token(), self.is_streamed);
        let cx = cx.cancelled_by(stop.clone()).watched_by(move |id, tracer| {
            // An agent may run the tests, whose cases are root runs too.
            if watched.set(tracer.clone()).is_ok() {
                let debug_id = id.to_owned();
                started.lock().add(RunEvent::Start { debug_id });
            }
        });
        let cx = &cx.observed_by(Arc::new(move |event| {
            log(event);
            if is_streamed || is_kept {
                noted.lock().note(event);
            }
        }));

        let mut work = Box::pin(run_for_app(cx, &self.agent, &self.input, self.spec));
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        // The run is not polled between a look at its writes and its cancellation, so none can start there.
        let ran = loop {
            tokio::select! {
                biased;
                ran = &mut work => break ran,
                () = reader.closed(), if !request.is_abandoned => {
                    (request.is_abandoned, request.has_written) = (true, has_written(&first_run));
                    if !request.has_written && !self.is_detached {
                        stop.cancel();
                    }
                    store_request(cx, &request);
                }
                _ = ticks.tick() => {
                    store_stream(cx, id, &feed);
                    let stored = cx.lookup(|store| Ok(store.run_request(id)?));
                    if stored.is_ok_and(|it| it.is_some_and(|it| it.is_cancelled)) {
                        stop.cancel();
                    }
                }
            }
        };

        let run = ran.as_ref().ok().map(|ran| &ran.finished.run);
        let answer = run.and_then(|run| run.answer.as_deref());
        let is_waiting = run.is_some_and(|run| run.run_status == toolmill_trace::Status::Waiting);
        let said = answer.map(|answer| match &mut *feed.lock() {
            feed if is_streamed || is_kept => {
                feed.finish(answer);
                feed.said.clone()
            }
            _ => answer.to_owned(),
        });
        let said =
            said.or_else(|| is_waiting.then(|| feed.lock().said.clone() + super::WAITING_TEXT));
        if first_run
            .get()
            .is_some_and(|it| feed.lock().holds_secret(it.redactor()))
        {
            let (queue, id) = (&cx.runtime.storage.queue, id.to_owned());
            queue.add("A stream was not deleted.", move |store| {
                store.delete_stream(&id)
            });
        } else {
            store_stream(cx, id, &feed);
        }
        request.has_ended = true;
        request.has_written = run.is_some_and(|run| run.has_written());
        request.is_abandoned = reader.is_closed();
        request.transcript = self.transcript.and_then(|so_far| match said {
            Some(said) if !request.is_abandoned => Some(so_far.answered(&said)),
            _ => so_far.unanswered().filter(|_| request.has_written),
        });
        // A failure that changed nothing may be tried again under its key.
        let goes_on = run.is_some_and(|run| run.run_status.is_unfinished());
        request
            .idempotency_key
            .take_if(|_| answer.is_none() && !request.has_written && !goes_on);
        store_request(cx, &request);
        cx.runtime.storage.queue.flush_all().await;
        feed.lock().reader = None;

        let ran = ran?;
        let mut reply = reply_of(cx, &ran);
        reply.trace = self.with_trace.then_some(ran.finished.run);
        Ok(reply)
    }
}
