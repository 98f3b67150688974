//! The limit on a job's computing time, and the thread that ends the process when a job ignores it.
//!
//! Time here is the processor time of the whole worker. It stands still while a job waits, whether
//! for the parent or for a core on a busy machine.

use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::protocol::EXIT_OUT_OF_TIME;

/// How long a job past its deadline has to stop by itself.
const GRACE: Duration = Duration::from_millis(100);

/// The processor time at which a job must stop.
#[derive(Clone, Copy)]
pub(super) struct Deadline(Duration);

impl Deadline {
    pub const NEVER: Self = Self(Duration::MAX);

    pub fn after(time: Duration) -> Self {
        Self(processor_time().saturating_add(time))
    }

    pub fn has_passed(self) -> bool {
        self.time_left().is_zero()
    }

    fn time_left(self) -> Duration {
        self.0.saturating_sub(processor_time())
    }

    pub fn later_by(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time))
    }
}

pub(super) fn processor_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default()
}

enum Event {
    Deadline(Deadline),
    Finished,
}

/// The thread that ends the process. It is in the worker because only a process can read its own
/// processor time on every system.
pub(super) struct Watchdog(Receiver<Event>);

/// What the other threads tell the watchdog through. Nobody listens only once the process is ending.
#[derive(Clone)]
pub(super) struct WatchdogHandle(Sender<Event>);

impl Watchdog {
    pub fn new() -> (Self, WatchdogHandle) {
        let (sender, events) = mpsc::channel();
        (Self(events), WatchdogHandle(sender))
    }

    /// Returns when the worker has finished, and exits if a job overruns.
    pub fn watch(self) -> ExitCode {
        let mut deadline = Deadline::NEVER;
        loop {
            // A job has one thread, so its time cannot run out sooner than this.
            let wait = deadline.time_left().saturating_add(GRACE);
            match self.0.recv_timeout(wait) {
                Ok(Event::Deadline(next)) => deadline = next,
                Ok(Event::Finished) | Err(RecvTimeoutError::Disconnected) => {
                    return ExitCode::SUCCESS;
                }
                Err(RecvTimeoutError::Timeout) if deadline.later_by(GRACE).has_passed() => {
                    // The parent reads this code, and a caller cannot take a number out of an
                    // `ExitCode`.
                    std::process::exit(EXIT_OUT_OF_TIME.into())
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }
}

impl WatchdogHandle {
    pub fn enforce(&self, deadline: Deadline) {
        let _ = self.0.send(Event::Deadline(deadline));
    }

    pub fn end_process(&self) {
        let _ = self.0.send(Event::Finished);
    }
}
