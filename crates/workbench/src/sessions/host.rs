//! Hosting a session: waiting for its approval, running it, and carrying its screen and its input.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolmill_secrets::Redactor;
use toolmill_store::{
    ApprovalRequest, ApprovalState, Durability, SessionInput, SessionState, SpawnRequest,
    StoredSession,
};
use toolmill_terminal::ScratchDir;
use toolmill_tool::protect_settings;

use super::Terminal;
use super::settle::{end_session, has_host};
use crate::run::{Hosted, Occasion, Venue};
use crate::{Caller, Error, Result, Role, RunOptions, Session, Workbench};

const LOOK_FOR_APPROVAL: Duration = Duration::from_millis(100);
const LOOK_FOR_INPUT: Duration = Duration::from_millis(25);
const SIGN_OF_LIFE: Duration = Duration::from_secs(2);
/// A spinner would otherwise be most of the store's writes. What follows a key is stored at once.
const BETWEEN_SCREENS: Duration = Duration::from_millis(150);
const ECHO: Duration = Duration::from_millis(300);

enum Wait {
    Longer,
    NoMore,
    Start(Box<(Session, StoredSession, SpawnRequest)>),
}

impl Workbench {
    /// A process that was not asked hosts it only if it would start the very same command.
    pub(super) fn host_when_approved(&self, id: String, is_adopted: bool) {
        let bench = self.clone();
        self.programs.spawn(async move {
            // From now on, so that this process's death is seen at once on its machine.
            let scratch = ScratchDir::create(&id);
            if is_adopted && scratch.is_err() {
                return;
            }
            let mut seen = Instant::now();
            let (session, stored, request) = loop {
                match bench.claim(&id, is_adopted) {
                    Ok(Wait::Start(claimed)) => break *claimed,
                    Ok(Wait::NoMore) => return,
                    Ok(Wait::Longer) | Err(_) if is_adopted => return,
                    Ok(Wait::Longer) | Err(_) => {}
                }
                if seen.elapsed() > SIGN_OF_LIFE {
                    seen = Instant::now();
                    bench.touch(&id, true);
                }
                let pause = tokio::time::sleep(LOOK_FOR_APPROVAL);
                if bench.closing.run_until_cancelled(pause).await.is_none() {
                    return bench.touch(&id, false);
                }
            };
            session.host(stored, request, scratch).await;
        });
    }

    /// For a server: hosts the approved sessions whose asker has gone.
    pub fn adopt_sessions(&self) -> Result<()> {
        let session = self.session(Caller::person(Role::Admin))?;
        session.settle()?;
        let orphans = self.read(|store| {
            let mut orphans = Vec::new();
            for it in store.live_sessions()? {
                let is_orphan = it.state == SessionState::Pending && !has_host(&it, store.now);
                if is_orphan
                    && store
                        .approval(&it.session_id)?
                        .is_some_and(|it| it.state == ApprovalState::Approved)
                {
                    orphans.push(it.session_id);
                }
            }
            Ok(orphans)
        })?;
        for id in orphans {
            ScratchDir::clear(&id);
            self.host_when_approved(id, true);
        }
        Ok(())
    }

    fn touch(&self, id: &str, is_here: bool) {
        let _ = self.write(Durability::Crash, |store| {
            store.touch_session(id, is_here.then_some(store.now))
        });
    }

    fn claim(&self, id: &str, is_adopted: bool) -> Result<Wait> {
        let (now, stored, approval) =
            self.read(|store| Ok((store.now, store.session(id)?, store.approval(id)?)))?;
        let (Some(SessionState::Pending), Some(approval)) = (stored.map(|it| it.state), approval)
        else {
            return Ok(Wait::NoMore);
        };
        let ApprovalRequest::Spawn(request) = approval.request else {
            return Ok(Wait::NoMore);
        };
        if approval.state == ApprovalState::Pending && now < request.expires_at {
            return Ok(Wait::Longer);
        }
        let caller =
            Caller::deserialize(&request.caller).map_err(|it| Error::Failed(it.to_string()))?;
        let session = self.session_of(caller, std::time::Instant::now())?;
        if is_adopted && !session.would_start_the_same(id, &approval.agent_id, &request)? {
            return Ok(Wait::NoMore);
        }
        let claimed = session.change(|store| {
            session.settle_in(store)?;
            let is_approved = store
                .approval(id)?
                .is_some_and(|it| it.state == ApprovalState::Approved);
            let Some(mut stored) = store
                .session(id)?
                .filter(|it| it.state == SessionState::Pending && is_approved)
            else {
                return Ok(None);
            };
            (stored.state, stored.started_at, stored.seen_at) =
                (SessionState::Running, Some(store.now), Some(store.now));
            store.put_session(&stored, "tm")?;
            Ok(Some(stored))
        })?;
        Ok(claimed.map_or(Wait::NoMore, |stored| {
            Wait::Start(Box::new((session, stored, *request)))
        }))
    }
}

impl Session {
    fn would_start_the_same(&self, id: &str, key: &str, request: &SpawnRequest) -> Result<bool> {
        let agent = self.read(|store| self.profile(store, key))?;
        let occasion = Occasion {
            id,
            persona: &request.persona,
            prompt: request.prompt.as_deref(),
            is_headless: false,
            user: request.user_id.as_deref(),
        };
        let cli = self.read(|store| self.cli_of(store, &agent))?;
        let plan = cli.map(|model| self.plan(&agent, &model, occasion, &Redactor::default()));
        Ok(plan.transpose()?.map(|plan| plan.shown) == request.launch)
    }

    async fn host(
        self,
        mut stored: StoredSession,
        request: SpawnRequest,
        scratch: std::io::Result<ScratchDir>,
    ) {
        let (id, key) = (stored.session_id.clone(), stored.agent_id.clone());
        let secrets = Redactor::default();
        protect_settings(&self.workspace, &secrets);
        let (terminal, stop) = (
            Arc::new(Terminal::new(secrets)),
            self.bench.closing.child_token(),
        );
        let session = self.clone().cancelled_by(stop.clone());
        let hosted = scratch.map(|scratch| {
            Arc::new(Hosted {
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
                outcome = session.run_hosted(&key, hosted) => outcome,
                () = self.bench.carry(&id, &terminal, &stop, &stopper) => Ok((None, None)),
            },
            Err(error) => Err(Error::Failed(format!(
                "The session's folder cannot be made: {error}. Check TMPDIR."
            ))),
        };
        (stored.debug_id, stored.reason) =
            outcome.unwrap_or_else(|error| (None, Some(error.to_string())));
        stored.exit_code = hosted
            .as_ref()
            .ok()
            .and_then(|it| it.exit_code.get().copied());
        if stop.is_cancelled() {
            let by = |name| format!("It was stopped by {name}.");
            stored.reason = Some(
                stopper
                    .get()
                    .map_or("The process that hosted it ended.".to_owned(), by),
            );
        }
        let last = terminal.news();
        let actor = stopper.get().map_or("tm", String::as_str);
        // If this fails, the session is found to have no host.
        let _ = self.change(|store| {
            last.iter()
                .try_for_each(|screen| store.put_screen(&id, screen))?;
            match store.session(&id)?.is_some_and(|it| it.state.is_live()) {
                true => end_session(store, &mut stored, SessionState::Exited, actor),
                false => Ok(()),
            }
        });
    }

    /// Gives the last run's debugId and error.
    async fn run_hosted(
        mut self,
        key: &str,
        hosted: &Arc<Hosted>,
    ) -> Result<(Option<String>, Option<String>)> {
        let request = &hosted.approved;
        let options = RunOptions {
            user: request.user_id.clone(),
            ..RunOptions::default()
        };
        self.venue = Venue::Session(hosted.clone());
        if request.launch.is_none() {
            let last = self
                .chat(key, request.prompt.clone(), options, &hosted.terminal)
                .await;
            return Ok((last, None));
        }
        if !self.would_start_the_same(&hosted.id, key, request)? {
            return Err(Error::command_changed());
        }
        let prompt = request.prompt.as_deref().unwrap_or_default();
        let run = self.run_agent(key, prompt, Vec::new(), options).await;
        hosted.programs.close();
        hosted.programs.wait().await;
        let run = run?.finished.run;
        Ok((Some(run.debug_id), run.error))
    }
}

impl Workbench {
    /// Takes input from the store and puts the screen there. It never ends, and outlasts an outage.
    async fn carry(
        &self,
        id: &str,
        terminal: &Terminal,
        stop: &CancellationToken,
        stopper: &OnceLock<String>,
    ) {
        let [mut typed, mut stored, mut seen] = [Instant::now(); 3];
        loop {
            tokio::time::sleep(LOOK_FOR_INPUT).await;
            let has_input = self
                .read(|store| Ok(store.inputs_waiting(id)?))
                .is_ok_and(|count| count > 0);
            let inputs =
                has_input.then(|| self.write(Durability::Crash, |store| store.take_inputs(id)));
            for input in inputs.and_then(|it| it.ok()).unwrap_or_default() {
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
            if let Some(screen) = is_due.then(|| terminal.news()).flatten() {
                stored = Instant::now();
                if self
                    .write(Durability::Crash, |store| store.put_screen(id, &screen))
                    .is_err()
                {
                    terminal.mark_changed();
                }
            }
            if seen.elapsed() > SIGN_OF_LIFE {
                seen = Instant::now();
                self.touch(id, true);
                // It was given up for dead, and nobody could reach or stop it any more.
                let state = self.read(|store| Ok(store.session(id)?.map(|it| it.state)));
                if state.is_ok_and(|state| state != Some(SessionState::Running)) {
                    stop.cancel();
                }
            }
        }
    }
}
