//! One suite for both databases. checks/postgres/run runs the ignored half.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

/// Makes two tests of each function, which takes a way to make empty stores.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(crate::database::TestDatabase::sqlite) })*
        }
        mod postgres {
            $(
                #[test]
                #[ignore = "needs PostgreSQL: run checks/postgres/run"]
                fn $test() { super::$test(crate::database::TestDatabase::postgres) }
            )*
        }
    };
}

mod app_runs;
mod concurrency;
mod console;
mod database;
mod events;
mod journal;
mod postgres;
mod records;
mod relay;
mod restart;
mod samples;
mod search;
mod snapshot;
mod sqlite;
mod team;
mod tls;
mod url;
