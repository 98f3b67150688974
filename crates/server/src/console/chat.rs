//! One message to an agent, and its answer as it is written.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use askama::Template;
use axum::body::Body;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use toolmill_trace::Event;
use toolmill_workbench::{Error, Operation, Reply};

use super::fields::Fields;
use super::markup::Markup;
use super::timeline::{Pass, Step, steps};
use super::visit::Visit;
use crate::http::{Refusal, of_reply};

const TIME_TO_BE_STORED: Duration = Duration::from_secs(20);
const LOOK: Duration = Duration::from_millis(100);

/// A run as a message and its answer.
#[derive(Template)]
#[template(path = "exchange.html")]
struct Exchange<'a> {
    run: &'a Value,
    steps: Vec<Step<'a>>,
}

pub(super) fn exchange(run: &Value) -> Markup {
    let mut steps = steps(run);
    // The answer is shown as such, and a handler's may differ from its model's last words.
    let last = steps.iter().rposition(Step::is_speech);
    if let Some(last) = last.filter(|it| steps[*it].data["text"] == run["answer"]) {
        steps.remove(last);
    }
    Markup::of(&Exchange { run, steps })
}

/// [`toolmill_trace::Run::stays_in_conversation`], for a run as JSON.
pub(super) fn stays_in_conversation(run: &Value) -> bool {
    run["runStatus"] == "success" || run.has("toolCalls")
}

fn done(run: &Value) -> Value {
    let html = exchange(run).into_string();
    json!({"kind": "done", "html": html, "debugId": run["debugId"], "stays": stays_in_conversation(run)})
}

fn progress(event: &Event) -> Option<Value> {
    Some(match event {
        Event::Text(text) => json!({"kind": "text", "text": text}),
        Event::ToolStarted { tool, args, .. } => {
            json!({"kind": "toolStarted", "tool": tool, "text": args.gist("")})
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

fn ending(reply: Result<Value, Error>) -> Value {
    match reply {
        Ok(reply) if reply.has("trace") => done(&reply["trace"]),
        Ok(reply) => json!({"kind": "refused", "text": reply["error"]}),
        Err(error) => json!({"kind": "refused", "text": error.to_string()}),
    }
}

/// The run is cancelled if the reader leaves, or their token stops working.
pub(super) async fn answer(mut visit: Visit, body: Body) -> Result<Response, Refusal> {
    visit.visitor.caller.allow(Operation::RunAgentTest)?;
    let mut args = Value::from(visit.arguments(body).await?);
    (args["agentKey"], args["trace"]) = (json!(visit.subject), json!(true));
    let (sender, receiver) = mpsc::unbounded_channel();
    let (admit, admitted) = oneshot::channel();
    let (cancel, observing) = (visit.app.options.abort.child_token(), sender.clone());
    let observer = move |event: &Event| drop(progress(event).map(|it| observing.send(it)));
    visit.session = (visit.session.observed_by(Arc::new(observer))).cancelled_by(cancel.clone());
    let announcing = sender.clone();
    let announce = move |id: &str| drop(announcing.send(json!({"kind": "started", "debugId": id})));
    visit.session = visit.session.watched_by(announce);
    let (app, visitor) = (visit.app.clone(), visit.visitor.clone());
    app.tasks.spawn(async move {
        let place = match visit.app.take_place(&visit.session) {
            Ok(place) => place,
            Err(refusal) => return drop(admit.send(refusal)),
        };
        drop(admit);
        let reply = visit.ask("run_agent_test", args).await;
        drop(place);
        let _ = sender.send(ending(reply));
    });
    let guard = cancel.drop_guard();
    if let Ok(refusal) = admitted.await {
        return Err(refusal);
    }
    let events = stream::unfold((receiver, guard), async |(mut receiver, guard)| {
        let event = sse::Event::default().data(receiver.recv().await?.to_string());
        Some((Ok::<_, Infallible>(event), (receiver, guard)))
    });
    // Unlike other streams, it goes on while the server drains.
    let events = events.take_until(async move { app.until_refused(&visitor).await });
    let stream = Sse::new(events).keep_alive(KeepAlive::default());
    Ok(([("x-accel-buffering", "no")], stream).into_response())
}

/// The last event of a chat whose reader left its stream. Any replica can tell, once the run is stored.
pub(super) async fn aftermath(visit: Visit) -> Result<Response, Refusal> {
    let (started, wanted) = (Instant::now(), json!({"debugId": visit.subject}));
    loop {
        match visit.ask("inspect_agent_debug", wanted.clone()).await {
            Err(Error::NotFound(_)) if started.elapsed() < TIME_TO_BE_STORED => {
                tokio::time::sleep(LOOK).await;
                visit.app.identify(&visit.visitor)?;
            }
            run => return Ok(of_reply(Reply::success(done(&run?)))),
        }
    }
}
