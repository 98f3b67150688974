//! The listings. A viewer may read them, and is given no agent's prompt and nothing that a run said.

use jiff::Timestamp;
use serde_json::Value;
use toolmill_store::{Rating, RunSummary};
use toolmill_trace::Status;
use toolmill_workspace::ProviderKind;

use crate::endpoint::rest_only;
use crate::values::{Page, Paging, UserId};

operations! {
    /// List the workspace's tools, with their parameters and whether they write.
    ListTools("list_tools", "GET /tools", Viewer, Read) -> ToolList {
        /// Just this tool, with what it sends.
        name: Option<String>,
        #[schemars(extend("enum" = ["read", "write"]))] effect: Option<String>,
        /// False leaves out MCP servers' tools.
        servers: Option<bool>,
        #[serde(flatten)] paging: Paging,
    }

    /// List the model presets, sandbox ones included.
    ListPresets("list_presets", "GET /presets", Viewer, Read) -> PresetList {
        #[serde(flatten)] paging: Paging,
    }

    /// List the providers, and the models that have a preset or a price (USD per million tokens). A
    /// provider may serve others too.
    ListModels("list_models", "GET /models", Viewer, Read) -> ModelList {
        provider: Option<String>,
        #[serde(flatten)] paging: Paging,
    }

    /// List the read-only personas that agents_save takes as role: built-in roles and experts.
    ListRoles("list_roles", "GET /roles", Viewer, Read) -> RoleList {
        #[serde(flatten)] paging: Paging,
    }

    /// Read a built-in role or expert, with its persona.
    GetRole("get_role", "GET /roles/{roleId}", Viewer) -> RoleReply {
        role_id: String,
    }

    /// List the skills that agents_save takes as skillIds.
    ListSkills("list_skills", "GET /skills", Viewer, Read) -> SkillList {
        #[serde(flatten)] paging: Paging,
    }

    /// List stored runs, the newest first, each with its debugId.
    ListRuns("list_runs", "GET /runs", Viewer, Read) -> RunList {
        agent_key: Option<String>,
        tool: Option<String>,
        task: Option<String>,
        user_id: Option<UserId>,
        #[schemars(with = "Option<String>", extend("enum" = ["success", "error", "cancelled", "running", "interrupted", "waiting"]))]
        status: Option<Status>,
        /// Words from its id, user, tools or text.
        #[schemars(length(max = 200))] search: Option<String>,
        /// A tool that it called.
        called: Option<String>,
        /// A tool call in it failed.
        #[serde(default)] tool_failed: bool,
        /// It failed or was interrupted, or a tool call in it failed.
        #[serde(default)] #[schemars(transform = rest_only)] any_failure: bool,
        #[schemars(with = "Option<String>", extend("enum" = ["up", "down"]))]
        feedback: Option<Rating>,
        /// It succeeded or failed, and is no part of a test or a score.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")] #[schemars(transform = rest_only)] testable: bool,
        /// Choose `limit` of them at random.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")] #[schemars(transform = rest_only)] sample: bool,
        /// A day in UTC, a time, or an age such as 2h.
        since: Option<String>,
        until: Option<String>,
        /// Default: 20.
        #[schemars(range(min = 1, max = 1000))] limit: Option<u32>,
        offset: Option<u32>,
    }
}

records! {
    struct ToolList {
        #[serde(flatten)] page: Page,
        tools: Vec<ToolSummary>,
        /// Roughly what the definitions of all matching tools cost a model.
        tokens: u64,
        warnings: Vec<String>,
    }

    /// A tool in a listing. A broken one has only `name` and `error`.
    #[derive(Default)]
    struct ToolSummary {
        name: String,
        #[serde(skip_serializing_if = "Option::is_none")] description: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")] parameters: Option<Value>,
        #[serde(flatten)] facts: Option<ToolFacts>,
        #[serde(skip_serializing_if = "Option::is_none")] args_fixture: Option<Value>,
        /// The MCP server that it belongs to.
        #[serde(skip_serializing_if = "Option::is_none")] server: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")] warning: Option<String>,
        /// Its request as it is written. This and the next two come only with `name`.
        #[serde(skip_serializing_if = "Option::is_none")] sends: Option<Value>,
        #[serde(skip_serializing_if = "Option::is_none")] stages: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")] paginate: Option<Value>,
        #[serde(skip_serializing_if = "Option::is_none")] error: Option<String>,
    }

    struct ToolFacts {
        /// `read` or `write`.
        effect: String,
        file: Option<String>,
        tokens: u64,
        /// Whether the caller may run it.
        callable: bool,
    }

    struct PresetList {
        #[serde(flatten)] page: Page,
        presets: Vec<PresetSummary>,
    }

    /// A preset in a listing. A broken one has `error` in place of its settings.
    struct PresetSummary {
        key: String,
        #[serde(flatten)] settings: Option<ModelSettings>,
        #[serde(skip_serializing_if = "Option::is_none")] error: Option<String>,
        name: String,
        is_sandbox: bool,
        #[serde(skip_serializing_if = "Option::is_none")] owner: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")] #[schemars(with = "Option<String>")] expires_at: Option<Timestamp>,
    }

    /// A model, and how it is called.
    struct ModelSettings {
        provider: String,
        model: String,
        temperature: Option<f64>,
        top_p: Option<f64>,
        max_output_tokens: Option<u32>,
        reasoning_effort: Option<String>,
        stream: bool,
        fallback: Option<String>,
        account: Option<String>,
    }

    struct ModelList {
        #[serde(flatten)] page: Page,
        models: Vec<ModelSummary>,
        providers: Vec<ProviderSummary>,
    }

    struct ModelSummary {
        /// Null for a price that holds at any provider.
        provider: Option<String>,
        model: String,
        price: Option<Rates>,
        presets: Vec<String>,
    }

    /// USD per million tokens.
    struct Rates {
        /// For a tier, the length of prompt past which it applies.
        #[serde(skip_serializing_if = "Option::is_none")] above: Option<u64>,
        input: Option<f64>,
        output: Option<f64>,
        cache_read: Option<f64>,
        cache_write: Option<f64>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")] tiers: Vec<Rates>,
    }

    struct ProviderSummary {
        name: String,
        kind: ProviderKind,
        efforts: Vec<String>,
        accounts: Vec<String>,
    }

    struct RoleList {
        #[serde(flatten)] page: Page,
        roles: Vec<RoleSummary>,
    }

    struct RoleReply {
        role: RoleSummary,
    }

    struct RoleSummary {
        id: String,
        name: String,
        description: String,
        /// `role` or `expert`.
        kind: String,
        /// Only `get_role` gives it.
        #[serde(skip_serializing_if = "Option::is_none")] persona: Option<String>,
    }

    struct SkillList {
        #[serde(flatten)] page: Page,
        skills: Vec<SkillSummary>,
    }

    struct SkillSummary {
        id: String,
        name: String,
        #[serde(skip_serializing_if = "Option::is_none")] description: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")] error: Option<String>,
    }

    struct RunList {
        count: usize,
        next_offset: Option<u32>,
        runs: Vec<RunSummary>,
    }
}
