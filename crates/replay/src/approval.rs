//! A person's decision as a step of a run.

use futures_util::future::BoxFuture;
use serde_json::Value;
use toolmill_trace::{ShownRequest, Step, StepKind};

use crate::Seam;

/// Puts a run's risky calls to a person. An error is for whoever made the call, and says why it was not made.
pub trait Approver: Sync {
    /// Whether the tool call `call` needs an approval that it does not have yet.
    fn is_due(&self, call: usize) -> bool;

    /// Gets the approval that `call` needs. `request` is what it is about to send, and `is_real` is false
    /// if a mock or a fake will answer that.
    fn approve_call(
        &self,
        call: usize,
        request: Option<ShownRequest>,
        is_real: bool,
    ) -> BoxFuture<'_, Result<(), String>>;

    /// Whether a dry run holds `call` back in the place of asking, even if it only reads.
    fn holds_back(&self, call: usize) -> bool;

    /// Why nothing may be written here: a call that this is part of still needs its approval.
    fn objection_to_writes(&self) -> Option<String>;

    /// Asks whether `write`, whose outcome is unknown, is to be sent again.
    fn approve_resend(&self, write: Step) -> BoxFuture<'_, Result<(), String>>;
}

impl Seam<'_> {
    /// The decision on `request`, from the journal or else from `ask`, which gets the open step. That has
    /// the extra fields that it had when the run last waited for it.
    pub async fn decision<Asking: Future<Output = Value>>(
        self,
        request: Value,
        ask: impl FnOnce(Step) -> Asking,
    ) -> Value {
        self.stop_for_secrets().await;
        let mut step = Step::new(StepKind::Approval, request, Value::Null);
        self.tracer.files().hide_in_step(&mut step);
        self.tracer.start_step(&mut step);
        step.meta.parent = self.parent_step;
        if let Some(journal) = self.resumption {
            match journal.take(&step, self.tracer.redactor()) {
                Some(open) if open.is_open() => self.reopen(journal, &mut step, open),
                Some(recorded) => {
                    journal.wait_for_turn(Some(recorded.meta.id)).await;
                    return self.replay_step(journal, step, recorded).response;
                }
                None => {}
            }
            journal.hold_back(&step).await;
        }
        let decision = ask(step.clone()).await;
        step.meta.extra.clear();
        step.response = decision.clone();
        self.tracer.record_step(step);
        decision
    }
}
