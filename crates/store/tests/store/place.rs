//! Empty stores to test on.

use std::time::Duration;

use tempfile::TempDir;
use tokio::sync::watch::Receiver;
use toolmill_store::{Durability, Result, Store, Transaction};

pub type Make = fn() -> Place;

/// Where a store is. Each `open` stands for another process.
pub enum Place {
    Folder(TempDir),
}

impl Place {
    pub fn sqlite() -> Self {
        Self::Folder(tempfile::tempdir().unwrap())
    }

    pub fn open(&self) -> Store {
        match self {
            Self::Folder(folder) => Store::of_workspace(folder.path()),
        }
    }

    /// As the database itself lists them.
    pub fn tables(&self) -> Vec<String> {
        match self {
            Self::Folder(folder) => {
                let file = rusqlite::Connection::open(folder.path().join(".tm/store.db")).unwrap();
                let sql = "SELECT name FROM sqlite_schema
                           WHERE type = 'table' AND name != 'sqlite_sequence' ORDER BY 1";
                let mut statement = file.prepare(sql).unwrap();
                let names = statement.query_map((), |row| row.get(0)).unwrap();
                names.map(Result::unwrap).collect()
            }
        }
    }
}

pub fn change<T>(store: &Store, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> T {
    store.write(Durability::PowerLoss, work).unwrap()
}

pub fn append<T>(store: &Store, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> T {
    store.write(Durability::Crash, work).unwrap()
}

pub fn read<T>(store: &Store, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> T {
    store.read(work).unwrap()
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
}

pub fn wait_for(changes: &mut Receiver<()>) {
    let changed = async { tokio::time::timeout(Duration::from_secs(60), changes.changed()).await };
    runtime()
        .block_on(changed)
        .expect("no change was announced")
        .unwrap();
}
