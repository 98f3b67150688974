//! What a refresh may reuse of its recording, given what it has sent.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde_json::Value;
use toolmill_secrets::is_redacted;
use toolmill_trace::{Step, StepKind};

use crate::Effect;

/// The state of a run that is live, and reuses what its recording has.
#[derive(Default)]
pub(crate) struct Refresh(Mutex<Progress>);

#[derive(Default)]
struct Progress {
    has_written: bool,
    /// The tools whose hooks were given the recording's clock or random numbers. Null is a handler.
    with_old_draws: HashSet<Value>,
}

impl Refresh {
    /// Whether the step `recorded`, whose request matches, can answer `effect`.
    pub fn may_reuse(&self, effect: &Effect<'_>, recorded: &Step) -> bool {
        let asked = &effect.step;
        let is_read = asked.kind.is_request() && !asked.meta.is_write;
        let is_outdated = is_read && self.0.lock().has_written;
        // Without a hook that read them, only the headers that point to a further page were kept.
        let has = |name: &&str| recorded.response["headers"].get(name).is_some();
        let lacks_headers =
            is_read && effect.keeps_headers && !["date", "content-type"].iter().any(has);
        // A live request might carry a mark in the place of a hidden value. A server's list comes with the
        // connection that live calls need.
        let is_unusable = is_redacted(&recorded.response) || asked.kind == StepKind::ToolList;
        !is_outdated && !lacks_headers && !is_unusable
    }

    /// Notes that the hook that `request` names has read the recording's clock or random numbers.
    pub fn note_draws(&self, request: &Value) {
        self.0.lock().with_old_draws.insert(request["tool"].clone());
    }

    /// Notes that `write` is about to be sent, or says why it must not be.
    pub fn admit_write(&self, write: &Step) -> Result<(), String> {
        let mut progress = self.0.lock();
        if progress.with_old_draws.contains(&write.by["tool"]) {
            return Err(format!(
                "{} was not sent: its hook has the recording's time and random numbers, which may make a key that is spent. Record the case anew, with --record --allow-writes.",
                write.describe()
            ));
        }
        progress.has_written = true;
        Ok(())
    }
}
