//! Writes a user's file so that a failure, such as a full disk, leaves what was there.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

/// Reads on from a file's name.
#[derive(Debug, thiserror::Error)]
#[error("cannot be written: {0}. {advice}", advice = advice(.0))]
pub struct Unwritten(#[from] io::Error);

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            "Free some space on the disk, and try again."
        }
        _ => "Check the path, and that its folder is writable.",
    }
}

/// Makes the folders that it needs. A link and the permissions stay.
pub fn write_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Unwritten> {
    let content = content.as_ref();
    let before = path.metadata().ok();
    // Such as /dev/stdout, which must not be replaced.
    if before.as_ref().is_some_and(|it| !it.is_file()) {
        return Ok(fs::write(path, content)?);
    }
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match replace(&path, content, before.map(|it| it.permissions())) {
        // A file may be writable although its folder is not, or be mounted into a container.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::PermissionDenied
                    | ErrorKind::ReadOnlyFilesystem
                    | ErrorKind::ResourceBusy
            ) =>
        {
            Ok(fs::write(path, content)?)
        }
        outcome => Ok(outcome?),
    }
}

fn replace(path: &Path, content: &[u8], permissions: Option<fs::Permissions>) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    let number = DRAFTS.fetch_add(1, Ordering::Relaxed);
    let draft = path.with_file_name(format!(".tm-draft.{}.{number}", std::process::id()));
    fs::write(&draft, content)
        .and_then(|()| permissions.map_or(Ok(()), |it| fs::set_permissions(&draft, it)))
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}
