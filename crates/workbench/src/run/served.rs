//! The tools of other MCP servers.

use crate::Session;

impl Session {
    /// Which server of tm.yaml the tool name or glob `name` spells out.
    pub(crate) fn server_of<'a>(&self, name: &'a str) -> Option<&'a str> {
        toolmill_workspace::server_of(name, &self.workspace.settings().mcp_server_names())
    }
}
