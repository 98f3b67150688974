//! From an agent's choice of model to a provider, a model and its settings.

use std::sync::Arc;

use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolmill_api::lists::ModelSettings;
use toolmill_api::{Error, Result};
use toolmill_provider::{DEFAULT_LOCAL_MODEL, Endpoint, Format, Sampling};
use toolmill_replay::Seam;
use toolmill_script::{Reference, Template};
use toolmill_secrets::Redactor;
use toolmill_store::{Definition, Transaction};
use toolmill_text::excerpt;
use toolmill_tool::{ProviderUrl, Scope};
use toolmill_workspace::{
    LoadError, Preset, Provider, ProviderKind, Settings, Workspace, did_you_mean,
};

pub const DEFAULT_PRESET: &str = "default";
/// The default embedded model of the first release, which recordings and journals name.
const FIRST_DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";

/// A provider, one of its models, and the settings to call it with.
#[derive(Clone)]
pub struct ResolvedModel {
    pub name: String,
    pub provider: Arc<Provider>,
    pub preset_key: Option<String>,
    pub preset: Preset,
    pub account: Option<String>,
    /// Whether it is the embedded model that serves when none is named.
    pub is_default: bool,
}

/// The format of the provider's API, if it has one.
pub fn format_of(provider: &Provider) -> Option<Format> {
    match provider.kind {
        ProviderKind::Openai => Some(Format::OpenAiResponses),
        ProviderKind::OpenaiChat => Some(Format::OpenAiChat),
        ProviderKind::Anthropic => Some(Format::Anthropic),
        ProviderKind::Gemini => Some(Format::Gemini),
        ProviderKind::Local | ProviderKind::Cli => None,
    }
}

pub fn effort_levels(provider: &Provider) -> &'static [&'static str] {
    match provider.kind {
        ProviderKind::Cli => toolmill_coding::capabilities(provider).efforts,
        _ => format_of(provider).map_or(&[], Format::effort_levels),
    }
}

/// Why `provider` cannot take `effort`.
pub fn effort_objection(provider: &Provider, effort: &str) -> Option<String> {
    let name = &provider.name;
    match effort_levels(provider) {
        levels if levels.contains(&effort) => None,
        [] => Some(format!("The provider '{name}' has no reasoning effort.")),
        levels => Some(format!(
            "The provider '{name}' takes these efforts: {}.",
            levels.join(", ")
        )),
    }
}

/// Why `provider` cannot take `account`.
pub fn account_objection(provider: &Provider, account: &str) -> Option<String> {
    let name = &provider.name;
    let known: Vec<_> = provider.accounts.keys().map(String::as_str).collect();
    match &known[..] {
        known if known.contains(&account) => None,
        [] => Some(format!(
            "The provider '{name}' has no `accounts` in tm.yaml."
        )),
        known => Some(format!(
            "The provider '{name}' has these accounts: {}.",
            known.join(", ")
        )),
    }
}

impl ResolvedModel {
    /// Keeps a run on the default model that its recording or its journal was made with.
    pub(crate) fn keeping_recorded(mut self, seam: Seam<'_>) -> Self {
        let asks = |name: &str| seam.has_recorded_model(&self.provider.name, name);
        if self.is_default && asks(FIRST_DEFAULT_MODEL) && !asks(&self.name) {
            FIRST_DEFAULT_MODEL.clone_into(&mut self.name);
        }
        self
    }

    pub fn sampling(&self, output_schema: Option<Value>) -> Sampling {
        Sampling {
            temperature: self.preset.temperature,
            top_p: self.preset.top_p,
            max_output_tokens: self.preset.max_output_tokens,
            reasoning_effort: self.preset.reasoning_effort.clone(),
            output_schema,
            skips_cache: self.preset.prompt_cache == Some(false),
        }
    }

    pub fn settings(&self) -> ModelSettings {
        ModelSettings {
            provider: self.provider.name.clone(),
            model: self.name.clone(),
            temperature: self.preset.temperature,
            top_p: self.preset.top_p,
            max_output_tokens: self.preset.max_output_tokens,
            reasoning_effort: self.preset.reasoning_effort.clone(),
            stream: self.preset.stream.unwrap_or(true),
            fallback: self.preset.fallback.clone(),
            account: self.account.clone(),
        }
    }

    /// The `presetConfig` of a trace.
    pub(crate) fn describe(&self) -> Value {
        let mut config = Map::from_iter([("key".to_owned(), json!(self.preset_key))]);
        if let Value::Object(settings) = json!(self.settings()) {
            config.extend(settings);
        }
        config.into()
    }

    /// Where its calls go. `None` is the embedded model, or a CLI.
    pub fn endpoint(
        &self,
        workspace: &Workspace,
        user: Option<&str>,
        redactor: &Redactor,
    ) -> Result<Option<Endpoint>, String> {
        let provider = &self.provider;
        let Some(format) = format_of(provider) else {
            return Ok(None);
        };
        let mut scope = Scope::new(workspace, user, redactor);
        let api_key = self.credentials(&mut scope, redactor)?;
        let Some(base_url) = self.base_url(&scope)? else {
            return Ok(None);
        };
        let limits = workspace.settings().limits;
        Ok(Some(Endpoint {
            name: provider.name.clone(),
            format,
            base_url: base_url.url,
            api_key,
            key_variable: self
                .key_reads()?
                .find(|read| matches!(read.root.as_str(), "env" | "secrets"))
                .and_then(|read| read.name.clone()),
            headers: headers(provider, &scope)?,
            timeout: provider.timeout.unwrap_or(limits.model_timeout),
            max_bytes: limits.response_size,
            retries: provider.retries,
            stream: self.preset.stream.unwrap_or(true),
        }))
    }

    fn key_reads(&self) -> Result<impl Iterator<Item = &Reference>, String> {
        let template = self.key_template()?;
        let expressions = template.into_iter().flat_map(Template::expressions);
        Ok(expressions.flat_map(|expression| expression.references()))
    }

    /// Looks up all that the provider reads, and gives its key.
    pub fn credentials(
        &self,
        scope: &mut Scope<'_>,
        redactor: &Redactor,
    ) -> Result<Option<String>, String> {
        let provider = &self.provider;
        let reads = provider.references.iter().chain(self.key_reads()?);
        scope.look_up(reads).map_err(|why| self.unusable(&why))?;
        let template = self.key_template()?;
        let key = template.map(|key| scope.render(key)).transpose()?;
        key.iter().for_each(|key| redactor.add(key));
        Ok(key)
    }

    /// The provider's address. Call [`Self::credentials`] first, which looks up what it reads.
    pub fn base_url(&self, scope: &Scope<'_>) -> Result<Option<ProviderUrl>, String> {
        let Some(url) = &self.provider.base_url else {
            return Ok(None);
        };
        // A CLI has an address of its own, so an empty one means no gateway.
        let is_cli = self.provider.kind == ProviderKind::Cli;
        if is_cli && scope.render(url).is_ok_and(|text| text.trim().is_empty()) {
            return Ok(None);
        }
        let url = scope.provider_url(url).map_err(|why| self.unusable(&why))?;
        Ok(Some(url))
    }

    fn unusable(&self, reason: &str) -> String {
        let name = &self.provider.name;
        format!("The provider '{name}' cannot be used. {reason}")
    }

    /// The template of the account's key, or else of the provider's.
    pub fn key_template(&self) -> Result<Option<&Template>, String> {
        let provider = &self.provider;
        let Some(id) = &self.account else {
            return Ok(provider.api_key.as_ref());
        };
        if let Some(objection) = account_objection(provider, id) {
            return Err(format!("There is no account '{id}'. {objection}"));
        }
        let account = provider.accounts.get(id);
        let own = account.and_then(|account| account.api_key.as_ref());
        Ok(own.or(provider.api_key.as_ref()))
    }
}

/// The preset `key`. tm.yaml comes first, so that a sandbox preset never hides one.
pub(crate) fn preset(settings: &Settings, store: &Transaction<'_>, key: &str) -> Result<Preset> {
    match settings.preset(key) {
        Err(LoadError::NotFound(_)) => {}
        found => return Ok(found?),
    }
    let Some(stored) = store.preset(key)? else {
        let hint = did_you_mean(key, settings.preset_names());
        return Err(Error::Refused(format!(
            "Preset not found: '{}'. {}Use list_presets to get available keys.",
            excerpt(key, 100),
            hint.map(|hint| hint + " ").unwrap_or_default()
        )));
    };
    Preset::deserialize(&stored.definition).map_err(|error| {
        Error::Failed(format!(
            "The sandbox preset '{key}' cannot be read ({error}). Create it again."
        ))
    })
}

/// The preset that `agent` starts from, with its key if it is a named one.
pub fn preset_of(
    settings: &Settings,
    store: &Transaction<'_>,
    agent: &Definition,
) -> Result<(Option<String>, Preset)> {
    if let Some(provider) = agent.provider.clone() {
        let preset = Preset {
            provider,
            ..Preset::default()
        };
        return Ok((None, preset));
    }
    let key = agent.model_preset_key.as_deref().unwrap_or(DEFAULT_PRESET);
    Ok((Some(key.to_owned()), preset(settings, store, key)?))
}

/// Resolves an agent's preset, provider and model.
pub(crate) fn model_of(
    settings: &Settings,
    store: &Transaction<'_>,
    agent: &Definition,
) -> Result<ResolvedModel> {
    let (preset_key, mut preset) = preset_of(settings, store, agent)?;
    let provider = settings.provider(&preset.provider)?;
    preset.reasoning_effort = agent.reasoning_effort.clone().or(preset.reasoning_effort);
    let named = agent.model.as_ref().or(preset.model.as_ref());
    let is_default = named.is_none() && provider.kind == ProviderKind::Local;
    let name = match (named, provider.kind) {
        (Some(name), _) => name.clone(),
        (None, ProviderKind::Local) => DEFAULT_LOCAL_MODEL.to_owned(),
        (None, ProviderKind::Cli) => provider.name.clone(),
        (None, _) => {
            return Err(Error::Refused(format!(
                "The provider '{}' needs a model. Set the agent's `model`; list_models has some.",
                provider.name
            )));
        }
    };
    Ok(ResolvedModel {
        name,
        provider,
        preset_key,
        preset,
        account: agent.account_profile_id.clone(),
        is_default,
    })
}

fn headers(provider: &Provider, scope: &Scope<'_>) -> Result<HeaderMap, String> {
    let filled = scope
        .secret_headers(&provider.headers)
        .map_err(|reason| format!("The provider '{}' cannot be used. {reason}", provider.name))?;
    let mut headers = HeaderMap::new();
    for (name, value) in filled {
        headers.insert(name, value);
    }
    Ok(headers)
}
