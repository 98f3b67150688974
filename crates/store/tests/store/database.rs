//! Empty stores to test on.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tempfile::TempDir;
use tokio::sync::watch::Receiver;
use toolmill_store::{Durability, Result, Store, Transaction};

pub type Make = fn() -> TestDatabase;

/// Where a store is. Each `open` stands for another process.
pub enum TestDatabase {
    Folder(TempDir),
    /// The name of a database on the server of `TM_TEST_POSTGRES_URL`.
    Database(String),
}

impl TestDatabase {
    pub fn sqlite() -> Self {
        Self::Folder(tempfile::tempdir().unwrap())
    }

    /// With a collation that is not by bytes, and defaults that the store must not rely on.
    pub fn postgres() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!(
            "test_{}_{}",
            std::process::id(),
            COUNT.fetch_add(1, Ordering::Relaxed)
        );
        for statement in [
            format!(
                "CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'"
            ),
            format!("ALTER DATABASE {name} SET default_transaction_isolation = 'serializable'"),
            format!("ALTER DATABASE {name} SET synchronous_commit = off"),
        ] {
            sql(&setting("URL"), &statement);
        }
        Self::Database(name)
    }

    pub fn url(&self) -> String {
        let Self::Database(name) = self else {
            panic!("a folder has no URL")
        };
        format!("{}/{name}", setting("URL").rsplit_once('/').unwrap().0)
    }

    pub fn open(&self) -> Store {
        match self {
            Self::Folder(folder) => Store::of_workspace(folder.path()),
            Self::Database(_) => Store::postgres(&self.url()).unwrap(),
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
            Self::Database(_) => sql(
                &self.url(),
                "SELECT tablename FROM pg_tables
                 WHERE schemaname = 'public' AND tablename != 'store_format' ORDER BY 1",
            ),
        }
    }
}

/// A variable that checks/postgres/run sets.
pub fn setting(name: &str) -> String {
    let name = format!("TM_TEST_POSTGRES_{name}");
    std::env::var(&name).unwrap_or_else(|_| panic!("{name} is not set: run checks/postgres/run"))
}

/// The first value of each row.
pub fn sql(url: &str, statement: &str) -> Vec<String> {
    let messages = runtime().block_on(async {
        let (client, socket) = tokio_postgres::connect(url, tokio_postgres::NoTls)
            .await
            .unwrap();
        tokio::spawn(socket);
        client.simple_query(statement).await.unwrap()
    });
    let first = |message| match message {
        tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    };
    messages.into_iter().filter_map(first).collect()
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
