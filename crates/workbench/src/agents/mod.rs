//! Changes to stored agents. Each reads, checks and writes in one transaction.

mod approvals;
mod export;
mod history;
mod import;
mod notes;
mod patch;
mod sandbox;
mod save;
mod shown;

use serde_json::{Value, json};
use toolmill_store::{AgentKind, Authorship, Definition, StoredAgent, Transaction};

use toolmill_workspace::is_tool_name;

use crate::{Error, Result, Session, roles};
pub(crate) use export::{escaped_for_yaml, yaml};
pub(crate) use notes::MOST_NOTES;
use patch::Patched;
pub(crate) use patch::{color_objection, lacking};
pub use shown::spelt_out;
pub(crate) use shown::{HIDDEN, shell_line};

impl Session {
    /// The stored agent `key`, if the caller may change it.
    fn changeable(&self, store: &Transaction<'_>, key: &str) -> Result<StoredAgent> {
        self.caller.may_change(key)?;
        self.stored(store, key)
    }

    fn stored(&self, store: &Transaction<'_>, key: &str) -> Result<StoredAgent> {
        if let Some(agent) = store.agent(key)? {
            return Ok(agent);
        }
        Err(if self.has_code_agent(key) {
            Error::Refused(format!(
                "'{key}' is a code agent: it is read-only here, and changes by an edit to its file. To keep a variant, call agents_save with a name and no agentId."
            ))
        } else if roles::find(key).is_some() {
            Error::Refused(format!(
                "'{key}' is a read-only template. Call agents_save with a name and role '{key}' to make an agent from it."
            ))
        } else {
            Error::agent_not_found(key)
        })
    }

    fn may_reuse(&self, store: &Transaction<'_>, key: &str) -> Result<()> {
        match store.agent_versions(key)?.last() {
            Some(last) if !last.kind.is_disposable() => self.caller.may_reuse_saved_key(key),
            _ => Ok(()),
        }
    }

    /// A new agent must not inherit the notes of an earlier one with its key.
    fn create(
        &self,
        store: &Transaction<'_>,
        key: &str,
        kind: AgentKind,
        definition: Definition,
        reason: Option<&str>,
    ) -> Result<StoredAgent> {
        self.may_reuse(store, key)?;
        store.delete_notes(notes::of_stored_agent(key), None)?;
        self.insert(store, key, kind, definition, reason)
    }

    fn insert(
        &self,
        store: &Transaction<'_>,
        key: &str,
        kind: AgentKind,
        definition: Definition,
        reason: Option<&str>,
    ) -> Result<StoredAgent> {
        let expires_at = kind.is_disposable().then(|| sandbox::expiry(store));
        let author = &self.caller.name();
        let by = Authorship { author, reason };
        Ok(store.create_agent(key, kind, expires_at, definition, by)?)
    }

    fn rewrite(
        &self,
        store: &Transaction<'_>,
        agent: &StoredAgent,
        definition: Definition,
        reason: Option<&str>,
    ) -> Result<StoredAgent> {
        let author = &self.caller.name();
        Ok(store.change_agent(agent, definition, Authorship { author, reason })?)
    }

    pub(crate) fn remove(
        &self,
        store: &Transaction<'_>,
        agent: &StoredAgent,
        reason: Option<&str>,
    ) -> Result<()> {
        let author = &self.caller.name();
        Ok(store.delete_agent(agent, Authorship { author, reason })?)
    }

    /// The fields that every reply to a change has.
    fn report_change(
        &self,
        store: &Transaction<'_>,
        before: &Definition,
        patched: &Patched,
        after: StoredAgent,
    ) -> Value {
        let changed: Vec<_> = differences(before, &after.definition)
            .map(|(field, ..)| field)
            .collect();
        let warnings = self.warnings(store, &after);
        json!({
            "agent": self.describe(&after.into()),
            "changed": changed,
            "droppedOverrides": patched.dropped,
            "warnings": warnings,
        })
    }

    /// What was saved as asked, and will not work as the caller may expect.
    pub(crate) fn warnings(&self, store: &Transaction<'_>, agent: &StoredAgent) -> Vec<String> {
        let mut warnings = Vec::new();
        let definition = &agent.definition;
        let is_name = |it: &&String| is_tool_name(it) && !self.is_of_mcp_server(it);
        let tools = definition
            .tool_names
            .iter()
            .filter(is_name)
            .map(|it| self.tool(it).err());
        let skills = definition
            .skill_ids
            .iter()
            .map(|id| self.workspace.skill(id).err().map(Error::from));
        for error in tools
            .chain(skills)
            .chain([self.model_of(store, definition).err()])
            .flatten()
        {
            warnings.push(format!("The agent cannot run as it is. {error}"));
        }
        if let Some(key) = agent
            .definition
            .model_preset_key
            .as_ref()
            .filter(|_| !agent.kind.is_disposable())
            && self.workspace.settings().preset(key).is_err()
            && let Ok(Some(preset)) = store.preset(key)
        {
            warnings.push(format!(
                "The sandbox preset '{key}' expires at {:.0}, and the agent then cannot run. Give it a provider and a model instead.",
                preset.expires_at
            ));
        }
        let has_browser = self.workspace.settings().has_mcp_server("browser");
        if agent.definition.browser_access == Some(true) && !has_browser {
            warnings.push(
                "browserAccess gives no tools while tm.yaml has no MCP server named `browser`."
                    .to_owned(),
            );
        }
        if self.has_code_agent(&agent.key) {
            warnings.push(format!(
                "It hides the code agent '{}' until it is deleted.",
                agent.key
            ));
        }
        warnings
    }
}

/// Each field that differs, with its value before and after.
fn differences(
    before: &Definition,
    after: &Definition,
) -> impl Iterator<Item = (String, Value, Value)> + use<> {
    let mut before = json!(before);
    let after = json!(after).as_object().cloned().unwrap_or_default();
    let fields = after.into_iter();
    let paired = fields.map(move |(field, new)| (before[&field].take(), field, new));
    paired.filter_map(|(old, field, new)| (old != new).then_some((field, old, new)))
}
