//! Disposable agents and presets.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use toolmill_store::{AgentKind, Definition, StoredAgent, StoredPreset, Transaction};
use toolmill_workspace::{LoadError, Preset};

use super::patch::checked_name;
use super::save::use_callers_names;
use crate::arguments::Arguments;
use crate::models::DEFAULT_PRESET;
use crate::native::check_key;
use crate::reply::merged;
use crate::{Error, Result, Session};

const LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);

pub(super) fn expiry(store: &Transaction<'_>) -> Timestamp {
    store.now + LIFETIME
}

impl Session {
    pub(crate) fn create_sandbox_agent(&self, mut args: Arguments) -> Result<Value> {
        args.rename("systemPrompt", "customSystemPrompt");
        args.rename("presetKey", "modelPresetKey");
        args.rename("allowedToolNames", "toolNames");
        let key = args.required("key");
        check_key(key)?;
        self.caller.may_change(key)?;
        if self.has_code_agent(key) {
            self.caller.may_hide_code_agent(key)?;
        }
        self.change(|store| {
            let blank = Definition::default();
            let patched = self.patch(store, &blank, &args)?;
            let model = self.model_of(store, &patched.definition)?;
            let earlier = store.agent(key)?;
            if let Some(earlier) = &earlier {
                if !earlier.kind.is_disposable() {
                    return Err(Error::Refused(format!(
                        "The key '{key}' already belongs to a saved agent. Choose another key."
                    )));
                }
                self.caller.may_replace(key, &earlier.owner)?;
                self.remove(store, earlier, Some("replaced"))?;
            }
            let agent = self.create(
                store,
                key,
                AgentKind::Sandbox,
                patched.definition.clone(),
                None,
            )?;
            let made = json!({
                "agentKey": key,
                "agentName": agent.definition.name,
                "presetUsed": model.preset_key,
                "model": model.name,
                "replaced": earlier.is_some(),
            });
            let mut report = self.report_change(store, &blank, &patched, agent);
            use_callers_names(&mut report);
            Ok(merged([made, report]))
        })
    }

    /// With the report that `agents_save` would give.
    pub(crate) fn create_throwaway(
        &self,
        store: &Transaction<'_>,
        kind: AgentKind,
        args: &Arguments,
    ) -> Result<(StoredAgent, Value)> {
        let (blank, key) = (
            Definition::default(),
            self.free_key(store, args.required("name"))?,
        );
        let patched = self.patch(store, &blank, args)?;
        let agent = self.create(store, &key, kind, patched.definition.clone(), None)?;
        Ok((
            agent.clone(),
            self.report_change(store, &blank, &patched, agent),
        ))
    }

    pub(crate) fn create_sandbox_preset(&self, args: &Arguments) -> Result<Value> {
        let key = args.required("key");
        check_key(key)?;
        let name = checked_name(args.required("name"))?;
        let settings = self.workspace.settings();
        let provider = match settings.provider(args.required("providerName")) {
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
            model: Some(args.required("model").to_owned()),
            temperature: args.number("temperature"),
            top_p: args.number("topP"),
            max_output_tokens: args.count("maxOutputTokens"),
            ..Preset::default()
        };
        self.change(|store| {
            self.caller
                .may_change_preset(key, &self.governing_presets(store)?)?;
            if let Some(earlier) = store.preset(key)? {
                self.caller.may_replace(key, &earlier.owner)?;
            }
            let stored = StoredPreset {
                key: key.to_owned(),
                name,
                owner: self.caller.name(),
                expires_at: expiry(store),
                definition: json!(preset),
            };
            store.put_preset(&stored)?;
            self.log_preset(store, "saved", key)?;
            Ok(json!({
                "presetKey": key,
                "providerName": preset.provider,
                "model": preset.model,
                "expiresAt": stored.expires_at,
            }))
        })
    }

    /// Passes over what governs the caller or has a live session, and presets that a remaining agent still uses.
    pub(crate) fn clean_sandbox(&self, all: bool) -> Result<Value> {
        let is_meant = |owner: &str| all || owner == self.caller.name();
        self.change(|store| {
            let live = store.live_sessions()?;
            let mut in_use = self.governing_presets(store)?;
            let (mut agents, mut presets, mut kept) = (0, 0, Vec::new());
            for agent in store.agents()? {
                let is_in_use = self.caller.is_governed_by(&agent.key) || live.iter().any(|it| it.agent_id == agent.key);
                if agent.kind.is_disposable() && is_meant(&agent.owner) && !is_in_use {
                    self.remove(store, &agent, Some("sandbox cleaned up"))?;
                    agents += 1;
                } else {
                    in_use.extend(agent.definition.model_preset_key);
                }
            }
            for preset in store.presets()?.into_iter().filter(|it| is_meant(&it.owner)) {
                if in_use.contains(&preset.key) {
                    kept.push(preset.key);
                } else {
                    store.delete_preset(&preset.key)?;
                    self.log_preset(store, "deleted", &preset.key)?;
                    presets += 1;
                }
            }
            Ok(json!({"agentsDeleted": agents, "presetsDeleted": presets, "presetsStillInUse": kept}))
        })
    }

    fn log_preset(&self, store: &Transaction<'_>, action: &str, key: &str) -> Result<()> {
        let details = json!({"action": action, "presetKey": key});
        Ok(store.add_event("preset", &self.caller.name(), &details)?)
    }

    /// Those of the calling agent and of the agents that started it.
    fn governing_presets(&self, store: &Transaction<'_>) -> Result<Vec<String>> {
        let mut presets = Vec::new();
        for key in self.caller.agents() {
            match self.profile(store, key) {
                Ok(agent) => presets.push(
                    (agent.definition.model_preset_key)
                        .unwrap_or_else(|| DEFAULT_PRESET.to_owned()),
                ),
                Err(Error::AgentNotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(presets)
    }
}
