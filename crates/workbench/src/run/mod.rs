//! Running tools and agents. Every run, however it ends, goes through [`Session::record`].

mod agent;
mod coding;
mod equipment;
mod handle;
mod journal;
mod model_call;
mod model_steps;
mod open;
mod open_turn;
mod report;
mod served;
mod tools;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use toolmill_replay::Seam;
use toolmill_secrets::{FieldRules, Redactor};
use toolmill_text::{excerpt, plain_text};
use toolmill_tool::{Context, StageError, protect_settings};
use toolmill_trace::{Event, Run, RunKind, Status, Tracer};
use toolmill_transport::Transport;

pub use coding::{AGENT_SOCKET, ask_host};
pub(crate) use coding::{Hosted, Occasion, Venue, digest, fingerprint};
pub use handle::Handle;
use open::OpenRun;
pub use report::{AgentRun, ToolRun};
pub(crate) use tools::Callable;

use crate::backlog::Losses;
use crate::profile::Profile;
use crate::{Error, Operation, Outcome, Result, Session};

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// The end user that the run is booked to.
    pub user: Option<String>,
    pub dry_run: bool,
    /// The id of the run whose conversation this one continues.
    pub previous: Option<String>,
}

#[derive(Debug)]
pub struct Finished {
    pub run: Run,
    pub outcome: Outcome,
    /// False if the store failed to take its trace, its tokens or its place in the log.
    pub is_stored: bool,
}

/// A run under way.
#[derive(Clone)]
pub(crate) struct Frame {
    /// Of whoever started the run.
    session: Arc<Session>,
    tracer: Arc<Tracer>,
    transport: Transport,
    run_id: String,
    root_id: String,
    pub user: Option<String>,
    /// How many tools and agents have called one another to get here.
    depth: u32,
    /// How many runs the outermost one has started, at any depth.
    nested_runs: Arc<AtomicU32>,
    /// How many tools have been called by tools within the outermost run.
    nested_calls: Arc<AtomicU32>,
    /// Those of the outermost run.
    losses: Arc<Losses>,
    agent: Option<Arc<Profile>>,
    /// The fields to hide or to show: those of the running tools, then those of tm.yaml.
    fields: Arc<FieldRules>,
    /// Whether an agent, as opposed to a person or their code alone, chose to get here.
    is_led_by_agent: bool,
    /// Present while a coding CLI answers for the agent.
    coding: Option<Arc<coding::Coding>>,
}

impl Frame {
    fn seam(&self) -> Seam<'_> {
        self.context().seam()
    }

    fn context(&self) -> Context<'_> {
        Context {
            workspace: &self.session.workspace,
            transport: &self.transport,
            engine: &self.session.bench.engine,
            tokens: &self.session.bench.tokens,
            tracer: &self.tracer,
            doubles: self.session.doubles.as_deref(),
            user: self.user.as_deref(),
            fields: &self.fields,
        }
    }

    fn deeper(&self) -> Result<Self> {
        let most = self.session.workspace.settings().limits.max_depth;
        if self.depth >= most {
            return Err(Error::Refused(format!(
                "Tools and agents are nested deeper than the limit of {most}. Look for one that calls itself, or raise `limits.max_depth` in tm.yaml."
            )));
        }
        Ok(Self {
            depth: self.depth + 1,
            ..self.clone()
        })
    }

    /// A limit on depth alone lets runs multiply at each level.
    fn count_nested_run(&self) -> Result<Arc<AtomicU32>> {
        let most = self.session.workspace.settings().limits.max_nested_runs;
        if self.nested_runs.fetch_add(1, Ordering::Relaxed) < most {
            return Ok(self.nested_runs.clone());
        }
        Err(Error::Refused(format!(
            "One run has started more than the limit of {most} others. Start fewer, or raise `limits.max_nested_runs` in tm.yaml."
        )))
    }

    /// For a tool that another tool calls. Such calls can multiply as runs do.
    fn for_nested_call(&self) -> Result<Self> {
        let frame = self.deeper()?;
        let most = self.session.workspace.settings().limits.max_nested_calls;
        if self.nested_calls.fetch_add(1, Ordering::Relaxed) < most {
            return Ok(frame);
        }
        Err(Error::Refused(format!(
            "The hooks of one run have called more than the limit of {most} tools. Call fewer, or raise `limits.max_nested_calls` in tm.yaml."
        )))
    }

    /// For what the run's own logic starts.
    fn inner_session(&self) -> Session {
        let mut session = Session::clone(&self.session);
        if let Some(agent) = &self.agent {
            session.caller = session.caller.through(&agent.key);
        }
        (session.variant, session.venue) = (None, Venue::Headless);
        session.parent = Some(Arc::new(self.clone()));
        session
    }

    fn notice(&self, text: String) {
        self.tracer.emit(Event::Notice(text));
    }
}

const LONGEST_USER_ID: usize = 200;

const CANCELLED: &str = "The run was cancelled before it ended.";

/// Nested runs and calls are polled within one another, on a stack that may be a library user's.
fn with_room<'a, T: 'a>(depth: u32, mut work: BoxFuture<'a, T>) -> BoxFuture<'a, T> {
    if depth == 0 {
        return work;
    }
    Box::pin(std::future::poll_fn(move |context| {
        stacker::maybe_grow(1 << 20, 4 << 20, || work.as_mut().poll(context))
    }))
}

fn new_run(kind: RunKind, name: &str) -> Run {
    Run::new(ulid::Ulid::generate().to_string(), kind, name)
}

impl Session {
    /// `work` gives the answer, if the run is of a kind that has one.
    async fn record(
        &self,
        run: Run,
        options: RunOptions,
        agent: Option<Arc<Profile>>,
        work: impl FnOnce(Frame) -> BoxFuture<'static, Result<Option<String>, StageError>>,
    ) -> Result<Finished> {
        // Any other trouble with the store costs the trace, which is no reason to withhold a result.
        if self.doubles.is_none()
            && self.parent.is_none()
            && self.revision.is_none()
            && let Err(newer @ toolmill_store::Error::Newer { .. }) =
                self.bench.store.check_format()
        {
            return Err(newer.into());
        }
        let frame = self.frame(run, options, agent)?;
        protect_settings(&self.workspace, frame.tracer.redactor());
        let open = OpenRun::new(frame.clone());
        if let (Some(watcher), None) = (&self.start_watcher, &self.parent) {
            watcher(&frame.run_id);
        }
        let shown = frame.agent.clone().filter(|_| !frame.seam().is_replay());
        let work = with_room(frame.depth, work(frame));
        let work = async {
            match shown {
                Some(agent) => self.bench.while_busy(&agent.key, work).await,
                None => work.await,
            }
        };
        let ending = tokio::select! {
            biased;
            () = self.cancel.cancelled() => None,
            ending = work => Some(ending),
        };
        let (status, outcome, text) = match ending {
            Some(Ok(answer)) => (Status::Success, Outcome::Success, answer),
            Some(Err(StageError::Input(error))) => (Status::Error, Outcome::Unstarted, Some(error)),
            Some(Err(StageError::Failed(error))) => (Status::Error, Outcome::Failed, Some(error)),
            None => (Status::Cancelled, Outcome::Failed, Some(CANCELLED.into())),
        };
        let (run, is_stored) = open.close(status, text).await;
        Ok(Finished {
            run,
            outcome,
            is_stored,
        })
    }

    fn frame(
        &self,
        mut run: Run,
        options: RunOptions,
        agent: Option<Arc<Profile>>,
    ) -> Result<Frame> {
        let parent = self.parent.as_deref();
        let user = options.user.filter(|id| !id.is_empty());
        if user
            .as_ref()
            .is_some_and(|id| id.chars().count() > LONGEST_USER_ID)
        {
            return Err(Error::Refused(format!(
                "The user's id is longer than {LONGEST_USER_ID} characters. Pass a shorter one."
            )));
        }
        run.user_id = match parent {
            Some(parent) if user.is_some() && user != parent.user => {
                return Err(Error::Denied(
                    "A run that an agent starts is booked to the same user as its own. Leave userId out.".to_owned(),
                ));
            }
            Some(parent) => parent.user.clone(),
            None => user,
        };
        run.dry_run = options.dry_run || parent.is_some_and(|it| it.transport.is_dry_run());
        run.previous_id = options.previous;
        run.started_by = self.caller.asking_agent().map(str::to_owned);
        run.revision = self.revision_id().map(str::to_owned);
        run.replayed = self
            .doubles
            .as_ref()
            .is_some_and(|doubles| doubles.is_replay());
        Ok(Frame {
            session: Arc::new(self.clone()),
            transport: self
                .bench
                .transport
                .with_dry_run(run.dry_run)
                .with_offline(run.replayed),
            run_id: run.debug_id.clone(),
            root_id: parent.map_or(&run.debug_id, |it| &it.root_id).clone(),
            user: run.user_id.clone(),
            depth: parent
                .map(Frame::deeper)
                .transpose()?
                .map_or(0, |it| it.depth),
            nested_runs: parent
                .map(Frame::count_nested_run)
                .transpose()?
                .unwrap_or_default(),
            nested_calls: parent.map(|it| it.nested_calls.clone()).unwrap_or_default(),
            losses: parent.map(|it| it.losses.clone()).unwrap_or_default(),
            agent,
            fields: Arc::new(self.workspace.settings().fields.clone()),
            is_led_by_agent: self.caller.asking_agent().is_some()
                || parent.is_some_and(|parent| parent.is_led_by_agent),
            coding: None,
            tracer: Arc::new(self.share_secrets(self.tracer(run))),
        })
    }

    /// In a test, `tracer` with the redactor that all the runs of the case share.
    fn share_secrets(&self, tracer: Tracer) -> Tracer {
        match &self.doubles {
            Some(doubles) => tracer.with_redactor(doubles.redactor.clone()),
            None => tracer,
        }
    }

    fn tracer(&self, run: Run) -> Tracer {
        if let Some(parent) = &self.parent {
            let nested = parent.tracer.nested(run);
            return if self.is_unobserved {
                nested.unobserved()
            } else {
                nested
            };
        }
        // Whoever else reads a reference in a trace cannot use it.
        let owner = (self.caller.name(), &run.user_id);
        let redactor = Redactor::with_vault(self.bench.vault.clone(), owner);
        Tracer::new(run, self.observer.clone(), redactor)
    }

    /// The trace, with each value cut to what a model is shown of a tool's result.
    pub(crate) fn inspect_for_model(&self, debug_id: &str) -> Result<Value> {
        let mut run = self.inspect(debug_id)?;
        let most = self.workspace.settings().limits.tool_result_size;
        let shorten = |value: &mut Value| {
            toolmill_trace::take_media(value);
            if let Some(start) = toolmill_agent::truncate_result(&plain_text(value), most) {
                *value = start.into();
            }
        };
        for call in run.tool_calls.iter_mut().chain(&mut run.handler) {
            call.values_mut().for_each(shorten);
        }
        Ok(json!(run))
    }

    pub fn inspect(&self, debug_id: &str) -> Result<Run> {
        self.caller.allow(Operation::InspectAgentDebug)?;
        let run = self.read(|store| Ok(store.run(&toolmill_store::stored_id(debug_id))?))?;
        let starter = self.caller.sees_only_runs_of();
        let is_visible = |run: &Run| {
            self.bound_user()
                .is_none_or(|id| id == run.user_id.as_deref())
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

/// An operation's error as the end of a run.
fn stage_error(error: Error) -> StageError {
    match error.outcome() {
        Outcome::Unstarted => StageError::Input(error.to_string()),
        Outcome::Success | Outcome::Failed => StageError::Failed(error.to_string()),
    }
}
