//! The form that makes, copies and edits an agent. What it sends is `agents_save`.

use axum::response::Response;
use serde_json::json;
use toolmill_api::agents::{AgentDetails, AgentsSave};
use toolmill_api::lists::{
    GetRole, ListModels, ListPresets, ListRoles, ListSkills, ListTools, ModelSummary, RoleSummary,
    SkillSummary,
};
use toolmill_api::{Paging, Reply, TOOL_PREFIX};
use toolmill_store::{AgentKind, Definition};

use super::{agents, history};
use crate::console::prelude::*;
use crate::http::json_response;

const SKILLS_SHOWN: usize = 12;
const TOOLS_SUGGESTED: usize = 8;

#[derive(Template)]
#[template(path = "agent_form.html")]
struct Form<'a> {
    fields: &'a Definition,
    /// The agent that it edits, unless it makes a new one.
    agent: Option<&'a AgentDetails>,
    is_editable: bool,
    is_stored: bool,
    roles: Vec<RoleSummary>,
    models: Vec<ModelSummary>,
    skills: Vec<SkillSummary>,
    presets: Vec<String>,
    providers: Vec<String>,
}

/// The names that are listed, and the one that the agent has, which may no longer be.
fn choices(listed: impl Iterator<Item = String>, current: &Option<String>) -> Vec<String> {
    let mut names = Vec::from_iter(listed);
    let is_missing = |name: &String| !name.is_empty() && !names.contains(name);
    names.extend(current.clone().filter(is_missing));
    names
}

/// The text, as a JSON string if a line of a text box would not give it back. The script undoes that.
fn on_one_line(text: &str) -> String {
    if text.trim().is_empty() || text.starts_with('"') || text.contains(char::is_control) {
        return serde_json::Value::from(text).to_string();
    }
    text.to_owned()
}

async fn form(
    request: &ConsoleRequest,
    fields: &Definition,
    agent: Option<&AgentDetails>,
) -> Result<Markup> {
    let presets = request.perform(ListPresets::default()).await?.presets;
    let presets = presets.into_iter().map(|preset| preset.key);
    let models = request.perform(ListModels::default()).await?;
    let providers = models.providers.into_iter().map(|provider| provider.name);
    Ok(Markup::of(&Form {
        fields,
        agent,
        is_editable: agent.is_none_or(|agent| agent.kind == Some(AgentKind::Saved)),
        is_stored: agent.is_some_and(|agent| agent.stored.is_some()),
        roles: request.perform(ListRoles::default()).await?.roles,
        models: models.models,
        skills: request.perform(ListSkills::default()).await?.skills,
        presets: choices(presets, &fields.model_preset_key),
        providers: choices(providers, &fields.provider),
    }))
}

#[derive(Template)]
#[template(path = "settings.html")]
struct Settings<'a> {
    head: Markup,
    agent: &'a AgentDetails,
    form: Markup,
}

pub async fn settings(request: ConsoleRequest) -> Result<View> {
    let Some(found) = agents::find(&request).await? else {
        return history::show(request).await;
    };
    let agent = &found.agent;
    let head = agents::head(&request, &found, "Settings")?;
    let form = form(&request, &agent.definition, Some(agent)).await?;
    let title = format!("{} · Settings", agent.definition.name);
    Ok(View::new(&title, &Settings { head, agent, form }))
}

#[derive(Template)]
#[template(path = "new_agent.html")]
struct New {
    /// The agent that a copy starts from.
    original: Option<AgentDetails>,
    form: Markup,
}

pub async fn new(request: ConsoleRequest) -> Result<View> {
    request.principal.caller.allow::<AgentsSave>()?;
    let (mut fields, mut original) = (Definition::default(), None);
    if let Some(agent_key) = request.param("copy") {
        let agent = original.insert(request.perform(GetAgent { agent_key }).await?.agent);
        fields = agent.definition.clone();
        fields.name += " copy";
    } else if let Some(role_id) = request.param("role") {
        fields.role = role_id.clone();
        let role = request.perform(GetRole { role_id }).await?.role;
        (fields.name, fields.description) = (role.name, Some(role.description));
    }
    let form = form(&request, &fields, None).await?;
    Ok(View::new("New agent", &New { original, form }))
}

/// The tools to suggest for what is being typed.
pub async fn tool_names(request: ConsoleRequest) -> Result<Response, HttpError> {
    let typed = request.param_text("search");
    let filter = ListTools {
        // Listing a server's tools starts it, so that waits for its name.
        servers: Some(request.cx.server_of(typed).is_some()),
        paging: Paging {
            limit: Some(TOOLS_SUGGESTED as u32),
            ..request.paging()
        },
        ..ListTools::default()
    };
    let own = request.perform(filter).await?.tools.into_iter();
    let own = own.map(|tool| (tool.name, tool.description.gist()));
    let operations = toolmill_workbench::tool_definitions().into_iter();
    let operations =
        operations.map(|it| (format!("{TOOL_PREFIX}{}", it.name), it.description.gist()));
    let servers = request.cx.settings().mcp_server_names().into_iter();
    let servers = servers.map(|name| {
        (
            format!("{name}__*"),
            "All tools of this MCP server".to_owned(),
        )
    });
    let others = servers
        .chain(operations)
        .filter(|(name, _)| name.starts_with(typed));
    let tools = Vec::from_iter(own.chain(others).take(TOOLS_SUGGESTED));
    Ok(json_response(Reply::success(json!({"tools": tools}))))
}
