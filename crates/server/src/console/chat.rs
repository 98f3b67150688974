//! One message to an agent, and its answer as it is written.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::{Response, sse};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use toolmill_api::runs::RunAgentTest;
use toolmill_trace::{Event, Run, Status, Tracer};
use toolmill_workbench::submissions::Submission;

use super::pages::agents;
use super::prelude::*;
use super::submit::{detach, earlier_response};
use super::timeline::Step;
use crate::http::sse_response;

const BETWEEN_UPDATES: Duration = Duration::from_millis(40);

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

/// What the reader of a run has not been sent yet.
#[derive(Default)]
struct Progress {
    tracer: Option<Arc<Tracer>>,
    has_new_steps: bool,
    /// What the model has written of its present turn.
    text: String,
    notice: String,
    has_new_text: bool,
    finished: Option<Run>,
}

impl Progress {
    fn note(&mut self, event: &Event) {
        match event {
            Event::Text(text) => self.text += text,
            Event::Notice(text) | Event::Progress { task: text, .. } => {
                text.clone_into(&mut self.notice)
            }
            Event::TurnFinished(_) => (self.text, self.has_new_steps) = (String::new(), true),
            _ => self.has_new_steps = true,
        }
        self.has_new_text = true;
    }
}

/// The news since the last update, if there is any.
fn update(progress: &Mutex<Progress>) -> Option<Value> {
    // The tracer tells of an event while it is locked, so it is not asked under this lock.
    let tracer = {
        let progress = &mut *progress.lock();
        let has_new_steps = take(&mut progress.has_new_steps);
        progress.tracer.clone().filter(|_| has_new_steps)
    };
    let run = tracer.and_then(|tracer| tracer.so_far());
    let (text, notice) = {
        let progress = &mut *progress.lock();
        if !take(&mut progress.has_new_text) && run.is_none() {
            return None;
        }
        (progress.text.clone(), progress.notice.advice())
    };
    Some(json!({
        "html": run.map(|run| exchange(&run).to_string()),
        "text": markdown(&text).to_string(),
        "notice": notice,
    }))
}

/// The reader's side of a run.
struct Reader {
    progress: Arc<Mutex<Progress>>,
    work: JoinHandle<Value>,
    pause: Duration,
}

impl Reader {
    /// The next event, and this reader unless that event is the last.
    async fn next(mut self) -> (Value, Option<Self>) {
        loop {
            if let Ok(reply) = tokio::time::timeout(self.pause, &mut self.work).await {
                let mut reply = reply.unwrap_or_default();
                let finished = self.progress.lock().finished.take();
                reply["html"] = finished.map(|run| exchange(&run).to_string()).into();
                return (reply, None);
            }
            let began = Instant::now();
            let update = update(&self.progress);
            // A long run takes long to draw, and is drawn less often.
            self.pause = BETWEEN_UPDATES.max(began.elapsed() * 10);
            if let Some(update) = update {
                return (update, Some(self));
            }
        }
    }
}

/// Starts a run and streams its progress. The run goes on if the reader leaves.
pub(super) async fn answer(mut request: ConsoleRequest, body: Body) -> Result<Response, HttpError> {
    let (mut args, held) = request.arguments::<RunAgentTest>(body).await?;
    // A message may be edited between tries, so the reply says which try it was that arrived.
    let number = args.swap_remove("try").and_then(|number| number.as_u64());
    let Some(submission) = Submission::claim(&request.cx, &request.key, "")? else {
        return earlier_response(&request, &request.key).await;
    };
    let (submission, principal) = (Arc::new(submission), request.principal.clone());
    let progress = Arc::new(Mutex::new(Progress::default()));
    let (observed, watched, ended) = (progress.clone(), progress.clone(), progress.clone());
    // The run's context outlives the work in places, and must not keep the submission busy.
    let started = Arc::downgrade(&submission);
    let watch = move |id: &str, tracer: &Arc<Tracer>| {
        // An agent may run the tests, whose cases are root runs too.
        if watched.lock().tracer.is_none()
            && let Some(submission) = started.upgrade()
        {
            submission.answer_early(id, &json!({"debugId": id, "try": number}).to_string());
            let progress = &mut *watched.lock();
            (progress.tracer, progress.has_new_steps) = (Some(tracer.clone()), true);
        }
    };
    let observe = Arc::new(move |event: &Event| observed.lock().note(event));
    request.cx = request.cx.observed_by(observe).watched_by(watch);
    let work = detach(request, submission, async move |request| {
        let current = agents::version(agents::find(&request).await?.as_ref());
        let (operation, permit) = request.admit_run::<RunAgentTest>(args, "agentKey", &current)?;
        let reply = request.perform(operation).await;
        drop((held, permit));
        // The tracer holds the observer, which holds this.
        let progress = &mut *ended.lock();
        progress.tracer = None;
        let reply = reply?;
        progress.finished = reply.trace;
        Ok(json!({"debugId": reply.debug_id, "try": number}))
    });
    let pause = BETWEEN_UPDATES;
    let events = stream::unfold(
        Some(Reader {
            progress,
            work,
            pause,
        }),
        async |reader| {
            let (event, reader) = reader?.next().await;
            Some((sse::Event::default().data(event.to_string()), reader))
        },
    );
    // Unlike other streams, it goes on while the server drains.
    Ok(sse_response(events.take_until(principal.until_revoked())))
}
