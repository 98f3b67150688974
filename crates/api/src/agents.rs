//! Listing, reading and saving agents.

use indexmap::IndexMap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolmill_store::{AgentKind, Definition};

use crate::values::{OrText, Page, Paging};

operations! {
    /// List agents with their keys, models and tools. Source `code` is defined in files and is
    /// read-only here; `db` is stored.
    ListAgents("list_agents", "GET /agents", Viewer, Read) -> AgentList {
        /// Also list disposable agents.
        #[serde(default)] include_sandbox: bool,
        #[serde(flatten)] paging: Paging,
    }

    /// Read all fields of one agent, with its prompt and version.
    GetAgent("get_agent", "GET /agents/{agentKey}", Admin, Read) -> AgentReply {
        agent_key: String,
    }

    /// Create a saved agent (give name) or patch one (give agentId). Use it only when the user wants
    /// an agent kept; to experiment, use create_sandbox_agent. It starts nothing. A field left out is
    /// unchanged; "" clears it, except name, provider and model. A value that cannot apply is dropped
    /// and listed in droppedOverrides. Refuses your own agent, sandbox and code agents, and templates.
    /// You can grant only tools that you have.
    AgentsSave("agents_save", "POST /agents", Admin, Change) -> SavedAgent {
        /// The saved agent to patch.
        agent_id: Option<String>,
        #[serde(flatten)] fields: AgentPatch,
        /// Refuse the patch unless the agent is at this version.
        expected_version: Option<u32>,
        /// Kept in the history.
        #[schemars(length(max = 2000))] reason: Option<String>,
    }
}

/// Where an agent is defined: in the store, or in a file or a program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AgentSource {
    Db,
    #[default]
    Code,
}

impl AgentSource {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Db => "db",
            Self::Code => "code",
        }
    }
}

records! {
    /// The fields of an agent to set. Those that are absent stay as they are.
    #[derive(Default)]
    #[schemars(description = "")]
    struct AgentPatch {
        /// A new agent's key is made from it.
        #[schemars(length(max = 200))] name: Option<String>,
        #[schemars(length(max = 32000))] description: Option<String>,
        /// From list_roles: the base persona. Default: custom.
        #[schemars(length(max = 200))] role: Option<String>,
        /// The persona, added after the role's.
        #[schemars(length(max = 200000))] custom_system_prompt: Option<String>,
        /// With model; see list_models. Neither set: the default preset.
        #[schemars(length(max = 200))] provider: Option<String>,
        #[schemars(length(max = 200))] model: Option<String>,
        /// From list_presets, instead of provider.
        #[schemars(length(max = 200))] model_preset_key: Option<String>,
        /// Such as low, medium or high.
        #[schemars(length(max = 200))] reasoning_effort: Option<String>,
        /// One of the provider's accounts.
        #[schemars(length(max = 200))] account_profile_id: Option<String>,
        #[schemars(length(max = 200), description = "#rrggbb")] custom_color: Option<String>,
        #[schemars(length(max = 200))] avatar_role: Option<String>,
        /// Grants the tools of the MCP server `browser`.
        browser_access: Option<OrText<bool>>,
        /// It keeps notes across runs.
        always_memorize: Option<OrText<bool>>,
        /// From list_skills. Replaces the list.
        skill_ids: Option<OrText<Vec<String>>>,
        /// Names or globs from list_tools; tm__NAME for one of these tools. Replaces the list.
        tool_names: Option<OrText<Vec<String>>>,
        #[schemars(range(min = 1, max = 1000))] max_turns: Option<OrText<u32>>,
        /// For a CLI provider.
        env_vars: Option<OrText<IndexMap<String, String>>>,
        /// For a CLI provider; a string is split as by a shell.
        cli_options: Option<OrText<Vec<String>>>,
    }

    struct AgentList {
        #[serde(flatten)] page: Page,
        agents: Vec<AgentSummary>,
    }

    /// An agent in a listing. A viewer may read it, so it holds no prompt.
    #[derive(Default)]
    struct AgentSummary {
        key: String,
        name: String,
        description: Option<String>,
        source: AgentSource,
        kind: Option<AgentKind>,
        model: Option<String>,
        role: Option<String>,
        custom_color: Option<String>,
        avatar_role: Option<String>,
        allowed_tools: Vec<String>,
        is_active: bool,
        is_sandbox: bool,
        /// Whether it hides a code agent with the same key.
        #[serde(skip_serializing_if = "Option::is_none")] shadows: Option<bool>,
        /// Why its file cannot be used.
        #[serde(skip_serializing_if = "Option::is_none")] error: Option<String>,
        /// Why it cannot run, such as that a tool or a preset of it is gone.
        #[serde(skip_serializing_if = "Option::is_none")] obstacle: Option<String>,
        /// Whether a sandbox agent that is not listed hides it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")] shadowed: bool,
        /// `running`, `waiting` for a session to be approved, or `idle`.
        state: String,
    }

    struct AgentReply {
        agent: AgentDetails,
        /// Why it cannot run.
        #[serde(skip_serializing_if = "Option::is_none")] obstacle: Option<String>,
    }

    /// All that is known of an agent.
    struct AgentDetails {
        agent_id: String,
        key: String,
        version: Option<u32>,
        source: AgentSource,
        kind: Option<AgentKind>,
        #[serde(flatten)] definition: Definition,
        #[serde(flatten)] stored: Option<StoredDetails>,
        #[serde(flatten)] code: Option<CodeDetails>,
    }

    /// What only a stored agent has.
    struct StoredDetails {
        /// Whether it hides a code agent with the same key.
        shadows: bool,
        owner: String,
        #[schemars(with = "String")] created_at: Timestamp,
        #[schemars(with = "String")] updated_at: Timestamp,
        #[schemars(with = "Option<String>")] expires_at: Option<Timestamp>,
    }

    /// What only a code agent has.
    struct CodeDetails {
        file: Option<String>,
        has_handler: bool,
        /// The command of its program as the file has it, if it is one.
        #[serde(default, skip_serializing_if = "Option::is_none")] program: Option<String>,
    }

    struct SavedAgent {
        created: bool,
        #[serde(flatten)] change: AgentChange,
    }

    /// What a change made of an agent.
    struct AgentChange {
        agent: AgentDetails,
        /// The names of the fields that differ now.
        changed: Vec<String>,
        dropped_overrides: Vec<Dropped>,
        warnings: Vec<String>,
    }

    /// A value that was not applied or not carried over.
    struct Dropped {
        field: String,
        value: Value,
        reason: String,
    }
}

impl Dropped {
    pub fn new(field: &str, value: impl Serialize, reason: &str) -> Self {
        Self {
            field: field.to_owned(),
            value: serde_json::json!(value),
            reason: reason.to_owned(),
        }
    }
}
