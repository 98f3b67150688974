//! tm.yaml.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use toolmill_script::Reference;
use toolmill_secrets::FieldRules;

use crate::action::{Database, DatabaseFile};
use crate::approval::{ApprovalRuleFile, ApprovalRules, NotificationFile};
use crate::document::{Document, is_within};
use crate::files::{DATA_EXTENSIONS, Source};
use crate::json::{child, entries};
use crate::limits::{DEFAULT_FILE_SIZE, LimitsFile};
use crate::mcp_server::McpServerFile;
use crate::models::{ProviderFile, built_in_providers};
use crate::problem::{quoted_list, suggest};
use crate::reader::Reader;
use crate::schema::RESOLVED_SETTINGS;
use crate::service::ServiceFile;
use crate::template::SETTINGS_ROOTS;
use crate::{
    Budget, BudgetScope, Limits, LoadError, McpServer, Notification, Preset, Price, Problem,
    Provider, ProviderKind, Service,
};

pub(crate) const FORMAT_VERSION: u64 = 1;

/// The sections in which an error in one entry disables only that entry.
const SECTIONS: [&str; 5] = [
    "/services/",
    "/databases/",
    "/providers/",
    "/presets/",
    "/mcp_servers/",
];

/// The keys without which a workspace would be less safe than was meant.
const GUARDS: [&str; 2] = ["redact", "approvals"];

/// The settings of a Toolmill workspace. Every key is optional.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, !default)]
pub(crate) struct SettingsFile {
    /// Plain values, which a placeholder reads as `vars.NAME`.
    vars: Map<String, Value>,
    /// The HTTP APIs that tools call, by name.
    services: IndexMap<String, ServiceFile>,
    /// The databases that tools query, by name.
    databases: IndexMap<String, DatabaseFile>,
    /// Model servers and coding CLIs, by name. openai, anthropic, gemini, ollama, openrouter and local are built in.
    providers: IndexMap<String, ProviderFile>,
    /// Models with their settings, by name. An agent that names no model uses the preset `default`.
    presets: IndexMap<String, Preset>,
    /// What models cost, in USD per million tokens. Each key is `MODEL` or `PROVIDER/MODEL`.
    prices: IndexMap<String, Price>,
    /// Limits on spending. A model call is refused once a budget that covers it is spent.
    budgets: Vec<Budget>,
    /// Other MCP servers, by name. Their tools appear as `SERVER__TOOL`.
    mcp_servers: IndexMap<String, McpServerFile>,
    /// The names of fields, at any depth, whose values are hidden as credentials are. Use it for personal data.
    redact: Vec<String>,
    /// The names of fields and variables whose values are shown although they look like credentials.
    reveal: Vec<String>,
    /// Which calls wait for approval. Each key is a tool's name or a glob, and each value is written like a tool's `approval`. The last key that matches applies.
    approvals: IndexMap<String, ApprovalRuleFile>,
    /// A tool to call when a run starts to wait for approval.
    notify: Option<NotificationFile>,
    /// Limits on time, size and nesting.
    limits: LimitsFile,
}

/// tm.yaml with one environment laid over it. A broken part fails only when it is asked for.
pub struct Settings {
    pub(crate) reader: Reader,
    /// Each environment's name, with the names of its `vars`.
    pub(crate) environments: IndexMap<String, Vec<String>>,
    pub vars: Map<String, Value>,
    services: Section<Service>,
    databases: Section<Database>,
    providers: Section<Provider>,
    presets: IndexMap<String, Preset>,
    pub prices: IndexMap<String, Price>,
    pub budgets: Vec<Budget>,
    mcp_servers: Section<McpServer>,
    pub fields: FieldRules,
    pub approvals: ApprovalRules,
    pub notify: Option<Notification>,
    /// Whether the file seems to have a `redact` or `approvals` that could not be read.
    has_lost_guard: bool,
    pub limits: Limits,
}

/// The entries of a section of tm.yaml, by name. A broken one is `None`.
type Section<T> = IndexMap<String, Option<Arc<T>>>;

/// The settings files in `folder`; more than one is an error.
pub fn settings_files(folder: &Path) -> Vec<String> {
    let mut names = Vec::from(DATA_EXTENSIONS.map(|extension| format!("tm.{extension}")));
    names.retain(|name| folder.join(name).exists());
    names
}

impl Settings {
    pub(crate) fn load(root: &Path, environment: Option<&str>) -> Result<Self, LoadError> {
        let (source, mut document, unreadable) = match read_document(root) {
            Ok((source, document)) => (source, document, None),
            Err(problem) => (
                Source::new("tm.yaml", ""),
                Document::default(),
                Some(problem),
            ),
        };
        let mut layers = take_environments(&mut document);
        let environments = layers.iter().map(|(name, layer)| {
            let vars = entries(&layer["vars"]).filter(|(_, value)| !value.is_null());
            (name.clone(), vars.map(|(name, _)| name.clone()).collect())
        });
        let environments = environments.collect();
        if let Some(name) = environment {
            match (layers.remove(name), &unreadable) {
                (Some(Value::Null), _) => {}
                (Some(layer), _) => document.overlay(&child("/environments", name), layer),
                (None, Some(problem)) => return Err(problem.clone().into()),
                // It is there and is no map, which the reader reports.
                (None, None) if document.value["environments"].get(name).is_some() => {}
                (None, None) => {
                    let known = layers.keys().map(String::as_str);
                    let help = "Add it under `environments` in tm.yaml.";
                    return Err(LoadError::not_found("Environment", name, known, help));
                }
            }
        }
        let (mut reader, file): (_, SettingsFile) =
            Reader::read(source, document, &RESOLVED_SETTINGS);
        let approvals = ApprovalRules::check(&mut reader, file.approvals);
        let mut has_lost_guard = GUARDS.iter().any(|key| {
            let is_misspelt = |problem: &Problem| problem.help.contains(&format!("mean `{key}`"));
            reader.has_errors(&child("", key)) || reader.problems().any(is_misspelt)
        });
        if let Some(problem) = unreadable {
            let text = std::fs::read_to_string(root.join(&problem.file));
            has_lost_guard = text.is_ok_and(|text| GUARDS.iter().any(|key| text.contains(key)));
            reader.report("", problem);
        }
        warn_of_placeholders(&mut reader, &file.vars);
        reader.roots = SETTINGS_ROOTS;
        let mut settings = Self {
            services: check_section(&mut reader, "/services", file.services, ServiceFile::check),
            databases: check_section(
                &mut reader,
                "/databases",
                file.databases,
                DatabaseFile::check,
            ),
            providers: check_providers(&mut reader, file.providers),
            mcp_servers: check_section(
                &mut reader,
                "/mcp_servers",
                file.mcp_servers,
                McpServerFile::check,
            ),
            limits: file.limits.check(&mut reader),
            notify: file.notify.and_then(|it| it.check(&mut reader)),
            approvals,
            reader,
            environments,
            vars: file.vars,
            presets: file.presets,
            prices: file.prices,
            budgets: file.budgets,
            fields: FieldRules::new(&file.redact, &file.reveal),
            has_lost_guard,
        };
        settings.check_presets();
        settings.check_money();
        Ok(settings)
    }

    fn check_presets(&mut self) {
        for (name, preset) in &self.presets {
            let at = child("/presets", name);
            if !self.presets.contains_key("default")
                && strsim::damerau_levenshtein(&name.to_lowercase(), "default") <= 1
            {
                let help =
                    "Rename it, or agents that name no model download and use the embedded one.";
                self.reader
                    .warn(&at, format!("`{name}` is not `default`"), help);
            }
            let named = Some(()).filter(|()| !preset.provider.is_empty());
            let help = "Name the provider that serves this preset.";
            if self.reader.require(&at, "provider", named, help).is_some()
                && let Some((key, message, help)) =
                    self.model_objection(&preset.provider, preset.model.as_deref())
            {
                self.reader.error(&format!("{at}/{key}"), message, help);
            }
            if let Some(fallback) = &preset.fallback
                && !self.presets.contains_key(fallback)
            {
                let message = format!("there is no preset `{fallback}`");
                let help = suggest(
                    fallback,
                    self.preset_names(),
                    "Name another entry of `presets`.",
                );
                self.reader.error(&format!("{at}/fallback"), message, help);
            }
        }
    }

    /// What is wrong with choosing `model` at `provider`: the key at fault, a message and help.
    pub(crate) fn model_objection(
        &self,
        provider: &str,
        model: Option<&str>,
    ) -> Option<(&'static str, String, String)> {
        let Some(found) = self.providers.get(provider) else {
            let known = quoted_list(self.provider_names());
            let help = format!("Add it under `providers` in tm.yaml, or use one of {known}.");
            let help = suggest(provider, self.provider_names(), &help);
            let message = format!("there is no provider `{provider}`");
            return Some(("provider", message, help));
        };
        let has_default = [ProviderKind::Local, ProviderKind::Cli].contains(&found.as_ref()?.kind);
        let (message, help) = match model {
            None if !has_default => (
                "`model` is missing",
                "Name the model that this provider should run.",
            ),
            Some(model) if model.contains("{{") => (
                "a model's name cannot hold a placeholder",
                "Vary a preset under `environments` instead.",
            ),
            _ => return None,
        };
        Some(("model", message.to_owned(), help.to_owned()))
    }

    fn check_money(&mut self) {
        let reader = &mut self.reader;
        for (model, price) in &self.prices {
            let at = child("/prices", model);
            for index in 0..price.tiers.len() {
                let help = "Give the prompt's tokens above which it applies.";
                require_written(reader, &format!("{at}/tiers/{index}"), "above", help);
            }
            for key in ["input", "output"] {
                require_written(reader, &at, key, "Give it in USD per million tokens.");
            }
        }
        for (index, budget) in self.budgets.iter().enumerate() {
            let at = format!("/budgets/{index}");
            require_written(reader, &at, "scope", "Use `workspace`, `user` or `agent`.");
            require_written(reader, &at, "period", "Use `day` or `month`.");
            if budget.tokens.is_none() && budget.usd.is_none() && !reader.has_errors(&at) {
                let help = "Add `tokens`, `usd` or both.";
                reader.error(&at, "this budget sets no limit", help);
            }
            if budget.id.is_some() && budget.scope == BudgetScope::Workspace {
                let help = "Remove it, or use the scope `user` or `agent`.";
                reader.key_error(&format!("{at}/id"), "a workspace budget has no `id`", help);
            }
        }
    }

    /// Fails if the file is broken outside the entries of its sections.
    pub fn usable(&self) -> Result<(), LoadError> {
        self.usable_with(None)
    }

    /// Fails if a limit, `redact` or `approvals` is mistyped, since the default may be far looser than what was meant.
    pub fn usable_guards(&self) -> Result<(), LoadError> {
        if self.has_lost_guard || self.reader.has_errors("/limits") {
            return self.usable();
        }
        Ok(())
    }

    fn usable_with(&self, entry: Option<&str>) -> Result<(), LoadError> {
        self.reader.usable(|at| {
            entry.is_some_and(|entry| is_within(at, entry))
                || !SECTIONS.iter().any(|section| at.starts_with(section))
        })
    }

    /// The entry `name` of a section, unless it or the rest of the file is broken.
    fn entry<'a, T>(
        &self,
        (kind, section): (&str, &str),
        name: &str,
        found: Option<T>,
        known: impl Iterator<Item = &'a str>,
    ) -> Result<T, LoadError> {
        if self.reader.has_errors("") {
            self.usable_with(Some(&child(&format!("/{section}"), name)))?;
        }
        found.ok_or_else(|| {
            let help = format!("Add it under `{section}` in tm.yaml.");
            LoadError::not_found(kind, name, known, &help)
        })
    }

    pub fn service(&self, name: &str) -> Result<Arc<Service>, LoadError> {
        let found = self.services.get(name).cloned().flatten();
        self.entry(("Service", "services"), name, found, self.service_names())
    }

    pub fn database(&self, name: &str) -> Result<Arc<Database>, LoadError> {
        let found = self.databases.get(name).cloned().flatten();
        self.entry(
            ("Database", "databases"),
            name,
            found,
            self.database_names(),
        )
    }

    pub(crate) fn database_names(&self) -> impl Iterator<Item = &str> {
        self.databases.keys().map(String::as_str)
    }

    pub fn provider(&self, name: &str) -> Result<Arc<Provider>, LoadError> {
        let found = self.providers.get(name).cloned().flatten();
        self.entry(
            ("Provider", "providers"),
            name,
            found,
            self.provider_names(),
        )
    }

    /// The preset `name`. Without an entry of that name, `default` is the local model.
    pub fn preset(&self, name: &str) -> Result<Preset, LoadError> {
        let local = || Preset {
            provider: "local".to_owned(),
            ..Preset::default()
        };
        let found = self.presets.get(name).cloned();
        let found = found.or_else(|| (name == "default").then(local));
        self.entry(("Preset", "presets"), name, found, self.preset_names())
    }

    pub fn service_names(&self) -> impl Iterator<Item = &str> {
        self.services.keys().map(String::as_str)
    }

    pub fn provider_names(&self) -> impl Iterator<Item = &str> {
        self.providers.keys().map(String::as_str)
    }

    pub fn preset_names(&self) -> impl Iterator<Item = &str> {
        let implied = (!self.presets.contains_key("default")).then_some("default");
        let written = self.presets.keys().map(String::as_str);
        implied.into_iter().chain(written)
    }

    /// All that the file's placeholders read.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.reader.uses.iter().map(|used| &used.reference)
    }

    /// The variables that the file reads through `secrets`.
    pub fn secret_names(&self) -> impl Iterator<Item = &str> {
        let secret = self.references().filter(|read| read.root == "secrets");
        secret.filter_map(|read| read.name.as_deref())
    }

    pub fn has_mcp_server(&self, name: &str) -> bool {
        self.mcp_servers.contains_key(name)
    }

    /// The names of the MCP servers, broken ones included. `tm` is left out, since it is the
    /// workbench's own prefix.
    pub fn mcp_server_names(&self) -> Vec<String> {
        let names = self.mcp_servers.keys();
        names.filter(|name| *name != "tm").cloned().collect()
    }

    pub fn mcp_server(&self, name: &str) -> Result<Arc<McpServer>, LoadError> {
        let found = self.mcp_servers.get(name).cloned().flatten();
        let known = self.mcp_servers.keys().map(String::as_str);
        self.entry(("MCP server", "mcp_servers"), name, found, known)
    }
}

fn check_section<File, T>(
    reader: &mut Reader,
    at: &str,
    written: IndexMap<String, File>,
    check: fn(File, &mut Reader, &str, &str) -> Option<T>,
) -> Section<T> {
    let entry = |(name, file): (String, File)| {
        let checked = check(file, reader, &child(at, &name), &name);
        (name, checked.map(Arc::new))
    };
    written.into_iter().map(entry).collect()
}

/// The file's providers, and then the built-in ones that it does not adjust.
fn check_providers(
    reader: &mut Reader,
    written: IndexMap<String, ProviderFile>,
) -> Section<Provider> {
    let mut providers = check_section(reader, "/providers", written, ProviderFile::check);
    for name in built_in_providers() {
        let check = |reader: &mut Reader| ProviderFile::default().check(reader, "", name);
        let built_in = || reader.apart(SETTINGS_ROOTS, check).map(Arc::new);
        providers.entry(name.to_owned()).or_insert_with(built_in);
    }
    providers
}

fn warn_of_placeholders(reader: &mut Reader, vars: &Map<String, Value>) {
    for (name, value) in vars {
        if value.to_string().contains("{{") {
            let message = "a placeholder in `vars` is not expanded";
            let help = "Vars are plain values. Write the placeholder where the value is used.";
            reader.warn(&child("/vars", name), message, help);
        }
    }
}

/// Reports `key` as missing from `parent` unless the file has it, although its type has a default.
fn require_written(reader: &mut Reader, parent: &str, key: &str, help: &str) {
    let written = |pointer: &str| reader.written(pointer).unwrap_or_default();
    let is_given = !["", "~", "null"].contains(&written(&child(parent, key)));
    // A value that came through an alias has no place of its own.
    let is_aliased = written(parent).starts_with('*') || reader.mentions(&child(parent, "<<"));
    reader.require(parent, key, (is_given || is_aliased).then_some(()), help);
}

fn read_document(root: &Path) -> Result<(Source, Document), Problem> {
    let source = match &settings_files(root)[..] {
        [] => Source::new("tm.yaml", ""),
        [only] => {
            Source::read(root, only, DEFAULT_FILE_SIZE).map_err(|mut problem| {
                // The setting is in this very file.
                if problem.help.contains("limits.file_size") {
                    problem.help = "Make it smaller.".to_owned();
                }
                problem
            })?
        }
        [first, second, ..] => {
            let message = format!("{first} and {second} both hold the settings");
            return Err(Problem::in_file(second, message, "Keep one of them."));
        }
    };
    let document = source.parse()?;
    let version = document.value["version"].as_u64().unwrap_or_default();
    if version > FORMAT_VERSION {
        let place = document.locations.get("/version");
        let span = place.map_or(0..0, |place| place.value.clone());
        let message = format!(
            "this workspace has format version {version}, and this tm reads up to {FORMAT_VERSION}"
        );
        return Err(Problem::at(&source, span, message, "Install a newer tm."));
    }
    Ok((source, document))
}

/// Takes the environments out, so that a mistake in one does not break the others.
fn take_environments(document: &mut Document) -> Map<String, Value> {
    let Some(Value::Object(layers)) = document.value.get_mut("environments") else {
        return Map::new();
    };
    let (taken, malformed) = std::mem::take(layers)
        .into_iter()
        .partition(|(_, layer)| layer.is_object() || layer.is_null());
    *layers = malformed;
    taken
}
