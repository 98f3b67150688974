//! Which file defines which name.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::Problem;
use crate::files::{DATA_EXTENSIONS, relative, walk};

/// The name that a file defines, if it is a definition.
pub(crate) type NameOf = fn(&Path) -> Option<&OsStr>;

/// Paths from the root, in order, by the name that each defines.
type Index = BTreeMap<String, Vec<String>>;

pub(crate) fn data_file_stem(path: &Path) -> Option<&OsStr> {
    let extension = path.extension()?;
    let is_known = |known: &&str| extension.eq_ignore_ascii_case(known);
    path.file_stem()
        .filter(|_| DATA_EXTENSIONS.iter().any(is_known))
}

/// The files that were below a folder when it was read.
pub(crate) struct Listing {
    root: PathBuf,
    name_of: NameOf,
    files: Vec<PathBuf>,
    index: OnceLock<Index>,
    /// Folders and links that could not be read.
    pub problems: Vec<Problem>,
}

impl Listing {
    pub(crate) fn read(root: &Path, folder: &str, name_of: NameOf) -> Self {
        let mut files = Vec::new();
        let mut problems = Vec::new();
        for entry in walk(&root.join(folder)) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => files.push(entry.into_path()),
                Err(error) if error.depth() == 0 && !root.join(folder).exists() => {}
                Err(error) => {
                    let path = error.path().map(|path| relative(root, path));
                    let message = match error.io_error() {
                        Some(cause) => format!("it cannot be read: {cause}"),
                        None => "it is a link that leads back to itself".to_owned(),
                    };
                    let path = path.as_deref().unwrap_or(folder);
                    problems.push(Problem::in_file(path, message, "Mend or remove it."));
                }
            }
        }
        Self {
            root: root.to_owned(),
            name_of,
            files,
            index: OnceLock::new(),
            problems,
        }
    }

    pub(crate) fn index(&self) -> &Index {
        self.index.get_or_init(|| self.index_of(self.files.iter()))
    }

    /// Each definition's name and path.
    pub(crate) fn definitions(&self) -> impl Iterator<Item = (&str, &str)> {
        self.index()
            .iter()
            .flat_map(|(name, paths)| paths.iter().map(move |path| (&**name, &**path)))
    }

    /// The files that define `name`. It builds no index, which for thousands of files would slow a
    /// short command.
    pub(crate) fn paths_of(&self, name: &str) -> Option<Vec<String>> {
        if let Some(index) = self.index.get() {
            return index.get(name).cloned();
        }
        let may_define = |path: &&PathBuf| path.to_string_lossy().contains(name);
        self.index_of(self.files.iter().filter(may_define))
            .remove(name)
    }

    fn index_of<'a>(&self, files: impl Iterator<Item = &'a PathBuf>) -> Index {
        let mut index = Index::new();
        for path in files {
            if let Some(name) = (self.name_of)(path) {
                let paths = index.entry(name.to_string_lossy().into_owned());
                paths.or_default().push(relative(&self.root, path));
            }
        }
        index.values_mut().for_each(|paths| paths.sort());
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_finds_what_the_index_does() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("tools/get")).unwrap();
        for file in [
            "get.yaml",
            "get/get.JSON",
            "get/put.yaml",
            "getAll.yaml",
            "get.js",
        ] {
            std::fs::write(root.path().join("tools").join(file), "").unwrap();
        }
        let listing = Listing::read(root.path(), "tools", data_file_stem);
        for _ in ["scanned", "indexed"] {
            let found = listing.paths_of("get").unwrap();
            assert_eq!(found, ["tools/get.yaml", "tools/get/get.JSON"]);
            assert_eq!(listing.paths_of("tools"), None);
            listing.index();
        }
    }
}
