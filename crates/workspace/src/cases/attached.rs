//! The files that come with a message of a case.

use std::fs::File;
use std::path::{Component, Path};

use serde_json::Value;
use toolmill_text::human_bytes;
use toolmill_trace::Attachment;

use crate::reader::Reader;
use crate::{Workspace, json, read_at_most};

/// The ending of a file that has its bytes in base64, as a saved run's files do.
const ENCODED: &str = ".base64";

/// A file of the workspace. It is read only when its case runs, since a suite may name thousands.
#[derive(Debug)]
pub struct AttachedFile {
    /// From the workspace's root.
    path: String,
    name: String,
}

/// `path` without `.` and `..`, or `None` if it leaves the workspace.
pub(crate) fn resolved(path: &Path) -> Option<String> {
    let mut parts = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(part) => parts.push(part.to_str()?),
            Component::ParentDir => drop(parts.pop()?),
            Component::CurDir => {}
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(parts.join("/"))
}

/// The path of an entry of `files`, as it is written.
pub(crate) fn written_path(entry: &Value) -> &str {
    json::text(entry.get("path").unwrap_or(entry))
}

impl AttachedFile {
    /// Finds the file of `entry`, which is written at `at` in the test file that `reader` reads.
    pub(super) fn check(reader: &mut Reader, at: &str, entry: &Value, root: &Path) -> Option<Self> {
        let written = written_path(entry);
        let beside = Path::new(&*reader.source.path)
            .with_file_name("")
            .join(written);
        let mut places = [&*beside, Path::new(written)]
            .into_iter()
            .filter_map(resolved);
        let Some(path) = places.find(|path| root.join(path).is_file()) else {
            let help = "Name an image or a PDF within the workspace. The path starts at this file's folder.";
            reader.error(at, format!("there is no file `{written}`"), help);
            return None;
        };
        let own_name = path.rsplit('/').next().unwrap_or_default();
        let name = entry["name"].as_str();
        let name = name
            .unwrap_or(own_name.trim_end_matches(ENCODED))
            .to_owned();
        Some(Self { path, name })
    }

    pub fn read(&self, workspace: &Workspace) -> Result<Attachment, String> {
        let Self { path, name } = self;
        let largest = workspace.settings().limits.attachment_size;
        let is_encoded = path.ends_with(ENCODED);
        let most = largest.saturating_mul(if is_encoded { 2 } else { 1 });
        let bytes = File::open(workspace.root().join(path))
            .and_then(|file| read_at_most(file, most))
            .map_err(|error| format!("{path} cannot be read: {error}."))?
            .ok_or_else(|| {
                format!(
                    "{path} is larger than {}. Use a smaller file, or raise `limits.attachment_size` in tm.yaml.",
                    human_bytes(largest)
                )
            })?;
        if is_encoded {
            Attachment::from_base64(name, "", &String::from_utf8_lossy(&bytes))
        } else {
            Attachment::from_bytes(name, "", &bytes)
        }
    }
}
