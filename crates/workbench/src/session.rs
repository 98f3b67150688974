use std::sync::{Arc, OnceLock};
use std::time::Instant;

use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use toolmill_replay::TestDoubles;
use toolmill_secrets::Redactor;
use toolmill_store::{Durability, Transaction};
use toolmill_tool::protect_settings;
use toolmill_trace::Observer;
use toolmill_workspace::Workspace;

use crate::prices::Prices;
use crate::revisions::Revision;
use crate::run::{Frame, Venue};
use crate::testing::Variant;
use crate::{Caller, Error, Operation, Result, Workbench};

type StartWatcher = Arc<dyn Fn(&str) + Send + Sync>;

/// One caller's view of the files as they are now. Start a new one to see edits.
#[derive(Clone)]
pub struct Session {
    pub(crate) bench: Workbench,
    pub(crate) workspace: Arc<Workspace>,
    /// The revision that `workspace` is of, if it is not the files.
    pub(crate) revision: Option<Revision>,
    pub(crate) caller: Caller,
    pub(crate) observer: Option<Observer>,
    /// Whether its runs are kept from the observer of the run that they are part of.
    pub(crate) is_unobserved: bool,
    pub(crate) start_watcher: Option<StartWatcher>,
    pub(crate) cancel: CancellationToken,
    pub(crate) imported_prices: Arc<OnceLock<Result<Prices, String>>>,
    /// The run from within which the operation is asked for.
    pub(crate) parent: Option<Arc<Frame>>,
    /// What a test puts in the place of the outside.
    pub(crate) doubles: Option<Arc<TestDoubles>>,
    /// What a comparison changes about the agent that it runs, and not about those that that one runs.
    pub(crate) variant: Option<Arc<Variant>>,
    /// Where the agent that it runs has its CLI. Those that that one runs are headless.
    pub(crate) venue: Venue,
}

impl Workbench {
    /// For a caller whose bounds are known already.
    pub(crate) fn session_of(&self, caller: Caller, arrived: Instant) -> Result<Session> {
        let revision = self
            .served
            .as_ref()
            .map(|it| self.current_revision(it, arrived));
        let revision = revision.transpose()?;
        let workspace = match &revision {
            Some(revision) => revision.workspace.clone(),
            None => Arc::new(Workspace::open(&self.root, self.environment.as_deref())?),
        };
        Ok(Session {
            bench: self.clone(),
            caller: caller.among_servers(workspace.settings().mcp_server_names()),
            workspace,
            observer: None,
            is_unobserved: false,
            start_watcher: None,
            cancel: CancellationToken::new(),
            imported_prices: (revision.as_ref())
                .map(|it| it.prices.clone())
                .unwrap_or_default(),
            revision,
            parent: None,
            doubles: None,
            variant: None,
            venue: Venue::Headless,
        })
    }

    pub fn session(&self, caller: Caller) -> Result<Session> {
        self.session_since(caller, Instant::now())
    }

    /// For a request that came at `arrived`, which may share its look at the store with others.
    pub fn session_since(&self, caller: Caller, arrived: Instant) -> Result<Session> {
        let mut session = self.session_of(caller, arrived)?;
        if let Some(key) = session.caller.agents().last() {
            let tools = match session.read(|store| session.profile(store, key)) {
                Ok(profile) if profile.definition.is_active => profile.tool_patterns(),
                Err(error @ Error::Store(_)) => return Err(error),
                Ok(_) | Err(_) => Vec::new(),
            };
            session.caller = session.caller.bounded_by(tools);
        }
        Ok(session)
    }
}

impl Session {
    /// `observer` sees the events of the session's runs as they happen.
    pub fn observed_by(self, observer: Observer) -> Self {
        Self {
            observer: Some(observer),
            ..self
        }
    }

    /// `watcher` gets the id of each outermost run as it starts, for a caller who may never get a reply.
    pub fn watched_by(self, watcher: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self {
            start_watcher: Some(Arc::new(watcher)),
            ..self
        }
    }

    /// A cancelled run ends at once, and keeps its trace and its tokens so far.
    pub fn cancelled_by(self, cancel: CancellationToken) -> Self {
        Self { cancel, ..self }
    }

    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn revision_id(&self) -> Option<&str> {
        self.revision.as_ref()?.id.as_deref()
    }

    /// The same caller, on other definitions.
    pub(crate) fn on(&self, revision: Revision) -> Self {
        Self {
            workspace: revision.workspace.clone(),
            imported_prices: revision.prices.clone(),
            revision: Some(revision),
            ..self.clone()
        }
    }

    /// Fails on a revision, whose files never change.
    pub(crate) fn may_write_files(&self, operation: Operation) -> Result<()> {
        self.caller.allow(operation)?;
        match self.revision {
            None => Ok(()),
            Some(_) => Err(Error::Refused(
                "A published revision never changes. Do this in the workspace's folder, then run `tm sync`.".to_owned(),
            )),
        }
    }

    /// The store's lock is held, so `work` must use its transaction and start no other.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.bench.read(work)
    }

    /// As [`Self::read`], for a change that is on disk when this returns.
    pub(crate) fn change<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.write(Durability::PowerLoss, |store| {
            store.purge_expired()?;
            work(store)
        })
    }

    pub(crate) fn write<T, E: From<toolmill_store::Error>>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.bench.write(durability, work)
    }

    /// Takes the workspace's secrets out of what is about to be stored with an agent.
    pub(crate) fn without_secrets(&self, mut args: Map<String, Value>) -> Map<String, Value> {
        let redactor = Redactor::default();
        protect_settings(&self.workspace, &redactor);
        redactor.object(&mut args);
        args
    }

    /// The one end user whose data the operation may touch, if it comes from within a run.
    pub(crate) fn bound_user(&self) -> Option<Option<&str>> {
        self.parent.as_ref().map(|parent| parent.user.as_deref())
    }
}
