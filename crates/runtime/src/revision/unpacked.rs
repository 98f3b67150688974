//! A revision as a folder, which is how definitions are read.

use std::{fs, io};

use toolmill_api::{Error, Result};
use toolmill_store::Files;
use toolmill_terminal::ScratchDir;
use toolmill_text::excerpt;
use toolmill_workspace::Workspace;

/// Writes a revision's files to a scratch folder, which is removed when it is dropped.
pub(super) fn unpack(files: &Files) -> Result<ScratchDir> {
    for path in files.keys() {
        let mut folders = path.match_indices('/').map(|(at, _)| &path[..at]);
        let is_within_file = folders.any(|folder| files.contains_key(folder));
        let clash = is_within_file.then_some("one of its folders is given as a file too");
        if let Some(reason) = Workspace::path_objection(path).or(clash) {
            return Err(Error::Refused(format!(
                "The file '{}' cannot be published: {reason}. Move or rename it.",
                excerpt(path, 200)
            )));
        }
    }
    write(files).map_err(|error| {
        Error::Failed(format!(
            "The revision cannot be unpacked in {}: {error}. Check its space, or set TMPDIR.",
            std::env::temp_dir().display()
        ))
    })
}

fn write(files: &Files) -> io::Result<ScratchDir> {
    let folder = ScratchDir::create(&ulid::Ulid::generate().to_string())?;
    for (path, content) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::write(path, content)?;
    }
    Ok(folder)
}
