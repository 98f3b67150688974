//! Where recordings and snapshots are kept.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::Path;

use serde::Serialize;
use sha2::{Digest, Sha256};
use toolmill_workspace::{Case, decode_text};

/// Lower-case ASCII words, joined by `separator`. It may be empty.
pub fn slug(name: &str, separator: &str) -> String {
    let ascii = deunicode::deunicode_with_tofu(name, " ").to_lowercase();
    let words = ascii.split(|c: char| !c.is_ascii_alphanumeric());
    words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(separator)
}

/// For each case, its path on a [`Shelf`]: its file's path below tests/, then its name.
pub fn file_keys(cases: &[Case]) -> Vec<String> {
    const LONGEST: usize = 80;
    let mut taken = HashSet::new();
    let key = |case: &Case| {
        let file = case
            .file
            .rsplit_once('.')
            .map_or(&*case.file, |(stem, _)| stem);
        let folder = file.strip_prefix("tests/").unwrap_or("_fixtures");
        let name = slug(&case.name, "-");
        let plain = format!("{folder}/{}", toolmill_trace::head(&name, LONGEST));
        if (1..=LONGEST).contains(&name.len()) && taken.insert(plain.clone()) {
            return plain;
        }
        let digest = Sha256::digest(format!("{}\n{}", case.file, case.name));
        let mark: String = digest[..4]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        format!("{plain}_{mark}")
    };
    cases.iter().map(key).collect()
}

/// The folder recordings/ or snapshots/.
#[derive(Clone, Copy)]
pub struct Shelf<'a> {
    root: &'a Path,
    folder: &'static str,
}

impl<'a> Shelf<'a> {
    pub fn recordings(root: &'a Path) -> Self {
        Self {
            root,
            folder: "recordings",
        }
    }

    pub fn snapshots(root: &'a Path) -> Self {
        Self {
            root,
            folder: "snapshots",
        }
    }

    /// From the workspace's root.
    pub fn path(self, key: &str) -> String {
        format!("{}/{key}.json", self.folder)
    }

    pub fn has(self, key: &str) -> bool {
        self.root.join(self.path(key)).exists()
    }

    /// `None` if there is no such file.
    pub fn read<T>(
        self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let path = self.path(key);
        let text = match std::fs::read(self.root.join(&path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => Err(error.to_string()),
            Ok(bytes) => decode_text(&bytes).map_err(|line| format!("line {line} is not text")),
        };
        (text.and_then(|text| parse(&text)).map(Some))
            .map_err(|reason| format!("{path} cannot be read: {reason}."))
    }

    /// Through a rename, so that an interruption leaves the old file whole.
    pub fn write(self, key: &str, value: &impl Serialize) -> Result<(), String> {
        let path = self.root.join(self.path(key));
        let draft = path.with_extension(format!("{}.tmp", std::process::id()));
        let write = || {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            std::fs::write(&draft, serde_json::to_string_pretty(value)? + "\n")?;
            std::fs::rename(&draft, &path)
        };
        write().map_err(|error| {
            format!(
                "{} cannot be written: {error}. Check the folder's permissions.",
                self.path(key)
            )
        })
    }

    /// Deletes the JSON files that are not those of `keys`, and returns their paths.
    pub fn prune<'k>(self, keys: impl Iterator<Item = &'k String>) -> Result<Vec<String>, String> {
        let wanted: HashSet<_> = keys.map(|key| self.root.join(self.path(key))).collect();
        let walk = walkdir::WalkDir::new(self.root.join(self.folder)).min_depth(1);
        let mut pruned = Vec::new();
        for entry in walk
            .contents_first(true)
            .sort_by_file_name()
            .into_iter()
            .flatten()
        {
            let path = entry.path();
            let shown = path.strip_prefix(self.root).unwrap_or(path).display();
            if entry.file_type().is_dir() {
                // This fails, as it should, for a folder that still holds something.
                let _ = std::fs::remove_dir(path);
            } else if entry.depth() > 1
                && path.extension().is_some_and(|it| it == "json")
                && !wanted.contains(path)
            {
                std::fs::remove_file(path).map_err(|error| {
                    format!("{shown} cannot be deleted: {error}. Check its permissions.")
                })?;
                pruned.push(shown.to_string());
            }
        }
        Ok(pruned)
    }
}
