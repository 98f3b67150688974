//! What all parts share: the mock, a scratch folder, and how each contender is started.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::mock::Mock;
use crate::program::Program;
use crate::{Options, Result};

pub struct Stage {
    pub mock: Mock,
    tm: PathBuf,
    files: PathBuf,
    scratch: TempDir,
    is_rehearsal: bool,
}

fn copy_folder(from: &Path, to: &Path) -> Result {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let copy = to.join(entry.file_name());
        match entry.file_type()?.is_dir() {
            true => copy_folder(&entry.path(), &copy)?,
            false => fs::copy(entry.path(), copy).map(drop)?,
        }
    }
    Ok(())
}

impl Stage {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            mock: Mock::start()?,
            tm: options.tm.canonicalize()?,
            files: options.files.canonicalize()?,
            scratch: TempDir::new()?,
            is_rehearsal: options.rehearse,
        })
    }

    /// How many of something this run does.
    pub fn scaled(&self, count: usize) -> usize {
        count.div_ceil(if self.is_rehearsal { 100 } else { 1 })
    }

    /// A new copy of tm's workspace.
    pub fn workspace(&self, name: &str) -> Result<PathBuf> {
        self.copy("workspace", name)
    }

    /// A new copy of the peers' files.
    pub fn peers(&self, name: &str) -> Result<PathBuf> {
        self.copy("peers", name)
    }

    /// A new copy of one of the check's folders.
    pub fn copy(&self, original: &str, name: &str) -> Result<PathBuf> {
        let folder = self.path(name);
        copy_folder(&self.files.join(original), &folder)?;
        Ok(folder)
    }

    /// A place in the scratch folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// One of the Python programs of `checks/retail`.
    pub fn retail_script(&self, file: &str) -> Program {
        let folder = self.files.with_file_name("retail");
        self.program("python3", &folder, &format!("-B {file}"))
    }

    /// Frees the disk of a copy, which may hold gigabytes.
    pub fn remove(&self, name: &str) {
        let _ = fs::remove_dir_all(self.path(name));
    }

    /// The id of a workspace's newest run.
    pub fn latest_run(&self, folder: &Path) -> Result<String> {
        let reply = self.tm(folder, "runs -n 1 --json").json()?;
        let id = reply["runs"][0]["debugId"].as_str();
        Ok(id.ok_or("tm stored no run")?.to_owned())
    }

    pub fn tm(&self, folder: &Path, args: &str) -> Program {
        self.program(&self.tm, folder, args)
    }

    /// `args` are split at spaces.
    pub fn program(&self, program: impl Into<PathBuf>, folder: &Path, args: &str) -> Program {
        Program {
            path: program.into(),
            args: args.split_whitespace().map(str::to_owned).collect(),
            folder: folder.to_owned(),
            mock_url: self.mock.url(),
            input: None,
        }
    }
}
