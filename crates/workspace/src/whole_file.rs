//! Writes a user's file so that a failure, such as a full disk, leaves what was there.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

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

/// For a file that a person may own and edit. It makes the folders that it needs. A link, the owner
/// and the permissions stay, and a read-only file is refused.
pub fn write_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Unwritten> {
    let content = content.as_ref();
    if path.symlink_metadata().is_err() {
        return replace_whole(path, content);
    }
    // Such as /dev/stdout, which stands for an open file and must not be replaced.
    let is_special = path.starts_with("/dev") || path.starts_with("/proc");
    let target = path.canonicalize().ok();
    let Some(target) = target.filter(|it| it.is_file() && !is_special) else {
        return Ok(fs::write(path, content)?);
    };
    let before = File::options().write(true).open(&target)?.metadata()?;
    match replace(&target, content, Some(&before)) {
        // A file may be writable although its folder is not, or be mounted into a container.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::PermissionDenied
                    | ErrorKind::ReadOnlyFilesystem
                    | ErrorKind::ResourceBusy
            ) =>
        {
            Ok(fs::write(target, content)?)
        }
        outcome => Ok(outcome?),
    }
}

/// For a file that tm makes. A link in its place is replaced, since a checkout's may lead anywhere.
pub fn replace_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Unwritten> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(replace(path, content.as_ref(), None)?)
}

fn replace(path: &Path, content: &[u8], before: Option<&Metadata>) -> io::Result<()> {
    let mode = before.map_or(0o666, |it| it.mode() & 0o777);
    let mut draft = tempfile::Builder::new()
        .prefix(".tm-draft.")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(path.with_file_name("."))?;
    draft.as_file_mut().write_all(content)?;
    if let Some(before) = before {
        // Only root can give a file away.
        let _ = fchown(draft.as_file(), Some(before.uid()), Some(before.gid()));
        draft.as_file().set_permissions(before.permissions())?;
        draft.as_file().sync_all()?;
    }
    Ok(draft.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_persons_link_and_mode_stay_and_a_link_in_the_place_of_ours_goes() {
        let folder = tempfile::tempdir().unwrap();
        let (link, target) = (folder.path().join("link"), folder.path().join("target"));
        symlink(&target, &link).unwrap();
        write_whole(&link, "through a dangling link").unwrap();
        fs::set_permissions(&target, Permissions::from_mode(0o660)).unwrap();
        write_whole(&link, "theirs").unwrap();
        assert!(link.is_symlink());
        assert_eq!(target.metadata().unwrap().mode() & 0o777, 0o660);

        replace_whole(&link, "ours").unwrap();
        assert_eq!(fs::read_to_string(&link).unwrap(), "ours");
        assert_eq!(fs::read_to_string(&target).unwrap(), "theirs");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}
