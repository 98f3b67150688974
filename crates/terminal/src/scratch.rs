//! A private temporary folder, which other processes can tell from one whose owner was killed.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const PREFIX: &str = "tm-scratch-";

/// A private temporary folder, which is removed when this is dropped.
pub struct ScratchDir {
    path: PathBuf,
    /// A lock that shows the owner to be alive. It also keeps the system's cleaner of temporary files
    /// away.
    _lock: File,
}

impl ScratchDir {
    /// Where the folder for `id` will be.
    pub fn path_for(id: &str) -> PathBuf {
        let path = std::env::temp_dir().join(format!("{PREFIX}{id}"));
        std::path::absolute(&path).unwrap_or(path)
    }

    /// Creates the folder for `id`. Fails if it exists, since then it is someone else's.
    pub fn create(id: &str) -> io::Result<Self> {
        let path = Self::path_for(id);
        DirBuilder::new().mode(0o700).create(&path)?;
        let lock = File::open(&path)?;
        lock.lock()?;
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Leaves the folder for a later [`Self::sweep`].
    pub fn keep(self) {
        std::mem::forget(self);
    }

    /// Whether the owner of the folder for `id` lives. `None` if this process sees no such folder.
    pub fn has_owner(id: &str) -> Option<bool> {
        is_locked(&Self::path_for(id))
    }

    /// Removes the folder for `id`, if its owner has gone.
    pub fn clear(id: &str) {
        if Self::has_owner(id) == Some(false) {
            remove(&Self::path_for(id));
        }
    }

    /// Removes the folders that killed processes left.
    pub fn sweep() {
        let entries = std::env::temp_dir().read_dir().into_iter().flatten();
        for entry in entries.flatten() {
            let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX);
            // A new folder may not be locked yet, or be that of a command that was only printed.
            let is_old = || {
                let folder = entry.metadata().ok().filter(fs::Metadata::is_dir)?;
                Some(folder.modified().ok()?.elapsed().ok()? > Duration::from_secs(24 * 3600))
            };
            if is_ours && is_old() == Some(true) && is_locked(&entry.path()) == Some(false) {
                remove(&entry.path());
            }
        }
    }
}

fn remove(folder: &Path) {
    if let Err(error) = fs::remove_dir_all(folder)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(%error, ?folder, "A temporary folder was not removed.");
    }
}

fn is_locked(folder: &Path) -> Option<bool> {
    match File::open(folder).ok()?.try_lock_shared() {
        Ok(()) => Some(false),
        Err(TryLockError::WouldBlock) => Some(true),
        Err(TryLockError::Error(_)) => None,
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        remove(&self.path);
    }
}
