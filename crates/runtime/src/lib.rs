//! Internal to Toolmill: runs tools and agents.
//!
//! A [`Runtime`] outlives requests. A [`RequestContext`] is one caller's view of the definitions.
//! A run is described by a [`RunSpec`], and works in a [`RunContext`].

mod agent;
mod app;
mod approvals;
mod budgets;
mod cli;
mod context;
mod hooks;
mod lifecycle;
mod login;
mod model;
mod model_loop;
mod presets;
mod prices;
mod program;
mod prompt;
mod report;
mod resume;
mod revision;
pub mod roles;
mod skills;
mod storage;
mod task;
mod terminal;
mod tool_search;
mod tools;
mod toolset;
mod waiting;

pub use agent::{PresetQuestion, ask_preset, check_file_size, run_agent};
pub use app::{run_for_app, runnable_agent, stored_agent_run};
pub use approvals::{
    agent_digest, agent_states, end_overdue, end_overdue_in, end_session, fingerprint, has_host,
};
pub use budgets::{covers, first_day, is_spent_budget};
pub use cli::{
    AGENT_SOCKET, LaunchParams, approval_expiry, ask_host, command_changed, missing_consent,
    new_approval, persona, plan,
};
pub use context::{
    BROWSER_TOOLS, BUILT_IN_TOOLS, CliMode, HookContext, HostedSession, Logic, NativeAgent,
    RequestContext, ResolvedAgent, RunContext, RunSpec, RunWatcher, Runtime, Tool, ToolSource,
    Variant, WORKER_ARGUMENT, check_key, definition_of_file,
};
pub use lifecycle::FinishedRun;
pub use login::find_login;
pub use model::encode_messages;
pub use presets::{
    DEFAULT_PRESET, ResolvedModel, account_objection, effort_levels, effort_objection, format_of,
    preset_of,
};
pub use prices::{PRICE_FILE, Prices, parse_versioned, write_prices};
pub use program::{EXEC, Exec, exec_program};
pub use report::{AgentRun, ToolRun, mask, task_reply};
pub use resume::{ClaimedRun, claim_if_due, claim_run, resume_run};
pub use revision::{Gatherer, Revision, refuse_secrets};
pub use storage::Storage;
pub use task::{queue_task, run_task};
pub use terminal::Terminal;
pub use toolmill_store::HIDDEN;
pub use toolmill_tool::UserSecrets;
pub use tools::{
    NativeOrigin, NativeTool, find_tool, lacks_tool, served_tools, server_tool_list, test_tool,
    unserved,
};
pub use toolset::{MOST_NOTES, refuse_references};
