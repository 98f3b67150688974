//! Listing agents, and reading one.

use std::collections::BTreeMap;

use toolmill_api::agents::{
    AgentDetails, AgentList, AgentReply, AgentSummary, CodeDetails, GetAgent, ListAgents,
    StoredDetails,
};
use toolmill_api::{Error, Result};
use toolmill_runtime::{RequestContext, ResolvedAgent, agent_states, end_overdue};
use toolmill_store::{AgentKind, Definition, Transaction};
use toolmill_workspace::is_tool_name;

use super::patch::is_of_mcp_server;
use crate::handler::Handler;
use crate::paging::{is_match, page_of};

impl Handler for ListAgents {
    async fn handle(self, cx: &RequestContext) -> Result<AgentList> {
        end_overdue(&cx.runtime.storage)?;
        let mut agents = cx.read(|store| {
            let mut agents = BTreeMap::new();
            for key in cx.code_agent_keys() {
                let summary = match cx.code_agent(key) {
                    Ok(agent) => summarize(cx, store, agent),
                    Err(error) => AgentSummary {
                        key: key.to_owned(),
                        name: key.to_owned(),
                        error: Some(error.to_string()),
                        ..AgentSummary::default()
                    },
                };
                agents.insert(key.to_owned(), summary);
            }
            for agent in store.agents()? {
                if self.include_sandbox || !agent.kind.is_disposable() {
                    agents.insert(agent.key.clone(), summarize(cx, store, agent.into()));
                } else if let Some(hidden) = agents.get_mut(&agent.key) {
                    hidden.shadowed = true;
                }
            }
            let states = agent_states(store)?;
            for (key, agent) in &mut agents {
                agent.state = states.get(key).copied().unwrap_or("idle").to_owned();
            }
            Ok(Vec::from_iter(agents.into_values()))
        })?;
        agents.retain(|agent| {
            let (description, model) = (agent.description.as_ref(), agent.model.as_ref());
            let texts = [Some(&agent.key), Some(&agent.name), description, model];
            is_match(&self.paging, texts)
        });
        let (page, agents) = page_of(agents, &self.paging, u32::MAX);
        Ok(AgentList { page, agents })
    }
}

/// An error for each tool and skill that the agent names, and that is gone or broken.
pub(super) fn missing_parts(
    cx: &RequestContext,
    agent: &Definition,
) -> impl Iterator<Item = Error> {
    let tools = agent.tool_names.iter();
    let own = tools.filter(|name| is_tool_name(name) && !is_of_mcp_server(cx, name));
    let skills = agent.skill_ids.iter();
    own.filter_map(|name| cx.tool(name).err())
        .chain(skills.filter_map(|id| cx.workspace.skill(id).err().map(Error::from)))
}

/// Why a run of the agent would not start. A handler needs a model only if it asks one.
fn obstacle(cx: &RequestContext, store: &Transaction<'_>, agent: &ResolvedAgent) -> Option<String> {
    let of_model = || {
        let error = cx.model_of(store, &agent.definition).err();
        error.filter(|_| !agent.has_handler())
    };
    let error = missing_parts(cx, &agent.definition).next();
    error.or_else(of_model).map(|error| error.to_string())
}

fn summarize(cx: &RequestContext, store: &Transaction<'_>, agent: ResolvedAgent) -> AgentSummary {
    let kind = agent.stored().map(|stored| stored.kind);
    // A program chooses its own model, unless a preset replaces it.
    let is_ours = agent.program().is_none() || agent.definition.model_preset_key.is_some();
    let model = cx
        .model_of(store, &agent.definition)
        .ok()
        .filter(|_| is_ours);
    AgentSummary {
        source: agent.source(),
        kind,
        model: model.map(|model| model.name),
        allowed_tools: agent.tool_patterns(),
        obstacle: obstacle(cx, store, &agent),
        is_sandbox: kind.is_some_and(AgentKind::is_disposable),
        shadows: Some(kind.is_some() && cx.has_code_agent(&agent.key)),
        key: agent.key,
        name: agent.definition.name,
        description: agent.definition.description,
        role: Some(agent.definition.role),
        custom_color: agent.definition.custom_color,
        avatar_role: agent.definition.avatar_role,
        is_active: agent.definition.is_active,
        ..AgentSummary::default()
    }
}

/// The tools of each stored agent that has any. A hook may start any agent, so these bear on what every run can do.
pub fn stored_tool_lists(cx: &RequestContext) -> Result<Vec<(String, Vec<String>)>> {
    cx.caller.allow::<ListAgents>()?;
    let agents = cx
        .read(|store| Ok(store.agents()?))?
        .into_iter()
        .map(ResolvedAgent::from);
    let lists = agents.map(|agent| (agent.key.clone(), agent.tool_patterns()));
    Ok(lists.filter(|(_, tools)| !tools.is_empty()).collect())
}

impl Handler for GetAgent {
    async fn handle(self, cx: &RequestContext) -> Result<AgentReply> {
        cx.read(|store| {
            let agent = cx.agent(store, &self.agent_key)?;
            let obstacle = obstacle(cx, store, &agent);
            let agent = describe(cx, agent);
            Ok(AgentReply { agent, obstacle })
        })
    }
}

/// Gives all that is known of an agent, its prompt included.
pub(super) fn describe(cx: &RequestContext, agent: ResolvedAgent) -> AgentDetails {
    let stored = agent.stored();
    AgentDetails {
        agent_id: agent.key.clone(),
        version: stored.map(|stored| stored.version),
        source: agent.source(),
        kind: stored.map(|stored| stored.kind),
        stored: stored.map(|stored| StoredDetails {
            shadows: cx.has_code_agent(&stored.key),
            owner: stored.owner.clone(),
            created_at: stored.created_at,
            updated_at: stored.updated_at,
            expires_at: stored.expires_at,
        }),
        code: stored.is_none().then(|| CodeDetails {
            file: agent.file().map(|file| file.file.to_string()),
            has_handler: agent.has_handler() && agent.program().is_none(),
            program: agent.program().map(|it| it.written_command().join(" ")),
        }),
        key: agent.key,
        definition: agent.definition,
    }
}
