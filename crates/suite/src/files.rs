//! Where recordings and snapshots are kept.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::Serialize;
use sha2::{Digest, Sha256};
use toolmill_api::Error;
use toolmill_workspace::{Case, Workspace, decode_text, replace_whole};

/// The words of `name` in lower-case ASCII, joined by `separator`. It may be empty.
pub fn slug(name: &str, separator: &str) -> String {
    let ascii = deunicode::deunicode_with_tofu(name, " ").to_lowercase();
    let words = ascii.split(|c: char| !c.is_ascii_alphanumeric());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(separator)
}

/// A case's key in an [`ArtifactDir`]: its file's path below tests/, then its name.
///
/// It depends on no other case. So a name that its slug does not spell exactly gets a mark too.
pub fn file_key(case: &Case) -> String {
    const LONGEST: usize = 80;
    let (file, _) = case.file.rsplit_once('.').unwrap_or((&case.file, ""));
    let folder = file.strip_prefix("tests/").unwrap_or("_fixtures");
    let name = slug(&case.name, "-");
    if (1..=LONGEST).contains(&name.len()) && name.replace('-', " ") == case.name {
        return format!("{folder}/{name}");
    }
    let mark = toolmill_text::hex(&Sha256::digest(&case.name)[..4]);
    format!("{folder}/{}_{mark}", toolmill_text::head(&name, LONGEST))
}

/// The folder recordings/ or snapshots/.
#[derive(Clone, Copy)]
pub struct ArtifactDir<'a> {
    root: &'a Path,
    folder: &'static str,
    /// An environment writes files of its own, and reads the plain ones until it has.
    environment: Option<&'a str>,
}

impl<'a> ArtifactDir<'a> {
    pub fn recordings(workspace: &'a Workspace) -> Self {
        Self {
            root: workspace.root(),
            folder: "recordings",
            environment: workspace.environment(),
        }
    }

    pub fn snapshots(workspace: &'a Workspace) -> Self {
        Self {
            folder: "snapshots",
            ..Self::recordings(workspace)
        }
    }

    /// The path of the file for `key`, from the workspace's root.
    pub fn path(self, key: &str) -> String {
        let environment = self.environment.map(|name| format!("@{}", slug(name, "-")));
        let environment = environment.unwrap_or_default();
        format!("{}/{key}{environment}.json", self.folder)
    }

    pub fn has(self, key: &str) -> bool {
        self.root.join(self.path(key)).exists()
    }

    /// The file that [`Self::read`] reads.
    pub fn path_to_read(mut self, key: &str) -> String {
        self.environment = self.environment.filter(|_| self.has(key));
        self.path(key)
    }

    /// Reads and parses the file for `key`, if there is one.
    pub fn read<T>(
        self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let path = self.path_to_read(key);
        let text = match std::fs::read(self.root.join(&path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => Err(error.to_string()),
            Ok(bytes) => decode_text(&bytes).map_err(|line| format!("line {line} is not text")),
        };
        let parsed = text.and_then(|text| parse(&text)).map(Some);
        parsed.map_err(|reason| format!("{path} cannot be read: {reason}."))
    }

    pub fn write(self, key: &str, value: &impl Serialize) -> Result<(), String> {
        let text = serde_json::to_string_pretty(value).map_err(|error| error.to_string())?;
        self.write_text(&self.path(key), &(text + "\n"))
    }

    /// Writes the file at `path` below the workspace's root.
    pub fn write_text(self, path: &str, text: &str) -> Result<(), String> {
        replace_whole(&self.root.join(path), text).map_err(|error| format!("{path} {error}"))
    }

    /// Deletes our files that are not those of `keys` in any environment, and returns their paths.
    pub fn prune<'k>(
        mut self,
        keys: impl Iterator<Item = &'k String>,
    ) -> Result<Vec<String>, Error> {
        self.environment = None;
        let wanted: HashSet<_> = keys.map(|key| self.root.join(self.path(key))).collect();
        let walk = walkdir::WalkDir::new(self.root.join(self.folder)).min_depth(1);
        let mut pruned = Vec::new();
        let walk = walk.contents_first(true).sort_by_file_name();
        for entry in walk.into_iter().flatten() {
            let path = entry.path();
            let shown = path.strip_prefix(self.root).unwrap_or(path).display();
            if entry.file_type().is_dir() {
                // This fails, as it should, for a folder that still holds something.
                let _ = std::fs::remove_dir(path);
            } else if entry.depth() > 1
                && path.extension().is_some_and(|ending| ending == "json")
                && !wanted.contains(&without_environment(path))
                && is_ours(path)
            {
                std::fs::remove_file(path).map_err(|error| {
                    Error::Failed(format!(
                        "{shown} cannot be deleted: {error}. Check its permissions."
                    ))
                })?;
                pruned.push(shown.to_string());
            }
        }
        Ok(pruned)
    }
}

fn without_environment(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split_once('@').map_or_else(
        || path.to_owned(),
        |(stem, _)| path.with_file_name(format!("{stem}.json")),
    )
}

/// Whether tm wrote a file. Other programs keep files in folders of these names too.
fn is_ours(path: &Path) -> bool {
    let text = decode_text(&std::fs::read(path).unwrap_or_default()).unwrap_or_default();
    let file: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
    file["version"].is_u64() && file["case"].is_string()
}
