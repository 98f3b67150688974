//! What a process, a request and a run each work with. The modules above this one do the work.

mod agent;
mod definitions;
mod request;
mod run;
mod runtime;
mod tool;
mod waits;

pub(crate) use agent::AgentOrigin;
pub use agent::{
    BROWSER_TOOLS, Logic, NativeAgent, ResolvedAgent, Variant, check_key, definition_of_file,
};
pub use request::RequestContext;
pub(crate) use run::{AgentSetup, RootRun};
pub use run::{CliMode, HookContext, HostedSession, KeptService, RunContext, RunSpec};
pub use runtime::{RunWatcher, Runtime, WORKER_ARGUMENT};
pub use tool::BUILT_IN_TOOLS;
pub(crate) use tool::{Arguments, Running, ToolHints, Toolset};
pub(crate) use tool::{CALL_TOOL, SEARCH_SKILL, SEARCH_TOOLS};
pub use tool::{Tool, ToolSource};
pub(crate) use waits::{Clearance, Guard, Setup, Waits};
