//! `tm store`.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::Subcommand;
use toolmill_api::admin::{PruneRuns, PrunedRuns};
use toolmill_api::{Error, Reply, Result};
use toolmill_workbench::upkeep::{Transfer, export_store, import_store};
use toolmill_workspace::{WriteError, write_private};

use crate::cli::CommandContext;
use crate::cli::input::unreadable;
use crate::cli::output::{Output, tell};
use crate::cli::style::safe;

#[derive(Subcommand)]
pub enum Store {
    /// Write a consistent copy of the whole store to a file
    Export {
        /// The file to write, or `-` for stdout
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
    },
    /// Fill an empty store from an export
    Import {
        /// The export to read, or `-` for stdin
        file: PathBuf,
    },
    /// Delete old runs. Usage figures and the log of changes are kept
    Prune {
        /// Delete the runs older than this, such as 30d. Default: `limits.run_retention`
        #[arg(long, value_name = "AGE")]
        older_than: Option<String>,
    },
}

pub async fn run(cmd: &CommandContext, command: Store) -> Result<Output> {
    match command {
        Store::Export { file, .. } if file == Path::new("-") => export_to_stdout(cmd),
        Store::Export { file, force } => {
            let done = export(cmd, &file, force)?;
            let text = format!("Wrote {} rows to {}.\n", done.total(), file.display());
            Ok(Output::text(Reply::success(done), safe(&text)))
        }
        Store::Import { file } => {
            let done = import(cmd, &file)?;
            let text = format!("Imported {} rows.\n", done.total());
            Ok(Output::text(Reply::success(done), text))
        }
        Store::Prune { older_than } => {
            let render =
                |done: PrunedRuns| format!("Deleted {} runs and lines of the log.\n", done.deleted);
            cmd.show(PruneRuns { older_than }, render).await
        }
    }
}

fn unwritable(place: &Path, error: WriteError) -> Error {
    Error::Failed(format!("{} {error}", place.display()))
}

fn export_to_stdout(cmd: &CommandContext) -> Result<Output> {
    if cmd.json {
        return Err(Error::refused(
            "--json prints one object on stdout, so the export needs a file. Name one.",
        ));
    }
    let mut out = BufWriter::new(std::io::stdout().lock());
    let done = export_store(&cmd.request()?, &mut out)?;
    out.flush()
        .map_err(|error| unwritable(Path::new("stdout"), error.into()))?;
    tell(&format!("Wrote {} rows.", done.total()));
    Ok(Output::streamed())
}

/// Writes the file whole or not at all, so that a failure never costs an earlier backup.
fn export(cmd: &CommandContext, path: &Path, force: bool) -> Result<Transfer> {
    if path.exists() && !force {
        return Err(Error::Refused(format!(
            "{} exists. Pass --force to replace it, or name another file.",
            path.display()
        )));
    }
    let cx = cmd.request()?;
    write_private(path, |out| export_store(&cx, out)).map_err(|error| unwritable(path, error))?
}

fn import(cmd: &CommandContext, path: &Path) -> Result<Transfer> {
    let cx = cmd.request()?;
    if path == Path::new("-") {
        return import_store(&cx, &mut std::io::stdin().lock());
    }
    let file = File::open(path).map_err(|error| unreadable(path, error))?;
    import_store(&cx, &mut BufReader::new(file))
}
