//! The workspace's files as tools.

use std::sync::Arc;

use toolmill_api::Result;
use toolmill_api::lists::ToolSummary;
use toolmill_workspace::{Action, Parameters, RequestTemplate, Tool as ToolFile, Workspace};

use crate::context::{Arguments, HookContext, Running, Tool, ToolHints, ToolSource};

impl ToolSource for Workspace {
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.tool_names())
    }

    fn find(&self, name: &str) -> Result<Arc<dyn Tool>> {
        Ok(self.tool(name)?)
    }
}

impl Tool for ToolFile {
    fn description(&self) -> &str {
        &self.description
    }

    fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    fn is_read_only(&self) -> bool {
        ToolFile::is_read_only(self)
    }

    fn run<'a>(&'a self, _: &'a str, hook: &'a HookContext, args: Arguments) -> Running<'a> {
        Box::pin(hook.pipeline().run(self, args))
    }

    fn hints(&self) -> ToolHints {
        let method = self.request.as_ref().map(|request| request.method.as_str());
        ToolHints {
            is_idempotent: self.idempotent || matches!(method, Some("PUT" | "DELETE")),
            ..ToolHints::default()
        }
    }

    fn file(&self) -> Option<&ToolFile> {
        Some(self)
    }

    fn explain(&self, summary: &mut ToolSummary) {
        let sends = self.request.as_ref().map(RequestTemplate::as_written);
        let sends = sends.or_else(|| self.action.as_ref().map(Action::as_written));
        summary.sends = Some(sends.unwrap_or_default());
        summary.stages = Some(self.stages());
        summary.paginate = self.paginate.as_ref().map(|paging| paging.settings());
    }
}
