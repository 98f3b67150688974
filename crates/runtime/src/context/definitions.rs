//! Looking up a request's tools, agents, models and prices.

use std::sync::Arc;

use toolmill_api::{Error, Result};
use toolmill_store::{Definition, Transaction};
use toolmill_workspace::{LoadError, Preset, Price, ProviderKind};

use super::agent::{AgentOrigin, ResolvedAgent, definition_of_file};
use super::request::RequestContext;
use super::tool::{Tool, ToolSource};
use crate::presets::{self, ResolvedModel};
use crate::prices::Prices;

impl RequestContext {
    /// The names of the files' tools, broken ones included, and of those that a program registered.
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        let native = &self.runtime.native_tools;
        let in_files = self
            .workspace
            .names()
            .filter(|name| !native.contains_key(*name));
        in_files.chain(native.keys().map(String::as_str))
    }

    /// Whether `name` is one of [`Self::tool_names`].
    pub fn has_tool(&self, name: &str) -> bool {
        self.runtime.native_tools.contains_key(name) || self.workspace.has_tool(name)
    }

    /// Loads one of [`Self::tool_names`]. A registered tool hides a file's.
    pub fn tool(&self, name: &str) -> Result<Arc<dyn Tool>> {
        match self.runtime.native_tools.get(name) {
            Some(tool) => Ok(tool.clone()),
            None => self.workspace.find(name),
        }
    }

    /// Which server of tm.yaml the tool name or glob `name` spells out.
    pub fn server_of<'a>(&self, name: &'a str) -> Option<&'a str> {
        toolmill_workspace::server_of(name, &self.settings().mcp_server_names())
    }

    /// The server to ask for `name`. A file of that name takes the place of the server's tool.
    pub fn server_for<'a>(&self, name: &'a str) -> Option<&'a str> {
        self.server_of(name).filter(|_| !self.has_tool(name))
    }

    /// The agent `key`. A stored one hides a code agent.
    pub fn agent(&self, store: &Transaction<'_>, key: &str) -> Result<ResolvedAgent> {
        match store.agent(key)? {
            Some(agent) => Ok(agent.into()),
            None => self.code_agent(key),
        }
    }

    /// The agent `key` of a file or a program, even if a stored one hides it.
    pub fn code_agent(&self, key: &str) -> Result<ResolvedAgent> {
        let (definition, origin) = match self.runtime.native_agents.get(key) {
            Some(agent) => {
                let definition = Definition {
                    name: key.to_owned(),
                    description: agent.description.clone(),
                    custom_system_prompt: agent.prompt.clone(),
                    model_preset_key: agent.preset.clone(),
                    tool_names: agent.tools.clone(),
                    ..Definition::default()
                };
                (definition, AgentOrigin::Native(agent.clone()))
            }
            None => match self.workspace.agent(key) {
                Ok(agent) => (definition_of_file(&agent), AgentOrigin::File(agent)),
                Err(LoadError::NotFound(_)) => return Err(Error::agent_not_found(key)),
                Err(broken) => return Err(broken.into()),
            },
        };
        Ok(ResolvedAgent {
            key: key.to_owned(),
            definition,
            origin,
        })
    }

    /// The keys of the agents of files and programs, broken ones included.
    pub fn code_agent_keys(&self) -> impl Iterator<Item = &str> {
        let native = &self.runtime.native_agents;
        let in_files = self.workspace.agent_keys();
        let in_files = in_files.filter(|key| !native.contains_key(*key));
        in_files.chain(native.keys().map(String::as_str))
    }

    pub fn has_code_agent(&self, key: &str) -> bool {
        self.code_agent_keys().any(|known| known == key)
    }

    /// Looks up an agent as [`Self::agent`] does, in a transaction of its own.
    pub fn load_agent(&self, key: &str) -> Result<ResolvedAgent> {
        self.lookup(|store| self.agent(store, key))
    }

    pub fn preset(&self, store: &Transaction<'_>, key: &str) -> Result<Preset> {
        presets::preset(self.settings(), store, key)
    }

    pub fn model_of(&self, store: &Transaction<'_>, agent: &Definition) -> Result<ResolvedModel> {
        presets::model_of(self.settings(), store, agent)
    }

    pub fn model_of_preset(&self, store: &Transaction<'_>, key: &str) -> Result<ResolvedModel> {
        let agent = Definition {
            model_preset_key: Some(key.to_owned()),
            ..Definition::default()
        };
        self.model_of(store, &agent)
    }

    /// The coding CLI that answers for the agent, if one does.
    pub fn cli_of(
        &self,
        store: &Transaction<'_>,
        agent: &ResolvedAgent,
    ) -> Result<Option<ResolvedModel>> {
        if agent.has_handler() {
            return Ok(None);
        }
        let model = self.model_of(store, &agent.definition)?;
        Ok((model.provider.kind == ProviderKind::Cli).then_some(model))
    }

    /// The price of `model`. An imported price holds only at its own provider: a gateway may charge anything.
    pub fn price(&self, provider: Option<&str>, model: &str) -> Result<Option<Price>> {
        let qualified = format!("{}/{model}", provider.unwrap_or_default());
        let own = &self.settings().prices;
        match own.get(&qualified).or_else(|| own.get(model)) {
            Some(price) => Ok(Some(price.clone())),
            None => Ok(self.imported_prices()?.get(&qualified).cloned()),
        }
    }

    pub fn imported_prices(&self) -> Result<&Prices> {
        Ok(&self.prices.of(&self.workspace)?.0)
    }

    /// The context window that was imported with the price of `model`. A call reports a broken file.
    pub(crate) fn context_window(&self, provider: &str, model: &str) -> Option<u32> {
        let (_, windows) = self.prices.of(&self.workspace).ok()?;
        windows.get(&format!("{provider}/{model}")).copied()
    }
}
