//! How a run starts and ends. Every run, however it ends, goes through [`record`].

mod durable;
mod endings;
mod log;
mod open_run;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use toolmill_api::{Error, Outcome, Result};
use toolmill_secrets::{FieldRules, Redactor};
use toolmill_tool::{StageError, protect_settings};
use toolmill_trace::{Event, NestedRun, Run, RunKind, Status, Tracer};
use toolmill_transport::offloading;

use crate::context::{
    CliMode, RequestContext, ResolvedAgent, RootRun, RunContext, RunSpec, Setup, Waits,
};
use crate::storage::{JournalWriter, TAKEN_OVER};
use open_run::OpenRun;

pub(crate) use endings::{end_handler, tell_of_writes};
pub(crate) use log::log_call;
pub(crate) use open_run::CANCELLED;

const SERVER_STOPS: &str = "The server stopped before the run ended. Another takes it over.";
const LONGEST_USER_ID: usize = 200;

/// A run that has ended, or was set aside to wait.
#[derive(Debug)]
pub struct FinishedRun {
    pub run: Run,
    pub outcome: Outcome,
    /// False if the store failed to take its trace, its tokens or its place in the log.
    pub is_stored: bool,
    /// Whether it was resumed, and stopped before the end of its journal. The store still has that journal.
    pub(crate) has_fallen_short: bool,
}

impl FinishedRun {
    /// A run as the store has it.
    pub fn stored(run: Run) -> Self {
        Self {
            outcome: Outcome::of_run(&run),
            run,
            is_stored: true,
            has_fallen_short: false,
        }
    }
}

/// Why a run's work stopped.
enum Stop {
    Ended(Result<Option<String>, StageError>),
    Halted(String),
    Cancelled,
    Waiting,
    /// Another process has taken it over or is to, for this reason.
    HandedOver(&'static str),
}

/// Grows the stack for `work` if need be. Nested runs and calls are polled within one another, on a
/// stack that may be a library user's.
pub(crate) fn with_room<'a, T: 'a>(depth: u32, mut work: BoxFuture<'a, T>) -> BoxFuture<'a, T> {
    if depth == 0 {
        return work;
    }
    Box::pin(std::future::poll_fn(move |context| {
        stacker::maybe_grow(1 << 20, 4 << 20, || work.as_mut().poll(context))
    }))
}

/// An empty trace with a new id.
pub(crate) fn new_run(kind: RunKind, name: &str) -> Run {
    Run::new(ulid::Ulid::generate().to_string(), kind, name)
}

/// Converts an operation's error to the end of a run.
pub(crate) fn stage_error(error: Error) -> StageError {
    match error.outcome() {
        Outcome::Unstarted => StageError::Input(error.to_string()),
        Outcome::Success | Outcome::Failed | Outcome::Waiting => {
            StageError::Failed(error.to_string())
        }
    }
}

fn not_resumed(reason: &str) -> String {
    format!("The run cannot be resumed, and no write was repeated: {reason}.")
}

/// Runs `work` as a run, and stores its trace however it ends. `work` gives the answer, if the
/// run is of a kind that has one.
pub(crate) async fn record<Work: Future<Output = Result<Option<String>, StageError>> + Send>(
    cx: &RequestContext,
    trace: Run,
    spec: RunSpec,
    agent: Option<Arc<ResolvedAgent>>,
    work: impl FnOnce(RunContext) -> Work,
) -> Result<FinishedRun> {
    // Any other trouble with the store costs the trace, which is no reason to withhold a result.
    if spec.doubles.is_none()
        && spec.parent.is_none()
        && cx.revision.is_none()
        && let Err(newer @ toolmill_store::Error::Newer { .. }) = cx.runtime.storage.check_format()
    {
        return Err(newer.into());
    }
    let (is_announced, is_new_durable) =
        (spec.is_announced, spec.is_durable && spec.parent.is_none());
    let open = OpenRun {
        run: new_context(cx, trace, spec, agent)?,
        ticket: None,
    };
    let run = &open.run;
    if is_announced || is_new_durable {
        run.journal.announce().await;
    }
    if is_new_durable {
        durable::make_durable(run).await;
    }
    if let (Some(watcher), None) = (&cx.start_watcher, &run.parent) {
        watcher(&run.run_id, &run.tracer);
    }
    let resumption = run.root.resumption.clone().filter(|_| run.parent.is_none());
    let stop = work_on(run, with_room(run.depth, Box::pin(work(run.clone())))).await;
    let has_ended_itself = matches!(stop, Stop::Ended(Ok(_) | Err(StageError::Failed(_))));
    let (status, outcome, text) = match stop {
        Stop::Ended(Ok(answer)) => (Status::Success, Outcome::Success, answer),
        Stop::Ended(Err(StageError::Input(error))) => {
            (Status::Error, Outcome::Unstarted, Some(error))
        }
        Stop::Ended(Err(StageError::Failed(error))) | Stop::Halted(error) => {
            (Status::Error, Outcome::Failed, Some(error))
        }
        Stop::Cancelled => (Status::Cancelled, Outcome::Failed, Some(CANCELLED.into())),
        Stop::Waiting => {
            durable::pin_files(run);
            (Status::Waiting, Outcome::Waiting, None)
        }
        Stop::HandedOver(reason) => return Ok(FinishedRun::stored(open.hand_over(reason).await)),
    };
    let has_failed = status != Status::Success;
    let unfinished_journal = resumption.filter(|journal| {
        let is_concluded = has_ended_itself && journal.conclude(has_failed);
        !is_concluded && !journal.has_moved_on()
    });
    let (mut run, is_stored) = open.close(status, outcome, text).await;
    let divergence = unfinished_journal.as_ref().and_then(|it| it.divergence());
    if let Some(why) = divergence.filter(|_| !has_failed) {
        (run.run_status, run.error) = (Status::Error, Some(not_resumed(&why)));
    }
    Ok(FinishedRun {
        run,
        outcome,
        is_stored,
        has_fallen_short: unfinished_journal.is_some(),
    })
}

/// Polls `work` until it ends or must stop, and then drops it.
async fn work_on(
    run: &RunContext,
    work: BoxFuture<'_, Result<Option<String>, StageError>>,
) -> Stop {
    let is_root = run.parent.is_none();
    let is_durable = is_root && run.root.waits.is_durable;
    let resumption = run.root.resumption.as_ref().filter(|_| is_root);
    let halted = async { Some(not_resumed(resumption?.halted().await)) };
    tokio::select! {
        biased;
        () = run.cx.cancel.cancelled() => {
            if is_durable && run.cx.runtime.closing.is_cancelled() { Stop::HandedOver(SERVER_STOPS) } else { Stop::Cancelled }
        }
        ending = offloading(work) => {
            if resumption.is_some_and(|journal| journal.needs_secrets()) { Stop::Waiting } else { Stop::Ended(ending) }
        }
        Some(reason) = halted => Stop::Halted(reason),
        () = durable::suspension(run), if is_root => Stop::Waiting,
        () = durable::cancelled_elsewhere(run), if is_durable => Stop::Cancelled,
        () = run.journal.keep_current(), if run.is_listed() => Stop::HandedOver(TAKEN_OVER),
    }
}

/// The context for work that needs a run's parts but is no run, however deep its caller is. Its trace is not kept.
pub(crate) fn scratch_context(cx: &RequestContext, spec: RunSpec) -> Result<RunContext> {
    let mut cx = cx.quiet();
    cx.calling_run = None;
    new_context(&cx, new_run(RunKind::Tool, ""), spec, None)
}

/// Redacts what came with the request and passes through no event: the caller's instructions, and
/// its earlier messages.
fn redact_given(trace: &mut Run, redactor: &Redactor, fields: &FieldRules) {
    let first = trace.history.len().saturating_sub(trace.given_messages);
    let given = &mut trace.history[first..];
    let texts = given.iter().map(|message| &message.content);
    for text in texts.chain(&trace.instructions) {
        redactor.learn(&text.as_str().into(), fields);
    }
    given.iter_mut().for_each(|it| it.redact(redactor));
    redactor.texts(&mut trace.instructions);
}

/// Checks `spec` against the limits, and makes the context of the run that it describes.
fn new_context(
    cx: &RequestContext,
    mut trace: Run,
    spec: RunSpec,
    agent: Option<Arc<ResolvedAgent>>,
) -> Result<RunContext> {
    let parent = spec.parent.as_deref();
    // A test case is a root run, but the run that asked for it still bounds it. Otherwise a case
    // that runs the suite would recurse for ever.
    let outer = parent.or(cx.calling_run.as_deref());
    let doubles = spec.doubles.or_else(|| parent?.doubles.clone());
    let user = spec.user.filter(|id| !id.is_empty());
    if user.as_ref().map_or(0, |id| id.chars().count()) > LONGEST_USER_ID {
        return Err(Error::Refused(format!(
            "The user's id is longer than {LONGEST_USER_ID} characters. Pass a shorter one."
        )));
    }
    trace.user_id = match parent {
        Some(parent) if user.is_some() && user != parent.user => {
            return Err(Error::denied(
                "A run that an agent starts is booked to the same user as its own. Leave userId out.",
            ));
        }
        Some(parent) => parent.user.clone(),
        None => user,
    };
    trace.dry_run = spec.dry_run || outer.is_some_and(|outer| outer.transport.is_dry_run());
    (trace.previous_id, trace.history) = (spec.previous, spec.history);
    trace.earlier_messages = trace.history.len();
    trace.given_messages = spec.given_messages;
    trace.debug_id = spec.id.unwrap_or(trace.debug_id);
    trace.for_app = spec.for_app || outer.is_some_and(|outer| outer.for_app);
    let user_secrets = parent.map_or(spec.user_secrets, |it| it.user_secrets.clone());
    trace.user_secrets = user_secrets.keys().cloned().collect();
    let instructions = spec.instructions.as_deref().map(Arc::from);
    trace.instructions = spec.instructions;
    trace.in_test = doubles.is_some();
    trace.holdout = doubles.as_ref().is_some_and(|doubles| doubles.is_holdout);
    let earlier = || parent?.journal.take_earlier_run(&trace);
    let resumed = spec.resumed.or_else(earlier);
    if let Some(resumed) = &resumed {
        trace.debug_id.clone_from(&resumed.lease.run_id);
        (trace.created_at, trace.duration_ms) = (resumed.created_at, resumed.duration_ms);
        trace.user_secrets.clone_from(&resumed.user_secrets);
    }
    trace.started_by = cx.caller.asking_agent().map(str::to_owned);
    trace.environment = cx.workspace.environment().map(str::to_owned);
    trace.revision = cx.revision_id().map(str::to_owned);
    trace.replayed = doubles.as_ref().is_some_and(|doubles| doubles.is_replay());
    let transport = cx
        .runtime
        .transport
        .with_dry_run(trace.dry_run)
        .with_offline(trace.replayed);
    let run_id = trace.debug_id.clone();
    let (user, for_app) = (trace.user_id.clone(), trace.for_app);
    let depth = outer.map_or(Ok(0), RunContext::next_depth)?;
    let (root, tracer) = if let Some(parent) = parent {
        parent.count_nested_run()?;
        protect_settings(&cx.workspace, parent.redactor());
        parent.tracer.emit(Event::NestedRunStarted(NestedRun {
            status: Status::Running,
            duration_ms: None,
            ..NestedRun::from(&trace)
        }));
        (
            parent.root.clone(),
            parent.tracer.nested(trace, !spec.is_unobserved),
        )
    } else {
        let redactor = match &doubles {
            // The runs of a case share their secrets.
            Some(doubles) => doubles.redactor.clone(),
            None => cx.runtime.redactor_for(&cx.caller, user.as_deref()),
        };
        protect_settings(&cx.workspace, &redactor);
        user_secrets.values().for_each(|value| redactor.add(value));
        redact_given(&mut trace, &redactor, &cx.settings().fields);
        let must_stay = !matches!(spec.cli_mode, CliMode::Headless)
            || cx.approval_watcher.is_some()
            || doubles.is_some()
            || cx.runtime.has_own_code();
        let waits = Waits {
            is_durable: spec.is_durable || spec.setup.is_some(),
            is_notification: spec.is_notification,
            must_stay: must_stay.into(),
            setup: Mutex::new(spec.setup.unwrap_or_else(|| Setup {
                caller: cx.caller.clone(),
                revision: cx.revision_id().map(str::to_owned),
                is_preapproved: spec.is_preapproved,
                ..Setup::default()
            })),
            ..Waits::default()
        };
        let root = Arc::new(RootRun {
            waits,
            id: run_id.clone(),
            resumption: resumed.as_ref().map(|it| it.resumption.clone()),
            ..RootRun::default()
        });
        (root, Tracer::new(trace, cx.observer.clone(), redactor))
    };

    if let Some(agent) = &agent {
        let definition = agent.stored().map(|_| agent.definition.clone());
        root.waits
            .setup
            .lock()
            .agents
            .insert(agent.key.clone(), definition);
    }
    let tracer = Arc::new(tracer);
    let journal = JournalWriter::new(
        cx.runtime.storage.clone(),
        tracer.clone(),
        run_id.clone(),
        agent.as_ref().map_or(String::new(), |it| it.key.clone()),
        parent.map(|parent| parent.journal.clone()),
        resumed,
        root.waits.is_durable,
    );
    Ok(RunContext {
        cx: Arc::new(cx.clone()),
        tracer,
        journal: Arc::new(journal),
        parent_step: parent.and_then(|parent| parent.parent_step),
        transport,
        run_id,
        root,
        user,
        user_secrets,
        for_app,
        instructions,
        depth,
        hook_level: outer.map_or(0, |outer| outer.hook_level + 1),
        agent,
        fields: Arc::new(cx.settings().fields.clone()),
        is_led_by_agent: cx.caller.asking_agent().is_some()
            || for_app
            || outer.is_some_and(|outer| outer.is_led_by_agent),
        guard: parent.and_then(|parent| parent.guard.clone()),
        is_on_cli: false,
        parent: spec.parent,
        doubles,
        cli_mode: spec.cli_mode,
    })
}
