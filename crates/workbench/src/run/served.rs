//! The tools of other MCP servers.

mod tool_list;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use toolmill_secrets::Redactor;
use toolmill_text::excerpt;
use toolmill_tool::{Context, McpToolList, StageError, protect_settings};
use toolmill_trace::{RunKind, Tracer};
use toolmill_workspace::{LoadError, did_you_mean, matches_tool};

use super::{Callable, Frame, new_run};
use crate::{Error, Operation, Result, Session};

/// The tool `name` of `listing`, or an error that helps to find it.
pub(crate) fn served_tool(listing: &McpToolList, name: &str) -> Result<Callable> {
    let tool = listing
        .tool(name)
        .ok_or_else(|| not_listed(listing, name))?;
    Ok(Callable::Served(Arc::new(tool)))
}

fn not_listed(listing: &McpToolList, name: &str) -> Error {
    let hint = did_you_mean(name, listing.names()).unwrap_or_else(|| {
        let names: Vec<_> = listing.names().collect();
        format!("Its server has: {}.", excerpt(&names.join(", "), 1000))
    });
    LoadError::NotFound(format!("Tool not found: '{}'. {hint}", excerpt(name, 100))).into()
}

/// Boxed, or every nested call would have room on the stack for starting a server.
fn listing<'a>(server: &'a str, context: Context<'a>) -> BoxFuture<'a, Result<McpToolList>> {
    Box::pin(async move {
        let server = context.workspace.settings().mcp_server(server)?;
        McpToolList::of(&server, context)
            .await
            .map_err(|error| match error {
                StageError::Input(message) => Error::Refused(message),
                StageError::Failed(message) => Error::Failed(message),
            })
    })
}

impl Frame {
    /// Starts `server` if need be, and records its list.
    pub(super) async fn listing(&self, server: &str) -> Result<McpToolList> {
        listing(server, self.context()).await
    }

    pub(super) async fn find_tool(&self, name: &str) -> Result<Callable> {
        match self.session.server_for(name) {
            Some(server) => served_tool(&self.listing(server).await?, name),
            None => self.session.tool(name),
        }
    }
}

impl Session {
    /// Which server of tm.yaml the tool name or glob `name` spells out.
    pub(crate) fn server_of<'a>(&self, name: &'a str) -> Option<&'a str> {
        toolmill_workspace::server_of(name, &self.workspace.settings().mcp_server_names())
    }

    /// The server to ask for `name`. A file of that name takes the place of the server's tool.
    pub(crate) fn server_for<'a>(&self, name: &'a str) -> Option<&'a str> {
        (self.server_of(name)).filter(|_| !self.has_tool(name))
    }

    /// For a look at a server outside any run. Its trace is not kept.
    fn side_tracer(&self) -> Tracer {
        let tracer = Tracer::new(new_run(RunKind::Tool, ""), None, Redactor::default());
        let tracer = self.share_secrets(tracer);
        protect_settings(&self.workspace, tracer.redactor());
        tracer
    }

    fn side_context<'a>(&'a self, tracer: &'a Tracer, user: Option<&'a str>) -> Context<'a> {
        Context {
            workspace: &self.workspace,
            transport: &self.bench.transport,
            engine: &self.bench.engine,
            tokens: &self.bench.tokens,
            tracer,
            doubles: self.doubles.as_deref(),
            user: user.or(self.bound_user().flatten()),
            fields: &self.workspace.settings().fields,
        }
    }

    pub(crate) async fn listing(&self, server: &str, user: Option<&str>) -> Result<McpToolList> {
        match listing(server, self.side_context(&self.side_tracer(), user)).await {
            // What a server printed may come from anyone's call.
            Err(Error::Failed(_)) if self.caller.allow(Operation::TestTool).is_err() => {
                Err(Error::Failed(format!(
                    "The MCP server `{server}` did not list its tools. A member or an admin is told why."
                )))
            }
            listed => listed,
        }
    }

    pub(crate) async fn find_tool(&self, name: &str, user: Option<&str>) -> Result<Callable> {
        match self.server_for(name) {
            Some(server) => served_tool(&self.listing(server, user).await?, name),
            None => self.tool(name),
        }
    }

    /// The tools of `servers`, which start together, and the error of each that did not.
    pub(crate) async fn served_tools(
        &self,
        servers: &[String],
    ) -> (Vec<(String, Callable)>, Vec<String>) {
        let listings = servers.iter().map(|server| self.listing(server, None));
        let (mut tools, mut errors) = (Vec::new(), Vec::new());
        for listing in futures_util::future::join_all(listings).await {
            match listing {
                Ok(listing) => {
                    let names = listing.names().filter(|it| self.server_for(it).is_some());
                    tools.extend(names.filter_map(|name| {
                        Some((name.to_owned(), served_tool(&listing, name).ok()?))
                    }));
                }
                Err(error) => errors.push(error.to_string()),
            }
        }
        (tools, errors)
    }

    /// An error if the server of `pattern` is running and has no such tool. Starts nothing.
    pub(crate) fn unserved(&self, pattern: &str) -> Option<Error> {
        let settings = self.workspace.settings();
        let server = settings.mcp_server(self.server_of(pattern)?).ok()?;
        let listing = McpToolList::known(&server, self.side_context(&self.side_tracer(), None))?;
        let mut names = listing.names().chain(self.tool_names());
        (!names.any(|name| matches_tool(pattern, name))).then(|| not_listed(&listing, pattern))
    }
}
