//! `tm store`.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::Subcommand;
use serde_json::{Value, json};
use toolmill_workbench::{Error, Reply, Result};
use toolmill_workspace::{WriteError, write_private};

use super::store_session;
use crate::cli::Desk;
use crate::cli::output::{Shown, tell};
use crate::cli::style::safe;

#[derive(Subcommand)]
pub enum Store {
    /// Write all that the store holds, as it is at one instant
    Export {
        /// `-` is stdout
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
    },
    /// Fill an empty store from an export
    Import {
        /// `-` is stdin
        file: PathBuf,
    },
    /// Delete old runs; the ledger and the record of changes stay
    Prune {
        /// Such as 30d. Default: `limits.run_retention`
        #[arg(long, value_name = "AGE")]
        older_than: Option<String>,
    },
}

pub async fn run(desk: &Desk, command: Store) -> Result<Shown> {
    let (done, text) = match command {
        Store::Export { file, .. } if file == Path::new("-") => return export_to_stdout(desk),
        Store::Export { file, force } => {
            let done = export(desk, &file, force)?;
            let text = format!("Wrote {} to {}.", rows(&done), file.display());
            (done, text)
        }
        Store::Import { file } => {
            let done = import(desk, &file)?;
            let text = format!("Imported {}.", rows(&done));
            (done, text)
        }
        Store::Prune { older_than } => {
            let done = desk
                .call("prune_runs", json!({"olderThan": older_than}))
                .await?
                .body;
            let text = format!("Deleted {} runs and lines of the log.", done["deleted"]);
            (done, text)
        }
    };
    Ok(Shown::text(Reply::success(done), safe(&text) + "\n"))
}

fn rows(done: &Value) -> String {
    let tables = done["rows"].as_object().into_iter().flatten();
    let total: u64 = tables.filter_map(|(_, count)| count.as_u64()).sum();
    format!("{total} rows")
}

fn unwritable(place: &Path, error: WriteError) -> Error {
    Error::Failed(format!("{} {error}", place.display()))
}

fn export_to_stdout(desk: &Desk) -> Result<Shown> {
    if desk.json {
        return Err(Error::Refused(
            "--json prints one object on stdout, so the export needs a file. Name one.".to_owned(),
        ));
    }
    let mut out = BufWriter::new(std::io::stdout().lock());
    let done = store_session(desk)?.export_store(&mut out)?;
    out.flush()
        .map_err(|error| unwritable(Path::new("stdout"), error.into()))?;
    tell(&format!("Wrote {}.", rows(&done)));
    Ok(Shown::already())
}

/// The file appears whole or not at all, so a failure never costs an earlier backup.
fn export(desk: &Desk, path: &Path, force: bool) -> Result<Value> {
    if path.exists() && !force {
        return Err(Error::Refused(format!(
            "{} exists. Pass --force to replace it, or name another file.",
            path.display()
        )));
    }
    let session = store_session(desk)?;
    write_private(path, |out| session.export_store(out)).map_err(|error| unwritable(path, error))?
}

fn import(desk: &Desk, path: &Path) -> Result<Value> {
    let session = store_session(desk)?;
    if path == Path::new("-") {
        return session.import_store(&mut std::io::stdin().lock());
    }
    let file = File::open(path).map_err(|error| {
        Error::Refused(format!(
            "{} cannot be read: {error}. Check the path.",
            path.display()
        ))
    })?;
    session.import_store(&mut BufReader::new(file))
}
