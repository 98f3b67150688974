//! Writes down what has already happened, and so cannot be refused. What happens close together
//! shares a transaction, since a commit costs more than the rows in it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::Notify;
use toolmill_store::{Durability, Result, Transaction, blocking};

use crate::Workbench;

/// How long an entry that nobody waits for may wait for company.
const LONGEST_DELAY: Duration = Duration::from_millis(10);

/// How long a server holds a finished run's reply while its database restarts.
const LONGEST_OUTAGE: Duration = Duration::from_secs(30);

/// What the store failed to take of one run and those within it, in words for the user.
#[derive(Default)]
pub(crate) struct Losses(Mutex<Vec<String>>);

impl Losses {
    pub fn all(&self) -> Vec<String> {
        locked(&self.0).clone()
    }
}

type Write = Box<dyn Fn(&Transaction<'_>) -> Result<()> + Send>;

struct Entry {
    at: Timestamp,
    write: Write,
    if_lost: &'static str,
    losses: Arc<Losses>,
}

/// An entry's place in the order in which they are written.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(u64);

#[derive(Default)]
struct Waiting {
    entries: Vec<Entry>,
    last_ticket: u64,
    has_timer: bool,
}

#[derive(Default)]
pub(crate) struct Backlog {
    waiting: Mutex<Waiting>,
    /// Held by whoever writes a batch.
    turn: Mutex<()>,
    /// The last ticket that was written or lost.
    settled: AtomicU64,
    turn_ended: Notify,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Workbench {
    /// `write` may be run again after a commit that was not confirmed; its transaction says so.
    pub(crate) fn keep(
        &self,
        if_lost: &'static str,
        losses: &Arc<Losses>,
        write: impl Fn(&Transaction<'_>) -> Result<()> + Send + 'static,
    ) -> Ticket {
        let mut waiting = locked(&self.backlog.waiting);
        waiting.entries.push(Entry {
            at: Timestamp::now(),
            write: Box::new(write),
            if_lost,
            losses: losses.clone(),
        });
        waiting.last_ticket += 1;
        Ticket(waiting.last_ticket)
    }

    /// Has all that was kept so far written shortly, if nothing writes it sooner.
    pub(crate) fn settle_soon(&self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return self.settle_all_now();
        };
        if std::mem::replace(&mut locked(&self.backlog.waiting).has_timer, true) {
            return;
        }
        let timer = Timer(self.clone());
        runtime.spawn(async move {
            tokio::time::sleep(LONGEST_DELAY).await;
            let bench = timer.0.clone();
            drop(timer);
            bench.settle_all().await;
        });
    }

    fn last_ticket(&self) -> Ticket {
        Ticket(locked(&self.backlog.waiting).last_ticket)
    }

    fn is_settled(&self, ticket: Ticket) -> bool {
        self.backlog.settled.load(Ordering::Acquire) >= ticket.0
    }

    /// Ends when the entry, and all before it, are committed or lost.
    pub(crate) async fn settle(&self, ticket: Ticket) {
        // The runs that are ready get to add theirs first.
        tokio::task::yield_now().await;
        loop {
            let turn_ended = self.backlog.turn_ended.notified();
            if self.is_settled(ticket) {
                return;
            }
            match self.backlog.turn.try_lock() {
                Ok(turn) => return self.take_turn(turn, ticket),
                Err(TryLockError::Poisoned(turn)) => {
                    return self.take_turn(turn.into_inner(), ticket);
                }
                Err(TryLockError::WouldBlock) => {}
            }
            turn_ended.await;
        }
    }

    pub(crate) async fn settle_all(&self) {
        self.settle(self.last_ticket()).await;
    }

    /// As [`Self::settle`], for where nothing can be awaited.
    pub(crate) fn settle_now(&self, ticket: Ticket) {
        if !self.is_settled(ticket) {
            blocking(|| self.take_turn(locked(&self.backlog.turn), ticket));
        }
    }

    pub(crate) fn settle_all_now(&self) {
        self.settle_now(self.last_ticket());
    }

    fn take_turn(&self, turn: MutexGuard<'_, ()>, ticket: Ticket) {
        // The turn before may have done it, and in an outage another would hold this reply longer.
        if !self.is_settled(ticket) {
            self.write_batch();
        }
        drop(turn);
        self.backlog.turn_ended.notify_waiters();
    }

    fn write_batch(&self) {
        let (batch, last_ticket) = {
            let mut waiting = locked(&self.backlog.waiting);
            (std::mem::take(&mut waiting.entries), waiting.last_ticket)
        };
        if !batch.is_empty() {
            blocking(|| self.write_or_lose(&batch, false));
        }
        // A run that is no longer shared need not be copied.
        drop(batch);
        self.backlog.settled.store(last_ticket, Ordering::Release);
    }

    fn write_or_lose(&self, batch: &[Entry], mut is_repeat: bool) {
        let started = Instant::now();
        let error = loop {
            let may_wait = self.served.is_some() && started.elapsed() < LONGEST_OUTAGE;
            let written = self.store.write(Durability::Crash, |store| {
                (batch.iter()).try_for_each(|it| (it.write)(&store.as_of(it.at, is_repeat)))?;
                // From here on, a failure may be that of a commit which took effect.
                is_repeat = true;
                Ok::<_, toolmill_store::Error>(())
            });
            match written {
                Ok(()) => return,
                Err(error) if may_wait && error.is_unavailable() => {}
                Err(error) => break error,
            }
            std::thread::sleep(Duration::from_millis(200));
        };
        // One entry that the store refuses must not take the others along.
        let may_be_one = batch.len() > 1 && !error.is_unavailable();
        for entry in batch {
            if may_be_one {
                self.write_or_lose(std::slice::from_ref(entry), is_repeat);
            } else {
                self.note_lost_write();
                locked(&entry.losses.0).push(format!("{} {error}", entry.if_lost));
            }
        }
    }
}

/// Lets another timer start, also if this one's runtime ends before it fires.
struct Timer(Workbench);

impl Drop for Timer {
    fn drop(&mut self) {
        locked(&self.0.backlog.waiting).has_timer = false;
    }
}
