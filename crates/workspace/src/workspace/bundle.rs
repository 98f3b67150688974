//! The files that make up a workspace, as a revision holds them.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::Definition;
use crate::cases::DataTable;
use crate::cases::attached::{resolved, written_path};
use crate::files::{relative, walk};
use crate::listing::{Listing, data_file_stem};
use crate::settings::settings_files;
use crate::{Agent, Fake, Task, Tool, Workspace, json};

const FOLDERS: [&str; 8] = [
    "tools",
    "agents",
    "skills",
    "fakes",
    "tasks",
    "tests",
    "snapshots",
    "recordings",
];

impl Workspace {
    /// Why a revision cannot hold a file at `path`, which may have come over the network.
    pub fn path_objection(path: &str) -> Option<&'static str> {
        let parts: Vec<_> = path.split('/').collect();
        let is_plain = |part: &&str| {
            let mut components = Path::new(part).components();
            matches!(components.next(), Some(Component::Normal(whole)) if whole == *part)
                && !part.contains(|c: char| c == '\\' || c.is_control())
        };
        if !parts.iter().all(is_plain) {
            return Some("it is not a plain path below the workspace's root");
        }
        if path.len() > 1024 || parts.iter().any(|part| part.len() > 255) {
            return Some("its path is too long");
        }
        let is_private = parts.into_iter().any(Self::is_private);
        is_private.then_some(".env, .git and .tm are never published")
    }

    /// Whether a file or folder of this name is never published.
    pub fn is_private(name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        [".env", ".git", ".tm"].contains(&name.as_str()) || name.starts_with(".env.")
    }

    /// The paths in the places that every workspace has. Listing them reads no file.
    pub fn usual_paths(root: &Path) -> BTreeSet<String> {
        let below = FOLDERS.iter().flat_map(|folder| walk(&root.join(folder)));
        // What cannot be listed stays in, so that reading it fails and a revision never lacks it unseen.
        let files = below.filter_map(|entry| match entry {
            Ok(entry) => entry
                .file_type()
                .is_file()
                .then(|| relative(root, entry.path())),
            Err(error) if error.depth() == 0 && !error.path()?.exists() => None,
            Err(error) => Some(relative(root, error.path()?)),
        });
        let prices = Some("prices.json".to_owned()).filter(|name| root.join(name).exists());
        files.chain(settings_files(root)).chain(prices).collect()
    }

    /// The files that definitions name, wherever they lie: those of hooks, and the data of tests and fakes. Only
    /// the definitions whose own path is `wanted` are read.
    pub fn named_paths(&self, wanted: impl Fn(&str) -> bool) -> BTreeSet<String> {
        let root = self.root();
        let mut paths = Vec::new();
        for (name, path) in self.tools.listing(root).definitions() {
            // A sound tool is loaded once for all who need it. A broken one still names its files.
            let broken = || Some(Arc::new(Tool::load(self, name, path).ok()?.0));
            if wanted(path)
                && let Some(tool) = self.tools.get(self, name).ok().or_else(broken)
            {
                paths.extend(tool.hooks().map(|hook| PathBuf::from(&hook.file)));
            }
        }
        for (key, path) in self.agents.listing(root).definitions() {
            if wanted(path)
                && let Ok((agent, ..)) = Agent::load(self, key, path)
            {
                paths.extend(agent.handler.iter().map(|hook| PathBuf::from(&hook.file)));
            }
        }
        for (name, path) in self.tasks.listing(root).definitions() {
            if wanted(path)
                && let Ok((task, _)) = Task::load(self, name, path)
            {
                paths.extend(task.handler().map(|hook| PathBuf::from(&hook.file)));
            }
        }
        for (name, path) in self.fakes.listing(root).definitions() {
            if wanted(path) {
                paths.extend(self.state_file_of(path));
                let fake = Fake::load(self, name, path);
                let hooks = fake.iter().flat_map(|(fake, _)| fake.hooks());
                paths.extend(hooks.map(|hook| PathBuf::from(&hook.file)));
            }
        }
        for (_, path) in Listing::read(root, "tests", data_file_stem).definitions() {
            if wanted(path) {
                paths.extend(self.data_paths(path));
            }
        }
        let inside = paths.iter().filter_map(|path| resolved(path));
        inside.filter(|path| root.join(path).is_file()).collect()
    }

    /// The folders that tools search.
    pub fn searched_folders(&self) -> BTreeSet<String> {
        let folder = |name| match &self.tools.get(self, name).ok()?.action {
            Some(crate::Action::Search(search)) => Some(search.folder.clone()),
            _ => None,
        };
        self.tool_names().filter_map(folder).collect()
    }

    /// Both places where a test file's `data` and `files` are looked for.
    fn data_paths(&self, test_file: &str) -> Vec<PathBuf> {
        let Ok(document) = self.source(test_file).and_then(|source| source.parse()) else {
            return Vec::new();
        };
        let folder = Path::new(test_file).with_file_name("");
        let locations = |path: &str| [folder.join(path), path.into()];
        let mut paths = Vec::new();
        for case in json::list(&document.value["cases"]) {
            paths.extend(attached_paths(case).flat_map(locations));
            let Some(data) = case["data"].as_str().map(locations) else {
                continue;
            };
            for filled in self.filled_inputs(case, &data).into_iter().flatten() {
                paths.extend(attached_paths(&filled).flat_map(locations));
            }
            paths.extend(data);
        }
        paths
    }

    /// The `input` of `case` for each row of its data, which is in the first of `locations` that exists.
    /// A row may name a file, or supply a whole message.
    fn filled_inputs(
        &self,
        case: &Value,
        locations: &[PathBuf],
    ) -> Option<impl Iterator<Item = Value>> {
        let input = json!({"input": case.get("input")?});
        let inside = locations.iter().filter_map(|path| resolved(path));
        let found = inside
            .map(|path| self.root().join(path))
            .find(|path| path.is_file())?;
        let mut table = DataTable::read(&found, case).ok()?;
        let rows = std::mem::take(&mut table.rows).into_iter();
        Some(rows.filter_map(move |row| table.fill(&input, row).ok()))
    }
}

/// The paths of the files that the messages of `case` attach, as they are written.
fn attached_paths(case: &Value) -> impl Iterator<Item = &str> {
    let turns = json::one_or_many(&case["input"]).iter();
    let messages = turns.flat_map(|turn| json::list(&turn["earlier"]).iter().chain([turn]));
    let attached = messages.flat_map(|message| json::one_or_many(&message["files"]));
    attached.map(written_path).filter(|path| !path.is_empty())
}
