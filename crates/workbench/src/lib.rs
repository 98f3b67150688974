//! Internal to Toolmill: every operation that a user can ask for, and every permission rule.
//!
//! A door (the command line, MCP, the library) starts a [`Session`] for its [`Caller`], asks it
//! for one operation and renders the reply.

mod activity;
mod agents;
mod api;
mod arguments;
mod backlog;
mod budgets;
mod catalogue;
mod check;
mod download;
mod import;
mod lists;
mod log;
mod models;
mod native;
mod policy;
mod prices;
mod profile;
mod recent;
mod reply;
mod revisions;
mod roles;
mod run;
mod session;
mod sessions;
mod sign_in;
mod storage;
mod test_results;
mod testing;
mod tokens;
mod upkeep;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolmill_script::Engine;
use toolmill_secrets::Vault;
use toolmill_store::Store;
use toolmill_telemetry::Exporter;
use toolmill_tool::OAuthTokens;
use toolmill_transport::Transport;

pub use agents::spelt_out;
pub use api::{Endpoint, endpoint, endpoints};
pub use catalogue::{ToolOffer, workbench_tools};
pub use log::{CHANGE_KINDS, EVENT_KINDS, LogPage, Start};
pub use native::{Logic, NativeAgent, NativeTool};
pub use policy::{Caller, Operation, Role};
pub use prices::PRICE_CATALOGUE;
pub use reply::{Error, Outcome, Reply, Result};
pub use revisions::{Gatherer, Publication, files_as_arguments};
pub use run::{AGENT_SOCKET, AgentRun, Finished, Handle, RunOptions, ToolRun, ask_host};
pub use session::Session;
pub use sessions::{ChatLine, Opening};
pub use sign_in::{LINK_MINUTES, SignedIn};
pub use testing::{Mode, SuiteReport, TestOptions};
pub use toolmill_agent::truncate_result;
pub use toolmill_store::{Grouping, blocking};

/// The argument with which a program becomes a worker for hooks and filters.
pub const WORKER_ARGUMENT: &str = "__script-worker";

/// Sees each run that has ended, but no replay.
pub type RunWatcher = Arc<dyn Fn(&toolmill_trace::Run) + Send + Sync>;

/// What outlives an operation: connections, MCP servers, workers and the loaded model. Cheap to clone.
#[derive(Clone)]
pub struct Workbench(Arc<Parts>);

/// Behind one counter, since every request clones the workbench many times.
#[derive(Clone)]
pub struct Parts {
    root: PathBuf,
    environment: Option<String>,
    store: Arc<Store>,
    backlog: Arc<backlog::Backlog>,
    /// Present where definitions come from the store's current revision, and not from the files.
    served: Option<Arc<revisions::Served>>,
    /// By the hash of a token.
    last_caller: Arc<recent::Recent<String, Option<Caller>>>,
    run_watcher: Option<RunWatcher>,
    exporter: Option<Exporter>,
    /// Becomes a script worker, a supervisor or an agent's MCP server, by its arguments.
    worker: PathBuf,
    /// The coding CLIs and the sessions that this process runs.
    programs: TaskTracker,
    /// Cancelled to end its sessions.
    closing: CancellationToken,
    engine: Engine,
    transport: Transport,
    tokens: Arc<OAuthTokens>,
    /// The values behind the references that models have been shown.
    vault: Arc<Vault>,
    /// Whether the store has lost a write, and has not been seen to take one since.
    is_store_failing: Arc<AtomicBool>,
    #[cfg(feature = "local-model")]
    local: Arc<toolmill_local::LocalModels>,
    native_tools: Arc<BTreeMap<String, Arc<NativeTool>>>,
    native_agents: Arc<BTreeMap<String, Arc<NativeAgent>>>,
}

impl std::ops::Deref for Workbench {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Workbench {
    /// `worker` is a program that becomes a script worker when given [`WORKER_ARGUMENT`].
    pub fn new(root: &Path, environment: Option<String>, worker: PathBuf) -> Self {
        Self(Arc::new(Parts {
            root: root.to_owned(),
            environment,
            store: Arc::new(Store::of_workspace(root)),
            backlog: Arc::default(),
            served: None,
            last_caller: Arc::default(),
            run_watcher: None,
            exporter: None,
            engine: Engine::new(worker.clone(), vec![WORKER_ARGUMENT.to_owned()]),
            worker,
            programs: TaskTracker::new(),
            closing: CancellationToken::new(),
            transport: Transport::default(),
            tokens: Arc::default(),
            vault: Arc::default(),
            is_store_failing: Arc::default(),
            #[cfg(feature = "local-model")]
            local: Arc::default(),
            native_tools: Arc::default(),
            native_agents: Arc::default(),
        }))
    }

    /// A change is not seen by the clones that were made before it.
    fn parts_mut(&mut self) -> &mut Parts {
        Arc::make_mut(&mut self.0)
    }

    /// With the store that `database_url`, or else TM_DATABASE_URL, names, and the traces that the
    /// OTEL variables ask for.
    pub fn configured(mut self, database_url: Option<&str>, warn: &dyn Fn(&str)) -> Result<Self> {
        let inherited = std::env::var("TM_DATABASE_URL").ok();
        if let Some(url) = database_url.or(inherited.as_deref().filter(|it| !it.is_empty())) {
            self.parts_mut().store = Arc::new(Store::postgres(url)?);
        }
        // These variables are often set for other programs, so a bad one stops nothing.
        match Exporter::from_environment(self.transport.clone()) {
            Ok(exporter) => self.parts_mut().exporter = exporter,
            Err(reason) => warn(&format!("No traces are sent. {reason}")),
        }
        Ok(self)
    }

    /// Sessions get the store's current revision in place of the files.
    pub fn on_revisions(mut self) -> Self {
        (self.parts_mut().served).get_or_insert_with(|| Arc::new(revisions::Served::new()));
        self
    }

    pub fn with_run_watcher(mut self, watcher: RunWatcher) -> Self {
        self.parts_mut().run_watcher = Some(watcher);
        self
    }

    /// For a workspace whose API this process serves, which no proxy could reach.
    pub fn with_loopback_unproxied(mut self) -> Self {
        self.parts_mut().transport = self.transport.clone().with_loopback_unproxied();
        self
    }

    /// A number that changes when the tools that `caller` is offered may have.
    pub fn tools_stamp(&self, caller: &Caller) -> Result<u64> {
        let mut hasher = DefaultHasher::new();
        self.transport.mcp_changes().hash(&mut hasher);
        match &self.served {
            Some(served) => self
                .current_revision(served, Instant::now())?
                .id
                .hash(&mut hasher),
            None => toolmill_workspace::Workspace::tools_stamp(&self.root).hash(&mut hasher),
        }
        if !caller.agents().is_empty() {
            self.session(caller.clone())?
                .caller
                .bounds()
                .hash(&mut hasher);
        }
        Ok(hasher.finish())
    }

    /// Stops the sessions and MCP servers that were started, and waits for them. Every door ends with this.
    /// It also sends the traces that wait.
    pub async fn close(&self) -> Result<(), String> {
        self.end_sessions();
        self.programs.close();
        self.programs.wait().await;
        tokio::join!(self.transport.close(), self.flush_traces()).1
    }

    /// Stops the sessions that this process hosts, and cuts short the calls that wait for any.
    pub fn end_sessions(&self) {
        self.closing.cancel();
    }

    /// An error tells what was lost since the last call.
    pub async fn flush_traces(&self) -> Result<(), String> {
        match &self.exporter {
            Some(exporter) => exporter.flush().await,
            None => Ok(()),
        }
    }
}
