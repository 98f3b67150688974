//! A command that is ready to start, and the files that it needs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::gemini;

/// A command that is ready to start, with its variables and files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    pub program: String,
    pub args: Vec<String>,
    /// The few variables of this process that it gets.
    pub inherited: BTreeMap<String, OsString>,
    /// The variables that are added to those. A provider's key is here and nowhere else.
    pub env: BTreeMap<String, String>,
    /// What we add, by path below the scratch folder. Never the user's own configuration.
    pub files: BTreeMap<String, String>,
    pub stdin: Option<String>,
    /// Whether it must list our tools, or else has dropped them.
    pub expects_tools: bool,
    /// The user's files that the program must find, by path below the scratch folder.
    pub(crate) links: BTreeMap<String, PathBuf>,
    pub(crate) gemini_home: Option<gemini::Home>,
}

impl Launch {
    /// Writes all that the program needs into `scratch`, which exists.
    pub fn prepare(&self, scratch: &Path) -> io::Result<()> {
        for (name, text) in &self.files {
            fs::write(scratch.join(name), text)?;
        }
        for (name, source) in &self.links {
            let link = scratch.join(name);
            fs::create_dir_all(link.parent().unwrap_or(scratch))?;
            std::os::unix::fs::symlink(source, link)?;
        }
        match &self.gemini_home {
            Some(home) => home.build(scratch),
            None => Ok(()),
        }
    }
}
