//! Writes a user's file so that a failure, such as a full disk, leaves what was there.

use std::fs::{self, File, Metadata, Permissions};
use std::io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use toolmill_text::space_advice;

/// A failure to write a file. Its text is meant to follow the file's name.
#[derive(Debug, thiserror::Error)]
#[error("cannot be written: {0}. {advice}", advice = advice(.0))]
pub struct WriteError(#[from] io::Error);

fn advice(error: &io::Error) -> &'static str {
    space_advice(error).unwrap_or("Check the path, and that its folder is writable.")
}

/// What is at a path that a person named.
enum Destination {
    Empty,
    /// A pipe, a device or a link that leads nowhere, which is written through and not replaced.
    Special,
    /// A file, at the end of any links.
    File(PathBuf, Box<Metadata>),
}

impl Destination {
    fn at(path: &Path) -> io::Result<Self> {
        if path.symlink_metadata().is_err() {
            return Ok(Self::Empty);
        }
        // Such as /dev/stdout, which stands for an open file.
        let is_special = (path.starts_with("/dev") && !path.starts_with("/dev/shm"))
            || path.starts_with("/proc");
        let target = path.canonicalize().ok();
        let Some(target) = target.filter(|real| real.is_file() && !is_special) else {
            return Ok(Self::Special);
        };
        let before = target.metadata()?;
        Ok(Self::File(target, Box::new(before)))
    }
}

/// Writes a file that a person may own and edit, making the folders that it needs. A link, the
/// owner and the permissions stay, and a read-only file is refused.
pub fn write_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<(), WriteError> {
    let content = content.as_ref();
    let (target, before) = match Destination::at(path)? {
        Destination::Empty => return replace_whole(path, content),
        Destination::Special => return Ok(fs::write(path, content)?),
        Destination::File(target, before) => (target, before),
    };
    File::options().write(true).open(&target)?;
    match replace(&target, content, Some(&before)) {
        // A file may be writable although its folder is not, or be mounted into a container.
        Err(error)
            if [PermissionDenied, ReadOnlyFilesystem, ResourceBusy].contains(&error.kind()) =>
        {
            Ok(fs::write(target, content)?)
        }
        outcome => Ok(outcome?),
    }
}

/// As [`write_whole`], for what `fill` writes bit by bit. Only its owner may read a new file. It makes
/// no folder, and never writes a file in place, so a failure of `fill` leaves what was there. A
/// read-only file is replaced too.
pub fn write_private<T, E>(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<T, E>,
) -> Result<Result<T, E>, WriteError> {
    const PRIVATE: u32 = 0o600;
    let fill_file = |file: &File| {
        let mut out = BufWriter::new(file);
        match fill(&mut out) {
            Ok(done) => out.flush().map(|()| Ok(done)),
            failed => Ok(failed),
        }
    };
    let (target, before) = match Destination::at(path)? {
        Destination::Empty => (path.to_owned(), None),
        Destination::Special => {
            let mut options = File::options();
            options.write(true).create(true).truncate(true);
            return Ok(fill_file(&options.mode(PRIVATE).open(path)?)?);
        }
        Destination::File(target, before) => (target, Some(before)),
    };
    let temporary = temporary_beside(&target, PRIVATE)?;
    let outcome = fill_file(temporary.as_file())?;
    if outcome.is_ok() {
        temporary.as_file().sync_all()?;
        put_in_place(temporary, &target, before.as_deref())?;
    }
    Ok(outcome)
}

/// Writes a file that tm makes. A link in its place is replaced, since a checkout's may lead
/// anywhere.
pub fn replace_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<(), WriteError> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(replace(path, content.as_ref(), None)?)
}

fn replace(path: &Path, content: &[u8], before: Option<&Metadata>) -> io::Result<()> {
    let mut temporary =
        temporary_beside(path, before.map_or(0o666, |before| before.mode() & 0o777))?;
    temporary.as_file_mut().write_all(content)?;
    put_in_place(temporary, path, before)
}

fn temporary_beside(path: &Path, mode: u32) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .prefix(".tm-draft.")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(path.with_file_name("."))
}

fn put_in_place(
    temporary: NamedTempFile,
    path: &Path,
    before: Option<&Metadata>,
) -> io::Result<()> {
    if let Some(before) = before {
        // Only root can give a file away.
        let _ = fchown(temporary.as_file(), Some(before.uid()), Some(before.gid()));
        temporary.as_file().set_permissions(before.permissions())?;
        temporary.as_file().sync_all()?;
    }
    Ok(temporary.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_persons_link_and_mode_stay_and_a_link_in_the_place_of_ours_goes() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        let target = folder.path().join("target");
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
