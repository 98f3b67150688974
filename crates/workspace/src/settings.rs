//! tm.yaml.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use toolmill_script::Reference;
use toolmill_secrets::FieldRules;

use crate::document::{Document, child};
use crate::files::{DATA_EXTENSIONS, Source};
use crate::limits::LimitsFile;
use crate::mcp_server::McpServerFile;
use crate::models::{ProviderFile, built_in_providers};
use crate::problem::{did_you_mean, quoted_list};
use crate::reader::Reader;
use crate::service::ServiceFile;
use crate::template::Use;
use crate::{
    Budget, BudgetScope, FileKind, Limits, LoadError, McpServer, Preset, Price, Problem, Provider,
    ProviderKind, Service, yaml,
};

pub(crate) const FORMAT_VERSION: u64 = 1;

/// An error in one entry of these sections disables only that entry.
const SECTIONS: [&str; 4] = ["/services/", "/providers/", "/presets/", "/mcp_servers/"];

/// The settings of a Toolmill workspace. Every key is optional.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, !default)]
pub(crate) struct SettingsFile {
    /// Plain values for placeholders, as `vars.NAME`.
    vars: Map<String, Value>,
    /// The APIs that tools call.
    services: IndexMap<String, ServiceFile>,
    /// Model servers, besides the built-in openai, anthropic, gemini, ollama, openrouter and local.
    providers: IndexMap<String, ProviderFile>,
    /// `default` serves agents that name no model.
    presets: IndexMap<String, Preset>,
    /// USD per million tokens, by `model` or `provider/model`.
    prices: IndexMap<String, Price>,
    /// A model call is refused once a budget that covers it is spent.
    budgets: Vec<Budget>,
    /// Other MCP servers, whose tools appear as <server>__<tool>.
    mcp_servers: IndexMap<String, McpServerFile>,
    /// Field names, at any depth, whose values are hidden like credentials, such as personal data.
    redact: Vec<String>,
    /// Names of fields and variables whose values are shown although they look like credentials.
    reveal: Vec<String>,
    limits: LimitsFile,
}

/// tm.yaml with one environment laid over it. A broken part fails only when it is asked for.
pub struct Settings {
    pub(crate) reader: Reader,
    pub(crate) uses: Vec<Use>,
    /// Each environment's name, with the names of its `vars`.
    pub(crate) environments: IndexMap<String, Vec<String>>,
    vars: Map<String, Value>,
    services: IndexMap<String, Option<Arc<Service>>>,
    providers: IndexMap<String, Option<Arc<Provider>>>,
    presets: IndexMap<String, Preset>,
    prices: IndexMap<String, Price>,
    budgets: Vec<Budget>,
    mcp_servers: IndexMap<String, Option<Arc<McpServer>>>,
    pub fields: FieldRules,
    /// Whether the file seems to have a `redact` list that could not be read.
    has_lost_redact: bool,
    pub limits: Limits,
}

/// The settings files in `folder`; more than one is an error.
pub fn settings_files(folder: &Path) -> Vec<String> {
    let names = DATA_EXTENSIONS
        .iter()
        .map(|extension| format!("tm.{extension}"));
    names.filter(|name| folder.join(name).exists()).collect()
}

impl Settings {
    pub(crate) fn load(root: &Path, environment: Option<&str>) -> Result<Self, LoadError> {
        let (source, mut document, unreadable) = match read_document(root) {
            Ok((source, document)) => (source, document, None),
            Err(problem) => (no_file(), Document::default(), Some(problem)),
        };
        let mut layers = take_environments(&mut document);
        let environments = (layers.iter())
            .map(|(name, layer)| {
                let vars = layer["vars"].as_object().into_iter().flat_map(Map::keys);
                (name.clone(), vars.cloned().collect())
            })
            .collect();
        if let Some(name) = environment {
            match (layers.remove(name), &unreadable) {
                (Some(Value::Null), _) => {}
                (Some(layer), _) => document.overlay(&child("/environments", name), layer),
                (None, Some(problem)) => return Err(problem.clone().into()),
                (None, None) => {
                    let known = layers.keys().map(String::as_str);
                    let help = "Add it under `environments` in tm.yaml.";
                    return Err(LoadError::not_found("Environment", name, known, help));
                }
            }
        }
        let (mut reader, file) = Reader::read(source, document, FileKind::Settings.schema());
        let mut has_lost_redact = reader.has_errors("/redact")
            || reader
                .problems()
                .any(|problem| problem.help.contains("mean `redact`"));
        if let Some(problem) = unreadable {
            let text = std::fs::read_to_string(root.join(&problem.file));
            has_lost_redact = text.is_ok_and(|text| text.contains("redact"));
            reader.report("", problem);
        }
        let mut settings = Self::from_file(reader, file, environments);
        settings.has_lost_redact = has_lost_redact;
        settings.check_presets();
        settings.check_money();
        Ok(settings)
    }

    fn from_file(
        mut reader: Reader,
        file: SettingsFile,
        environments: IndexMap<String, Vec<String>>,
    ) -> Self {
        let mut uses = Vec::new();
        let services = (file.services.into_iter())
            .map(|(name, service)| {
                let service =
                    service.check(&mut reader, &child("/services", &name), &name, &mut uses);
                (name, service.map(Arc::new))
            })
            .collect();
        let mut providers = IndexMap::new();
        for (name, provider) in file.providers {
            let provider =
                provider.check(&mut reader, &child("/providers", &name), &name, &mut uses);
            providers.insert(name, provider.map(Arc::new));
        }
        for name in built_in_providers() {
            providers.entry(name.to_owned()).or_insert_with(|| {
                ProviderFile::default()
                    .check(&mut reader, "", name, &mut Vec::new())
                    .map(Arc::new)
            });
        }
        for (name, _) in file
            .vars
            .iter()
            .filter(|(_, value)| value.to_string().contains("{{"))
        {
            let help = "Vars are plain values. Write the placeholder where the value is used.";
            reader.warn(
                &child("/vars", name),
                "a placeholder in `vars` is not expanded",
                help,
            );
        }
        let mcp_servers = (file.mcp_servers.into_iter())
            .map(|(name, server)| {
                let at = child("/mcp_servers", &name);
                let server = server.check(&mut reader, &at, &name, &mut uses);
                (name, server.map(Arc::new))
            })
            .collect();
        Self {
            limits: file.limits.check(&mut reader),
            reader,
            uses,
            environments,
            vars: file.vars,
            services,
            providers,
            presets: file.presets,
            prices: file.prices,
            budgets: file.budgets,
            mcp_servers,
            fields: FieldRules::new(&file.redact, &file.reveal),
            has_lost_redact: false,
        }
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
            if let Some(fallback) = preset
                .fallback
                .as_ref()
                .filter(|key| !self.presets.contains_key(*key))
            {
                let help = did_you_mean(fallback, self.preset_names())
                    .unwrap_or_else(|| "Name another entry of `presets`.".to_owned());
                self.reader.error(
                    &format!("{at}/fallback"),
                    format!("there is no preset `{fallback}`"),
                    help,
                );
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
            let help = did_you_mean(provider, self.provider_names()).unwrap_or_else(|| {
                format!(
                    "Add it under `providers` in tm.yaml, or use one of {}.",
                    quoted_list(self.provider_names())
                )
            });
            return Some((
                "provider",
                format!("there is no provider `{provider}`"),
                help,
            ));
        };
        let has_default = matches!(
            found.as_ref()?.kind,
            ProviderKind::Local | ProviderKind::Cli
        );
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
        let mut insist = |parent: &str, key: &str, help: &str| {
            let given = reader
                .written(&format!("{parent}/{key}"))
                .is_some_and(|text| !["", "~", "null"].contains(&text));
            // A value that came through an alias has no place of its own.
            let aliased = reader
                .written(parent)
                .is_some_and(|text| text.starts_with('*'))
                || reader.mentions(&format!("{parent}/<<"));
            reader.require(parent, key, (given || aliased).then_some(()), help);
        };
        for (model, price) in &self.prices {
            for index in 0..price.tiers.len() {
                let at = format!("{}/tiers/{index}", child("/prices", model));
                insist(
                    &at,
                    "above",
                    "Give the prompt's tokens above which it applies.",
                );
            }
            for key in ["input", "output"] {
                insist(
                    &child("/prices", model),
                    key,
                    "Give it in USD per million tokens.",
                );
            }
        }
        for index in 0..self.budgets.len() {
            insist(
                &format!("/budgets/{index}"),
                "scope",
                "Use `workspace`, `user` or `agent`.",
            );
            insist(
                &format!("/budgets/{index}"),
                "period",
                "Use `day` or `month`.",
            );
        }
        for (index, budget) in self.budgets.iter().enumerate() {
            let at = format!("/budgets/{index}");
            if budget.tokens.is_none() && budget.usd.is_none() && !reader.has_errors(&at) {
                reader.error(
                    &at,
                    "this budget sets no limit",
                    "Add `tokens`, `usd` or both.",
                );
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

    /// Fails if a limit or `redact` is mistyped, since the default may be far looser than what was meant.
    pub(crate) fn usable_guards(&self) -> Result<(), LoadError> {
        if self.has_lost_redact || self.reader.has_errors("/limits") {
            return self.usable();
        }
        Ok(())
    }

    fn usable_with(&self, entry: Option<&str>) -> Result<(), LoadError> {
        let errors = self.reader.errors(|at| {
            entry.is_some_and(|entry| crate::document::is_within(at, entry))
                || !SECTIONS.iter().any(|section| at.starts_with(section))
        });
        if errors.is_empty() {
            Ok(())
        } else {
            Err(LoadError::Broken(errors))
        }
    }

    fn entry<T>(
        &self,
        kind: &str,
        name: &str,
        found: Option<T>,
        known: Vec<&str>,
    ) -> Result<T, LoadError> {
        let section = || format!("{}s", kind.to_lowercase());
        if self.reader.has_errors("") {
            self.usable_with(Some(&child(&format!("/{}", section()), name)))?;
        }
        found.ok_or_else(|| {
            let help = format!("Add it under `{}` in tm.yaml.", section());
            LoadError::not_found(kind, name, known, &help)
        })
    }

    pub fn service(&self, name: &str) -> Result<Arc<Service>, LoadError> {
        let found = self.services.get(name).cloned().flatten();
        self.entry("Service", name, found, self.service_names().collect())
    }

    pub fn provider(&self, name: &str) -> Result<Arc<Provider>, LoadError> {
        let found = self.providers.get(name).cloned().flatten();
        self.entry("Provider", name, found, self.provider_names().collect())
    }

    /// Without an entry of that name, `default` is the local model.
    pub fn preset(&self, name: &str) -> Result<Preset, LoadError> {
        let local = || Preset {
            provider: "local".to_owned(),
            ..Preset::default()
        };
        let found = self
            .presets
            .get(name)
            .cloned()
            .or_else(|| (name == "default").then(local));
        self.entry("Preset", name, found, self.preset_names().collect())
    }

    pub(crate) fn service_names(&self) -> impl Iterator<Item = &str> {
        self.services.keys().map(String::as_str)
    }

    pub fn provider_names(&self) -> impl Iterator<Item = &str> {
        self.providers.keys().map(String::as_str)
    }

    pub fn preset_names(&self) -> impl Iterator<Item = &str> {
        let implied = (!self.presets.contains_key("default")).then_some("default");
        implied
            .into_iter()
            .chain(self.presets.keys().map(String::as_str))
    }

    /// All that the file's placeholders read.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.uses.iter().map(|used| &used.reference)
    }

    /// The variables that the file reads through `secrets`.
    pub fn secret_names(&self) -> impl Iterator<Item = &str> {
        let secret = self.references().filter(|read| read.root == "secrets");
        secret.filter_map(|read| read.name.as_deref())
    }

    pub fn vars(&self) -> &Map<String, Value> {
        &self.vars
    }

    pub fn prices(&self) -> &IndexMap<String, Price> {
        &self.prices
    }

    pub fn budgets(&self) -> &[Budget] {
        &self.budgets
    }

    pub fn has_mcp_server(&self, name: &str) -> bool {
        self.mcp_servers.contains_key(name)
    }

    /// Broken ones included. `tm` is the workbench's own prefix, whatever the file says.
    pub fn mcp_server_names(&self) -> Vec<String> {
        let names = self.mcp_servers.keys();
        names.filter(|name| *name != "tm").cloned().collect()
    }

    pub fn mcp_server(&self, name: &str) -> Result<Arc<McpServer>, LoadError> {
        self.usable_with(Some(&child("/mcp_servers", name)))?;
        self.mcp_servers
            .get(name)
            .cloned()
            .flatten()
            .ok_or_else(|| {
                let known = self.mcp_servers.keys().map(String::as_str);
                let help = "Add it under `mcp_servers` in tm.yaml.";
                LoadError::not_found("MCP server", name, known, help)
            })
    }
}

fn no_file() -> Source {
    Source {
        path: "tm.yaml".to_owned(),
        text: String::new(),
    }
}

fn read_document(root: &Path) -> Result<(Source, Document), Problem> {
    let source = match &settings_files(root)[..] {
        [] => no_file(),
        [only] => Source::read(root, only, Limits::default().file_size).map_err(|mut it| {
            // The setting is in this very file.
            if it.help.contains("limits.file_size") {
                it.help = "Make it smaller.".to_owned();
            }
            it
        })?,
        [first, second, ..] => {
            let message = format!("{first} and {second} both hold the settings");
            return Err(Problem::in_file(second, message, "Keep one of them."));
        }
    };
    let document = yaml::parse(&source, 0..source.text.len())?;
    if let Some(version) = document.value["version"]
        .as_u64()
        .filter(|&version| version > FORMAT_VERSION)
    {
        let span = document
            .places
            .get("/version")
            .map_or(0..0, |place| place.value.clone());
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
