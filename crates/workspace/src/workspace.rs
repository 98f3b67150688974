mod bundle;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::files::{Source, walk};
use crate::listing::{Listing, NameOf};
use crate::reader::Reader;
use crate::settings::settings_files;
use crate::{Agent, Fake, LoadError, Problem, Settings, Skill, Task, Tool, Variables};

/// A workspace's files. Each is read once, on first use; open the workspace again to see edits.
pub struct Workspace {
    root: PathBuf,
    home: PathBuf,
    pub(crate) environment: Option<String>,
    settings: Settings,
    variables: Variables,
    /// The texts of the definitions that were read, by path, unless they are a revision's and so never change.
    texts: Mutex<std::collections::BTreeMap<String, Vec<u8>>>,
    pub(crate) tools: Definitions<Tool>,
    pub(crate) agents: Definitions<Agent>,
    pub(crate) skills: Definitions<Skill>,
    pub(crate) fakes: Definitions<Fake>,
    pub(crate) tasks: Definitions<Task>,
}

/// A kind of thing that a workspace defines with one file each: a tool, an agent, a skill, a fake or a task.
pub(crate) trait Definition: Sized {
    const KIND: &str;
    const FOLDER: &str;
    const NAME_OF: NameOf;
    /// What to do about a name that no file defines.
    const ADVICE: &str;

    /// Reads as much of the file as it can. The result is usable only if the reader has no errors.
    fn load(workspace: &Workspace, name: &str, path: &str) -> Result<(Self, Reader), Problem>;
}

/// The definitions of one kind, listed and read on first use.
pub(crate) struct Definitions<T> {
    listing: OnceLock<Listing>,
    loaded: Mutex<HashMap<String, Result<Arc<T>, LoadError>>>,
}

impl<T: Definition> Definitions<T> {
    fn new() -> Self {
        Self {
            listing: OnceLock::new(),
            loaded: Mutex::default(),
        }
    }

    pub(crate) fn listing(&self, root: &Path) -> &Listing {
        self.listing
            .get_or_init(|| Listing::read(root, T::FOLDER, T::NAME_OF))
    }

    fn names(&self, root: &Path) -> impl Iterator<Item = &str> + use<'_, T> {
        self.listing(root).index().keys().map(String::as_str)
    }

    pub(crate) fn clash(&self, name: &str, paths: &[String]) -> Option<Problem> {
        let second = paths.get(1)?;
        let kind = T::KIND.to_lowercase();
        let message = format!("{} define the same {kind}, `{name}`", paths.join(" and "));
        let help = "Rename or remove one of them.";
        Some(Problem::in_file(second, message, help))
    }

    pub(crate) fn get(&self, workspace: &Workspace, name: &str) -> Result<Arc<T>, LoadError> {
        let mut loaded = self.loaded.lock();
        if let Some(known) = loaded.get(name) {
            return known.clone();
        }
        let Some(paths) = self.listing(&workspace.root).paths_of(name) else {
            let known = self.names(&workspace.root);
            return Err(LoadError::not_found(T::KIND, name, known, T::ADVICE));
        };
        let load = || {
            if let Some(problem) = self.clash(name, &paths) {
                return Err(problem.into());
            }
            let (definition, reader) = T::load(workspace, name, &paths[0])?;
            reader.usable(|_| true).map(|()| Arc::new(definition))
        };
        loaded.entry(name.to_owned()).or_insert_with(load).clone()
    }
}

impl Workspace {
    /// The nearest folder with a tm.yaml, from `start` upward; else `start`, if it has definitions.
    pub fn find_root(start: &Path) -> Option<PathBuf> {
        let is_here = |folder: &&str| start.join(folder).is_dir();
        let has_definitions = || ["tools", "agents", ".tm"].iter().any(is_here);
        start
            .ancestors()
            .find(|folder| !settings_files(folder).is_empty())
            .or_else(|| has_definitions().then_some(start))
            .map(Path::to_owned)
    }

    /// Opens the workspace at `root`. It fails only for an unknown `environment`; a broken file
    /// fails when it is needed.
    pub fn open(root: &Path, environment: Option<&str>) -> Result<Self, LoadError> {
        Self::open_in(root, root, environment)
    }

    /// Opens a workspace with the definitions of `root`, and the `.env` and the programs of `home`.
    pub fn open_in(root: &Path, home: &Path, environment: Option<&str>) -> Result<Self, LoadError> {
        let settings = Settings::load(root, environment)?;
        Ok(Self {
            root: root.to_owned(),
            home: home.to_owned(),
            environment: environment.map(str::to_owned),
            variables: Variables::load(home, settings.limits.file_size),
            settings,
            texts: Default::default(),
            tools: Definitions::new(),
            agents: Definitions::new(),
            skills: Definitions::new(),
            fakes: Definitions::new(),
            tasks: Definitions::new(),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder of the files that are never published, such as `.env`. It differs from the root
    /// only for a revision.
    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn environment(&self) -> Option<&str> {
        self.environment.as_deref()
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn variables(&self) -> &Variables {
        &self.variables
    }

    /// The names of the tools in order, broken ones included.
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.tools.names(&self.root)
    }

    /// Whether a file defines the tool `name`, broken or not.
    pub fn has_tool(&self, name: &str) -> bool {
        self.tools.listing(&self.root).paths_of(name).is_some()
    }

    pub fn agent_keys(&self) -> impl Iterator<Item = &str> {
        self.agents.names(&self.root)
    }

    pub fn skill_ids(&self) -> impl Iterator<Item = &str> {
        self.skills.names(&self.root)
    }

    /// Loads the tool `name`. It also fails if a part of tm.yaml that the tool needs is broken.
    pub fn tool(&self, name: &str) -> Result<Arc<Tool>, LoadError> {
        let tool = self.tools.get(self, name)?;
        if let Some(request) = &tool.request
            && let Some(service) = &request.service
        {
            self.settings.service(service)?;
        }
        if let Some(database) = tool.action.as_ref().and_then(crate::Action::database) {
            self.settings.database(database)?;
        }
        let reads_vars = tool.references.iter().any(|read| read.root == "vars")
            || tool.hooks().any(|hook| hook.body.contains("vars"));
        if reads_vars {
            self.settings.usable()?;
        }
        self.settings.usable_guards()?;
        self.settings
            .approvals
            .check_against(&tool, &self.settings.reader)?;
        Ok(tool)
    }

    pub fn agent(&self, key: &str) -> Result<Arc<Agent>, LoadError> {
        self.agents.get(self, key)
    }

    pub fn skill(&self, id: &str) -> Result<Arc<Skill>, LoadError> {
        self.skills.get(self, id)
    }

    pub fn fake_names(&self) -> impl Iterator<Item = &str> {
        self.fakes.names(&self.root)
    }

    pub fn fake(&self, name: &str) -> Result<Arc<Fake>, LoadError> {
        self.fakes.get(self, name)
    }

    pub fn task_names(&self) -> impl Iterator<Item = &str> {
        self.tasks.names(&self.root)
    }

    pub fn task(&self, name: &str) -> Result<Arc<Task>, LoadError> {
        self.tasks.get(self, name)
    }

    pub(crate) fn source(&self, path: &str) -> Result<Source, Problem> {
        let source = Source::read(&self.root, path, self.settings.limits.file_size)?;
        if self.root == self.home && !path.starts_with("tests/") {
            self.texts
                .lock()
                .entry(path.to_owned())
                .or_insert_with(|| source.text.clone().into_bytes());
        }
        Ok(source)
    }

    /// The settings and the definitions that have been read so far, by path, as they were then.
    pub fn texts_read(&self) -> std::collections::BTreeMap<String, Vec<u8>> {
        let mut texts = self.texts.lock().clone();
        let settings = Some(&self.settings.reader.source).filter(|it| !it.text.is_empty());
        texts.extend(settings.map(|it| (it.path.clone(), it.text.clone().into_bytes())));
        texts
    }

    /// A number that changes when tm.yaml or a file under tools/ does.
    pub fn tools_stamp(root: &Path) -> u64 {
        let settings = settings_files(root).into_iter().map(|name| root.join(name));
        let entries = walk(&root.join("tools")).flatten();
        let files = entries.filter(|entry| entry.file_type().is_file());
        let tools = files.map(walkdir::DirEntry::into_path);
        let stamps = settings.chain(tools).map(|path| {
            let version = path
                .metadata()
                .map(|file| (file.len(), file.modified().ok()));
            let mut hasher = DefaultHasher::new();
            (version.ok(), path).hash(&mut hasher);
            hasher.finish()
        });
        stamps.fold(0, u64::wrapping_add)
    }
}
