//! Parsers and interpreters recurse, and a caller's stack may be small or nearly spent.
//!
//! Only the pages of a stack that are touched cost memory.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use crate::limits::MIB;

/// Runs `work`, which cannot need more than `bytes` of stack. The error says why it panicked.
pub(crate) fn with_stack<T>(bytes: usize, work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(|| stacker::maybe_grow(bytes, bytes, work))).map_err(reason)
}

type Job = Box<dyn FnOnce() + Send>;

/// A thread for work that may overflow: only on a thread's own stack is that told apart from a
/// crash. It is kept between jobs, since the allocator loses some pages with each thread that ends.
#[derive(Default)]
pub(crate) struct LargeStackThread {
    pub stack: usize,
    running: Option<(Sender<Job>, JoinHandle<()>)>,
}

impl LargeStackThread {
    /// Makes sure that later jobs run on a stack of at least `bytes`.
    pub fn reserve(&mut self, bytes: usize) -> Result<(), String> {
        // So that it is replaced only a few times.
        const STEP: usize = 16 * MIB;
        if bytes <= self.stack {
            return Ok(());
        }
        if let Some((jobs, thread)) = std::mem::take(self).running {
            drop(jobs);
            thread.join().map_err(reason)?;
        }
        let stack = bytes.next_multiple_of(STEP);
        let (jobs, queue) = mpsc::channel::<Job>();
        let thread = thread::Builder::new()
            .stack_size(stack)
            .spawn(move || queue.into_iter().for_each(|job| job()))
            .map_err(|error| format!("could not start a thread: {error}"))?;
        (self.stack, self.running) = (stack, Some((jobs, thread)));
        Ok(())
    }

    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, String> {
        let (done, outcome) = mpsc::channel();
        let job = move || drop(done.send(catch_unwind(AssertUnwindSafe(work))));
        const STOPPED: &str = "its thread is not running";
        let (jobs, _) = self.running.as_ref().ok_or(STOPPED)?;
        jobs.send(Box::new(job)).map_err(|_| STOPPED)?;
        outcome.recv().map_err(|_| STOPPED)?.map_err(reason)
    }
}

fn reason(panic: Box<dyn Any + Send>) -> String {
    match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => (panic.downcast_ref::<&str>().unwrap_or(&"internal error")).to_string(),
    }
}
