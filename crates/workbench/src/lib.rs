//! Internal to Toolmill: every operation that a user can ask for, and every permission rule.
//!
//! A door (the command line, MCP, the library) starts a [`Session`] for its [`Caller`], asks it
//! for one operation and renders the reply.

mod agents;
mod arguments;
mod budgets;
mod catalogue;
mod check;
mod import;
mod lists;
mod models;
mod native;
mod policy;
mod prices;
mod profile;
mod reply;
mod roles;
mod run;
mod session;
mod testing;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolmill_script::Engine;
use toolmill_store::Store;
use toolmill_tool::Tokens;
use toolmill_transport::Transport;

pub use catalogue::{ToolOffer, workbench_tools};
pub use native::{Logic, NativeAgent, NativeTool};
pub use policy::{Caller, Operation, Role};
pub use prices::PRICE_CATALOGUE;
pub use reply::{Error, Outcome, Reply, Result};
pub use run::{AgentRun, Finished, Handle, RunOptions, ToolRun};
pub use session::Session;
pub use testing::{Mode, SuiteReport, TestOptions};
pub use toolmill_agent::cut;
pub use toolmill_store::Grouping;

/// The argument with which a program becomes a worker for hooks and filters.
pub const WORKER_ARGUMENT: &str = "__script-worker";

/// What outlives an operation: connections, MCP servers, workers and the loaded model. Cheap to clone.
#[derive(Clone)]
pub struct Workbench {
    root: PathBuf,
    environment: Option<String>,
    store: Arc<Store>,
    engine: Engine,
    transport: Transport,
    tokens: Arc<Tokens>,
    #[cfg(feature = "local-model")]
    local: Arc<toolmill_local::LocalModels>,
    native_tools: Arc<BTreeMap<String, Arc<NativeTool>>>,
    native_agents: Arc<BTreeMap<String, Arc<NativeAgent>>>,
}

impl Workbench {
    /// `worker` is a program that becomes a script worker when given [`WORKER_ARGUMENT`].
    pub fn new(root: &Path, environment: Option<String>, worker: PathBuf) -> Self {
        Self {
            root: root.to_owned(),
            environment,
            store: Arc::new(Store::of_workspace(root)),
            engine: Engine::new(worker, vec![WORKER_ARGUMENT.to_owned()]),
            transport: Transport::default(),
            tokens: Arc::default(),
            #[cfg(feature = "local-model")]
            local: Arc::default(),
            native_tools: Arc::default(),
            native_agents: Arc::default(),
        }
    }

    /// For a workspace whose API this process serves, which no proxy could reach.
    pub fn with_loopback_unproxied(self) -> Self {
        Self {
            transport: self.transport.with_loopback_unproxied(),
            ..self
        }
    }

    /// A number that changes when the workspace's tools may have.
    pub fn tools_stamp(&self) -> u64 {
        toolmill_workspace::Workspace::tools_stamp(&self.root)
            .wrapping_add(self.transport.mcp_changes())
    }

    /// Stops the MCP servers that were started, and waits for them. Every door ends with this.
    pub async fn close(&self) {
        self.transport.close().await;
    }
}
