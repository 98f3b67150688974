//! All that this crate reads from disk.

use std::io::Read;
use std::path::Path;

use toolmill_text::{DecodedText, decode, human_bytes, unix_line_ends};
use walkdir::WalkDir;

use crate::document::Document;
use crate::{Problem, yaml};

pub const DATA_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A file's text, with `\n` line ends.
#[derive(Debug)]
pub(crate) struct Source {
    /// The file's path, from the workspace's root.
    pub path: String,
    pub text: String,
}

impl Source {
    pub(crate) fn new(path: &str, text: impl Into<String>) -> Self {
        Self {
            path: path.to_owned(),
            text: text.into(),
        }
    }

    /// Parses the whole text as YAML or JSON.
    pub(crate) fn parse(&self) -> Result<Document, Problem> {
        yaml::parse(self, 0..self.text.len())
    }

    pub(crate) fn read(root: &Path, path: &str, max_bytes: u64) -> Result<Self, Problem> {
        let unreadable = |reason: &dyn std::fmt::Display| {
            let message = format!("the file cannot be read: {reason}");
            Problem::in_file(path, message, "Check its path and its permissions.")
        };
        let full = root.join(path);
        // Opening a pipe or a device could wait for ever.
        let metadata = full.metadata().map_err(|error| unreadable(&error))?;
        if !metadata.is_file() {
            return Err(unreadable(&"it is not a regular file"));
        }
        let read = std::fs::File::open(full).and_then(|file| read_at_most(file, max_bytes));
        let Some(bytes) = read.map_err(|error| unreadable(&error))? else {
            return Err(Problem::in_file(
                path,
                format!("the file is larger than {}", human_bytes(max_bytes)),
                "Make it smaller, or raise `limits.file_size` in tm.yaml.",
            ));
        };
        let text = decode_text(&bytes).map_err(|line| {
            let message = "the file is not UTF-8 or UTF-16 text";
            Problem {
                line,
                ..Problem::in_file(path, message, "Save it as UTF-8.")
            }
        })?;
        Ok(Self::new(path, unix_line_ends(&text)))
    }
}

/// All of `source`, or `None` if it has more than `most` bytes.
pub fn read_at_most(source: impl Read, most: u64) -> std::io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let size = source
        .take(most.saturating_add(1))
        .read_to_end(&mut bytes)?;
    Ok((size as u64 <= most).then_some(bytes))
}

/// As [`read_at_most`], for a path from a command line, where `-` is stdin.
pub fn read_input(path: &Path, most: u64) -> std::io::Result<Option<Vec<u8>>> {
    if path == Path::new("-") {
        return read_at_most(std::io::stdin(), most);
    }
    read_at_most(std::fs::File::open(path)?, most)
}

/// The text of a file that must not be guessed at; or its first line that is in no known encoding.
pub fn decode_text(bytes: &[u8]) -> Result<String, usize> {
    let DecodedText { text, is_certain } = decode(bytes, None);
    if is_certain && !text.contains('\0') {
        return Ok(text.into_owned());
    }
    let at = str::from_utf8(bytes).map_or_else(
        |error| error.valid_up_to(),
        |_| text.find('\0').unwrap_or(0),
    );
    Err(bytes.iter().take(at).filter(|byte| **byte == b'\n').count() + 1)
}

/// Everything below `folder` but hidden files, such as editors' swap files, and installed packages.
pub(crate) fn walk(
    folder: &Path,
) -> impl Iterator<Item = Result<walkdir::DirEntry, walkdir::Error>> + use<> {
    WalkDir::new(folder)
        .follow_links(true)
        .into_iter()
        .filter_entry(|entry| {
            let name = entry.file_name().as_encoded_bytes();
            entry.depth() == 0 || !(name.starts_with(b".") || name == b"node_modules")
        })
}

pub(crate) fn relative(root: &Path, path: &Path) -> String {
    let below = path.strip_prefix(root).unwrap_or(path);
    below.to_string_lossy().into_owned()
}
