mod bundle;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::files::{Source, walk};
use crate::hook::HookFiles;
use crate::listing::{Listing, NameOf, data_file_stem};
use crate::reader::Reader;
use crate::settings::settings_files;
use crate::template::Use;
use crate::{Agent, LoadError, Problem, Settings, Skill, Tool, Variables, agent_file_stem, yaml};

/// A workspace's files. Each is read once, on first use; open the workspace again to see edits.
pub struct Workspace {
    root: PathBuf,
    home: PathBuf,
    pub(crate) environment: Option<String>,
    settings: Settings,
    variables: Variables,
    pub(crate) tools: Shelf<Tool>,
    pub(crate) agents: Shelf<Agent>,
    pub(crate) skills: Shelf<Skill>,
}

/// The definitions of one kind.
pub(crate) struct Shelf<T> {
    kind: &'static str,
    advice: &'static str,
    folder: &'static str,
    name_of: NameOf,
    listing: OnceLock<Listing>,
    loaded: Mutex<HashMap<String, Result<Arc<T>, LoadError>>>,
}

/// A definition as far as it could be read, with its problems and what its placeholders read.
pub(crate) type Draft<T> = (T, Reader, Vec<Use>);

impl<T> Shelf<T> {
    fn new(
        kind: &'static str,
        advice: &'static str,
        folder: &'static str,
        name_of: NameOf,
    ) -> Self {
        Self {
            kind,
            advice,
            folder,
            name_of,
            listing: OnceLock::new(),
            loaded: Mutex::default(),
        }
    }

    pub(crate) fn listing(&self, root: &Path) -> &Listing {
        self.listing
            .get_or_init(|| Listing::read(root, self.folder, self.name_of))
    }

    fn names(&self, root: &Path) -> impl Iterator<Item = &str> + use<'_, T> {
        self.listing(root).index().keys().map(String::as_str)
    }

    pub(crate) fn clash(&self, name: &str, paths: &[String]) -> Option<Problem> {
        let message = format!(
            "{} define the same {}, `{name}`",
            paths.join(" and "),
            self.kind.to_lowercase()
        );
        paths
            .get(1)
            .map(|second| Problem::in_file(second, message, "Rename or remove one of them."))
    }

    fn get(
        &self,
        root: &Path,
        name: &str,
        read: impl FnOnce(&str) -> Result<Draft<T>, Problem>,
    ) -> Result<Arc<T>, LoadError> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = loaded.get(name) {
            return known.clone();
        }
        let Some(paths) = self.listing(root).paths_of(name) else {
            return Err(LoadError::not_found(
                self.kind,
                name,
                self.names(root),
                self.advice,
            ));
        };
        let load = || {
            if let Some(problem) = self.clash(name, &paths) {
                return Err(problem.into());
            }
            let (definition, reader, _) = read(&paths[0])?;
            match reader.errors(|_| true) {
                errors if errors.is_empty() => Ok(Arc::new(definition)),
                errors => Err(LoadError::Broken(errors)),
            }
        };
        loaded.entry(name.to_owned()).or_insert_with(load).clone()
    }
}

impl Workspace {
    /// The nearest folder with a tm.yaml, from `start` upward; else `start`, if it has definitions.
    pub fn find_root(start: &Path) -> Option<PathBuf> {
        let has_definitions = || {
            ["tools", "agents", ".tm"]
                .iter()
                .any(|folder| start.join(folder).is_dir())
        };
        (start.ancestors())
            .find(|folder| !settings_files(folder).is_empty())
            .or_else(|| has_definitions().then_some(start))
            .map(Path::to_owned)
    }

    /// Fails only for an unknown `environment`; a broken file fails when it is needed.
    pub fn open(root: &Path, environment: Option<&str>) -> Result<Self, LoadError> {
        Self::open_in(root, root, environment)
    }

    /// With the definitions of `root`, and the `.env` and the programs of `home`.
    pub fn open_in(root: &Path, home: &Path, environment: Option<&str>) -> Result<Self, LoadError> {
        let settings = Settings::load(root, environment)?;
        Ok(Self {
            root: root.to_owned(),
            home: home.to_owned(),
            environment: environment.map(str::to_owned),
            variables: Variables::load(home, settings.limits.file_size),
            settings,
            tools: Shelf::new(
                "Tool",
                "Each file under tools/ is one; `tm tools list` or list_tools names them.",
                "tools",
                data_file_stem,
            ),
            agents: Shelf::new(
                "Agent",
                "Each Markdown file under agents/ is one.",
                "agents",
                agent_file_stem,
            ),
            skills: Shelf::new(
                "Skill",
                "Each folder under skills/ with a SKILL.md is one.",
                "skills",
                |path| {
                    path.parent()?
                        .file_name()
                        .filter(|_| path.ends_with("SKILL.md"))
                },
            ),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where what is never published lies. It differs from the root only for a revision.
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

    /// In order, broken ones included.
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.tools.names(&self.root)
    }

    /// Whether a file defines it, broken or not.
    pub fn has_tool(&self, name: &str) -> bool {
        self.tools.listing(&self.root).paths_of(name).is_some()
    }

    pub fn agent_keys(&self) -> impl Iterator<Item = &str> {
        self.agents.names(&self.root)
    }

    pub fn skill_ids(&self) -> impl Iterator<Item = &str> {
        self.skills.names(&self.root)
    }

    /// Also fails if a part of tm.yaml that the tool needs is broken.
    pub fn tool(&self, name: &str) -> Result<Arc<Tool>, LoadError> {
        let tool = self
            .tools
            .get(&self.root, name, |path| self.draft_tool(name, path))?;
        if let Some(service) = tool
            .request
            .as_ref()
            .and_then(|request| request.service.as_ref())
        {
            self.settings.service(service)?;
        }
        let reads_vars = tool
            .references
            .iter()
            .any(|reference| reference.root == "vars")
            || tool.hooks().any(|hook| hook.body.contains("vars"));
        if reads_vars {
            self.settings.usable()?;
        }
        self.settings.usable_guards()?;
        Ok(tool)
    }

    pub fn agent(&self, key: &str) -> Result<Arc<Agent>, LoadError> {
        self.agents
            .get(&self.root, key, |path| self.draft_agent(key, path))
    }

    pub fn skill(&self, id: &str) -> Result<Arc<Skill>, LoadError> {
        self.skills
            .get(&self.root, id, |path| self.draft_skill(id, path))
    }

    fn source(&self, path: &str) -> Result<Source, Problem> {
        Source::read(&self.root, path, self.settings.limits.file_size)
    }

    fn hook_files(&self) -> HookFiles<'_> {
        HookFiles {
            root: &self.root,
            max_bytes: self.settings.limits.file_size,
        }
    }

    pub(crate) fn draft_tool(&self, name: &str, path: &str) -> Result<Draft<Tool>, Problem> {
        let source = self.source(path)?;
        let document = yaml::parse(&source, 0..source.text.len())?;
        let service = document.value["request"]["service"]
            .as_str()
            .map(str::to_owned);
        let (tool, mut reader, uses) = Tool::read(name, source, document, self.hook_files());
        if let Some(service) = service
            && let Err(LoadError::NotFound(_)) = self.settings.service(&service)
        {
            let help = crate::did_you_mean(&service, self.settings.service_names())
                .unwrap_or_else(|| "Add it under `services` in tm.yaml.".to_owned());
            reader.error(
                "/request/service",
                format!("there is no service `{service}`"),
                help,
            );
        }
        Ok((tool, reader, uses))
    }

    pub(crate) fn draft_agent(&self, key: &str, path: &str) -> Result<Draft<Agent>, Problem> {
        Agent::read(key, self.source(path)?, self.hook_files())
    }

    pub(crate) fn draft_skill(&self, id: &str, path: &str) -> Result<Draft<Skill>, Problem> {
        let max_bytes = self.settings.limits.file_size;
        let (skill, reader) = Skill::read(id, self.source(path)?, &self.root, max_bytes)?;
        Ok((skill, reader, Vec::new()))
    }

    /// A number that changes when tm.yaml or a file under tools/ does.
    pub fn tools_stamp(root: &Path) -> u64 {
        let settings = settings_files(root).into_iter().map(|name| root.join(name));
        let tools = walk(&root.join("tools"))
            .flatten()
            .filter(|entry| entry.file_type().is_file());
        let stamps = settings
            .chain(tools.map(walkdir::DirEntry::into_path))
            .map(|path| {
                let mut hasher = DefaultHasher::new();
                let metadata = path.metadata().ok();
                (
                    metadata.map(|file| (file.len(), file.modified().ok())),
                    path,
                )
                    .hash(&mut hasher);
                hasher.finish()
            });
        stamps.fold(0, u64::wrapping_add)
    }
}
