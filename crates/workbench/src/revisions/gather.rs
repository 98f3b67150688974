//! A workspace's files, read to be published.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use toolmill_secrets::{Redactor, vendor_keys};
use toolmill_store::Files;
use toolmill_text::{excerpt, human_bytes};
use toolmill_tool::{protect_settings, protect_tool};
use toolmill_workspace::{DATA_EXTENSIONS, LoadError, Problem, Workspace};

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
        self.stamp_of(|_| true)
    }

    /// As [`Self::stamp`], without a report or a log that lies among the tests.
    pub fn test_stamp(&self) -> u64 {
        let is_test_file = |path: &str| {
            let extension = Path::new(path).extension().unwrap_or_default();
            (DATA_EXTENSIONS.iter()).any(|known| extension.eq_ignore_ascii_case(known))
        };
        self.stamp_of(|path| {
            !path.starts_with("tests/") || is_test_file(path) || self.named.contains(path)
        })
    }

    fn stamp_of(&self, counts: impl Fn(&str) -> bool) -> u64 {
        let mut hasher = DefaultHasher::new();
        // What .env holds decides whether the others hold a secret.
        let paths = self.paths().into_iter().chain([".env".to_owned()]);
        for path in paths.filter(|path| counts(path)) {
            let file = self.root.join(&path).metadata().ok();
            (path, file.map(|it| (it.len(), it.modified().ok()))).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// Finds the named files anew. One that was missing is in no stamp until then.
    pub fn look_again(&mut self) {
        if let Ok(workspace) = Workspace::open(&self.root, None) {
            self.named = workspace.named_paths();
        }
    }

    /// Nothing that may not be published gets past this, so it never leaves the machine.
    pub fn read(&mut self) -> Result<Files> {
        let workspace = Workspace::open(&self.root, None)?;
        self.named = workspace.named_paths();
        let most = workspace.settings().limits.sync_size;
        let (mut files, mut size) = (Files::new(), 0);
        let variables = std::fs::read(self.root.join(".env")).unwrap_or_default();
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
            let content = std::fs::read(&full).map_err(unreadable)?;
            let is_copy = content == variables && content.contains(&b'=');
            let objection = (Workspace::path_objection(&path))
                .or_else(|| self.link_objection(&full))
                .or(is_copy.then_some("it holds what .env does"));
            if let Some(reason) = objection {
                let message = format!("the file cannot be published: {reason}");
                let help = "Remove it, or what names it.";
                return Err(LoadError::from(Problem::in_file(&path, message, help)).into());
            }
            files.insert(path, content);
        }
        refuse_secrets(&workspace, &files)?;
        Ok(files)
    }

    /// The workspace may itself lie below a private folder, so only where the paths part counts.
    fn link_objection(&self, path: &Path) -> Option<&'static str> {
        let (root, target) = (self.root.canonicalize().ok()?, path.canonicalize().ok()?);
        let shared = root.iter().zip(&target).take_while(|(a, b)| a == b).count();
        let mut parts = target.iter().skip(shared);
        (parts.any(|part| Workspace::is_private(&part.to_string_lossy())))
            .then_some("it is a link to .env, .git or .tm, which are never published")
    }
}

/// Without a parser of URLs, which would refuse one that lists several hosts.
fn has_password(database_url: &str) -> bool {
    let login = database_url
        .split_once("://")
        .and_then(|(_, rest)| rest.rsplit_once('@'));
    login.is_some_and(|(login, _)| login.contains(':')) || database_url.contains("password=")
}

/// Those of every environment, whichever one is applied.
fn secret_names(settings: &str) -> impl Iterator<Item = &str> {
    let is_past_name = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    (settings.split("secrets.").skip(1)).filter_map(move |rest| rest.split(is_past_name).next())
}

/// A revision is kept for ever, and a link or a pasted value could bring a secret into it.
pub(super) fn refuse_secrets(workspace: &Workspace, files: &Files) -> Result<()> {
    let redactor = Redactor::default();
    protect_settings(workspace, &redactor);
    for tool in (workspace.tool_names()).filter_map(|name| workspace.tool(name).ok()) {
        protect_tool(workspace, &tool, &redactor);
    }
    for (_, settings) in files.iter().filter(|(path, _)| path.starts_with("tm.")) {
        let settings = text_of(settings);
        (secret_names(&settings).filter_map(|name| workspace.variables().get(name)))
            .for_each(|value| redactor.add(&value));
    }
    if let Ok(token) = std::env::var("TM_TOKEN") {
        redactor.add(token.trim());
    }
    // As a whole, since its password may be a word such as "postgres".
    if let Some(url) = std::env::var("TM_DATABASE_URL")
        .ok()
        .filter(|it| has_password(it))
    {
        redactor.add(&url);
    }
    let problems = files.iter().filter_map(|(path, content)| {
        let text = text_of(content);
        // Documentation spells its sample keys with this word.
        let pasted = vendor_keys(&text).filter(|key| !key.to_lowercase().contains("example"));
        pasted.for_each(|key| redactor.add(key));
        let redacted = redactor.redacted(&text);
        let same = (text.lines().zip(redacted.lines())).take_while(|(a, b)| a == b);
        let is_here = |name: &&str| {
            workspace
                .variables()
                .get(name)
                .is_some_and(|it| redactor.finds(&it) && text.contains(&it))
        };
        let which = || workspace.variables().names_in_file().find(is_here);
        (redacted != text).then(|| Problem {
            line: same.count() + 1,
            ..Problem::in_file(
                path,
                format!(
                    "the file holds the value of a secret{}",
                    which().map(|it| format!(", {it}")).unwrap_or_default()
                ),
                "Take it out, and write {{ secrets.NAME }} where it is needed.",
            )
        })
    });
    match problems.collect::<Vec<_>>() {
        problems if problems.is_empty() => Ok(()),
        problems => Err(LoadError::Broken(problems).into()),
    }
}

/// A binary file can hold a secret too.
fn text_of(content: &[u8]) -> String {
    match toolmill_workspace::decode_text(content) {
        Ok(text) => text.to_string(),
        Err(_) => String::from_utf8_lossy(content).into_owned(),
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
