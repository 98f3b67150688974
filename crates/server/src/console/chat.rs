//! One message to an agent, and its answer as it is written.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::{Response, sse};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use toolmill_api::Reply;
use toolmill_api::runs::RunAgentTest;
use toolmill_trace::{Event, Run, Status};

use super::pages::runs::trace;
use super::prelude::*;
use super::timeline::Step;
use crate::http::{json_response, sse_response};

const TIME_TO_BE_STORED: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(100);

/// A run as a message and its answer.
#[derive(Template)]
#[template(path = "exchange.html")]
struct Exchange<'a> {
    run: &'a Run,
    steps: Vec<Step<'a>>,
}

pub(super) fn exchange(run: &Run) -> Markup {
    let mut steps = timeline::steps(run);
    // The answer is shown as such, and a handler's may differ from its model's last words.
    if let Some(last) = steps.iter().rposition(|step| step.speech().is_some())
        && steps[last].speech().map(|turn| &turn.text) == run.answer.as_ref()
    {
        steps.remove(last);
    }
    Markup::of(&Exchange { run, steps })
}

fn done(run: &Run) -> Value {
    let html = exchange(run).to_string();
    json!({"kind": "done", "html": html, "debugId": run.debug_id, "stays": run.stays_in_conversation()})
}

fn progress(event: &Event) -> Option<Value> {
    Some(match event {
        Event::Text(text) => json!({"kind": "text", "text": text}),
        Event::ToolStarted { tool, args, .. } => {
            json!({"kind": "toolStarted", "tool": tool, "text": args.summary()})
        }
        Event::ToolFinished { tool, outcome, .. } => {
            let status = if outcome.is_ok() { "success" } else { "error" };
            json!({"kind": "toolFinished", "tool": tool, "text": status})
        }
        Event::Notice(text) | Event::Progress { task: text, .. } => {
            json!({"kind": "notice", "text": text})
        }
        _ => return None,
    })
}

/// Streams a run's events. The run is cancelled if the reader leaves, or their token stops working.
pub(super) async fn answer(mut request: ConsoleRequest, body: Body) -> Result<Response, HttpError> {
    let principal = request.principal.clone();
    let (args, permits) = request.admit_run::<RunAgentTest>(body, "agentKey").await?;
    let (sender, receiver) = mpsc::unbounded_channel();
    let (observing, announcing) = (sender.clone(), sender.clone());
    let observe = move |event: &Event| drop(progress(event).map(|event| observing.send(event)));
    let announce = move |id: &str| drop(announcing.send(json!({"kind": "started", "debugId": id})));
    let cancel = principal.app.options.abort.child_token();
    let cx = request.cx.observed_by(Arc::new(observe));
    request.cx = cx.cancelled_by(cancel.clone()).watched_by(announce);
    principal.app.tasks.spawn(async move {
        let reply = async { request.perform(RunAgentTest::decode(args)?).await }.await;
        drop(permits);
        let _ = sender.send(match reply.map(|reply| (reply.trace, reply.error)) {
            Ok((Some(run), _)) => done(&run),
            Ok((None, error)) => json!({"kind": "refused", "text": error}),
            Err(error) => json!({"kind": "refused", "text": error.to_string()}),
        });
    });
    let state = (receiver, cancel.drop_guard());
    let events = stream::unfold(state, async |(mut receiver, guard)| {
        let event = sse::Event::default().data(receiver.recv().await?.to_string());
        Some((event, (receiver, guard)))
    });
    // Unlike other streams, it goes on while the server drains.
    Ok(sse_response(events.take_until(principal.until_revoked())))
}

/// The last event of a chat whose reader left its stream. Any replica can tell, once the run has ended.
pub(super) async fn last_event(request: ConsoleRequest) -> Result<Response, HttpError> {
    let started = Instant::now();
    loop {
        let run = trace(&request, &request.id).await;
        let is_under_way = match &run {
            Ok(run) => run.run_status == Status::Running,
            Err(error) => matches!(error, Error::NotFound(_)),
        };
        if !is_under_way || started.elapsed() >= TIME_TO_BE_STORED {
            return Ok(json_response(Reply::success(done(&run?))));
        }
        tokio::time::sleep(POLL).await;
        request.principal.recheck()?;
    }
}
