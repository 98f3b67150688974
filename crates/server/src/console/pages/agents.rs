//! The agents and templates, and what the pages of one agent share.

use toolmill_api::agent_changes::{Deletion, ListDeletedAgents};
use toolmill_api::agents::{AgentDetails, AgentReply, AgentSummary, AgentsSave, ListAgents};
use toolmill_api::lists::{GetRole, ListRoles, RoleSummary};

use crate::console::prelude::*;

/// A listing of agents, of templates or of deleted agents.
#[derive(Template)]
#[template(path = "agents.html")]
struct List {
    agents: Vec<AgentSummary>,
    roles: Vec<RoleSummary>,
    deleted: Vec<Deletion>,
    pager: Pager,
    request: ConsoleRequest,
}

pub async fn list(request: ConsoleRequest) -> Result<View> {
    let paging = request.paging();
    let (mut agents, mut roles, mut deleted) = (Vec::new(), Vec::new(), Vec::new());
    let page = match request.param_text("show") {
        "templates" => {
            let found = request.perform(ListRoles { paging }).await?;
            roles = found.roles;
            found.page
        }
        "deleted" => {
            let found = request.perform(ListDeletedAgents { paging }).await?;
            deleted = found.agents;
            found.page
        }
        other => {
            let include_sandbox = other == "all";
            let found = request
                .perform(ListAgents {
                    include_sandbox,
                    paging,
                })
                .await?;
            agents = found.agents;
            found.page
        }
    };
    let page = List {
        agents,
        roles,
        deleted,
        pager: request.pager(&page),
        request,
    };
    Ok(View::new("Agents", &page))
}

#[derive(Template)]
#[template(path = "template.html")]
struct Persona<'a> {
    role: &'a RoleSummary,
    request: ConsoleRequest,
}

pub async fn template(request: ConsoleRequest) -> Result<View> {
    let role_id = request.id.clone();
    let role = &request.perform(GetRole { role_id }).await?.role;
    Ok(View::new(&role.name, &Persona { role, request }))
}

/// The agent in the address, or `None` if there is none now.
pub async fn find(request: &ConsoleRequest) -> Result<Option<AgentReply>> {
    let agent_key = request.id.clone();
    match request.perform(GetAgent { agent_key }).await {
        Err(Error::AgentNotFound(_)) => Ok(None),
        found => found.map(Some),
    }
}

/// What tells one state of an agent from another, besides the published files.
pub fn version(found: Option<&AgentReply>) -> Option<Option<u32>> {
    found.map(|found| found.agent.version)
}

/// The top of an agent's pages.
#[derive(Template)]
#[template(path = "agent_head.html")]
struct Head<'a> {
    agent: &'a AgentDetails,
    obstacle: &'a Option<String>,
    tab: &'a str,
    seen: String,
}

pub(super) fn head(request: &ConsoleRequest, found: &AgentReply, tab: &str) -> Result<Markup> {
    Ok(Markup::of(&Head {
        agent: &found.agent,
        obstacle: &found.obstacle,
        tab,
        seen: request.definition_mark(&version(Some(found)))?,
    }))
}
