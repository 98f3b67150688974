//! Opens the database and brings its format up to date.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use super::checkpoint::OVERLONG_LOG;
use crate::format::{self, MIGRATIONS};
use crate::{Error, Result};

const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The size from which a connection moves the log as it closes. Each process that opens the store reads
/// the log, so it is kept short.
const LONGEST_LOG: u64 = 256 << 10;

pub(super) fn file(path: &Path) -> Result<Connection> {
    make_folder(path).map_err(Error::Folder)?;
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(LONGEST_WAIT)?;
    connection.set_prepared_statement_cache_capacity(64);
    // Otherwise a statement whose LIMIT is a parameter is compiled anew for each use.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    if format_version(&connection)? < MIGRATIONS.len() {
        use_log(&connection)?;
        migrate(&mut connection)?;
    }
    connection.pragma_update(None, "wal_autocheckpoint", OVERLONG_LOG)?;
    // A run that is stored again may have had a secret that was not yet known as one.
    connection.pragma_update(None, "secure_delete", true)?;
    // A checkpoint waits for the disk, which would be most of a short command's time.
    let log = fs::metadata(path.with_extension("db-wal"));
    let is_short = log.map_or(0, |log| log.len()) < LONGEST_LOG;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, is_short)?;
    Ok(connection)
}

/// Opens the file without creating it, since the store may have been removed meanwhile.
pub(super) fn existing(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE;
    Ok(Connection::open_with_flags(path, flags)?)
}

/// The device and the inode.
pub(super) type Identity = (u64, u64);

pub(super) fn identity(path: &Path) -> Option<Identity> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

pub(super) fn empty() -> Result<Connection> {
    let mut connection = Connection::open_in_memory()?;
    migrate(&mut connection)?;
    Ok(connection)
}

/// Fails for a format that this program does not know.
pub(super) fn format_version(connection: &Connection) -> Result<usize> {
    let mut statement = connection.prepare_cached("PRAGMA user_version")?;
    format::known(statement.query_row([], |row| row.get(0))?)
}

fn make_folder(file: &Path) -> std::io::Result<()> {
    let ignore = file.with_file_name(".gitignore");
    // A full disk leaves it empty, and git would then take the store.
    if ignore.metadata().is_ok_and(|file| file.len() > 0) {
        return Ok(());
    }
    let mut builder = fs::DirBuilder::new();
    // Traces hold what APIs and users said.
    builder.mode(0o700);
    builder.recursive(true).create(file.with_file_name(""))?;
    fs::write(ignore, "*\n")
}

/// Switches to a write-ahead log. SQLite does not wait for that lock, whatever the busy timeout.
fn use_log(connection: &Connection) -> Result<()> {
    let started = Instant::now();
    loop {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && started.elapsed() < LONGEST_WAIT =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            outcome => return Ok(outcome?),
        }
    }
}

fn migrate(connection: &mut Connection) -> Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have got there first.
    for migration in &MIGRATIONS[format_version(&transaction)?..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    Ok(transaction.commit()?)
}
