//! Who may log in to a service or an MCP server.

use toolmill_api::{Error, Result, Rule};
use toolmill_tool::Login;

use crate::context::{RequestContext, RunSpec};
use crate::lifecycle::scratch_context;

/// The login of the service or the MCP server `name`. Only a person may give or end one.
pub fn find_login(cx: &RequestContext, name: &str) -> Result<Login> {
    cx.caller.require(Rule::Person)?;
    let run = scratch_context(cx, RunSpec::default())?;
    Login::find(name, run.context()).map_err(Error::Refused)
}
