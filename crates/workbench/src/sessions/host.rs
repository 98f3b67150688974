//! Hosting a session: waiting for its approval, running it, and carrying its screen and its input.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolmill_api::{Caller, Error, Result};
use toolmill_runtime::{
    CliMode, HostedSession, LaunchParams, RequestContext, RunSpec, Runtime, Terminal,
    command_changed, end_overdue, end_overdue_in, end_session, has_host, plan, run_agent,
};
use toolmill_secrets::Redactor;
use toolmill_store::{
    ApprovalRequest, ApprovalState, Durability, SessionInput, SessionState, SpawnRequest,
    StoredSession, Transaction,
};
use toolmill_terminal::ScratchDir;

use super::chat::chat;

const LOOK_FOR_APPROVAL: Duration = Duration::from_millis(100);
const LOOK_FOR_INPUT: Duration = Duration::from_millis(25);
const SIGN_OF_LIFE: Duration = Duration::from_secs(2);
/// The pause between stored screens, without which a spinner would be most of the store's writes.
const BETWEEN_SCREENS: Duration = Duration::from_millis(150);
/// For this long after a key, each screen is stored at once.
const ECHO: Duration = Duration::from_millis(300);

/// Where a request for a session stands.
enum Wait {
    Longer,
    NoMore,
    Start(Box<(RequestContext, StoredSession, SpawnRequest)>),
}

/// Waits for a session's approval in the background, then hosts it. A process that adopts the
/// request of another does so only if it would start the very same command.
pub(super) fn host_when_approved(runtime: &Runtime, id: String, is_adopted: bool) {
    let runtime = runtime.clone();
    runtime.programs.clone().spawn(async move {
        // The folder is held from now on, so that this process's death is seen at once on its machine.
        let scratch = ScratchDir::create(&id);
        if is_adopted && scratch.is_err() {
            return;
        }
        let mut seen = Instant::now();
        let (cx, stored, request) = loop {
            match claim(&runtime, &id, is_adopted) {
                Ok(Wait::Start(claimed)) => break *claimed,
                Ok(Wait::NoMore) => return,
                Ok(Wait::Longer) | Err(_) if is_adopted => return,
                Ok(Wait::Longer) | Err(_) => {}
            }
            if seen.elapsed() > SIGN_OF_LIFE {
                seen = Instant::now();
                touch(&runtime, &id, true);
            }
            let pause = tokio::time::sleep(LOOK_FOR_APPROVAL);
            if runtime.closing.run_until_cancelled(pause).await.is_none() {
                return touch(&runtime, &id, false);
            }
        };
        host(cx, stored, request, scratch).await;
    });
}

/// Hosts the approved sessions whose asking process has gone. A server calls this.
pub fn adopt_sessions(runtime: &Runtime) -> Result<()> {
    end_overdue(&runtime.storage)?;
    let orphans = runtime.storage.read(|store| {
        let mut orphans = Vec::new();
        for session in store.live_sessions()? {
            let is_orphan =
                session.state == SessionState::Pending && !has_host(&session, store.now);
            if is_orphan && is_approved(store, &session.session_id)? {
                orphans.push(session.session_id);
            }
        }
        Ok(orphans)
    })?;
    for id in orphans {
        ScratchDir::clear(&id);
        host_when_approved(runtime, id, true);
    }
    Ok(())
}

/// Records that this process is, or is no longer, there for the session.
fn touch(runtime: &Runtime, id: &str, is_here: bool) {
    let touch = |store: &Transaction<'_>| store.touch_session(id, is_here.then_some(store.now));
    let if_lost = "A session's sign of life was not stored.";
    runtime.storage.write_or_log(if_lost, touch);
}

fn is_approved(store: &Transaction<'_>, id: &str) -> Result<bool> {
    Ok(store.approval(id)?.map(|approval| approval.state) == Some(ApprovalState::Approved))
}

fn state_of(store: &Transaction<'_>, id: &str) -> Result<Option<SessionState>> {
    Ok(store.session(id)?.map(|session| session.state))
}

/// Marks the session as running if it is approved. If several processes race, only one succeeds.
fn claim(runtime: &Runtime, id: &str, is_adopted: bool) -> Result<Wait> {
    let look = |store: &Transaction<'_>| Ok((store.now, state_of(store, id)?, store.approval(id)?));
    let (now, Some(SessionState::Pending), Some(approval)) = runtime.storage.lookup(look)? else {
        return Ok(Wait::NoMore);
    };
    let ApprovalRequest::Spawn(request) = approval.request else {
        return Ok(Wait::NoMore);
    };
    if approval.state == ApprovalState::Pending && now < request.expires_at {
        return Ok(Wait::Longer);
    }
    let caller =
        Caller::deserialize(&request.caller).map_err(|error| Error::Failed(error.to_string()))?;
    let cx = runtime.request_with_known_bounds(caller, Instant::now())?;
    if is_adopted && let Some(obstacle) = obstacle(&cx, id, &approval.agent_id, &request)? {
        note_obstacle(&cx, id, obstacle)?;
        return Ok(Wait::NoMore);
    }
    cx.change(|store| {
        end_overdue_in(store)?;
        let mut stored = match store.session(id)? {
            Some(stored) if stored.state == SessionState::Pending && is_approved(store, id)? => {
                stored
            }
            _ => return Ok(Wait::NoMore),
        };
        stored.state = SessionState::Running;
        stored.reason = None;
        stored.started_at = Some(store.now);
        stored.seen_at = Some(store.now);
        store.put_session(&stored, "tm")?;
        Ok(Wait::Start(Box::new((cx.clone(), stored, *request))))
    })
}

/// Why this server cannot start what another process asked for, if it cannot.
fn obstacle(
    cx: &RequestContext,
    id: &str,
    key: &str,
    request: &SpawnRequest,
) -> Result<Option<String>> {
    const SYNC: &str = "If the files have changed since they were published, run `tm sync`.";
    Ok(Some(match would_start_the_same(cx, id, key, request) {
        Ok(true) => return Ok(None),
        Err(error @ Error::Store(_)) => return Err(error),
        Ok(false) => format!(
            "The server would start another command than the one that was approved. {SYNC} Otherwise ask for the session again, on the server."
        ),
        Err(Error::AgentNotFound(_)) => {
            format!("The agent '{key}' is not among the published files. Run `tm sync`.")
        }
        Err(error) => {
            format!("The server cannot start it from the published files. {SYNC} {error}")
        }
    }))
}

/// Tells those who wait for a session why it does not start. The first reason stays, since replicas may differ.
fn note_obstacle(cx: &RequestContext, id: &str, obstacle: String) -> Result<()> {
    let unexplained = |store: &Transaction<'_>| {
        let session = store.session(id)?;
        Ok(session.filter(|it| it.state == SessionState::Pending && it.reason.is_none()))
    };
    if cx.lookup(unexplained)?.is_none() {
        return Ok(());
    }
    cx.change(|store| match unexplained(store)? {
        Some(mut session) => {
            session.reason = Some(obstacle);
            Ok(store.put_session(&session, "tm")?)
        }
        None => Ok(()),
    })
}

/// Takes input from the store and puts the screen there. It never ends, and outlasts an outage.
async fn carry(
    runtime: &Runtime,
    id: &str,
    terminal: &Terminal,
    stop: &CancellationToken,
    stopper: &OnceLock<String>,
) {
    let [mut typed, mut stored, mut seen] = [Instant::now(); 3];
    let storage = &runtime.storage;
    loop {
        tokio::time::sleep(LOOK_FOR_INPUT).await;
        let inputs = match storage.lookup(|store| Ok(store.inputs_waiting(id)?)) {
            Ok(1..) => storage.write(Durability::Crash, |store| store.take_inputs(id)),
            _ => Ok(Vec::new()),
        };
        for input in inputs.unwrap_or_default() {
            typed = Instant::now();
            match input {
                SessionInput::Stop(name) => {
                    stopper.get_or_init(|| name);
                    stop.cancel();
                }
                input => terminal.type_in(input),
            }
        }
        let is_due = typed.elapsed() < ECHO || stored.elapsed() > BETWEEN_SCREENS;
        if is_due && let Some(screen) = terminal.changed_screen() {
            stored = Instant::now();
            let written = storage.write(Durability::Crash, |store| store.put_screen(id, &screen));
            if written.is_err() {
                terminal.mark_changed();
            }
        }
        if seen.elapsed() > SIGN_OF_LIFE {
            seen = Instant::now();
            touch(runtime, id, true);
            // It was given up for dead, and nobody could reach or stop it any more.
            let state = storage.lookup(|store| state_of(store, id));
            if state.is_ok_and(|state| state != Some(SessionState::Running)) {
                stop.cancel();
            }
        }
    }
}

/// Whether the agent, as it is now, gives the command that was approved.
fn would_start_the_same(
    cx: &RequestContext,
    id: &str,
    key: &str,
    request: &SpawnRequest,
) -> Result<bool> {
    let agent = cx.load_agent(key)?;
    let params = LaunchParams {
        id,
        persona: &request.persona,
        prompt: request.prompt.as_deref(),
        is_headless: false,
        user: request.user_id.as_deref(),
    };
    let cli = cx.read(|store| cx.cli_of(store, &agent))?;
    let plan = cli.map(|model| plan(cx, &agent, &model, params, &Redactor::default()));
    Ok(plan.transpose()?.map(|plan| plan.shown) == request.launch)
}

/// Runs a claimed session to its end, and stores how it ended.
async fn host(
    cx: RequestContext,
    mut stored: StoredSession,
    request: SpawnRequest,
    scratch: std::io::Result<ScratchDir>,
) {
    let id = stored.session_id.clone();
    let terminal = Arc::new(Terminal::new(cx.secrets()));
    let stop = cx.runtime.closing.child_token();
    let stoppable = cx.clone().cancelled_by(stop.clone());
    let hosted = scratch.map(|scratch| {
        Arc::new(HostedSession {
            id: id.clone(),
            approved: request,
            terminal: terminal.clone(),
            _scratch: scratch,
            programs: TaskTracker::new(),
            exit_code: OnceLock::new(),
        })
    });
    let stopper = OnceLock::new();
    let outcome = match &hosted {
        Ok(hosted) => tokio::select! {
            outcome = run_hosted(&stoppable, &stored.agent_id, hosted) => outcome,
            () = carry(&cx.runtime, &id, &terminal, &stop, &stopper) => Ok((None, None)),
        },
        Err(error) => Err(Error::Failed(format!(
            "The session's folder cannot be made: {error}. Check TMPDIR."
        ))),
    };
    (stored.debug_id, stored.reason) =
        outcome.unwrap_or_else(|error| (None, Some(error.to_string())));
    if let Ok(hosted) = &hosted {
        stored.exit_code = hosted.exit_code.get().copied();
    }
    if stop.is_cancelled() {
        stored.reason = Some(match stopper.get() {
            Some(name) => format!("It was stopped by {name}."),
            None => "The process that hosted it ended.".to_owned(),
        });
    }
    let last = terminal.changed_screen();
    let actor = stopper.get().map_or("tm", String::as_str);
    // If this fails, the session is found to have no host.
    let ended = cx.change(|store| {
        if let Some(screen) = &last {
            store.put_screen(&id, screen)?;
        }
        if state_of(store, &id)?.is_some_and(|state| state.is_live()) {
            end_session(store, &mut stored, SessionState::Exited, actor)?;
        }
        Ok(())
    });
    if let Err(error) = ended {
        tracing::warn!("The end of the session {id} was not stored. {error}");
    }
}

/// Runs the session's chat or program, and gives the last run's debugId and error.
async fn run_hosted(
    cx: &RequestContext,
    key: &str,
    hosted: &Arc<HostedSession>,
) -> Result<(Option<String>, Option<String>)> {
    let request = &hosted.approved;
    let spec = RunSpec {
        user: request.user_id.clone(),
        cli_mode: CliMode::Session(hosted.clone()),
        ..RunSpec::default()
    };

    if request.launch.is_none() {
        let last = chat(cx, key, request.prompt.clone(), spec, &hosted.terminal).await;
        return Ok((last, None));
    }
    if !would_start_the_same(cx, &hosted.id, key, request)? {
        return Err(command_changed());
    }
    let prompt = request.prompt.as_deref().unwrap_or_default();
    let run = run_agent(cx, key, prompt, spec).await;
    hosted.programs.close();
    hosted.programs.wait().await;
    let run = run?.finished.run;
    Ok((Some(run.debug_id), run.error))
}
