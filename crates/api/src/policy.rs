//! Who may do what. No other module decides that.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolmill_text::excerpt;
use toolmill_workspace::grants_tool;

use crate::declare::Operation;
use crate::error::{Error, Result};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
// A message has a `Role` too, and both are in the OpenAPI document.
#[schemars(rename = "CallerRole")]
pub enum Role {
    /// It runs the agents that its token names, and has none of the rights of the other roles.
    App,
    #[default]
    Viewer,
    Member,
    Admin,
}

/// The least that a caller must be to do something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// An application, within its own runs, or an admin.
    App,
    Viewer,
    Member,
    Admin,
    /// An admin who is not an agent.
    Person,
}

impl Rule {
    /// Who meets it, in words.
    pub fn describe(self) -> &'static str {
        match self {
            Self::App => "the role admin, or the role app for its own runs",
            Self::Viewer => "any role but app",
            Self::Member => "the role member or admin",
            Self::Admin => "the role admin",
            Self::Person => "the role admin, and a token that is bound to no agent",
        }
    }
}

/// Who is asking for an operation.
///
/// Its JSON is stored with a request for a session, so fields may be added but never changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Caller {
    role: Role,
    /// The name of the token that it came with.
    token: Option<String>,
    /// The agents through which the call came, ending with the one that makes it. None for a person.
    agents: Vec<String>,
    /// The tool lists that bound the call. A tool must be on every one.
    bounds: Vec<Vec<String>>,
    /// The lists among `bounds` whose agents have only the workbench tools that they list.
    confines: Vec<Vec<String>>,
    /// The workspace's MCP servers, whose tools a list must spell out.
    servers: Vec<String>,
    /// The globs of the agents that an application may run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    runs: Vec<String>,
    /// The name of what calls, if that is neither a person nor a token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    automation: Option<String>,
}

fn allow_if(is_allowed: bool, otherwise: impl std::fmt::Display) -> Result<()> {
    is_allowed
        .then_some(())
        .ok_or_else(|| Error::denied(otherwise))
}

impl Caller {
    /// The variables that name the agent that a process acts as. The first that is set counts.
    pub const AGENT_VARIABLES: [&str; 2] = ["TM_AGENT_ID", "AGENTSROOM_AGENT_ID"];

    pub fn person(role: Role) -> Self {
        Self {
            role,
            ..Self::default()
        }
    }

    pub fn agent(role: Role, key: &str) -> Self {
        Self::person(role).through(key)
    }

    pub fn with_token(role: Role, name: &str, agent: Option<&str>) -> Self {
        Self {
            token: Some(name.to_owned()),
            ..agent.map_or(Self::person(role), |key| Self::agent(role, key))
        }
    }

    /// What the workspace's files start by themselves, under `name`. Files are trusted as an admin is.
    pub fn automation(name: String) -> Self {
        Self {
            automation: Some(name),
            ..Self::person(Role::Admin)
        }
    }

    /// The local user, or the agent that this process's environment names.
    pub fn local(role: Role) -> Self {
        let key = Self::AGENT_VARIABLES
            .into_iter()
            .filter_map(std::env::var_os)
            .find(|key| !key.is_empty());
        match key {
            Some(key) => Self::agent(role, key.to_string_lossy().trim()),
            None => Self::person(role),
        }
    }

    /// The agent `key`, which this caller started.
    pub fn through(mut self, key: &str) -> Self {
        self.agents.push(key.to_owned());
        self
    }

    /// An application that may run the agents that `runs` match.
    pub fn running(self, runs: Vec<String>) -> Self {
        Self { runs, ..self }
    }

    pub fn among_servers(self, servers: Vec<String>) -> Self {
        Self { servers, ..self }
    }

    pub fn bounded_by(mut self, tools: Vec<String>) -> Self {
        self.bounds.push(tools);
        self
    }

    pub fn confined_to(mut self, tools: Vec<String>) -> Self {
        self.confines.push(tools.clone());
        self.bounded_by(tools)
    }

    /// Removes the tool lists, for an agent that a hook starts. A hook is trusted code.
    pub fn unbounded(self) -> Self {
        Self {
            bounds: Vec::new(),
            confines: Vec::new(),
            ..self
        }
    }

    /// The agent that makes the call. `None` for a person, and for a hook.
    pub fn asking_agent(&self) -> Option<&str> {
        let agent = self.agents.last().filter(|_| !self.bounds.is_empty());
        agent.map(String::as_str)
    }

    /// The agent whose own runs are all that the caller may see. A trace holds the results of tools
    /// that its reader may lack.
    pub fn sees_only_runs_of(&self) -> Option<&str> {
        let sees_all =
            self.asking_agent().is_some() && self.may_call("tm__inspect_agent_debug").is_ok();
        self.agents.last().map(String::as_str).filter(|_| !sees_all)
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn is_app(&self) -> bool {
        self.role == Role::App
    }

    pub fn bounds(&self) -> &[Vec<String>] {
        &self.bounds
    }

    pub fn agents(&self) -> &[String] {
        &self.agents
    }

    /// Its name as the author of a version or the owner of a sandbox agent.
    pub fn name(&self) -> String {
        match (self.agents.last(), &self.token) {
            (Some(key), _) => format!("agent:{key}"),
            (None, Some(name)) => format!("token:{name}"),
            (None, None) => self.automation.as_deref().unwrap_or("user").to_owned(),
        }
    }

    /// Fails unless the caller meets the rule of the operation `O`.
    pub fn allow<O: Operation>(&self) -> Result<()> {
        self.require(O::endpoint().rule)
    }

    pub fn require(&self, rule: Rule) -> Result<()> {
        let least = match rule {
            Rule::App if self.role == Role::App => Role::App,
            Rule::Viewer => Role::Viewer,
            Rule::Member => Role::Member,
            Rule::App | Rule::Admin | Rule::Person => Role::Admin,
        };
        if self.role < least {
            let advice = match self.role {
                Role::App => {
                    " A token of the role app only runs its agents, and reads their answers."
                }
                _ => "",
            };
            return Err(Error::denied(format!("{least:?} role required.{advice}")));
        }
        if rule == Rule::Person && !self.agents.is_empty() {
            return Err(Error::denied(
                "Only a person may do this, and the caller is an agent. Ask the user to do it.",
            ));
        }
        Ok(())
    }

    /// Fails unless it is an admin, or an application whose token names the agent `key`. A glob does
    /// not reach a disposable agent, since any agent can make one.
    pub fn may_run(&self, key: &str, is_disposable: bool) -> Result<()> {
        self.require(Rule::App)?;
        let names = |glob: &String| glob == key || (!is_disposable && grants_tool(glob, key, &[]));
        let reason = format!(
            "This token may not run the agent '{}'. GET /v1/models lists those that it may.",
            excerpt(key, 100)
        );
        allow_if(!self.is_app() || self.runs.iter().any(names), reason)
    }

    /// Fails for an agent whose tool list lacks `run_task`. A task calls tools that the agent may not.
    pub fn may_run_tasks(&self) -> Result<()> {
        let reason = "An agent runs a task only if its tool list has tm__run_task. Ask the user.";
        allow_if(self.may_call("tm__run_task").is_ok(), reason)
    }

    /// Fails unless it may pass on the decision of a run's end user, as an application does.
    pub fn may_decide_for_user(&self) -> Result<()> {
        self.require(Rule::App)?;
        allow_if(
            self.agents.is_empty(),
            "An agent never decides on an approval. Ask the user.",
        )
    }

    /// Whether the agent `key` is the caller, or started it.
    pub fn is_governed_by(&self, key: &str) -> bool {
        self.agents.iter().any(|agent| agent == key)
    }

    pub fn may_change(&self, key: &str) -> Result<()> {
        if !self.is_governed_by(key) {
            return Ok(());
        }
        let whose = match self.agents.last() {
            Some(own) if own == key => "its own record",
            _ => "an agent that started it",
        };
        Err(Error::denied(format!(
            "An agent cannot change or delete {whose} ('{key}'). Ask the user, or try the change on a copy made with create_sandbox_agent."
        )))
    }

    /// Refuses a change to one of `in_use`, the presets of the agents that govern the caller.
    pub fn may_change_preset(&self, key: &str, in_use: &[String]) -> Result<()> {
        let reason = format!(
            "An agent cannot change its own preset, or that of an agent that started it ('{key}'). Call create_sandbox_preset with another key."
        );
        allow_if(!in_use.iter().any(|preset| preset == key), reason)
    }

    pub fn may_replace(&self, key: &str, owner: &str) -> Result<()> {
        let reason = format!(
            "The key '{key}' is in the sandbox of another owner, {owner}. Choose another key."
        );
        allow_if(self.agents.is_empty() || owner == self.name(), reason)
    }

    pub fn may_hide_code_agent(&self, key: &str) -> Result<()> {
        let reason = format!(
            "The key '{key}' belongs to a code agent, which an agent cannot hide. Choose another key."
        );
        allow_if(self.agents.is_empty(), reason)
    }

    /// Refuses an agent a deleted saved agent's key, whose notes it would erase and history inherit.
    pub fn may_reuse_saved_key(&self, key: &str) -> Result<()> {
        let reason = format!(
            "The key '{key}' was a saved agent's, and only a person may use it again. Choose another key."
        );
        allow_if(self.agents.is_empty(), reason)
    }

    pub fn may_see_notes(&self, key: &str) -> Result<()> {
        match self.agents.last() {
            Some(own) if own != key => Err(Error::denied(format!(
                "An agent's notes are its own, and the caller is the agent '{own}'. Ask the user."
            ))),
            _ => Ok(()),
        }
    }

    pub fn may_call(&self, tool: &str) -> Result<()> {
        let lists =
            |list: &Vec<String>| list.iter().any(|own| grants_tool(own, tool, &self.servers));
        if self.bounds.iter().all(lists) {
            return Ok(());
        }
        Err(Error::denied(format!(
            "The tool '{tool}' is not in the calling agent's tool list. Use one that is, or ask the user to add it."
        )))
    }

    /// Whether a coding CLI that the caller starts gets the workbench tool `tool`.
    pub fn may_pass_on(&self, tool: &str) -> bool {
        self.confines
            .iter()
            .all(|list| list.iter().any(|own| grants_tool(own, tool, &[])))
    }

    pub fn may_reach_session(&self, author: &str) -> Result<()> {
        let reason = "An agent reaches only the sessions that it asked for. Ask the user.";
        allow_if(self.agents.is_empty() || author == self.name(), reason)
    }

    /// Refuses an agent its own session, where it could answer the questions that are for a person.
    pub fn may_type_for(&self, key: &str) -> Result<()> {
        let reason = "An agent cannot type into a session of itself. Ask the user.";
        allow_if(!self.is_governed_by(key), reason)
    }

    /// Whether all that `pattern` can ever match is within the caller's own tools.
    pub fn may_grant(&self, pattern: &str) -> bool {
        // Matching a glob as text is sound for `*`, but `?` would pass for a `*` in it.
        let covers = |own: &String| {
            own == pattern
                || (grants_tool(own, pattern, &self.servers)
                    && !(own.contains('?') && pattern.contains('*')))
        };
        self.bounds.iter().all(|list| list.iter().any(covers))
    }
}
