//! Stores a run when it ends, also if that is because its future was dropped.

use std::sync::Arc;

use toolmill_trace::{Event, Run, Status};

use super::{CANCELLED, Frame};
use crate::backlog::Ticket;

pub(super) struct OpenRun {
    frame: Frame,
    has_ended: bool,
    /// Of its trace, on the way to the store.
    ticket: Option<Ticket>,
}

impl OpenRun {
    pub fn new(frame: Frame) -> Self {
        Self {
            frame,
            has_ended: false,
            ticket: None,
        }
    }

    /// The run, and whether the store has all of it.
    pub async fn close(mut self, status: Status, text: Option<String>) -> (Run, bool) {
        let run = self.end(status, text);
        if let Some(ticket) = self.ticket {
            self.frame.session.bench.settle(ticket).await;
        }
        let losses = self.frame.losses.clone();
        drop(self);
        (Arc::unwrap_or_clone(run), losses.all().is_empty())
    }

    fn end(&mut self, status: Status, text: Option<String>) -> Arc<Run> {
        self.has_ended = true;
        let run = Arc::new(self.frame.tracer.finish(status, text));
        // A suite stores its replays itself, in batches.
        if !self.frame.seam().is_replay() {
            self.ticket = Some(self.frame.keep_run(run.clone()));
        }
        if let Some(parent) = &self.frame.session.parent {
            parent.tracer.emit(Event::NestedRunFinished((&*run).into()));
            parent.tracer.record_steps(run.steps.iter().cloned());
            if let Some(doubles) = parent.seam().doubles {
                doubles.add_nested_run(Run::clone(&run));
            }
        }
        run
    }
}

impl Drop for OpenRun {
    fn drop(&mut self) {
        if !self.has_ended {
            self.end(Status::Cancelled, Some(CANCELLED.to_owned()));
        }
        let (frame, session) = (&self.frame, &self.frame.session);
        let Some(ticket) = self.ticket else { return };
        session.bench.settle_now(ticket);
        if session.parent.is_some() {
            return;
        }
        let losses = frame.losses.all();
        if losses.is_empty()
            && let Err(error) = session.apply_some_retention()
        {
            frame.notice(format!("Old runs were not pruned. {error}"));
        }
        losses.into_iter().for_each(|loss| frame.notice(loss));
    }
}
