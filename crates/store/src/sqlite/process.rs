//! Tells at once that a process has died, where a lease would take seconds to lapse.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// A file beside the store that is locked until its process ends, however that happens.
pub struct ProcessLock {
    pub(crate) id: String,
    path: PathBuf,
    file: File,
}

fn path_of(store: &Path, id: &str) -> PathBuf {
    store.with_file_name(format!("process-{id}.lock"))
}

impl ProcessLock {
    pub(super) fn new(store: &Path) -> Option<Self> {
        let id = ulid::Ulid::generate().to_string();
        let path = path_of(store, &id);
        let lock = Self {
            file: File::create_new(&path).ok()?,
            id,
            path,
        };
        lock.file.try_lock().is_ok().then_some(lock)
    }
}

impl Drop for ProcessLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Whether the process `id` has left its file unlocked. One that ends in order removes the file first.
pub(super) fn has_died(store: &Path, id: &str) -> bool {
    let path = path_of(store, id);
    // An id may come from an export.
    id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && File::open(&path).is_ok_and(|file| file.try_lock_shared().is_ok())
        && path.exists()
}

/// Removes the files of dead processes, but for those of the ids `needed`.
pub(super) fn forget_dead(store: &Path, needed: &[String]) {
    let entries = fs::read_dir(store.with_file_name("")).into_iter().flatten();
    for name in entries.flatten().map(|entry| entry.file_name()) {
        let id = name
            .to_str()
            .and_then(|name| name.strip_prefix("process-")?.strip_suffix(".lock"));
        if let Some(id) = id.filter(|id| !needed.iter().any(|it| it == id) && has_died(store, id)) {
            let _ = fs::remove_file(path_of(store, id));
        }
    }
}
