//! Stores what has already happened, and so cannot be refused. What happens close together
//! shares a transaction, since a commit costs more than the rows in it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use toolmill_store::{Durability, Store, Transaction, blocking};

/// How long an entry that nobody waits for may wait for company.
const LONGEST_DELAY: Duration = Duration::from_millis(10);

/// How long a server holds a finished run's reply while its database restarts.
const LONGEST_OUTAGE: Duration = Duration::from_secs(30);

/// The writes that the store lost of a root run and those within it, in words for the user.
#[derive(Default)]
pub(crate) struct WriteErrors(Mutex<Vec<String>>);

impl WriteErrors {
    pub fn all(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub fn add(&self, error: String) {
        self.0.lock().push(error);
    }
}

/// What a write needs of the transaction that it shares.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs {
    /// That it starts with [`Transaction::lock_files`].
    pub file_lock: bool,
    /// That it survives a power cut.
    pub durability: bool,
    /// That what it overwrites leaves the disk, since that holds a secret.
    pub erasure: bool,
}

type PendingWrite = Box<dyn Fn(&Transaction<'_>) -> toolmill_store::Result<()> + Send>;

struct Entry {
    at: Timestamp,
    write: PendingWrite,
    needs: Needs,
    if_lost: &'static str,
    errors: Arc<WriteErrors>,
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

/// The writes that wait for a shared commit. Whoever needs one first writes them all.
pub struct WriteQueue {
    store: Arc<Store>,
    /// Whether a write waits for a database that is restarting, as a server's does.
    pub(super) waits_out_outages: AtomicBool,
    /// Whether the store has lost a write, and has not been seen to take one since.
    pub(super) is_failing: AtomicBool,
    waiting: Mutex<Waiting>,
    /// Held by whoever writes a batch.
    turn: Mutex<()>,
    /// The last ticket that was written or lost.
    flushed: AtomicU64,
    turn_ended: Notify,
}

impl WriteQueue {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            waits_out_outages: AtomicBool::default(),
            is_failing: AtomicBool::default(),
            waiting: Mutex::default(),
            turn: Mutex::default(),
            flushed: AtomicU64::default(),
            turn_ended: Notify::new(),
        }
    }

    /// Adds a write to the queue. `if_lost` starts the message for the user if the store fails.
    ///
    /// `write` may be run again after a commit that was not confirmed; its transaction says so.
    pub(crate) fn enqueue(
        &self,
        if_lost: &'static str,
        errors: &Arc<WriteErrors>,
        needs: Needs,
        write: impl Fn(&Transaction<'_>) -> toolmill_store::Result<()> + Send + 'static,
    ) -> Ticket {
        let mut waiting = self.waiting.lock();
        waiting.entries.push(Entry {
            at: Timestamp::now(),
            write: Box::new(write),
            needs,
            if_lost,
            errors: errors.clone(),
        });
        waiting.last_ticket += 1;
        Ticket(waiting.last_ticket)
    }

    /// Queues a write whose loss is only logged, and has it written shortly. It may be run twice.
    pub fn add(
        self: &Arc<Self>,
        if_lost: &'static str,
        write: impl Fn(&Transaction<'_>) -> toolmill_store::Result<()> + Send + 'static,
    ) {
        let logged = move |store: &Transaction<'_>| {
            write(store).inspect_err(|error| tracing::warn!("{if_lost} {error}"))
        };
        self.enqueue(if_lost, &Arc::default(), Needs::default(), logged);
        self.flush_soon();
    }

    /// Has all that was queued so far written shortly, if nothing writes it sooner.
    pub(crate) fn flush_soon(self: &Arc<Self>) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return self.flush_all_now();
        };
        if std::mem::replace(&mut self.waiting.lock().has_timer, true) {
            return;
        }
        let timer = Timer(self.clone());
        runtime.spawn(async move {
            tokio::time::sleep(LONGEST_DELAY).await;
            let queue = timer.0.clone();
            drop(timer);
            queue.flush_all().await;
        });
    }

    fn last_ticket(&self) -> Ticket {
        Ticket(self.waiting.lock().last_ticket)
    }

    fn is_flushed(&self, ticket: Ticket) -> bool {
        self.flushed.load(Ordering::Acquire) >= ticket.0
    }

    /// Ends when the entry, and all before it, are committed or lost.
    pub(crate) async fn flush(&self, ticket: Ticket) {
        // The runs that are ready get to add theirs first.
        tokio::task::yield_now().await;
        loop {
            let turn_ended = self.turn_ended.notified();
            if self.is_flushed(ticket) {
                return;
            }
            if let Some(turn) = self.turn.try_lock() {
                return self.take_turn(turn, ticket);
            }
            turn_ended.await;
        }
    }

    pub async fn flush_all(&self) {
        self.flush(self.last_ticket()).await;
    }

    /// Blocks until the entry is written, for where nothing can be awaited.
    pub(crate) fn flush_now(&self, ticket: Ticket) {
        if !self.is_flushed(ticket) {
            blocking(|| self.take_turn(self.turn.lock(), ticket));
        }
    }

    pub fn flush_all_now(&self) {
        self.flush_now(self.last_ticket());
    }

    fn take_turn(&self, turn: MutexGuard<'_, ()>, ticket: Ticket) {
        // The turn before may have done it, and in an outage another would hold this reply longer.
        if !self.is_flushed(ticket) {
            self.write_batch();
        }
        drop(turn);
        self.turn_ended.notify_waiters();
    }

    fn write_batch(&self) {
        let (batch, last_ticket) = {
            let mut waiting = self.waiting.lock();
            (std::mem::take(&mut waiting.entries), waiting.last_ticket)
        };
        if !batch.is_empty() {
            blocking(|| self.write_or_lose(&batch, false));
        }
        // A run that is no longer shared need not be copied.
        drop(batch);
        self.flushed.store(last_ticket, Ordering::Release);
    }

    fn write_or_lose(&self, batch: &[Entry], mut is_repeat: bool) {
        let started = Instant::now();
        let any = |need: fn(Needs) -> bool| batch.iter().any(|entry| need(entry.needs));
        let durability = if any(|needs| needs.durability) {
            Durability::PowerLoss
        } else {
            Durability::Crash
        };
        let error = loop {
            let may_wait = self.waits_out_outages.load(Ordering::Relaxed)
                && started.elapsed() < LONGEST_OUTAGE;
            let written = self.store.write(durability, |store| {
                if any(|needs| needs.file_lock) {
                    store.lock_files()?;
                }
                for entry in batch {
                    (entry.write)(&store.as_of(entry.at, is_repeat))?;
                }
                // From here on, a failure may be that of a commit which took effect.
                is_repeat = true;
                Ok::<_, toolmill_store::Error>(())
            });
            match written {
                Ok(()) if any(|needs| needs.erasure) => return self.erase_overwritten(),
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
                self.is_failing.store(true, Ordering::Relaxed);
                entry.errors.add(format!("{} {error}", entry.if_lost));
            }
        }
    }

    fn erase_overwritten(&self) {
        if let Err(error) = self.store.erase_overwritten() {
            tracing::warn!("An earlier state of a run stays in the store's log for now. {error}");
        }
    }
}

/// A guard that lets another timer start, also if this one's runtime ends before it fires.
struct Timer(Arc<WriteQueue>);

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.waiting.lock().has_timer = false;
    }
}
