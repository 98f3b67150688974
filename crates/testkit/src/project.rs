//! A scratch workspace, and `tm` run in it with a clean environment.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub struct Project {
    folder: TempDir,
}

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    /// A folder with nothing in it.
    pub fn empty() -> Self {
        let folder = TempDir::new().unwrap();
        Self { folder }
    }

    /// A workspace with `settings` as its tm.yaml.
    pub fn new(settings: &str) -> Self {
        Self::empty().with("tm.yaml", settings)
    }

    pub fn with(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(path, content);
        self
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn append(&self, path: &str, text: &str) {
        self.write(path, self.read(path) + text);
    }

    /// Replaces each `from` in a file. It fails if there is none, or a test could pass for nothing.
    #[track_caller]
    pub fn edit(&self, path: &str, from: &str, to: &str) {
        let text = self.read(path);
        assert!(text.contains(from), "{path} lacks {from:?}:\n{text}");
        self.write(path, text.replace(from, to));
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root().join(path)
    }

    /// Every byte under .tm, to show what is not there.
    pub fn stored_text(&self) -> String {
        let files = self.path(".tm").read_dir().unwrap();
        let bytes = files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap());
        let mut bytes: Vec<_> = bytes.collect();
        // A file that was deleted may still be in the bytes, and one that is kept may lie in several pages.
        let is_frame = |rest: &&[u8]| rest.starts_with(&[0x28, 0xb5, 0x2f, 0xfd]);
        let frames = (0..bytes.len()).map(|at| &bytes[at..]).filter(is_frame);
        let mut unpacked = Vec::new();
        let kept = self.stored_files();
        for frame in frames.chain(kept.iter().map(Vec::as_slice)) {
            let _ = zstd::stream::copy_decode(frame, &mut unpacked);
        }
        bytes.extend(unpacked);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The compressed files that the store's runs hold.
    pub fn stored_files(&self) -> Vec<Vec<u8>> {
        let read = || {
            let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
            let store = rusqlite::Connection::open_with_flags(self.path(".tm/store.db"), flags)?;
            let mut query = store.prepare("SELECT content FROM files")?;
            query.query_map([], |row| row.get(0))?.collect()
        };
        let files: rusqlite::Result<_> = read();
        if self.path(".tm/store.db").exists() {
            files.unwrap()
        } else {
            Vec::new()
        }
    }

    /// `tm` with `args`, for a test that adds variables or spawns it.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(std::env::var_os("CARGO_BIN_EXE_tm").unwrap());
        command.args(args).current_dir(self.root()).env_clear();
        // No test may reach a model hub, or use the developer's cache.
        command.env("HF_HUB_OFFLINE", "1");
        command.env("HOME", self.root()).env("TMPDIR", self.root());
        command
    }

    pub fn tm(&self, args: &[&str]) -> Output {
        Output::of(&mut self.command(args), "")
    }

    /// What `tm ARGS --json` prints, having exited with `code`.
    #[track_caller]
    pub fn json(&self, code: i32, args: &[&str]) -> Value {
        self.tm(&[args, &["--json"]].concat()).exits(code).json()
    }
}

impl Output {
    pub fn of(command: &mut Command, stdin: &str) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (mut pipe, input) = (child.stdin.take().unwrap(), stdin.to_owned());
        std::thread::spawn(move || pipe.write_all(input.as_bytes()));
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let Self { stdout, stderr, .. } = &self;
        assert_eq!(
            self.code,
            Some(code),
            "stdout:\n{stdout}\nstderr:\n{stderr}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("stdout is not one JSON value ({error}): {self:#?}"),
        }
    }
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}
