//! The agents and templates, and one agent's chat and history.

use serde_json::Value;
use toolmill_api::agent_changes::{
    AgentHistory, CompareAgentVersions, VersionDiff, VersionSummary,
};
use toolmill_api::agents::{
    AgentDetails, AgentSource, AgentSummary, AgentsSave, GetAgent, ListAgents,
};
use toolmill_api::lists::{GetRole, ListRoles, ListRuns, RoleSummary};
use toolmill_store::RunSummary;
use toolmill_text::plain_text;
use toolmill_trace::RunKind;

use super::runs::trace;
use crate::console::chat::exchange;
use crate::console::diff::diff;
use crate::console::prelude::*;

const EXCHANGES_SHOWN: usize = 30;

/// A listing of agents, or else of templates.
#[derive(Template)]
#[template(path = "agents.html")]
struct List {
    agents: Vec<AgentSummary>,
    roles: Vec<RoleSummary>,
    pager: Pager,
    request: ConsoleRequest,
}

pub async fn list(request: ConsoleRequest) -> Result<View> {
    let paging = request.paging();
    let (page, agents, roles) = if request.param_text("show") == "templates" {
        let found = request.perform(ListRoles { paging }).await?;
        (found.page, Vec::new(), found.roles)
    } else {
        let include_sandbox = request.param_text("show") == "all";
        let found = request
            .perform(ListAgents {
                include_sandbox,
                paging,
            })
            .await?;
        (found.page, found.agents, Vec::new())
    };
    let page = List {
        agents,
        roles,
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

pub(super) async fn agent(request: &ConsoleRequest, key: &str) -> Result<AgentDetails> {
    let agent_key = key.to_owned();
    Ok(request.perform(GetAgent { agent_key }).await?.agent)
}

#[derive(Template)]
#[template(path = "chat.html")]
struct Chat<'a> {
    agent: &'a AgentDetails,
    exchanges: Vec<Markup>,
    /// The run that the next message continues.
    previous: &'a str,
    user: &'a str,
    has_earlier: bool,
    recent: Vec<RunSummary>,
}

pub async fn chat(request: ConsoleRequest) -> Result<View> {
    let agent = &agent(&request, &request.id).await?;
    let (mut runs, mut next) = (Vec::new(), request.param("run"));
    while let Some(id) = next.as_ref().filter(|_| runs.len() < EXCHANGES_SHOWN) {
        let run = match trace(&request, id).await {
            // The start of a conversation is pruned first.
            Err(Error::NotFound(_)) if !runs.is_empty() => break,
            found => found?,
        };
        if run.kind != RunKind::Agent || run.name != agent.key {
            let text = "That run is not one of this agent. Open it under Runs.";
            return Err(Error::NotFound(text.to_owned()));
        }
        next = run.previous_id.clone();
        runs.push(run);
    }
    let recent = ListRuns {
        agent_key: Some(request.id.clone()),
        limit: Some(8),
        ..ListRuns::default()
    };
    let previous = runs.iter().find(|run| run.stays_in_conversation());
    let page = Chat {
        agent,
        recent: request.perform(recent).await?.runs,
        exchanges: runs.iter().rev().map(exchange).collect(),
        previous: previous.map_or("", |run| &run.debug_id),
        user: runs.first().map_or("", |run| run.user_id.text()),
        has_earlier: next.is_some(),
    };
    Ok(View::new(&agent.definition.name, &page))
}

#[derive(Template)]
#[template(path = "history.html")]
struct History {
    agent: AgentDetails,
    versions: Vec<VersionSummary>,
    /// What the chosen version changed. A code agent has no versions.
    compared: Option<VersionDiff>,
}

/// A field's value as text, with a line for each item.
fn lines(value: &Value) -> String {
    let pair = |(name, value)| format!("{name}={}\n", plain_text(value));
    match value {
        Value::Array(items) => items.iter().map(|item| item.plain() + "\n").collect(),
        Value::Object(fields) => fields.iter().map(pair).collect(),
        other => other.plain(),
    }
}

pub async fn history(request: ConsoleRequest) -> Result<View> {
    let agent = agent(&request, &request.id).await?;
    let title = format!("{} · History", agent.definition.name);
    let (mut versions, mut compared) = (Vec::new(), None);
    if agent.source == AgentSource::Db {
        let agent_key = request.id.clone();
        versions = request.perform(AgentHistory { agent_key }).await?.versions;
        let compare = CompareAgentVersions {
            agent_key: request.id.clone(),
            from: None,
            to: request.param_text("version").parse().ok(),
        };
        compared = Some(request.perform(compare).await?);
    }
    let page = History {
        agent,
        versions,
        compared,
    };
    Ok(View::new(&title, &page))
}
