//! Creating, patching and deleting agents.

use toolmill_api::agent_changes::{DeleteAgent, DeletedAgent, UpdateAgent, UpdatedAgent};
use toolmill_api::agents::{AgentChange, AgentPatch, AgentsSave, SavedAgent};
use toolmill_api::{Error, Result, non_blank};
use toolmill_runtime::RequestContext;
use toolmill_store::AgentKind;

use super::change::Agents;
use super::patch::patch;
use crate::handler::Handler;

impl Handler for AgentsSave {
    async fn handle(self, cx: &RequestContext) -> Result<SavedAgent> {
        let key = non_blank(&self.agent_id);
        let change = match key {
            Some(key) => patch_saved(cx, key, &self)?,
            None => create_saved(cx, &self)?,
        };
        let created = key.is_none();
        Ok(SavedAgent { created, change })
    }
}

fn create_saved(cx: &RequestContext, save: &AgentsSave) -> Result<AgentChange> {
    if save.expected_version.is_some() {
        return Err(Error::refused(
            "`expectedVersion` belongs to a patch. Pass the `agentId` to patch too.",
        ));
    }
    let Some(name) = &save.fields.name else {
        return Err(Error::refused(
            "Pass `name` to create an agent, or `agentId` to patch one.",
        ));
    };
    cx.change(|store| {
        let agents = Agents::new(cx, store);
        let key = agents.free_key(name)?;
        let draft = agents.draft(&save.fields)?;
        agents.create(&key, AgentKind::Saved, draft, non_blank(&save.reason))
    })
}

fn patch_saved(cx: &RequestContext, key: &str, save: &AgentsSave) -> Result<AgentChange> {
    cx.change(|store| {
        let agents = Agents::new(cx, store);
        let agent = agents.changeable(key)?;
        if agent.kind.is_disposable() {
            return Err(Error::Refused(format!(
                "'{key}' is a disposable sandbox agent. Change it with update_agent or update_agent_system_prompt; to keep it, call agents_save with its fields and no agentId."
            )));
        }
        let expected = save.expected_version.unwrap_or(agent.version);
        if expected != agent.version {
            return Err(Error::Refused(format!(
                "The patch is stale: '{key}' is at version {}, not {expected}. Read it again with get_agent, then patch that version.",
                agent.version
            )));
        }
        let patched = patch(cx, store, &agent.definition, &save.fields)?;
        agents.update(&agent, patched, non_blank(&save.reason))
    })
}

impl Handler for UpdateAgent {
    async fn handle(self, cx: &RequestContext) -> Result<UpdatedAgent> {
        let fields = AgentPatch {
            name: self.name,
            description: self.description,
            model_preset_key: self.model_preset_key,
            tool_names: self.allowed_tool_names,
            ..AgentPatch::default()
        };
        let change = cx.change(|store| {
            let agents = Agents::new(cx, store);
            let agent = agents.changeable(&self.agent_key)?;
            let mut patched = patch(cx, store, &agent.definition, &fields)?;
            patched.definition.is_active = self.is_active.unwrap_or(agent.definition.is_active);
            agents.update(&agent, patched, non_blank(&self.reason))
        })?;
        Ok(UpdatedAgent {
            agent_key: self.agent_key,
            change: with_allowed_tool_names(change),
        })
    }
}

impl Handler for DeleteAgent {
    async fn handle(self, cx: &RequestContext) -> Result<DeletedAgent> {
        cx.change(|store| {
            let agents = Agents::new(cx, store);
            let agent = agents.changeable(&self.agent_key)?;
            agents.remove(&agent, non_blank(&self.reason))
        })?;
        Ok(DeletedAgent {
            agent_key: self.agent_key,
        })
    }
}

/// Renames the field `toolNames` in a report, for the operations that call it `allowedToolNames`.
pub(super) fn with_allowed_tool_names(mut change: AgentChange) -> AgentChange {
    let dropped = change.dropped_overrides.iter_mut();
    for field in dropped
        .map(|item| &mut item.field)
        .chain(&mut change.changed)
    {
        if field == "toolNames" {
            "allowedToolNames".clone_into(field);
        }
    }
    change
}
