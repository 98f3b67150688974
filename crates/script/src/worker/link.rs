//! A job's connection to the parent, and its deadline.

use std::cell::Cell;
use std::io::{self, Write};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use super::protocol::{self, END_OF_LINE, ParentMessage, WorkerMessage};
use super::watchdog::{Deadline, WatchdogHandle, processor_time};

pub(crate) struct ParentLink {
    orders: Receiver<(ParentMessage, String)>,
    pub(super) watchdog: WatchdogHandle,
    deadline: Cell<Deadline>,
}

impl ParentLink {
    pub(super) fn new(orders: Receiver<(ParentMessage, String)>, watchdog: WatchdogHandle) -> Self {
        Self {
            orders,
            watchdog,
            deadline: Cell::new(Deadline::NEVER),
        }
    }

    pub(super) fn next_message(&self) -> Option<(ParentMessage, String)> {
        self.orders.recv().ok()
    }

    pub(super) fn set_deadline(&self, deadline: Deadline) {
        self.deadline.set(deadline);
        self.watchdog.enforce(deadline);
    }

    /// Runs `read`, which parses `bytes` of JSON for the hook, off the hook's clock. A hook can make its
    /// own code run in there, so the time that is forgiven has a bound.
    pub fn off_the_clock<T>(&self, bytes: usize, read: impl FnOnce() -> T) -> T {
        const MOST_PER_BYTE: Duration = Duration::from_micros(1);
        let most = MOST_PER_BYTE.saturating_mul(bytes.try_into().unwrap_or(u32::MAX));
        let (deadline, began) = (self.deadline.get(), processor_time());
        self.set_deadline(deadline.later_by(most));
        let outcome = read();
        let took = processor_time().saturating_sub(began);
        self.set_deadline(deadline.later_by(took.min(most)));
        outcome
    }

    pub fn is_out_of_time(&self) -> bool {
        self.deadline.get().has_passed()
    }

    pub fn send(&self, report: &WorkerMessage, payload: &str) {
        let written = protocol::encode_header(report).and_then(|header| {
            let mut out = io::stdout().lock();
            for part in [&header, payload.as_bytes(), END_OF_LINE] {
                out.write_all(part)?;
            }
            out.flush()
        });
        if written.is_err() {
            self.watchdog.end_process();
        }
    }

    /// Waits for the answer to a host call: its id, and a JSON list that holds its value or else an
    /// error's message. `None` means that the parent is gone.
    pub fn wait_for_reply(&self) -> Option<(u32, Result<String, String>)> {
        match self.next_message()? {
            (ParentMessage::Resolve { id }, json) => Some((id, Ok(json))),
            (ParentMessage::Reject { id, message }, _) => Some((id, Err(message))),
            _ => None,
        }
    }
}

impl Drop for ParentLink {
    /// Were the job thread to panic, the parent must see an exit rather than silence.
    fn drop(&mut self) {
        self.watchdog.end_process();
    }
}
