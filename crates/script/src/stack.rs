//! Parsers and interpreters recurse, and a caller's stack may be small or nearly spent.
//!
//! Only the pages of a stack that are touched cost memory.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

/// For `work` that cannot need more than `bytes` of stack. The error says why it panicked.
pub(crate) fn with_stack<T>(bytes: usize, work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(|| stacker::maybe_grow(bytes, bytes, work))).map_err(reason)
}

/// For `work` that may overflow: only on a thread's own stack is that told apart from a crash.
pub(crate) fn on_thread<T: Send>(
    bytes: usize,
    work: impl FnOnce() -> T + Send,
) -> Result<T, String> {
    thread::scope(|scope| {
        let thread = thread::Builder::new()
            .stack_size(bytes)
            .spawn_scoped(scope, work);
        let thread = thread.map_err(|error| format!("could not start a thread: {error}"))?;
        thread.join().map_err(reason)
    })
}

fn reason(panic: Box<dyn Any + Send>) -> String {
    match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => (panic.downcast_ref::<&str>().unwrap_or(&"internal error")).to_string(),
    }
}
