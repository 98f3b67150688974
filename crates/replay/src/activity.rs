//! Tells when a run can do nothing more until a person decides.
//!
//! Its branches are in hooks and in a model's parallel calls, where nothing can count them. So the work
//! that they do is counted. A run that is set aside too early loses nothing but time, as long as no call is
//! under way.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// The gap between two pieces of a branch's work is far shorter.
const QUIET: Duration = Duration::from_millis(25);

/// How long work that can be done again is waited for. A hook may need a worker that a waiting hook holds.
const LONGEST_COMPUTATION: Duration = Duration::from_secs(10);

/// What a branch of a run is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// It has asked the outside, and the answer must reach the journal.
    Call,
    /// It does what a continued run can do again.
    Computation,
    Wait,
}

/// The work that is under way in a root run and in the runs within it.
#[derive(Default)]
pub struct Activity {
    counts: Mutex<Counts>,
    began_to_wait: Notify,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    by_work: [usize; 3],
    changes: u64,
}

/// A piece of work, which lasts until this is dropped.
#[must_use]
pub struct Busy<'a>(&'a Activity, Work);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let counts = &mut *self.0.counts.lock();
        counts.by_work[self.1 as usize] -= 1;
        counts.changes += 1;
    }
}

impl Activity {
    pub fn begin(&self, work: Work) -> Busy<'_> {
        let counts = &mut *self.counts.lock();
        counts.by_work[work as usize] += 1;
        counts.changes += 1;
        if work == Work::Wait {
            self.began_to_wait.notify_one();
        }
        Busy(self, work)
    }

    /// Ends when some branches wait, all others have stopped, and `may_end` agrees.
    pub async fn settled(&self, may_end: impl Fn() -> bool) {
        let (mut seen, mut since) = (0, Instant::now());
        loop {
            let Counts { by_work, changes } = *self.counts.lock();
            let [calls, computations, waits] = by_work;
            if waits == 0 {
                self.began_to_wait.notified().await;
                continue;
            }
            if changes != seen {
                (seen, since) = (changes, Instant::now());
            } else if calls == 0
                && (computations == 0 || since.elapsed() > LONGEST_COMPUTATION)
                && may_end()
            {
                return;
            }
            tokio::time::sleep(QUIET).await;
        }
    }
}
