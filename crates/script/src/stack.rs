//! Parsers and interpreters recurse, and a caller's stack may be small or nearly spent.

use std::thread;

/// Runs `work` on a thread with a stack of `bytes`; only the pages that it touches cost memory.
/// The error says why the thread could not start, or why it panicked.
pub(crate) fn with_stack<T: Send>(
    bytes: usize,
    work: impl FnOnce() -> T + Send,
) -> Result<T, String> {
    thread::scope(|scope| {
        let thread = thread::Builder::new()
            .stack_size(bytes)
            .spawn_scoped(scope, work)
            .map_err(|error| format!("could not start a thread: {error}"))?;
        thread
            .join()
            .map_err(|panic| match panic.downcast::<String>() {
                Ok(message) => *message,
                Err(panic) => panic
                    .downcast_ref::<&str>()
                    .unwrap_or(&"internal error")
                    .to_string(),
            })
    })
}
