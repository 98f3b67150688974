//! A workspace's files, read to be published.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use toolmill_api::{Error, Result};
use toolmill_secrets::{Redactor, vendor_keys};
use toolmill_store::Files;
use toolmill_text::human_bytes;
use toolmill_tool::{protect_settings, protect_tool};
use toolmill_workspace::{DATA_EXTENSIONS, LoadError, Problem, Workspace};

/// Reads the files of the workspace in a folder, and notices when they change.
pub struct Gatherer {
    root: PathBuf,
    /// The paths that the definitions named when they were last read.
    named: BTreeSet<String>,
    /// The folders that tools searched then.
    searched: BTreeSet<String>,
}

impl Gatherer {
    pub fn new(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            named: BTreeSet::new(),
            searched: BTreeSet::new(),
        }
    }

    fn paths(&self) -> BTreeSet<String> {
        let mut paths = Workspace::usual_paths(&self.root);
        paths.extend(self.named.iter().cloned());
        for folder in &self.searched {
            paths.extend(toolmill_workspace::documents_in(&self.root, folder));
        }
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
            let mut known = DATA_EXTENSIONS.iter();
            known.any(|known| extension.eq_ignore_ascii_case(known))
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
            (path, file.map(|file| (file.len(), file.modified().ok()))).hash(&mut hasher);
        }
        hasher.finish()
    }

    fn learn_paths(&mut self, workspace: &Workspace) {
        self.named = workspace.named_paths(|_| true);
        self.searched = workspace.searched_folders();
    }

    /// Finds the named files anew. One that was missing is in no stamp until then.
    pub fn look_again(&mut self) {
        if let Ok(workspace) = Workspace::open(&self.root, None) {
            self.learn_paths(&workspace);
        }
    }

    /// As [`Self::look_again`], for only the files with `problems`, which is quick in a large workspace.
    pub fn look_again_at(&mut self, problems: &[Problem]) {
        if !problems.is_empty()
            && let Ok(workspace) = Workspace::open(&self.root, None)
        {
            let has_problem = |path: &str| problems.iter().any(|problem| problem.file == path);
            self.named.extend(workspace.named_paths(has_problem));
        }
    }

    /// Reads the files, and refuses any that may not be published, so that it never leaves the machine.
    pub fn read(&mut self) -> Result<Files> {
        let workspace = Workspace::open(&self.root, None)?;
        self.learn_paths(&workspace);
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
            let objection = Workspace::path_objection(&path)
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

    /// Refuses a link to a private place. The root may lie below one, so the shared part does not count.
    fn link_objection(&self, path: &Path) -> Option<&'static str> {
        let (root, target) = (self.root.canonicalize().ok()?, path.canonicalize().ok()?);
        let shared = root.iter().zip(&target).take_while(|(a, b)| a == b).count();
        let mut parts = target.iter().skip(shared);
        let is_private = parts.any(|part| Workspace::is_private(&part.to_string_lossy()));
        is_private.then_some("it is a link to .env, .git or .tm, which are never published")
    }
}

/// The secrets that a task's file names, or a settings file in all of its environments.
fn secret_names(settings: &str) -> impl Iterator<Item = &str> {
    let is_past_name = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let mentions = settings.split("secrets.").skip(1);
    mentions.filter_map(move |rest| rest.split(is_past_name).next())
}

/// Refuses files that hold a secret, by a link or a pasted value, since a revision is kept for ever.
pub fn refuse_secrets(workspace: &Workspace, files: &Files) -> Result<()> {
    let redactor = Redactor::default();
    protect_settings(workspace, &redactor);
    for tool in workspace.tool_names().flat_map(|name| workspace.tool(name)) {
        protect_tool(workspace, &tool, &redactor);
    }
    let variables = workspace.variables();
    let names_secrets = |path: &str| path.starts_with("tm.") || path.starts_with("tasks/");
    for (_, settings) in files.iter().filter(|(path, _)| names_secrets(path)) {
        for value in secret_names(&text_of(settings)).filter_map(|name| variables.get(name)) {
            redactor.add(&value);
        }
    }
    if let Ok(token) = std::env::var("TM_TOKEN") {
        redactor.add(token.trim());
    }
    // The URL counts as a whole, since its password may be a word such as "postgres".
    if let Ok(url) = std::env::var("TM_DATABASE_URL")
        && toolmill_workspace::has_password(&url)
    {
        redactor.add(&url);
    }
    let mut problems = Vec::new();
    for (path, content) in files {
        let text = text_of(content);
        // Documentation spells its sample keys with this word.
        let pasted = vendor_keys(&text).filter(|key| !key.to_lowercase().contains("example"));
        pasted.for_each(|key| redactor.add(key));
        let redacted = redactor.redacted(&text);
        if redacted == text {
            continue;
        }
        let is_here = |value: String| redactor.finds(&value) && text.contains(&value);
        let mut names = variables.names_in_file();
        let name = names.find(|name| variables.get(name).is_some_and(is_here));
        let mut message = "the file holds the value of a secret".to_owned();
        message.extend(name.map(|name| format!(", {name}")));
        let help = "Take it out, and write {{ secrets.NAME }} where it is needed.";
        let lines = text.lines().zip(redacted.lines());
        problems.push(Problem {
            line: lines.take_while(|(a, b)| a == b).count() + 1,
            ..Problem::in_file(path, message, help)
        });
    }
    if problems.is_empty() {
        return Ok(());
    }
    Err(LoadError::Broken(problems).into())
}

/// A file's content as text, even if it is binary, since that can hold a secret too.
fn text_of(content: &[u8]) -> String {
    match toolmill_workspace::decode_text(content) {
        Ok(text) => text.to_string(),
        Err(_) => String::from_utf8_lossy(content).into_owned(),
    }
}
