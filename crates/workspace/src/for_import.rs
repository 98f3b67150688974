//! What import needs of this crate: its reader for text from elsewhere, and where files lie.

use std::ops::Range;

use serde_json::Value;

use crate::files::Source;
use crate::settings::settings_files;
use crate::{Problem, Workspace, yaml};

/// Parses JSON or YAML as definitions are parsed, within the same bounds. `name` is the file's name
/// in problems.
pub fn parse_data(name: &str, text: &str) -> Result<Value, Problem> {
    // Much faster, and the other reader explains what this one refuses.
    serde_json::from_str(text).or_else(|_| yaml::parse_value(&Source::new(name, text)))
}

/// The bytes of the key and the value at `pointer`. Of a map or a list, only its opening.
pub fn locate(text: &str, pointer: &str) -> Option<(Option<Range<usize>>, Range<usize>)> {
    let mut document = Source::new("", text).parse().ok()?;
    let place = document.locations.remove(pointer)?;
    Some((place.key, place.value))
}

impl Workspace {
    /// The name of the settings file: tm.yaml, unless the workspace spells it otherwise.
    pub fn settings_file(&self) -> String {
        let found = settings_files(self.root()).into_iter().next();
        found.unwrap_or_else(|| "tm.yaml".to_owned())
    }

    /// The path of a tool's file from the root, whether or not the file can be read.
    pub fn tool_file(&self, name: &str) -> Option<&str> {
        let paths = self.tools.listing(self.root()).index().get(name)?;
        paths.first().map(String::as_str)
    }
}
