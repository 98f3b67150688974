//! Listing tools, the workspace's own and those of its MCP servers.

use serde_json::json;
use toolmill_api::lists::{ListTools, ToolFacts, ToolList, ToolSummary};
use toolmill_api::runs::TestTool;
use toolmill_api::{Error, Paging, Result, ToolDefinition, non_blank};
use toolmill_runtime::{RequestContext, RunSpec, Tool, find_tool, served_tools};
use toolmill_search::{ToolSearch, ToolText};
use toolmill_trace::{Event, estimate_tokens};
use toolmill_workspace::{Parameters, RequestTemplate};

use crate::handler::Handler;
use crate::paging::{USUAL_LIMIT, page_of};

/// The tools that are sound and within the caller's bounds. Starts the servers within them.
pub async fn workspace_tools(cx: &RequestContext) -> Result<Vec<ToolDefinition>> {
    cx.caller.allow::<ListTools>()?;
    let mut servers = cx.settings().mcp_server_names();
    if let Some(key) = cx.caller.agents().last() {
        let agent = cx.load_agent(key).ok();
        let patterns = Vec::from_iter(agent.iter().flat_map(|agent| agent.tool_patterns()));
        let used = Vec::from_iter(patterns.iter().filter_map(|pattern| cx.server_of(pattern)));
        servers.retain(|server| used.contains(&server.as_str()));
    }
    let (served, errors) = served_tools(cx, &servers).await;
    for error in errors {
        let notice = format!("A server's tools are left out. {error}");
        cx.emit(&Event::Notice(notice));
    }
    let is_allowed = |name: &str| cx.caller.may_call(name).is_ok();
    let own = cx.tool_names().filter(|name| is_allowed(name));
    let own = own.filter_map(|name| Some(cx.tool(name).ok()?.definition(name)));
    let served = served.iter().filter(|(name, _)| is_allowed(name));
    let served = served.map(|(name, tool)| tool.definition(name));
    Ok(own.chain(served).collect())
}

/// Lets a front end read its own syntax for arguments by the tool's schema.
pub async fn with_parameters<T>(
    cx: &RequestContext,
    name: &str,
    spec: RunSpec,
    read: impl FnOnce(&Parameters) -> Result<T>,
) -> Result<T> {
    cx.caller.allow::<TestTool>()?;
    if cx.server_for(name).is_some() {
        cx.caller.may_call(name)?;
    }
    match find_tool(cx, name, spec).await {
        Ok(tool) => read(tool.parameters()),
        // A server that does not start is for the run to report, and to log.
        Err(Error::Failed(_) | Error::Refused(_)) => read(&Parameters::default()),
        Err(error) => Err(error),
    }
}

impl Handler for ListTools {
    async fn handle(self, cx: &RequestContext) -> Result<ToolList> {
        let mut tools = Vec::new();
        let mut warnings = Vec::new();
        if let Some(name) = non_blank(&self.name) {
            let tool = find_tool(cx, name, RunSpec::default()).await?;
            let mut summary = summarize(cx, name, &*tool);
            // Only those who could see the same by running the tool are told what it sends.
            if cx.caller.allow::<TestTool>().is_ok() {
                tool.explain(&mut summary);
                let secrets = cx.secrets();
                for part in summary.sends.iter_mut().chain(&mut summary.paginate) {
                    secrets.json(part);
                }
            }
            tools.push(summary);
        } else {
            tools.extend(cx.tool_names().map(|name| match cx.tool(name) {
                Ok(tool) => summarize(cx, name, &*tool),
                Err(error) => ToolSummary {
                    name: name.to_owned(),
                    error: Some(error.to_string()),
                    ..ToolSummary::default()
                },
            }));
            if self.servers != Some(false) {
                let served;
                (served, warnings) = served_tools(cx, &servers_to_search(cx, &self.paging)).await;
                for (name, tool) in &served {
                    tools.push(summarize(cx, name, &**tool));
                }
            }
        }
        tools.retain(|tool| {
            let effect = tool.facts.as_ref().map(|facts| &facts.effect);
            self.effect.is_none() || effect == self.effect.as_ref()
        });
        if let Some(search) = non_blank(&self.paging.search) {
            tools = best_first(cx, tools, search);
        }
        let facts = tools.iter().flat_map(|tool| &tool.facts);
        let tokens = facts.map(|facts| facts.tokens).sum();
        let (page, tools) = page_of(tools, &self.paging, USUAL_LIMIT);
        Ok(ToolList {
            page,
            tools,
            tokens,
            warnings,
        })
    }
}

/// The tools that match `search`, in the order of how well they do.
fn best_first(cx: &RequestContext, tools: Vec<ToolSummary>, search: &str) -> Vec<ToolSummary> {
    let search = ToolSearch::new(search);
    let may_know_requests = cx.caller.allow::<TestTool>().is_ok();
    let scored = tools.into_iter().filter_map(|tool| {
        let is_file = may_know_requests && tool.server.is_none();
        let file = is_file.then(|| cx.workspace.tool(&tool.name).ok());
        let file = file.flatten();
        let request = file.as_ref().and_then(|file| file.request.as_ref());
        let score = search.score(&ToolText {
            name: &tool.name,
            description: tool.description.as_deref().unwrap_or_default(),
            method: request.map_or("", |request| request.method.as_str()),
            path: request.map_or("", RequestTemplate::written_path),
        })?;
        Some((score, tool))
    });
    let mut scored = Vec::from_iter(scored);
    scored.sort_by(|(left, _), (right, _)| right.total_cmp(left));
    scored.into_iter().map(|(_, tool)| tool).collect()
}

/// The servers to start for a listing. A search that starts with a server's name starts no other.
fn servers_to_search(cx: &RequestContext, paging: &Paging) -> Vec<String> {
    let mut servers = cx.settings().mcp_server_names();
    let named = non_blank(&paging.search).and_then(|search| search.split_once("__"));
    let is_named =
        |server: &String| named.is_some_and(|(name, _)| server.eq_ignore_ascii_case(name));
    if servers.iter().any(is_named) {
        servers.retain(is_named);
    }
    servers
}

fn summarize(cx: &RequestContext, name: &str, tool: &dyn Tool) -> ToolSummary {
    let schema = tool.parameters().schema();
    let offered = json!({"name": name, "description": tool.description(), "parameters": schema});
    ToolSummary {
        name: name.to_owned(),
        description: Some(tool.description().to_owned()),
        parameters: Some(schema.clone()),
        facts: Some(ToolFacts {
            effect: if tool.is_read_only() { "read" } else { "write" }.to_owned(),
            file: tool.file().map(|file| file.file.clone()),
            tokens: estimate_tokens(&offered.to_string()),
            callable: cx.caller.allow::<TestTool>().is_ok() && cx.caller.may_call(name).is_ok(),
        }),
        args_fixture: Some(json!(tool.fixture())),
        server: tool.server().map(str::to_owned),
        warning: tool.warning().map(str::to_owned),
        ..ToolSummary::default()
    }
}
