//! Tools and agents that a Rust program registers.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;
use toolmill_workspace::{Parameters, is_agent_key, is_tool_name};

use crate::{Caller, Error, Handle, Result, Role, Workbench};

pub type Logic<Input, Output> =
    Box<dyn Fn(Input, Handle) -> BoxFuture<'static, Result<Output, String>> + Send + Sync>;

pub struct NativeTool {
    pub description: String,
    pub parameters: Parameters,
    /// Only such a tool runs in a dry run.
    pub read_only: bool,
    pub run: Logic<Value, Value>,
}

#[derive(Default)]
pub struct NativeAgent {
    pub description: Option<String>,
    pub prompt: Option<String>,
    pub preset: Option<String>,
    pub tools: Vec<String>,
    /// Without it, the agent runs the model loop.
    pub handler: Option<Logic<String, String>>,
}

impl Workbench {
    pub fn register_tool(&mut self, name: &str, tool: NativeTool) -> Result<()> {
        if !is_tool_name(name) {
            return Err(Error::Refused(format!(
                "'{name}' cannot be a tool's name. Use up to 64 letters, digits, `_`, `-` and `.`, not starting with `tm__`."
            )));
        }
        let session = self.session(Caller::person(Role::Admin))?;
        if session.has_tool(name) {
            return Err(taken("tool", name));
        }
        Arc::make_mut(&mut self.parts_mut().native_tools).insert(name.to_owned(), Arc::new(tool));
        Ok(())
    }

    pub fn register_agent(&mut self, key: &str, agent: NativeAgent) -> Result<()> {
        check_key(key)?;
        if (self.session(Caller::person(Role::Admin))?).has_code_agent(key) {
            return Err(taken("code agent", key));
        }
        Arc::make_mut(&mut self.parts_mut().native_agents).insert(key.to_owned(), Arc::new(agent));
        Ok(())
    }
}

fn taken(what: &str, name: &str) -> Error {
    Error::Refused(format!(
        "The workspace has a {what} '{name}' already. Choose another name."
    ))
}

/// For the key of an agent or of a sandbox preset.
pub(crate) fn check_key(key: &str) -> Result<()> {
    if is_agent_key(key) {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "'{}' cannot be a key. Use 1 to 64 lower-case letters, digits, `_` and `-`.",
        toolmill_text::excerpt(key, 100)
    )))
}
