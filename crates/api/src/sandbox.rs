//! Disposable agents and presets.

use jiff::Timestamp;

use crate::agents::AgentChange;
use crate::values::OrText;

operations! {
    /// Create a disposable agent to try with run_agent_test. Hidden from ordinary lists, and gone
    /// after 7 days. Using your own sandbox agent's key again replaces it. You can grant only tools
    /// that you have.
    CreateSandboxAgent("create_sandbox_agent", "POST /sandbox/agents", Admin, Change) -> SandboxAgent {
        /// Up to 64 of a-z, 0-9, _ and -.
        key: String,
        #[schemars(length(max = 200))] name: String,
        #[schemars(length(max = 200000))] system_prompt: String,
        #[schemars(length(max = 32000))] description: Option<String>,
        /// From list_presets. Default: default.
        #[schemars(length(max = 200))] preset_key: Option<String>,
        /// Names or globs from list_tools. Default: none.
        allowed_tool_names: Option<OrText<Vec<String>>>,
    }

    /// Create a disposable model preset for sandbox agents, on a provider that the workspace has.
    /// Gone after 7 days.
    CreateSandboxPreset("create_sandbox_preset", "POST /sandbox/presets", Admin, Change) -> SandboxPreset {
        /// Up to 64 of a-z, 0-9, _ and -.
        key: String,
        #[schemars(length(max = 200))] name: String,
        /// See list_models.
        #[schemars(length(max = 200))] provider_name: String,
        #[schemars(length(min = 1, max = 200))] model: String,
        #[schemars(range(min = 0, max = 2))] temperature: Option<f64>,
        #[schemars(range(min = 0, max = 1))] top_p: Option<f64>,
        #[schemars(range(min = 1, max = 10000000))] max_output_tokens: Option<u32>,
    }

    /// Delete the sandbox agents and presets that you made. Their traces stay.
    CleanupSandbox("cleanup_sandbox", "DELETE /sandbox", Admin, Change) -> CleanedSandbox {
        /// Everyone's, not only yours.
        #[serde(default)] all: bool,
    }
}

records! {
    struct SandboxAgent {
        agent_key: String,
        agent_name: String,
        preset_used: Option<String>,
        model: String,
        replaced: bool,
        #[serde(flatten)] change: AgentChange,
    }

    struct SandboxPreset {
        preset_key: String,
        provider_name: String,
        model: String,
        #[schemars(with = "String")] expires_at: Timestamp,
    }

    #[derive(Default)]
    struct CleanedSandbox {
        agents_deleted: usize,
        presets_deleted: usize,
        presets_still_in_use: Vec<String>,
    }
}
