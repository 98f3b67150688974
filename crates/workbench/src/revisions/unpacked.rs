//! A revision as a folder, which is how definitions are read.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;
use toolmill_store::Files;
use toolmill_trace::excerpt;
use toolmill_workspace::Workspace;

use crate::{Error, Result};

const PREFIX: &str = "tm-revision-";

/// The folder goes when this does.
pub(crate) struct Unpacked {
    folder: TempDir,
    /// Tells [`sweep`], and the system's cleaner of temporary files, that the folder is in use.
    _lock: Option<File>,
}

impl Unpacked {
    pub fn new(files: &Files) -> Result<Self> {
        for path in files.keys() {
            let mut folders = path.match_indices('/').map(|(at, _)| &path[..at]);
            let clash = (folders.any(|folder| files.contains_key(folder)))
                .then_some("one of its folders is given as a file too");
            if let Some(reason) = Workspace::path_objection(path).or(clash) {
                return Err(Error::Refused(format!(
                    "The file '{}' cannot be published: {reason}. Move or rename it.",
                    excerpt(path, 200)
                )));
            }
        }
        Self::write(files).map_err(|error| {
            Error::Failed(format!(
                "The revision cannot be unpacked in {}: {error}. Check its space, or set TMPDIR.",
                std::env::temp_dir().display()
            ))
        })
    }

    fn write(files: &Files) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix(PREFIX).tempdir()?;
        let lock = lock(folder.path());
        for (path, content) in files {
            let path = folder.path().join(path);
            fs::create_dir_all(path.with_file_name(""))?;
            fs::write(path, content)?;
        }
        Ok(Self {
            folder,
            _lock: lock,
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn lock(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|it| it.try_lock().is_ok())
}

/// Removes the folders that killed processes left.
pub(crate) fn sweep() {
    let entries = std::env::temp_dir().read_dir().into_iter().flatten();
    for entry in entries.flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX);
        // A new folder may not be locked yet.
        let is_old = || {
            let folder = entry.metadata().ok().filter(fs::Metadata::is_dir)?;
            Some(folder.modified().ok()?.elapsed().ok()? > Duration::from_secs(60))
        };
        if is_ours && is_old() == Some(true) && lock(&entry.path()).is_some() {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
