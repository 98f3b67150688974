//! How async code reaches the store.

mod journal;
mod sealing;
mod write_queue;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use toolmill_api::Result;
use toolmill_store::{Durability, Store, Transaction};

use write_queue::WriteQueue;

pub(crate) use journal::TAKEN_OVER;
pub(crate) use journal::{EarlierRun, JournalWriter, Resumed, new_lease};
pub(crate) use sealing::{seal, unseal};
pub(crate) use write_queue::{Needs, Ticket, WriteErrors};

/// The runs that are pruned or indexed at once: few enough that other writers never wait long.
const BATCH: u32 = 500;

/// The store, with the queue of writes that share a transaction. Cheap to clone.
#[derive(Clone)]
pub struct Storage {
    store: Arc<Store>,
    pub queue: Arc<WriteQueue>,
}

impl std::ops::Deref for Storage {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Storage {
    pub(crate) fn new(store: Store) -> Self {
        let store = Arc::new(store);
        Self {
            queue: Arc::new(WriteQueue::new(store.clone())),
            store,
        }
    }

    /// Reads the store at one instant. `work` must use its transaction and start no other.
    pub fn read<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.store.read(work)
    }

    /// Reads a few rows by key, without waiting behind slow reads. `work` must be quick.
    pub fn lookup<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.store.lookup(work)
    }

    /// Makes a change that is on disk when this returns, and that no other change runs beside.
    pub fn change<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.write(Durability::PowerLoss, |store| {
            store.purge_expired()?;
            work(store)
        })
    }

    /// Makes a write whose failure is no reason to stop, and logs `if_lost` if it fails.
    pub fn write_or_log(
        &self,
        if_lost: &str,
        work: impl FnOnce(&Transaction<'_>) -> toolmill_store::Result<()>,
    ) {
        if let Err(error) = self.write(Durability::Crash, work) {
            tracing::warn!("{if_lost} {error}");
        }
    }

    /// Adds something that happened to a server to the log of events.
    pub fn log_notice(&self, message: &str) {
        self.write_or_log("A notice was not stored.", |store| {
            store.add_event("notice", "tm", &json!({"message": message}))
        });
    }

    /// Deletes one batch of the runs that are past `age`, and gives their number.
    pub fn prune_some(&self, age: SignedDuration) -> Result<usize> {
        let before = Timestamp::now()
            .checked_sub(age)
            .unwrap_or(Timestamp::UNIX_EPOCH);
        self.write(Durability::Crash, |store| Ok(store.prune(before, BATCH)?))
    }

    /// Makes every run findable. Those of an earlier format are not at first.
    pub fn index_runs(&self, cancel: &CancellationToken) -> Result<()> {
        let mut is_behind = !self
            .lookup(|store| Ok(store.unindexed_runs(1)?))?
            .is_empty();
        while is_behind && !cancel.is_cancelled() {
            let indexed = self.write(Durability::Crash, |store| store.index_runs(BATCH))?;
            is_behind = indexed == BATCH as usize;
        }
        Ok(())
    }

    /// Adds the runs that have ended to the search index, as far as they fill whole segments of it.
    pub fn update_search_index(&self, cancel: &CancellationToken) -> Result<()> {
        while !cancel.is_cancelled()
            && let Some(segment) = self.read(|store| Ok(store.next_search_segment()?))?
        {
            self.write(Durability::Crash, |store| {
                store.add_search_segment(&segment)
            })?;
        }
        Ok(())
    }

    pub(crate) fn wait_out_outages(&self) {
        self.queue.waits_out_outages.store(true, Ordering::Relaxed);
    }

    /// Fails while the store cannot be read, or still cannot be written after losing a write.
    pub fn check(&self) -> Result<()> {
        self.check_writes()?;
        self.lookup(|store| Ok(store.releases(1).map(drop)?))
    }

    pub(crate) fn note_lost_write(&self) {
        self.queue.is_failing.store(true, Ordering::Relaxed);
    }

    /// Fails if the store has lost a write and still takes none.
    pub(crate) fn check_writes(&self) -> Result<()> {
        // A full disk takes an empty transaction, and often a small one.
        const PROBE_BYTES: usize = 256 << 10;
        if self.queue.is_failing.load(Ordering::Relaxed) {
            let filler = "x".repeat(PROBE_BYTES);
            self.write(Durability::Crash, |store| store.probe(Some(&filler)))?;
            self.write(Durability::Crash, |store| store.probe(None))?;
            self.queue.is_failing.store(false, Ordering::Relaxed);
        }
        Ok(())
    }
}
