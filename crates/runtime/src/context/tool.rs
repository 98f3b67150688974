//! What a run needs of a tool, and of a place that tools come from.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value};
use toolmill_api::lists::ToolSummary;
use toolmill_api::{Result, ToolDefinition};
use toolmill_payload::Payload;
use toolmill_provider::ToolSpec;
use toolmill_text::excerpt;
use toolmill_tool::ToolError;
use toolmill_workspace::{Parameters, Tool as ToolFile};

use super::run::HookContext;

/// A set of tools: the workspace's files, an MCP server or the operations.
pub trait ToolSource: Send + Sync {
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_>;

    /// The tool `name`, or an error that helps to find or fix it.
    fn find(&self, name: &str) -> Result<Arc<dyn Tool>>;
}

pub(crate) const SEARCH_SKILL: &str = "search_skill";
pub(crate) const SEARCH_TOOLS: &str = "search_tools";
pub(crate) const CALL_TOOL: &str = "call_tool";

/// The tools that come with an agent's notes, its skills and `tool_search`.
pub const BUILT_IN_TOOLS: [&str; 4] = ["remember", "load_skill", SEARCH_SKILL, SEARCH_TOOLS];

pub(crate) type Arguments = Map<String, Value>;
pub(crate) type Running<'a> = BoxFuture<'a, Result<Payload, ToolError>>;

/// Something that an agent can call.
pub trait Tool: Send + Sync {
    fn description(&self) -> &str;

    fn parameters(&self) -> &Parameters;

    fn is_read_only(&self) -> bool;

    /// Runs the tool's stages. The result is real, so it may hold secrets.
    fn run<'a>(&'a self, name: &'a str, hook: &'a HookContext, args: Arguments) -> Running<'a>;

    fn hints(&self) -> ToolHints {
        ToolHints::default()
    }

    /// Whether tm itself defines it. References in its arguments then stay references, since it
    /// stores them or passes them to a run that knows them.
    fn is_built_in(&self) -> bool {
        false
    }

    /// Its definition, if that is a file of the workspace.
    fn file(&self) -> Option<&ToolFile> {
        None
    }

    /// The MCP server that it belongs to.
    fn server(&self) -> Option<&str> {
        None
    }

    /// A warning about its definition, for a person to read.
    fn warning(&self) -> Option<&str> {
        None
    }

    /// Adds what it sends, and its stages, to its entry in a listing.
    fn explain(&self, _summary: &mut ToolSummary) {}

    /// Its example arguments.
    fn fixture(&self) -> Option<Map<String, Value>> {
        self.file()?.args_fixture.clone()
    }

    /// The tool as a model is offered it.
    fn spec(&self, name: &str) -> ToolSpec {
        ToolSpec {
            name: name.to_owned(),
            description: self.description().to_owned(),
            parameters: self.parameters().schema().clone(),
            example: self.fixture().map(Value::Object),
        }
    }

    /// The tool as an MCP client is offered it.
    fn definition(&self, name: &str) -> ToolDefinition {
        let read_only = self.is_read_only();
        let hints = self.hints();
        ToolDefinition {
            name: name.to_owned(),
            description: self.description().to_owned(),
            parameters: self.parameters().schema().clone(),
            read_only,
            destructive: !read_only && !hints.only_adds,
            idempotent: read_only || hints.is_idempotent,
            open_world: !hints.stays_inside,
        }
    }
}

/// The known effects of a tool. The default assumes the worst, since even a POST may overwrite.
#[derive(Default)]
pub struct ToolHints {
    pub only_adds: bool,
    pub is_idempotent: bool,
    /// Whether it reaches nothing beyond the workspace and its store.
    pub stays_inside: bool,
}

/// An agent's tools, in the order in which a model is offered them.
pub(crate) struct Toolset {
    pub all: Vec<(String, Arc<dyn Tool>)>,
    /// With `tool_search`, how many of the first are found by a search, and not offered.
    pub searched: Option<usize>,
}

impl Toolset {
    /// The tool, or what to tell a model that asks for one that it was not given.
    pub fn find(&self, name: &str) -> Result<Arc<dyn Tool>, String> {
        if let Some((_, tool)) = self.all.iter().find(|(given, _)| given == name) {
            return Ok(tool.clone());
        }
        let names: Vec<_> = self.all.iter().map(|(name, _)| name.as_str()).collect();
        let choice = match &names[..] {
            _ if self.searched.is_some() => format!(
                "Find its tools with {SEARCH_TOOLS}, and give {CALL_TOOL} the `name` of one."
            ),
            [] => "It has no tools.".to_owned(),
            names => format!("Its tools are: {}.", excerpt(&names.join(", "), 1000)),
        };
        let name = excerpt(name, 100);
        Err(format!(
            "The tool '{name}' is not allowed for this agent. {choice}"
        ))
    }
}
