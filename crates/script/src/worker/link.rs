//! A job's connection to the parent, and the clock that stops while it waits for the parent.

use std::cell::Cell;
use std::io::{self, Write};
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use super::protocol::{self, ParentMessage, WorkerMessage};

/// What the worker's main thread is told, so that it can end the process.
pub(super) enum SupervisorEvent {
    /// When the running job's time is up; `None` while nothing is computing.
    Deadline(Option<Instant>),
    Finished,
}

pub(crate) struct ParentLink {
    orders: Receiver<(ParentMessage, String)>,
    events: Sender<SupervisorEvent>,
    deadline: Cell<Option<Instant>>,
}

impl ParentLink {
    pub(super) fn new(
        orders: Receiver<(ParentMessage, String)>,
        events: Sender<SupervisorEvent>,
    ) -> Self {
        Self {
            orders,
            events,
            deadline: Cell::new(None),
        }
    }

    pub(super) fn next_message(&self) -> Option<(ParentMessage, String)> {
        self.orders.recv().ok()
    }

    /// Gives the job `time` to compute from now. `None` stops the clock.
    pub(super) fn allow(&self, time: Option<Duration>) {
        let deadline = time.and_then(|time| Instant::now().checked_add(time));
        self.deadline.set(deadline);
        // Nobody listens only once the process is ending.
        let _ = self.events.send(SupervisorEvent::Deadline(deadline));
    }

    pub fn is_out_of_time(&self) -> bool {
        matches!(self.deadline.get(), Some(deadline) if Instant::now() >= deadline)
    }

    /// Sends a message to the parent. The clock stops meanwhile, since a busy parent is not the
    /// script's doing.
    pub fn send(&self, report: &WorkerMessage, payload: &str) {
        let written = protocol::encode(report, payload).and_then(|line| {
            self.off_the_clock(|| {
                let mut out = io::stdout().lock();
                out.write_all(&line).and_then(|()| out.flush())
            })
        });
        if written.is_err() {
            let _ = self.events.send(SupervisorEvent::Finished);
        }
    }

    /// Waits for the answer to a host call: its id, and a JSON list that holds its value or else an
    /// error's message. `None` means that the parent is gone.
    pub fn wait_for_reply(&self) -> Option<(u32, Result<String, String>)> {
        match self.off_the_clock(|| self.next_message())? {
            (ParentMessage::Resolve { id }, json) => Some((id, Ok(json))),
            (ParentMessage::Reject { id, message }, _) => Some((id, Err(message))),
            _ => None,
        }
    }

    fn off_the_clock<T>(&self, wait: impl FnOnce() -> T) -> T {
        let Some(deadline) = self.deadline.get() else {
            return wait();
        };
        let left = deadline.saturating_duration_since(Instant::now());
        self.allow(None);
        let result = wait();
        self.allow(Some(left));
        result
    }
}

impl Drop for ParentLink {
    /// Were the job thread to panic, the parent must see an exit rather than silence.
    fn drop(&mut self) {
        let _ = self.events.send(SupervisorEvent::Finished);
    }
}
