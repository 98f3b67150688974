//! A workspace's files, read to be published.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use toolmill_store::Files;
use toolmill_tool::{protect_settings, protect_tool};
use toolmill_trace::{Redactor, excerpt, human_bytes};
use toolmill_workspace::{LoadError, Problem, Workspace};

use crate::arguments::Arguments;
use crate::{Error, Result};

/// The files of the workspace in a folder.
pub struct Gatherer {
    root: PathBuf,
    /// Those that the definitions named when they were last read.
    named: BTreeSet<String>,
}

impl Gatherer {
    pub fn new(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            named: BTreeSet::new(),
        }
    }

    fn paths(&self) -> BTreeSet<String> {
        let mut paths = Workspace::usual_paths(&self.root);
        paths.extend(self.named.iter().cloned());
        paths
    }

    /// A number that changes when one of the files does.
    pub fn stamp(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for path in self.paths() {
            let file = self.root.join(&path).metadata().ok();
            (path, file.map(|it| (it.len(), it.modified().ok()))).hash(&mut hasher);
        }
        hasher.finish()
    }

    pub fn read(&mut self) -> Result<Files> {
        let workspace = Workspace::open(&self.root, None)?;
        self.named = workspace.named_paths();
        let most = workspace.settings().limits.sync_size;
        let (mut files, mut size) = (Files::new(), 0);
        for path in self.paths() {
            let unreadable = |error: std::io::Error| {
                let message = format!("the file cannot be read: {error}");
                LoadError::from(Problem::in_file(&path, message, "Mend or remove it."))
            };
            let full = self.root.join(&path);
            size += full.metadata().map_err(unreadable)?.len();
            if size > most {
                return Err(Error::Refused(format!(
                    "The workspace's files pass {} at {path}. Remove what it does not need, or raise `limits.sync_size` in tm.yaml.",
                    human_bytes(most)
                )));
            }
            let content = std::fs::read(full).map_err(unreadable)?;
            files.insert(path, content);
        }
        refuse_secrets(&workspace, &files)?;
        Ok(files)
    }
}

/// A revision is kept for ever, and a link or a pasted value could bring a secret into it.
fn refuse_secrets(workspace: &Workspace, files: &Files) -> Result<()> {
    let redactor = Redactor::default();
    protect_settings(workspace, &redactor);
    for tool in (workspace.tool_names()).filter_map(|name| workspace.tool(name).ok()) {
        protect_tool(workspace, &tool, &redactor);
    }
    let problems = files.iter().filter_map(|(path, content)| {
        let text = toolmill_workspace::decode_text(content).ok()?;
        let redacted = redactor.redacted(&text);
        let same = (text.lines().zip(redacted.lines())).take_while(|(a, b)| a == b);
        (redacted != text).then(|| Problem {
            line: same.count() + 1,
            ..Problem::in_file(
                path,
                "the file holds the value of a secret",
                "Take it out, and write {{ secrets.NAME }} where it is needed.",
            )
        })
    });
    match problems.collect::<Vec<_>>() {
        problems if problems.is_empty() => Ok(()),
        problems => Err(LoadError::Broken(problems).into()),
    }
}

/// As `publish_revision` takes them.
pub fn files_as_arguments(files: Files) -> Value {
    let (mut texts, mut binaries) = (BTreeMap::new(), BTreeMap::new());
    for (path, content) in files {
        match String::from_utf8(content) {
            Ok(text) => texts.insert(path, text),
            Err(error) => binaries.insert(path, STANDARD.encode(error.as_bytes())),
        };
    }
    json!({"files": texts, "binaryFiles": binaries})
}

pub(crate) fn files_of(args: &Arguments) -> Result<Files> {
    let entries = |name| {
        let given = args.get(name).and_then(Value::as_object).into_iter();
        (given.flatten()).filter_map(|(path, text)| Some((path, text.as_str()?)))
    };
    let texts = entries("files").map(|(path, text)| Ok((path.clone(), text.into())));
    let binaries = entries("binaryFiles").map(|(path, text)| match STANDARD.decode(text) {
        Ok(content) => Ok((path.clone(), content)),
        Err(error) => Err(Error::Refused(format!(
            "Invalid argument `binaryFiles`: '{}' is not base64: {error}.",
            excerpt(path, 200)
        ))),
    });
    texts.chain(binaries).collect()
}
