//! Internal to Toolmill: MCP, the REST API and the console. It decodes a request, calls the workbench and renders.

mod console;
mod http;
mod logging;
mod mcp;
mod value_limit;

pub use self::http::{Hosts, HttpOptions, serve_http};
pub use logging::init_logging;
pub use mcp::{Offer, agent_socket, relay_stdio, serve_agent_tools, serve_stdio};
