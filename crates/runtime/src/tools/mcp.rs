//! The tools of other MCP servers.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use serde_json::{Value, json};
use toolmill_api::lists::ToolSummary;
use toolmill_api::runs::TestTool;
use toolmill_api::{Error, Result};
use toolmill_text::excerpt;
use toolmill_tool::{Context, McpTool, McpToolList, StageError};
use toolmill_trace::MCP_CALL;
use toolmill_workspace::{LoadError, Parameters, did_you_mean, matches_tool};

use crate::context::{
    Arguments, HookContext, RequestContext, RunContext, RunSpec, Running, Tool, ToolHints,
    ToolSource,
};
use crate::lifecycle::scratch_context;

impl ToolSource for McpToolList {
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(Self::names(self))
    }

    fn find(&self, name: &str) -> Result<Arc<dyn Tool>> {
        let tool = self.tool(name).ok_or_else(|| not_listed(self, name))?;
        Ok(Arc::new(tool))
    }
}

impl Tool for McpTool {
    fn description(&self) -> &str {
        &self.description
    }

    fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    fn is_read_only(&self) -> bool {
        Self::is_read_only(self)
    }

    fn run<'a>(&'a self, _: &'a str, hook: &'a HookContext, args: Arguments) -> Running<'a> {
        Box::pin(hook.pipeline().run_mcp(self, args))
    }

    fn hints(&self) -> ToolHints {
        ToolHints {
            only_adds: self.hint("destructiveHint") == Some(false),
            is_idempotent: self.hint("idempotentHint") == Some(true),
            stays_inside: self.hint("openWorldHint") == Some(false),
        }
    }

    fn server(&self) -> Option<&str> {
        Some(&self.server)
    }

    fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    fn explain(&self, summary: &mut ToolSummary) {
        summary.sends = Some(match self.reader_method() {
            Some(method) => json!({"server": self.server, "method": method}),
            None => json!({"server": self.server, "method": MCP_CALL, "name": self.listed["name"]}),
        });
    }
}

fn not_listed(listing: &McpToolList, name: &str) -> Error {
    let hint = did_you_mean(name, listing.names()).unwrap_or_else(|| {
        let names: Vec<_> = listing.names().collect();
        format!("Its server has: {}.", excerpt(&names.join(", "), 1000))
    });
    LoadError::NotFound(format!("Tool not found: '{}'. {hint}", excerpt(name, 100))).into()
}

/// Starts `server` if need be, and records its list of tools as a step.
///
/// It is boxed, or every nested call would have room on the stack for starting a server.
pub(crate) fn list_server<'a>(
    server: &'a str,
    context: Context<'a>,
) -> BoxFuture<'a, Result<McpToolList>> {
    Box::pin(async move {
        let server = context.workspace.settings().mcp_server(server)?;
        let listing = McpToolList::of(&server, context).await;
        let listing = listing.map_err(|error| match error {
            StageError::Input(message) => Error::Refused(message),
            StageError::Failed(message) => Error::Failed(message),
        });
        if let (Err(error), Some(journal)) = (&listing, context.seam.resumption) {
            journal.note_obstacle(&error.to_string());
        }
        listing
    })
}

/// Finds a tool of the workspace or of one of its servers, within a run.
pub(crate) async fn find_in_run(run: &RunContext, name: &str) -> Result<Arc<dyn Tool>> {
    match run.cx.server_for(name) {
        Some(server) => list_server(server, run.context()).await?.find(name),
        None => run.cx.tool(name),
    }
}

/// Finds a tool of the workspace or of one of its servers, before the run that `spec` describes.
pub async fn find_tool(cx: &RequestContext, name: &str, spec: RunSpec) -> Result<Arc<dyn Tool>> {
    match cx.server_for(name) {
        Some(server) => list_outside_run(cx, server, spec).await?.find(name),
        None => cx.tool(name),
    }
}

/// The context for listing a server's tools, with the user and the doubles of the calling run.
fn listing_context(cx: &RequestContext, mut spec: RunSpec) -> Result<RunContext> {
    if let Some(calling) = &cx.calling_run {
        spec.user = spec.user.or_else(|| calling.user.clone());
        spec.doubles = spec.doubles.or_else(|| calling.doubles.clone());
    }
    scratch_context(cx, spec)
}

async fn list_outside_run(cx: &RequestContext, server: &str, spec: RunSpec) -> Result<McpToolList> {
    match list_server(server, listing_context(cx, spec)?.context()).await {
        // What a server printed may come from anyone's call.
        Err(Error::Failed(_)) if cx.caller.allow::<TestTool>().is_err() => {
            Err(Error::Failed(format!(
                "The MCP server `{server}` did not list its tools. A member or an admin is told why."
            )))
        }
        listed => listed,
    }
}

/// The tools of `server` as a recording has them, for the run that `spec` describes.
pub async fn server_tool_list(
    cx: &RequestContext,
    server: &str,
    spec: RunSpec,
) -> Result<Vec<Value>> {
    Ok(list_outside_run(cx, server, spec).await?.into_listed())
}

/// The tools of `servers`, which start together, and the error of each that did not.
pub async fn served_tools(
    cx: &RequestContext,
    servers: &[String],
) -> (Vec<(String, Arc<dyn Tool>)>, Vec<String>) {
    let list = |server| list_outside_run(cx, server, RunSpec::default());
    let mut tools = Vec::new();
    let mut errors = Vec::new();
    for listing in join_all(servers.iter().map(String::as_str).map(list)).await {
        match listing {
            Ok(listing) => {
                for name in listing.names().filter(|name| cx.server_for(name).is_some()) {
                    tools.extend(listing.find(name).map(|tool| (name.to_owned(), tool)));
                }
            }
            Err(error) => errors.push(error.to_string()),
        }
    }
    (tools, errors)
}

/// An error if the server of `pattern` is running and has no such tool. Starts nothing.
pub fn unserved(cx: &RequestContext, pattern: &str) -> Option<Error> {
    let settings = cx.settings();
    let server = settings.mcp_server(cx.server_of(pattern)?).ok()?;
    let run = listing_context(cx, RunSpec::default()).ok()?;
    let listing = McpToolList::known(&server, run.context())?;
    let mut names = listing.names().chain(cx.tool_names());
    (!names.any(|name| matches_tool(pattern, name))).then(|| not_listed(&listing, pattern))
}

/// Whether there is no tool `name`. False for a tool of a server that is not running, since only that can tell.
pub fn lacks_tool(cx: &RequestContext, name: &str) -> bool {
    match cx.server_for(name) {
        Some(_) => unserved(cx, name).is_some(),
        None => !cx.has_tool(name),
    }
}
