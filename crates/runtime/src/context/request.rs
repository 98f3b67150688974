//! One caller's request.

use std::path::Path;
use std::sync::Arc;

use jiff::SignedDuration;
use tokio_util::sync::CancellationToken;
use toolmill_api::runs::InspectAgentDebug;
use toolmill_api::{Caller, Error, Result, Rule};
use toolmill_replay::Fakes;
use toolmill_secrets::Redactor;
use toolmill_store::{Transaction, stored_id};
use toolmill_text::excerpt;
use toolmill_tool::protect_settings;
use toolmill_trace::{Event, Observer, Run, Tracer};
use toolmill_workspace::{FakeSetup, Settings, Workspace};

use super::run::RunContext;
use super::runtime::Runtime;
use crate::prices::ImportedPrices;
use crate::revision::Revision;

type StartWatcher = Arc<dyn Fn(&str, &Arc<Tracer>) + Send + Sync>;
type ApprovalWatcher = Arc<dyn Fn(&str) + Send + Sync>;

/// One caller's view of the definitions as they are now. Make a new one to see edits.
#[derive(Clone)]
pub struct RequestContext {
    pub runtime: Runtime,
    pub workspace: Arc<Workspace>,
    pub caller: Caller,
    pub cancel: CancellationToken,
    /// The run whose agent or hook makes the request.
    pub calling_run: Option<Arc<RunContext>>,
    /// Whether a model reads the reply, as it does that of an MCP tool.
    pub is_for_model: bool,
    /// The revision that `workspace` is of, if it is not the files.
    pub(crate) revision: Option<Revision>,
    pub(super) prices: ImportedPrices,
    pub(crate) observer: Option<Observer>,
    pub(crate) start_watcher: Option<StartWatcher>,
    pub(crate) approval_watcher: Option<ApprovalWatcher>,
}

impl RequestContext {
    /// Shows `observer` the events of the request's runs as they happen.
    pub fn observed_by(mut self, observer: Observer) -> Self {
        self.observer = Some(observer);
        self
    }

    /// Gives `watcher` the id and the tracer of each root run as it starts.
    pub fn watched_by(
        mut self,
        watcher: impl Fn(&str, &Arc<Tracer>) + Send + Sync + 'static,
    ) -> Self {
        self.start_watcher = Some(Arc::new(watcher));
        self
    }

    /// Gives `watcher` the id of each approval that a run waits for. Such a run waits in this process.
    pub fn attended_by(mut self, watcher: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.approval_watcher = Some(Arc::new(watcher));
        self
    }

    /// Lets `cancel` end the request's runs. They keep their traces and their tokens so far.
    pub fn cancelled_by(self, cancel: CancellationToken) -> Self {
        Self { cancel, ..self }
    }

    /// The name of the environment, or nothing, as the store has it.
    pub fn environment_name(&self) -> &str {
        self.workspace.environment().unwrap_or_default()
    }

    pub fn revision_id(&self) -> Option<&str> {
        self.revision.as_ref()?.id.as_deref()
    }

    /// Whether its definitions are not the files of the workspace's own folder.
    pub fn is_on_revision(&self) -> bool {
        self.revision.is_some()
    }

    /// The folder that has the code of programs. A published revision has none, and a git commit has its own.
    pub(crate) fn program_root(&self) -> &Path {
        match &self.revision {
            Some(revision) if revision.is_checkout => self.workspace.root(),
            _ => self.workspace.home(),
        }
    }

    /// The same caller, on other definitions.
    pub fn on(&self, revision: Revision) -> Self {
        Self {
            workspace: revision.workspace.clone(),
            prices: revision.prices.clone(),
            revision: Some(revision),
            ..self.clone()
        }
    }

    /// Whether the inputs and the traces of held-out cases are kept from whoever asks. A coding agent
    /// with `tm mcp` has its user's rights, and must not see them either.
    pub fn hides_holdout(&self) -> bool {
        self.is_for_model || !self.caller.agents().is_empty()
    }

    /// The one end user whose data the operation may touch, if it comes from within a run.
    pub fn bound_user(&self) -> Option<Option<&str>> {
        self.calling_run.as_ref().map(|run| run.user.as_deref())
    }

    /// The same request, with nobody to tell of its runs.
    pub fn quiet(&self) -> Self {
        Self {
            observer: None,
            start_watcher: None,
            ..self.clone()
        }
    }

    /// Tells the observer of something that is part of no run.
    pub fn emit(&self, event: &Event) {
        if let Some(observer) = &self.observer {
            observer(event);
        }
    }

    pub fn settings(&self) -> &Settings {
        self.workspace.settings()
    }

    /// Fakes with the states that `setups` give them.
    pub fn start_fakes(&self, setups: &[FakeSetup]) -> Fakes {
        Fakes::new(setups, &self.runtime.engine, self.settings().limits.script)
    }

    /// How long runs are kept, unless that is for ever.
    pub fn retention(&self) -> Option<SignedDuration> {
        self.settings().limits.run_retention?.try_into().ok()
    }

    /// A redactor that knows the workspace's secrets.
    pub fn secrets(&self) -> Redactor {
        let redactor = Redactor::default();
        protect_settings(&self.workspace, &redactor);
        redactor
    }

    /// Fails for an agent, and on a revision, whose files never change.
    pub fn may_write_files(&self) -> Result<()> {
        self.caller.require(Rule::Person)?;
        if self.revision.is_none() {
            return Ok(());
        }
        Err(Error::Refused(
            "A published revision never changes. Do this in the workspace's folder, then run `tm sync`.".to_owned(),
        ))
    }

    /// Reads the store, as [`crate::Storage::read`] does.
    pub fn read<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.runtime.storage.read(work)
    }

    /// Reads a few rows by key, as [`Storage::lookup`](crate::storage::Storage::lookup) does.
    pub fn lookup<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.runtime.storage.lookup(work)
    }

    /// Changes the store, as [`crate::Storage::change`] does.
    pub fn change<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.runtime.storage.change(work)
    }

    /// The trace of a stored run, if the caller may see it.
    pub fn stored_run(&self, debug_id: &str) -> Result<Run> {
        self.caller.allow::<InspectAgentDebug>()?;
        let run = self.read(|store| Ok(store.run(&stored_id(debug_id))?))?;
        let user = self.bound_user();
        let starter = self.caller.sees_only_runs_of();
        let is_visible = |run: &Run| {
            !(run.holdout && self.hides_holdout())
                && user.is_none_or(|id| id == run.user_id.as_deref())
                && starter.is_none_or(|key| run.started_by.as_deref() == Some(key))
        };
        run.filter(is_visible).ok_or_else(|| {
            let limit = starter.map_or("", |_| {
                " An agent sees only the runs that it started, unless its tool list has tm__inspect_agent_debug."
            });
            Error::NotFound(format!(
                "Run not found: '{}'. Use list_runs, or `tm runs`, to get the debugId of a stored run.{limit}",
                excerpt(debug_id, 100)
            ))
        })
    }
}
