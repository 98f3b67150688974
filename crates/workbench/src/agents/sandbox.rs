//! Disposable agents and presets.

use serde_json::json;
use toolmill_api::agents::AgentPatch;
use toolmill_api::sandbox::{
    CleanedSandbox, CleanupSandbox, CreateSandboxAgent, CreateSandboxPreset, SandboxAgent,
    SandboxPreset,
};
use toolmill_api::{Error, Result};
use toolmill_runtime::{DEFAULT_PRESET, RequestContext, check_key};
use toolmill_store::{AgentKind, StoredPreset, Transaction};
use toolmill_workspace::{LoadError, Preset};

use super::change::{Agents, SANDBOX_LIFETIME};
use super::patch::checked_name;
use super::save::with_allowed_tool_names;
use crate::handler::Handler;

impl Handler for CreateSandboxAgent {
    async fn handle(self, cx: &RequestContext) -> Result<SandboxAgent> {
        let fields = AgentPatch {
            name: Some(self.name),
            description: self.description,
            custom_system_prompt: Some(self.system_prompt),
            model_preset_key: self.preset_key,
            tool_names: self.allowed_tool_names,
            ..AgentPatch::default()
        };
        let key = &self.key;
        check_key(key)?;
        cx.caller.may_change(key)?;
        if cx.has_code_agent(key) {
            cx.caller.may_hide_code_agent(key)?;
        }
        cx.change(|store| {
            let agents = Agents::new(cx, store);
            let draft = agents.draft(&fields)?;
            let model = cx.model_of(store, &draft.definition)?;
            let earlier = store.agent(key)?;
            if let Some(earlier) = &earlier {
                if !earlier.kind.is_disposable() {
                    return Err(Error::Refused(format!(
                        "The key '{key}' already belongs to a saved agent. Choose another key."
                    )));
                }
                cx.caller.may_replace(key, &earlier.owner)?;
                agents.remove(earlier, Some("replaced"))?;
            }
            let change = agents.create(key, AgentKind::Sandbox, draft, None)?;
            Ok(SandboxAgent {
                agent_key: key.clone(),
                agent_name: change.agent.definition.name.clone(),
                preset_used: model.preset_key,
                model: model.name,
                replaced: earlier.is_some(),
                change: with_allowed_tool_names(change),
            })
        })
    }
}

impl Handler for CreateSandboxPreset {
    async fn handle(self, cx: &RequestContext) -> Result<SandboxPreset> {
        let key = &self.key;
        check_key(key)?;
        let name = checked_name(&self.name)?;
        let settings = cx.settings();
        let provider = match settings.provider(&self.provider_name) {
            Err(LoadError::NotFound(text)) => {
                return Err(Error::Refused(format!(
                    "{text} Use list_models to see the providers."
                )));
            }
            found => found?,
        };
        if settings.preset_names().any(|known| known == key) {
            return Err(Error::Refused(format!(
                "The key '{key}' belongs to a preset of tm.yaml, which a sandbox preset cannot hide. Choose another key."
            )));
        }
        let preset = Preset {
            provider: provider.name.clone(),
            model: Some(self.model.clone()),
            temperature: self.temperature,
            top_p: self.top_p,
            max_output_tokens: self.max_output_tokens,
            ..Preset::default()
        };
        cx.change(|store| {
            let governing = governing_presets(cx, store)?;
            cx.caller.may_change_preset(key, &governing)?;
            if let Some(earlier) = store.preset(key)? {
                cx.caller.may_replace(key, &earlier.owner)?;
            }
            let stored = StoredPreset {
                key: key.to_owned(),
                name,
                owner: cx.caller.name(),
                expires_at: store.now + SANDBOX_LIFETIME,
                definition: json!(preset),
            };
            store.put_preset(&stored)?;
            log_preset(cx, store, "saved", key)?;
            Ok(SandboxPreset {
                preset_key: stored.key,
                provider_name: preset.provider,
                model: self.model,
                expires_at: stored.expires_at,
            })
        })
    }
}

/// Cleans up, but keeps the caller's own agents, those with a live session, and presets still in use.
impl Handler for CleanupSandbox {
    async fn handle(self, cx: &RequestContext) -> Result<CleanedSandbox> {
        let is_meant = |owner: &str| self.all || owner == cx.caller.name();
        cx.change(|store| {
            let live = store.live_sessions()?;
            let mut in_use = governing_presets(cx, store)?;
            let mut cleaned = CleanedSandbox::default();
            for agent in store.agents()? {
                let is_in_use = cx.caller.is_governed_by(&agent.key)
                    || live.iter().any(|session| session.agent_id == agent.key);
                if agent.kind.is_disposable() && is_meant(&agent.owner) && !is_in_use {
                    Agents::new(cx, store).remove(&agent, Some("sandbox cleaned up"))?;
                    cleaned.agents_deleted += 1;
                } else {
                    in_use.extend(agent.definition.model_preset_key);
                }
            }
            let presets = store.presets()?.into_iter();
            for preset in presets.filter(|preset| is_meant(&preset.owner)) {
                if in_use.contains(&preset.key) {
                    cleaned.presets_still_in_use.push(preset.key);
                } else {
                    store.delete_preset(&preset.key)?;
                    log_preset(cx, store, "deleted", &preset.key)?;
                    cleaned.presets_deleted += 1;
                }
            }
            Ok(cleaned)
        })
    }
}

fn log_preset(cx: &RequestContext, store: &Transaction<'_>, action: &str, key: &str) -> Result<()> {
    let details = json!({"action": action, "presetKey": key});
    Ok(store.add_event("preset", &cx.caller.name(), &details)?)
}

/// The presets of the calling agent and of the agents that started it.
fn governing_presets(cx: &RequestContext, store: &Transaction<'_>) -> Result<Vec<String>> {
    let mut presets = Vec::new();
    for key in cx.caller.agents() {
        let preset = match cx.agent(store, key) {
            Err(Error::AgentNotFound(_)) => continue,
            found => found?.definition.model_preset_key,
        };
        presets.push(preset.unwrap_or_else(|| DEFAULT_PRESET.to_owned()));
    }
    Ok(presets)
}
