//! What becomes of a run whose client leaves.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;
use toolmill_runtime::RequestContext;
use toolmill_trace::Tracer;

/// The tracer of a request's first run, once that has started.
pub(super) type FirstRun = Arc<OnceLock<Arc<Tracer>>>;

pub(super) fn has_written(run: &FirstRun) -> bool {
    run.get().is_some_and(|tracer| tracer.has_written())
}

/// Watches whether a request's run writes.
pub struct WriteWatch {
    run: FirstRun,
    stop: CancellationToken,
}

impl WriteWatch {
    /// Gives the context in which to start the run, and the watch on it.
    pub fn of(cx: RequestContext) -> (RequestContext, Self) {
        let (run, stop) = (FirstRun::default(), cx.cancel.child_token());
        let started = run.clone();
        let cx = cx.cancelled_by(stop.clone());
        let cx = cx.watched_by(move |_, tracer| drop(started.set(tracer.clone())));
        (cx, Self { run, stop })
    }

    /// Awaits `work`, and cancels its run when `left` ends, unless it has written by then. A job that
    /// is half done is worse than one that nobody waits for.
    pub async fn finishing_writes<T>(self, left: impl Future, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        // The run is not polled between the look and the cancellation, so no write can start there.
        tokio::select! {
            biased;
            done = &mut work => return done,
            _ = left => if !has_written(&self.run) { self.stop.cancel() },
        }
        work.await
    }
}
