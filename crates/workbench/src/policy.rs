//! Who may do what. No other module decides that.

use serde::{Deserialize, Serialize};
use toolmill_workspace::grants_tool;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Member,
    Admin,
}

impl Role {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Viewer => "Viewer",
            Self::Member => "Member",
            Self::Admin => "Admin",
        }
    }
}

/// Whether agents may do what the role may.
#[derive(Clone, Copy, PartialEq)]
enum Who {
    Anyone,
    People,
}

/// An operation cannot be declared without its rule.
macro_rules! operations {
    ($($operation:ident: $role:ident, $who:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Operation {
            $($operation,)*
        }

        impl Operation {
            pub const ALL: &[Self] = &[$(Self::$operation,)*];

            fn rule(self) -> (Role, Who) {
                match self {
                    $(Self::$operation => (Role::$role, Who::$who),)*
                }
            }
        }
    };
}

operations! {
    Check: Viewer, Anyone;
    WhoAmI: Viewer, Anyone;
    ReadMetrics: Viewer, Anyone;
    ListRevisions: Viewer, Anyone;
    ListAgents: Viewer, Anyone;
    ListChanges: Viewer, Anyone;
    ListModels: Viewer, Anyone;
    ListPresets: Viewer, Anyone;
    ListRoles: Viewer, Anyone;
    GetRole: Viewer, Anyone;
    ListRuns: Viewer, Anyone;
    ListSessions: Viewer, Anyone;
    ListSkills: Viewer, Anyone;
    ListTools: Viewer, Anyone;
    TestTool: Member, Anyone;
    RunAgentTest: Admin, Anyone;
    RunTests: Admin, Anyone;
    GetTestResults: Admin, Anyone;
    ExportTest: Admin, Anyone;
    WriteTestFiles: Admin, People;
    InspectAgentDebug: Admin, Anyone;
    GetAgent: Admin, Anyone;
    AgentsSave: Admin, Anyone;
    AgentsSpawn: Admin, Anyone;
    ReadSession: Admin, Anyone;
    WaitSession: Admin, Anyone;
    SendSessionInput: Admin, Anyone;
    StopSession: Admin, Anyone;
    SpawnHere: Admin, People;
    UpdateAgent: Admin, Anyone;
    UpdateAgentSystemPrompt: Admin, Anyone;
    DeleteAgent: Admin, Anyone;
    CreateSandboxAgent: Admin, Anyone;
    CreateSandboxPreset: Admin, Anyone;
    CleanupSandbox: Admin, Anyone;
    AgentHistory: Admin, Anyone;
    CompareAgentVersions: Admin, Anyone;
    RollBackAgent: Admin, Anyone;
    ExportAgent: Admin, Anyone;
    WriteAgentFile: Admin, People;
    ImportAgent: Admin, Anyone;
    ListNotes: Admin, Anyone;
    DeleteNotes: Admin, Anyone;
    ListApprovals: Admin, Anyone;
    DecideApproval: Admin, People;
    Usage: Admin, Anyone;
    ListBudgets: Admin, Anyone;
    ImportPrices: Admin, People;
    ImportTools: Admin, People;
    ListEvents: Admin, Anyone;
    PublishRevision: Admin, People;
    RollBackRevision: Admin, People;
    CreateToken: Admin, People;
    ListTokens: Admin, People;
    RevokeToken: Admin, People;
    PruneRuns: Admin, People;
    TransferStore: Admin, People;
}

impl Operation {
    /// Who may do it, in words.
    pub fn needs(self) -> &'static str {
        match self.rule() {
            (Role::Viewer, _) => "any role",
            (Role::Member, _) => "the role member or admin",
            (Role::Admin, Who::Anyone) => "the role admin",
            (Role::Admin, Who::People) => "the role admin, and a token that is bound to no agent",
        }
    }
}

/// Its JSON is stored with a request for a session, so fields may be added but never changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    role: Role,
    /// The name of the token that it came with.
    token: Option<String>,
    /// The agents through which the call came, ending with the one that makes it. None for a person.
    agents: Vec<String>,
    /// The tool lists that bound the call. A tool must be on every one.
    bounds: Vec<Vec<String>>,
    /// Those among them of agents that have only the workbench tools that they list.
    confines: Vec<Vec<String>>,
    /// The workspace's MCP servers, whose tools a list must spell out.
    servers: Vec<String>,
}

impl Caller {
    /// Each names the agent that a process acts as. The first that is set counts.
    pub const AGENT_VARIABLES: [&str; 2] = ["TM_AGENT_ID", "AGENTSROOM_AGENT_ID"];

    pub fn person(role: Role) -> Self {
        Self {
            role,
            token: None,
            agents: Vec::new(),
            bounds: Vec::new(),
            confines: Vec::new(),
            servers: Vec::new(),
        }
    }

    pub fn agent(role: Role, key: &str) -> Self {
        Self::person(role).through(key)
    }

    pub(crate) fn with_token(role: Role, name: &str, agent: Option<&str>) -> Self {
        Self {
            token: Some(name.to_owned()),
            ..agent.map_or(Self::person(role), |key| Self::agent(role, key))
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
    pub(crate) fn through(mut self, key: &str) -> Self {
        self.agents.push(key.to_owned());
        self
    }

    pub(crate) fn among_servers(self, servers: Vec<String>) -> Self {
        Self { servers, ..self }
    }

    pub(crate) fn bounded_by(mut self, tools: Vec<String>) -> Self {
        self.bounds.push(tools);
        self
    }

    pub(crate) fn confined_to(mut self, tools: Vec<String>) -> Self {
        self.confines.push(tools.clone());
        self.bounded_by(tools)
    }

    /// For an agent that a hook starts. A hook is trusted code, so no caller's list bounds that agent.
    pub(crate) fn unbounded(self) -> Self {
        Self {
            bounds: Vec::new(),
            confines: Vec::new(),
            ..self
        }
    }

    /// The agent that makes the call. `None` for a person, and for a hook.
    pub(crate) fn asking_agent(&self) -> Option<&str> {
        let agent = self.agents.last().filter(|_| !self.bounds.is_empty());
        agent.map(String::as_str)
    }

    /// The agent whose own runs are all that the caller may see. A trace holds the results of tools
    /// that its reader may lack.
    pub(crate) fn sees_only_runs_of(&self) -> Option<&str> {
        let sees_all =
            self.asking_agent().is_some() && self.may_call("tm__inspect_agent_debug").is_ok();
        self.agents.last().map(String::as_str).filter(|_| !sees_all)
    }

    pub(crate) fn role(&self) -> Role {
        self.role
    }

    pub(crate) fn bounds(&self) -> &[Vec<String>] {
        &self.bounds
    }

    pub(crate) fn agents(&self) -> &[String] {
        &self.agents
    }

    /// As the author of a version or the owner of a sandbox agent.
    pub(crate) fn name(&self) -> String {
        match (self.agents.last(), &self.token) {
            (Some(key), _) => format!("agent:{key}"),
            (None, Some(name)) => format!("token:{name}"),
            (None, None) => "user".to_owned(),
        }
    }

    pub fn allow(&self, operation: Operation) -> Result<()> {
        match operation.rule() {
            (role, _) if self.role < role => Err(Error::NeedsRole(role)),
            (_, Who::People) if !self.agents.is_empty() => Err(Error::Denied(
                "Only a person may do this, and the caller is an agent. Ask the user to do it."
                    .to_owned(),
            )),
            _ => Ok(()),
        }
    }

    /// Whether the agent `key` is the caller, or started it.
    pub(crate) fn is_governed_by(&self, key: &str) -> bool {
        self.agents.iter().any(|agent| agent == key)
    }

    pub(crate) fn may_change(&self, key: &str) -> Result<()> {
        if !self.is_governed_by(key) {
            return Ok(());
        }
        let whose = match self.agents.last() {
            Some(own) if own == key => "its own record",
            _ => "an agent that started it",
        };
        Err(Error::Denied(format!(
            "An agent cannot change or delete {whose} ('{key}'). Ask the user, or try the change on a copy made with create_sandbox_agent."
        )))
    }

    /// `in_use` are the presets of the agents that govern the caller.
    pub(crate) fn may_change_preset(&self, key: &str, in_use: &[String]) -> Result<()> {
        if !in_use.iter().any(|preset| preset == key) {
            return Ok(());
        }
        Err(Error::Denied(format!(
            "An agent cannot change its own preset, or that of an agent that started it ('{key}'). Call create_sandbox_preset with another key."
        )))
    }

    pub(crate) fn may_replace(&self, key: &str, owner: &str) -> Result<()> {
        if self.agents.is_empty() || owner == self.name() {
            return Ok(());
        }
        Err(Error::Denied(format!(
            "The key '{key}' is in the sandbox of another owner, {owner}. Choose another key."
        )))
    }

    pub(crate) fn may_hide_code_agent(&self, key: &str) -> Result<()> {
        if self.agents.is_empty() {
            return Ok(());
        }
        Err(Error::Denied(format!(
            "The key '{key}' belongs to a code agent, which an agent cannot hide. Choose another key."
        )))
    }

    /// A new agent under such a key would erase the old one's notes, and inherit its history.
    pub(crate) fn may_reuse_saved_key(&self, key: &str) -> Result<()> {
        if self.agents.is_empty() {
            return Ok(());
        }
        Err(Error::Denied(format!(
            "The key '{key}' was a saved agent's, and only a person may use it again. Choose another key."
        )))
    }

    pub(crate) fn may_see_notes(&self, key: &str) -> Result<()> {
        match self.agents.last() {
            Some(own) if own != key => Err(Error::Denied(format!(
                "An agent's notes are its own, and the caller is the agent '{own}'. Ask the user."
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn may_call(&self, tool: &str) -> Result<()> {
        let lists =
            |list: &Vec<String>| list.iter().any(|own| grants_tool(own, tool, &self.servers));
        if self.bounds.iter().all(lists) {
            return Ok(());
        }
        Err(Error::Denied(format!(
            "The tool '{tool}' is not in the calling agent's tool list. Use one that is, or ask the user to add it."
        )))
    }

    /// Whether a coding CLI that the caller starts gets the workbench tool `tool`.
    pub(crate) fn may_pass_on(&self, tool: &str) -> bool {
        (self.confines.iter()).all(|list| list.iter().any(|own| grants_tool(own, tool, &[])))
    }

    pub(crate) fn may_reach_session(&self, author: &str) -> Result<()> {
        if self.agents.is_empty() || author == self.name() {
            return Ok(());
        }
        Err(Error::Denied(
            "An agent reaches only the sessions that it asked for. Ask the user.".to_owned(),
        ))
    }

    /// It could answer the questions that its own CLI puts to the person.
    pub(crate) fn may_type_for(&self, key: &str) -> Result<()> {
        if !self.is_governed_by(key) {
            return Ok(());
        }
        Err(Error::Denied(
            "An agent cannot type into a session of itself. Ask the user.".to_owned(),
        ))
    }

    /// Whether all that `pattern` can ever match is within the caller's own tools.
    pub(crate) fn may_grant(&self, pattern: &str) -> bool {
        // Matching a glob as text is sound for `*`, but `?` would pass for a `*` in it.
        let covers = |own: &String| {
            own == pattern
                || (grants_tool(own, pattern, &self.servers)
                    && !(own.contains('?') && pattern.contains('*')))
        };
        self.bounds.iter().all(|list| list.iter().any(covers))
    }
}
