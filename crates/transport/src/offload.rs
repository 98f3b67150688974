//! Keeps the work on large responses off the threads that serve everything else.
//!
//! Reading, redacting and storing a large body takes seconds without a pause. A few of those would stop a
//! server from reading its sockets, and other requests would time out through no fault of their API.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, ready};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

/// One for each core. None is held across a wait, so waiting for one cannot deadlock.
static TURNS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

tokio::task_local! {
    /// Whether the last response of the current run was large.
    static IS_HEAVY: AtomicBool;
}

/// Runs `work`, which may wait, without stalling the other tasks of a multi-threaded runtime.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    // Outside a task this is no worker thread. It may be in a `LocalSet`, where tokio would panic.
    let is_worker = tokio::task::try_id().is_some()
        && Handle::try_current()
            .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
    if is_worker {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}

/// Does `work`, which computes for long, in its turn.
pub async fn offload<T>(work: impl FnOnce() -> T) -> T {
    let _turn = TURNS.acquire().await;
    blocking(work)
}

/// Awaits `run`. From a large response until its next request, each of its steps is offloaded.
pub async fn offloading<T>(mut run: impl Future<Output = T> + Unpin) -> T {
    if IS_HEAVY.try_with(|_| ()).is_ok() {
        return run.await;
    }
    let mut waiting = pin!(None);
    let gated = poll_fn(|context| -> Poll<T> {
        let mut step = std::pin::Pin::new(&mut run);
        if !IS_HEAVY.with(|it| it.load(Ordering::Relaxed)) {
            return step.poll(context);
        }
        if waiting.is_none() {
            waiting.set(Some(TURNS.acquire()));
        }
        let _turn = match waiting.as_mut().as_pin_mut() {
            Some(turn) => ready!(turn.poll(context)).ok(),
            None => None,
        };
        waiting.set(None);
        blocking(|| step.as_mut().poll(context))
    });
    IS_HEAVY.scope(AtomicBool::new(false), gated).await
}

/// Says whether what the current run does next is heavy.
pub(crate) fn set_heavy(is_heavy: bool) {
    let _ = IS_HEAVY.try_with(|it| it.store(is_heavy, Ordering::Relaxed));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_work_leaves_the_only_thread_to_other_tasks() {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).build().unwrap();
        let run = offloading(Box::pin(async {
            set_heavy(true);
            tokio::task::yield_now().await;
            let (sender, receiver) = std::sync::mpsc::channel();
            tokio::spawn(async move { sender.send(()) });
            receiver.recv_timeout(std::time::Duration::from_secs(60))
        }));
        assert_eq!(runtime.block_on(runtime.spawn(run)).unwrap(), Ok(()));
    }
}
