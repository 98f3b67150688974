//! Changing a stored agent, and its versions, exports and notes.

use jiff::Timestamp;
use serde_json::Value;
use toolmill_store::Note;

use crate::agents::{AgentChange, Dropped, SavedAgent};
use crate::values::{OrText, Page, Paging};

operations! {
    /// Change a saved or sandbox agent, other than your own. A field left out is unchanged. For its
    /// prompt, use update_agent_system_prompt.
    UpdateAgent("update_agent", "PATCH /agents/{agentKey}", Admin, Change) -> UpdatedAgent {
        agent_key: String,
        #[schemars(length(max = 200))] name: Option<String>,
        #[schemars(length(max = 32000))] description: Option<String>,
        /// From list_presets.
        #[schemars(length(max = 200))] model_preset_key: Option<String>,
        /// Replaces the list.
        allowed_tool_names: Option<OrText<Vec<String>>>,
        /// An inactive agent does not run.
        is_active: Option<bool>,
        #[schemars(length(max = 2000))] reason: Option<String>,
    }

    /// Replace an agent's prompt. For a sandbox agent it applies at once (mode live). For a saved
    /// or code agent it files a proposal that a person must approve (mode pending). Then call compare
    /// with the agent and the versionId: that person sees the result.
    UpdateAgentSystemPrompt("update_agent_system_prompt", "POST /agents/{agentId}/prompt", Admin, Change) -> PromptUpdate {
        agent_id: String,
        #[schemars(length(max = 200000))] system_prompt: String,
        /// Shown to the person who decides.
        #[schemars(length(max = 2000))] reason: Option<String>,
    }

    /// Delete a saved or sandbox agent, other than your own. Its history and traces stay.
    DeleteAgent("delete_agent", "DELETE /agents/{agentKey}", Admin, Change) -> DeletedAgent {
        agent_key: String,
        #[schemars(length(max = 2000))] reason: Option<String>,
    }

    /// List the saved agents that were deleted, the latest first. roll_back_agent restores one.
    ListDeletedAgents("list_deleted_agents", "GET /deleted-agents", Admin) -> DeletedAgentList {
        #[serde(flatten)] paging: Paging,
    }

    /// List a stored agent's versions, with who made each and why.
    AgentHistory("agent_history", "GET /agents/{agentKey}/versions", Admin) -> VersionList {
        agent_key: String,
    }

    /// Compare two versions of a stored agent; by default, the newest with the one before.
    CompareAgentVersions("compare_agent_versions", "GET /agents/{agentKey}/diff", Admin) -> VersionDiff {
        agent_key: String,
        from: Option<u32>,
        to: Option<u32>,
    }

    /// Go back to a version of a stored agent; by default, undo its last change or its deletion.
    RollBackAgent("roll_back_agent", "POST /agents/{agentKey}/rollback", Admin) -> RestoredAgent {
        agent_key: String,
        version: Option<u32>,
        #[schemars(length(max = 2000))] reason: Option<String>,
    }

    /// Give a stored agent as the text of an agent file.
    ExportAgent("export_agent", "GET /agents/{agentKey}/export", Admin) -> ExportedAgent {
        agent_key: String,
    }

    /// Save an agent from the text of an agent file.
    ImportAgent("import_agent", "POST /agent-imports", Admin) -> ImportedAgent {
        /// The file's name, which names an agent that has none.
        file: String,
        text: String,
    }

    /// List what an agent remembers.
    ListNotes("list_notes", "GET /agents/{agentKey}/notes", Admin) -> NoteList {
        agent_key: String,
        user_id: Option<String>,
    }

    /// Delete one of an agent's notes, or all of them.
    DeleteNotes("delete_notes", "DELETE /agents/{agentKey}/notes", Admin) -> DeletedNotes {
        agent_key: String,
        user_id: Option<String>,
        note_id: Option<i64>,
        #[serde(default)] all: bool,
    }
}

records! {
    struct UpdatedAgent {
        agent_key: String,
        #[serde(flatten)] change: AgentChange,
    }

    struct PromptUpdate {
        agent_id: String,
        /// `KEY@VERSION`, or the id of the proposal.
        version_id: String,
        /// `live` or `pending`.
        mode: String,
        #[serde(skip_serializing_if = "Option::is_none")] note: Option<String>,
    }

    struct DeletedAgent {
        agent_key: String,
    }

    struct DeletedAgentList {
        #[serde(flatten)] page: Page,
        agents: Vec<Deletion>,
    }

    struct Deletion {
        key: String,
        name: String,
        description: Option<String>,
        #[schemars(with = "String")] deleted_at: Timestamp,
        deleted_by: String,
    }

    struct VersionList {
        agent_id: String,
        count: usize,
        versions: Vec<VersionSummary>,
    }

    struct VersionSummary {
        version: u32,
        #[schemars(with = "String")] created_at: Timestamp,
        author: String,
        reason: Option<String>,
        /// `created`, `changed` or `deleted`.
        action: String,
        changed: Vec<String>,
    }

    struct VersionDiff {
        agent_id: String,
        from: Option<u32>,
        to: u32,
        changes: Vec<FieldChange>,
    }

    struct FieldChange {
        field: String,
        before: Value,
        after: Value,
    }

    struct RestoredAgent {
        /// The version that was brought back.
        restored: u32,
        #[serde(flatten)] change: AgentChange,
    }

    struct ExportedAgent {
        agent_id: String,
        text: String,
        not_carried: Vec<Dropped>,
    }

    struct ImportedAgent {
        file: String,
        #[serde(flatten)] saved: SavedAgent,
        not_carried: Vec<Dropped>,
    }

    struct NoteList {
        agent_id: String,
        count: usize,
        notes: Vec<Note>,
    }

    struct DeletedNotes {
        agent_id: String,
        deleted: usize,
    }
}
