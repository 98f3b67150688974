//! How operations reach the store from async code.

use std::sync::atomic::Ordering;

use toolmill_store::{Durability, Transaction, blocking};

use crate::{Result, Workbench};

impl Workbench {
    /// `work` must use its transaction and start no other.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.store.read(work)
    }

    pub(crate) fn write<T, E: From<toolmill_store::Error>>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        blocking(|| self.store.write(durability, work))
    }

    /// Fails while the store cannot be read, or still cannot be written after losing a write.
    pub fn check_store(&self) -> Result<()> {
        self.check_writes()?;
        self.read(|store| Ok(store.releases(1).map(drop)?))
    }

    pub(crate) fn note_lost_write(&self) {
        self.is_store_failing.store(true, Ordering::Relaxed);
    }

    pub(crate) fn check_writes(&self) -> Result<()> {
        // A full disk takes an empty transaction, and often a small one.
        const PROBE_BYTES: usize = 256 << 10;
        if self.is_store_failing.load(Ordering::Relaxed) {
            let (id, filler) = (ulid::Ulid::generate().to_string(), "x".repeat(PROBE_BYTES));
            self.write(Durability::Crash, |store| {
                store.show_work(&id, &filler, store.now)
            })?;
            self.write(Durability::Crash, |store| store.end_work(&id))?;
            self.is_store_failing.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Whether the store is PostgreSQL.
    pub fn is_store_shared(&self) -> bool {
        self.store.is_shared()
    }
}
