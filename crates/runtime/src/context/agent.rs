//! Agents, wherever they are defined.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use toolmill_api::agents::AgentSource;
use toolmill_api::{Error, Result};
use toolmill_store::{Definition, StoredAgent};
use toolmill_workspace::{Agent, Program, is_agent_key};

use super::run::HookContext;

/// The glob of the tools that `browserAccess` grants.
pub const BROWSER_TOOLS: &str = "browser__*";

/// An agent from the store, a file or a program, in one shape.
pub struct ResolvedAgent {
    pub key: String,
    pub definition: Definition,
    pub(crate) origin: AgentOrigin,
}

pub(crate) enum AgentOrigin {
    Stored(Box<StoredAgent>),
    File(Arc<Agent>),
    Native(Arc<NativeAgent>),
}

impl From<StoredAgent> for ResolvedAgent {
    fn from(agent: StoredAgent) -> Self {
        Self {
            key: agent.key.clone(),
            definition: agent.definition.clone(),
            origin: AgentOrigin::Stored(Box::new(agent)),
        }
    }
}

/// Converts an agent's file to the shape in which the store keeps agents.
pub fn definition_of_file(agent: &Agent) -> Definition {
    let role = agent.role.as_deref().unwrap_or(Definition::NO_ROLE);
    let prompt = agent.prompt.as_ref().map(|prompt| prompt.source());
    Definition {
        name: agent.name.clone(),
        description: agent.description.clone(),
        role: role.to_owned(),
        custom_system_prompt: prompt.filter(|text| !text.is_empty()).map(str::to_owned),
        model_preset_key: agent.model.preset.clone(),
        provider: agent.model.provider.clone(),
        model: agent.model.model.clone(),
        reasoning_effort: agent.model.reasoning_effort.clone(),
        account_profile_id: agent.model.account.clone(),
        custom_color: agent.color.clone(),
        always_memorize: agent.memory.then_some(true),
        skill_ids: agent.skills.clone(),
        tool_names: agent.tools.clone(),
        max_turns: agent.max_turns,
        ..Definition::default()
    }
}

impl ResolvedAgent {
    pub fn source(&self) -> AgentSource {
        match self.origin {
            AgentOrigin::Stored(_) => AgentSource::Db,
            AgentOrigin::File(_) | AgentOrigin::Native(_) => AgentSource::Code,
        }
    }

    pub fn stored(&self) -> Option<&StoredAgent> {
        match &self.origin {
            AgentOrigin::Stored(agent) => Some(agent),
            AgentOrigin::File(_) | AgentOrigin::Native(_) => None,
        }
    }

    pub fn file(&self) -> Option<&Agent> {
        match &self.origin {
            AgentOrigin::File(agent) => Some(agent),
            AgentOrigin::Stored(_) | AgentOrigin::Native(_) => None,
        }
    }

    pub fn require_active(&self) -> Result<()> {
        if self.definition.is_active {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "The agent '{}' is inactive. Call update_agent with isActive true to run it.",
            self.key
        )))
    }

    pub fn program(&self) -> Option<&Program> {
        self.file()?.program.as_deref()
    }

    /// Whether its own logic answers in place of the model loop: a handler, or a program.
    pub fn has_handler(&self) -> bool {
        match &self.origin {
            AgentOrigin::Stored(_) => false,
            AgentOrigin::File(agent) => agent.handler.is_some() || agent.program.is_some(),
            AgentOrigin::Native(agent) => agent.handler.is_some(),
        }
    }

    /// Whether its answer is JSON that fits an `output_schema`.
    pub fn is_structured(&self) -> bool {
        self.file().is_some_and(|it| it.output_schema.is_some())
    }

    pub fn keeps_notes(&self) -> bool {
        self.definition.always_memorize == Some(true)
    }

    /// The names and globs of the tools that the agent may call.
    pub fn tool_patterns(&self) -> Vec<String> {
        let browses = self.definition.browser_access == Some(true);
        let mut patterns = self.definition.tool_names.clone();
        patterns.extend(browses.then(|| BROWSER_TOOLS.to_owned()));
        patterns
    }
}

/// A Rust function that stands where a hook would.
pub type Logic<Input, Output> =
    Box<dyn Fn(Input, HookContext) -> BoxFuture<'static, Result<Output, String>> + Send + Sync>;

/// An agent that a Rust program registers.
#[derive(Default)]
pub struct NativeAgent {
    pub description: Option<String>,
    pub prompt: Option<String>,
    pub preset: Option<String>,
    pub tools: Vec<String>,
    /// The agent's own logic. Without it, the agent runs the model loop.
    pub handler: Option<Logic<String, String>>,
}

/// Fails unless `key` can be the key of an agent or of a sandbox preset.
pub fn check_key(key: &str) -> Result<()> {
    if is_agent_key(key) {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "'{}' cannot be a key. Use 1 to 64 lower-case letters, digits, `_` and `-`.",
        toolmill_text::excerpt(key, 100)
    )))
}

/// The change that one side of a comparison makes to an agent.
pub enum Variant {
    Agent(String),
    Preset(String),
    Prompt { agent: String, text: String },
}

impl Variant {
    pub fn agent(&self) -> Option<&str> {
        match self {
            Self::Agent(agent) | Self::Prompt { agent, .. } => Some(agent),
            Self::Preset(_) => None,
        }
    }

    pub fn apply(&self, agent: &mut ResolvedAgent) -> Result<()> {
        if matches!(self, Self::Prompt { .. }) && agent.program().is_some() {
            return Err(Error::Refused(format!(
                "'{}' is a program, whose prompt is in its own code. Compare two agent files, or two commits.",
                agent.key
            )));
        }
        let definition = &mut agent.definition;
        match self {
            Self::Agent(_) => {}
            Self::Prompt { text, .. } => {
                definition.custom_system_prompt = Some(text.clone());
                if let AgentOrigin::File(file) = &mut agent.origin {
                    *file = Arc::new(file.with_prompt(text).map_err(Error::Refused)?);
                }
            }
            Self::Preset(key) => {
                definition.model_preset_key = Some(key.clone());
                (definition.provider, definition.model) = (None, None);
                (definition.reasoning_effort, definition.account_profile_id) = (None, None);
            }
        }
        Ok(())
    }
}
