//! The steps that every change to a stored agent is made of.

use jiff::SignedDuration;
use serde_json::json;
use toolmill_api::agent_changes::FieldChange;
use toolmill_api::agents::{AgentChange, AgentPatch, Dropped};
use toolmill_api::{Error, Result};
use toolmill_runtime::{RequestContext, roles};
use toolmill_store::{AgentKind, Authorship, Definition, StoredAgent, Transaction};
use toolmill_suite::slug;

use super::list::{describe, missing_parts};
use super::notes::of_stored_agent;
use super::patch::{Patched, patch};

pub(super) const SANDBOX_LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The stored agents, as one caller reads and changes them within one transaction.
pub(crate) struct Agents<'a> {
    cx: &'a RequestContext,
    store: &'a Transaction<'a>,
    author: String,
}

impl<'a> Agents<'a> {
    pub fn new(cx: &'a RequestContext, store: &'a Transaction<'a>) -> Self {
        let author = cx.caller.name();
        Self { cx, store, author }
    }

    fn authorship<'r>(&'r self, reason: Option<&'r str>) -> Authorship<'r> {
        let author = &self.author;
        Authorship { author, reason }
    }

    /// Finds the stored agent `key`, if the caller may change it.
    pub fn changeable(&self, key: &str) -> Result<StoredAgent> {
        self.cx.caller.may_change(key)?;
        self.find(key)
    }

    /// Finds the stored agent `key`, or says what else has that key.
    pub fn find(&self, key: &str) -> Result<StoredAgent> {
        match self.store.agent(key)? {
            Some(agent) => Ok(agent),
            None if self.cx.has_code_agent(key) => Err(Error::Refused(format!(
                "'{key}' is a code agent: it is read-only here, and changes by an edit to its file. To keep a variant, call agents_save with a name and no agentId."
            ))),
            None if roles::find(key).is_some() => Err(Error::Refused(format!(
                "'{key}' is a read-only template. Call agents_save with a name and role '{key}' to make an agent from it."
            ))),
            None => Err(Error::agent_not_found(key)),
        }
    }

    fn may_reuse(&self, key: &str) -> Result<()> {
        match self.store.agent_versions(key)?.last() {
            Some(last) if !last.kind.is_disposable() => self.cx.caller.may_reuse_saved_key(key),
            _ => Ok(()),
        }
    }

    pub fn is_taken(&self, key: &str) -> Result<bool> {
        Ok(self.cx.has_code_agent(key)
            || self.cx.caller.is_governed_by(key)
            || self.store.agent(key)?.is_some()
            || self.may_reuse(key).is_err())
    }

    /// Makes a key from `name` that hides no code agent and is not the caller's identity.
    pub fn free_key(&self, name: &str) -> Result<String> {
        let stem = slug(name, "_");
        let stem = if stem.is_empty() { "agent" } else { &stem };
        let mut suffix = String::new();
        let mut number = 1_u64;
        loop {
            let start = toolmill_text::head(stem, 64 - suffix.len()).trim_end_matches('_');
            let key = format!("{start}{suffix}");
            if !self.is_taken(&key)? {
                return Ok(key);
            }
            number += 1;
            suffix = format!("_{number}");
        }
    }

    /// Checks the fields of a new agent.
    pub fn draft(&self, fields: &AgentPatch) -> Result<Patched> {
        patch(self.cx, self.store, &Definition::default(), fields)
    }

    /// Stores a new agent, which does not inherit the notes of an earlier one with its key.
    pub fn create(
        &self,
        key: &str,
        kind: AgentKind,
        draft: Patched,
        reason: Option<&str>,
    ) -> Result<AgentChange> {
        self.may_reuse(key)?;
        self.store.delete_notes(of_stored_agent(key), None)?;
        let agent = self.insert(key, kind, draft.definition, reason)?;
        Ok(self.report(&Definition::default(), agent, draft.dropped))
    }

    /// Stores an agent under a key that none has now, and leaves that key's notes alone.
    pub fn insert(
        &self,
        key: &str,
        kind: AgentKind,
        definition: Definition,
        reason: Option<&str>,
    ) -> Result<StoredAgent> {
        let store = self.store;
        let expires_at = kind.is_disposable().then(|| store.now + SANDBOX_LIFETIME);
        Ok(store.create_agent(key, kind, expires_at, definition, self.authorship(reason))?)
    }

    /// Stores a new version of `agent`.
    pub fn rewrite(
        &self,
        agent: &StoredAgent,
        definition: Definition,
        reason: Option<&str>,
    ) -> Result<StoredAgent> {
        let by = self.authorship(reason);
        Ok(self.store.change_agent(agent, definition, by)?)
    }

    /// Stores a patch of `agent`, and reports what it changed.
    pub fn update(
        &self,
        agent: &StoredAgent,
        patched: Patched,
        reason: Option<&str>,
    ) -> Result<AgentChange> {
        let after = self.rewrite(agent, patched.definition, reason)?;
        Ok(self.report(&agent.definition, after, patched.dropped))
    }

    pub fn remove(&self, agent: &StoredAgent, reason: Option<&str>) -> Result<()> {
        Ok(self.store.delete_agent(agent, self.authorship(reason))?)
    }

    /// Describes the change from `old` to `new`, for a reply.
    pub fn report(&self, old: &Definition, new: StoredAgent, dropped: Vec<Dropped>) -> AgentChange {
        AgentChange {
            changed: new.definition.changed_from(old),
            warnings: self.warnings(&new),
            agent: describe(self.cx, new.into()),
            dropped_overrides: dropped,
        }
    }

    /// Lists what was saved as asked, but will not work as the caller may expect.
    pub fn warnings(&self, agent: &StoredAgent) -> Vec<String> {
        let Self { cx, store, .. } = self;
        let StoredAgent {
            key, definition, ..
        } = agent;
        let mut errors = Vec::from_iter(missing_parts(cx, definition));
        errors.extend(cx.model_of(store, definition).err());
        let cannot_run = |error| format!("The agent cannot run as it is. {error}");
        let mut warnings: Vec<_> = errors.into_iter().map(cannot_run).collect();
        if let Some(key) = &definition.model_preset_key
            && !agent.kind.is_disposable()
            && cx.settings().preset(key).is_err()
            && let Ok(Some(preset)) = store.preset(key)
        {
            warnings.push(format!(
                "The sandbox preset '{key}' expires at {:.0}, and the agent then cannot run. Give it a provider and a model instead.",
                preset.expires_at
            ));
        }
        if definition.browser_access == Some(true) && !cx.settings().has_mcp_server("browser") {
            let warning =
                "browserAccess gives no tools while tm.yaml has no MCP server named `browser`.";
            warnings.push(warning.to_owned());
        }
        if cx.has_code_agent(key) {
            warnings.push(format!(
                "It hides the code agent '{key}' until it is deleted."
            ));
        }
        warnings
    }
}

/// The fields that differ, each with both of its values.
pub(super) fn differences(before: &Definition, after: &Definition) -> Vec<FieldChange> {
    let mut before = json!(before);
    let after = json!(after).as_object().cloned().unwrap_or_default();
    let fields = after.into_iter().map(|(field, after)| FieldChange {
        before: before[&field].take(),
        field,
        after,
    });
    fields.filter(|field| field.before != field.after).collect()
}
