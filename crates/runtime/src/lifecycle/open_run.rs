//! Stores a run when it ends, also if that is because its future was dropped.

use toolmill_api::Outcome;
use toolmill_api::Result;
use toolmill_trace::{Event, Run, Status};

use super::log::enqueue_run;
use crate::context::{RequestContext, RunContext};
use crate::storage::Ticket;

pub(crate) const CANCELLED: &str = "The run was cancelled before it ended.";

/// A run that has started. Dropping it ends the run as cancelled, unless its root is being set aside.
pub(super) struct OpenRun {
    pub run: RunContext,
    /// The place of its trace in the write queue, once it has ended.
    pub ticket: Option<Ticket>,
}

impl OpenRun {
    /// Ends the run. Returns its trace, and whether the store has all of it.
    pub async fn close(
        mut self,
        status: Status,
        outcome: Outcome,
        text: Option<String>,
    ) -> (Run, bool) {
        let trace = self.end(status, outcome, text);
        if let Some(ticket) = self.ticket {
            self.run.storage().queue.flush(ticket).await;
        }
        let errors = self.run.root.write_errors.clone();
        drop(self);
        (trace, errors.all().is_empty())
    }

    /// Leaves the run in the store as interrupted, for another process to take over.
    pub async fn hand_over(self, reason: &str) -> Run {
        self.run.journal.hand_over().await;
        self.run
            .tracer
            .finish(Status::Interrupted, Some(reason.to_owned()))
    }

    fn end(&mut self, status: Status, outcome: Outcome, text: Option<String>) -> Run {
        // Their tokens were spent for this run.
        for earlier in self.run.journal.take_earlier_runs() {
            let finished = Event::NestedRunFinished(earlier.summary);
            self.run.tracer.emit(finished);
        }
        let mut trace = self.run.tracer.finish(status, text);
        trace.unstarted = outcome == Outcome::Unstarted;
        let root = &self.run.root;
        if status == Status::Waiting && self.run.parent.is_none() {
            trace.approvals = root.waits.suspended_on.get().cloned().unwrap_or_default();
            let lacking = root.resumption.iter().filter(|it| it.needs_secrets());
            trace.missing_secrets = lacking.flat_map(|it| it.lost_secrets()).cloned().collect();
        }
        if self.run.is_listed() && !self.run.journal.is_catching_up() {
            self.ticket = Some(enqueue_run(&self.run, &trace));
        }
        if let Some(parent) = &self.run.parent {
            let finished = Event::NestedRunFinished((&trace).into());
            parent.tracer.emit(finished);
            if let Some(doubles) = parent.seam().doubles {
                doubles.add_nested_run(trace.clone());
            }
        }
        trace
    }
}

impl Drop for OpenRun {
    fn drop(&mut self) {
        if !self.run.tracer.has_ended() {
            match self.run.root.waits.suspended_on.get() {
                Some(_) => self.end(Status::Waiting, Outcome::Waiting, None),
                None => self.end(
                    Status::Cancelled,
                    Outcome::Failed,
                    Some(CANCELLED.to_owned()),
                ),
            };
        }
        let run = &self.run;
        let Some(ticket) = self.ticket else { return };
        run.storage().queue.flush_now(ticket);
        if run.parent.is_some() {
            return;
        }
        let errors = run.root.write_errors.all();
        if errors.is_empty()
            && let Err(error) = apply_some_retention(&run.cx)
        {
            run.notice(format!("Old runs were not pruned. {error}"));
        }
        errors.into_iter().for_each(|error| run.notice(error));
    }
}

/// Prunes a few old runs, where no server does it. A laptop's setting is not a team's.
fn apply_some_retention(cx: &RequestContext) -> Result<()> {
    let is_own = cx.revision.is_none() && !cx.runtime.storage.is_shared();
    let age = cx.retention().filter(|_| is_own);
    age.map_or(Ok(()), |age| cx.runtime.storage.prune_some(age).map(drop))
}
