//! How operations reach the store from async code.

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

    /// Fails while the store cannot be read.
    pub fn check_store(&self) -> Result<()> {
        self.read(|store| Ok(store.releases(1).map(drop)?))
    }

    /// Whether the store is PostgreSQL.
    pub fn is_store_shared(&self) -> bool {
        self.store.is_shared()
    }
}
