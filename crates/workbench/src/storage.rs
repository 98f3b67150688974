//! How operations reach the store from async code.

use std::time::{Duration, Instant};

use toolmill_store::{Durability, Transaction, blocking};

use crate::{Result, Workbench};

/// How long a server holds a finished run's reply while its database restarts.
const LONGEST_OUTAGE: Duration = Duration::from_secs(30);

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

    /// Writes down what has already happened, and so cannot be refused. `work` is told whether an
    /// earlier try may have been committed.
    pub(crate) fn keep(
        &self,
        work: impl Fn(&Transaction<'_>, bool) -> toolmill_store::Result<()>,
    ) -> toolmill_store::Result<()> {
        let started = Instant::now();
        let mut first_try = None;
        loop {
            let may_wait = self.served.is_some() && started.elapsed() < LONGEST_OUTAGE;
            let attempt = |store: &Transaction<'_>| match first_try {
                Some(instant) => work(&store.repeating(instant), true),
                None => {
                    first_try = Some(store.now);
                    work(store, false)
                }
            };
            match self.write(Durability::Crash, attempt) {
                Err(error) if may_wait && error.is_unavailable() => {}
                outcome => return outcome,
            }
            blocking(|| std::thread::sleep(Duration::from_millis(200)));
        }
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
