//! What a process keeps between requests.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolmill_api::{Caller, Error, Result, Role};
use toolmill_script::Engine;
use toolmill_secrets::{Redactor, Vault};
use toolmill_store::Store;
use toolmill_telemetry::Exporter;
use toolmill_terminal::ScratchDir;
use toolmill_tool::TokenCache;
use toolmill_trace::Run;
use toolmill_transport::Transport;
use toolmill_workspace::{Workspace, is_tool_name};

use super::agent::{NativeAgent, check_key};
use super::request::RequestContext;
use super::tool::{Tool, ToolSource};
use crate::prices::ImportedPrices;
use crate::revision::{Home, Recent, Revision, ServedRevision};
use crate::storage::Storage;

/// The argument with which a program becomes a worker for hooks and filters.
pub const WORKER_ARGUMENT: &str = "__script-worker";

/// A callback for each run that has ended, replays excepted.
pub type RunWatcher = Arc<dyn Fn(&Run) + Send + Sync>;

/// The state that outlives a request: connections, MCP servers, workers and the loaded model. Cheap
/// to clone.
#[derive(Clone)]
pub struct Runtime(Arc<Services>);

/// The fields of a [`Runtime`], behind one counter since every request clones it many times.
#[derive(Clone)]
pub struct Services {
    pub home: Home,
    pub storage: Storage,
    /// Present where definitions come from the store's current revision, and not from the files.
    pub(super) served: Option<Arc<ServedRevision>>,
    /// The caller of the token that was last looked up, by its hash.
    pub last_caller: Arc<Recent<String, Option<Caller>>>,
    pub(crate) run_watcher: Option<RunWatcher>,
    pub(crate) exporter: Option<Exporter>,
    /// Becomes a script worker, a supervisor or an agent's MCP server, by its arguments.
    pub(crate) worker: PathBuf,
    /// The coding CLIs and the sessions that this process runs.
    pub programs: TaskTracker,
    /// Stops the web services that conversations still keep.
    pub(crate) stop_programs: CancellationToken,
    /// Cancelled to end the sessions that this process hosts, and the calls that wait for any.
    pub closing: CancellationToken,
    pub engine: Engine,
    pub transport: Transport,
    pub(crate) tokens: Arc<TokenCache>,
    /// The values behind the references that models have been shown.
    vault: Arc<Vault>,
    #[cfg(feature = "local-model")]
    pub(crate) local: Arc<toolmill_local::LocalModels>,
    pub(crate) native_tools: Arc<BTreeMap<String, Arc<dyn Tool>>>,
    /// The operations that agents can call, such as `tm__list_tools`.
    pub operations: Arc<dyn ToolSource>,
    pub(crate) native_agents: Arc<BTreeMap<String, Arc<NativeAgent>>>,
}

impl std::ops::Deref for Runtime {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.0
    }
}

impl Runtime {
    /// Makes a runtime for the workspace at `root`. `worker` is a program that becomes a script
    /// worker when given [`WORKER_ARGUMENT`].
    pub fn new(
        root: &Path,
        environment: Option<String>,
        worker: PathBuf,
        operations: Arc<dyn ToolSource>,
    ) -> Self {
        Self(Arc::new(Services {
            home: Home {
                root: root.to_owned(),
                environment,
            },
            storage: Storage::new(Store::of_workspace(root)),
            served: None,
            last_caller: Arc::default(),
            run_watcher: None,
            exporter: None,
            engine: Engine::new(worker.clone(), vec![WORKER_ARGUMENT.to_owned()]),
            worker,
            programs: TaskTracker::new(),
            stop_programs: CancellationToken::new(),
            closing: CancellationToken::new(),
            transport: Transport::default(),
            tokens: Arc::default(),
            vault: Arc::default(),
            operations,
            #[cfg(feature = "local-model")]
            local: Arc::default(),
            native_tools: Arc::default(),
            native_agents: Arc::default(),
        }))
    }

    /// The fields, to change. The clones that were made before do not see the change.
    fn services_mut(&mut self) -> &mut Services {
        Arc::make_mut(&mut self.0)
    }

    /// Uses the store that `database_url`, or else TM_DATABASE_URL, names, and sends the traces
    /// that the OTEL variables ask for.
    pub fn configured(mut self, database_url: Option<&str>, warn: &dyn Fn(&str)) -> Result<Self> {
        let inherited = std::env::var("TM_DATABASE_URL").ok();
        if let Some(url) = database_url.or(inherited.as_deref().filter(|url| !url.is_empty())) {
            self.services_mut().storage = Storage::new(Store::postgres(url)?);
            if self.served.is_some() {
                self.storage.wait_out_outages();
            }
        }
        // These variables are often set for other programs, so a bad one stops nothing.
        match Exporter::from_environment(self.transport.clone()) {
            Ok(exporter) => self.services_mut().exporter = exporter,
            Err(reason) => warn(&format!("No traces are sent. {reason}")),
        }
        Ok(self)
    }

    /// Serves the store's current revision in place of the files.
    pub fn on_revisions(mut self) -> Self {
        ScratchDir::sweep();
        self.storage.wait_out_outages();
        self.services_mut().served.get_or_insert_default();
        self
    }

    /// Whether it serves the store's current revision, as `tm serve` does.
    pub fn is_server(&self) -> bool {
        self.served.is_some()
    }

    pub fn with_run_watcher(mut self, watcher: RunWatcher) -> Self {
        self.services_mut().run_watcher = Some(watcher);
        self
    }

    /// Bypasses proxies for loopback addresses, where this process serves the workspace's API.
    pub fn with_loopback_unproxied(mut self) -> Self {
        self.services_mut().transport = self.transport.clone().with_loopback_unproxied();
        self
    }

    /// A number that changes when the tools that `caller` is offered may have.
    pub fn tools_stamp(&self, caller: &Caller) -> Result<u64> {
        let mut hasher = DefaultHasher::new();
        self.transport.mcp_changes().hash(&mut hasher);
        match self.revision(Instant::now())? {
            Some(revision) => revision.id.hash(&mut hasher),
            None => Workspace::tools_stamp(&self.home.root).hash(&mut hasher),
        }
        if !caller.agents().is_empty() {
            let cx = self.request(caller.clone())?;
            cx.caller.bounds().hash(&mut hasher);
        }
        Ok(hasher.finish())
    }

    /// Stops the sessions and MCP servers that were started, and waits for them. Every front end ends with this.
    /// It also sends the traces that wait.
    pub async fn close(&self) -> Result<(), String> {
        self.closing.cancel();
        self.stop_programs.cancel();
        self.programs.close();
        self.programs.wait().await;
        tokio::join!(self.transport.close(), self.flush_traces()).1
    }

    /// Sends the traces that wait. An error tells what was lost since the last call.
    pub async fn flush_traces(&self) -> Result<(), String> {
        match &self.exporter {
            Some(exporter) => exporter.flush().await,
            None => Ok(()),
        }
    }

    /// Adds a tool that a Rust program defines.
    pub fn register_tool(&mut self, name: &str, tool: impl Tool + 'static) -> Result<()> {
        if !is_tool_name(name) {
            return Err(Error::Refused(format!(
                "'{name}' cannot be a tool's name. Use up to 64 letters, digits, `_`, `-` and `.`, not starting with `tm__`."
            )));
        }
        if self.request(Caller::person(Role::Admin))?.has_tool(name) {
            return Err(taken("tool", name));
        }
        Arc::make_mut(&mut self.services_mut().native_tools)
            .insert(name.to_owned(), Arc::new(tool));
        Ok(())
    }

    /// Adds an agent that a Rust program defines.
    pub fn register_agent(&mut self, key: &str, agent: NativeAgent) -> Result<()> {
        check_key(key)?;
        if self
            .request(Caller::person(Role::Admin))?
            .has_code_agent(key)
        {
            return Err(taken("code agent", key));
        }
        Arc::make_mut(&mut self.services_mut().native_agents)
            .insert(key.to_owned(), Arc::new(agent));
        Ok(())
    }

    /// The names of the tools that are in no file: the operations, and those that a program registered.
    pub fn native_tool_names(&self) -> Vec<String> {
        let operations = self.operations.names().map(str::to_owned);
        operations
            .chain(self.native_tools.keys().cloned())
            .collect()
    }

    /// A redactor whose references only runs of the same caller and user can resolve, so that
    /// whoever else reads one in a trace cannot use it.
    pub(crate) fn redactor_for(&self, caller: &Caller, user: Option<&str>) -> Redactor {
        let user = user.filter(|id| !id.is_empty());
        Redactor::with_vault(self.vault.clone(), (caller.name(), user))
    }

    /// Whether a program has registered tools or agents, which no other process has.
    pub(crate) fn has_own_code(&self) -> bool {
        !self.native_tools.is_empty() || !self.native_agents.is_empty()
    }

    /// The keys of the agents that a program registered.
    pub fn native_agent_keys(&self) -> impl Iterator<Item = &str> {
        self.native_agents.keys().map(String::as_str)
    }

    /// Opens the definitions as they are now, for `caller`.
    pub fn request(&self, caller: Caller) -> Result<RequestContext> {
        self.request_since(caller, Instant::now())
    }

    /// Opens a request that came at `arrived`, and so may share its read of the store with others.
    pub fn request_since(&self, caller: Caller, arrived: Instant) -> Result<RequestContext> {
        let mut cx = self.request_with_known_bounds(caller, arrived)?;
        if let Some(key) = cx.caller.agents().last() {
            let tools = match cx.load_agent(key) {
                Ok(agent) if agent.definition.is_active => agent.tool_patterns(),
                Err(error @ Error::Store(_)) => return Err(error),
                Ok(_) | Err(_) => Vec::new(),
            };
            cx.caller = cx.caller.bounded_by(tools);
        }
        Ok(cx)
    }

    /// Opens a request for a stored caller, whose tool lists are set already.
    pub fn request_with_known_bounds(
        &self,
        caller: Caller,
        arrived: Instant,
    ) -> Result<RequestContext> {
        let Home { root, environment } = &self.home;
        let revision = self.revision(arrived)?;
        let (workspace, prices) = match &revision {
            Some(revision) => (revision.workspace.clone(), revision.prices.clone()),
            None => {
                let workspace = Workspace::open(root, environment.as_deref())?;
                (Arc::new(workspace), ImportedPrices::default())
            }
        };
        Ok(RequestContext {
            is_for_model: false,
            runtime: self.clone(),
            caller: caller.among_servers(workspace.settings().mcp_server_names()),
            workspace,
            cancel: CancellationToken::new(),
            calling_run: None,
            prices,
            revision,
            observer: None,
            start_watcher: None,
            approval_watcher: None,
        })
    }

    /// The current revision, unless definitions come from the files.
    fn revision(&self, arrived: Instant) -> Result<Option<Revision>> {
        let current = |served: &ServedRevision| served.current(&self.home, &self.storage, arrived);
        self.served.as_deref().map(current).transpose()
    }
}

fn taken(what: &str, name: &str) -> Error {
    Error::Refused(format!(
        "The workspace has a {what} '{name}' already. Choose another name."
    ))
}
