//! Internal to Toolmill: the MCP server.
