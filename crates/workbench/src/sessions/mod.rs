//! Live sessions of agents: asking for one, and reading, typing into and stopping it from anywhere.

mod chat;
mod chat_line;
mod host;
mod spawn;

use std::time::{Duration, Instant};

use serde_json::json;
use toolmill_api::sessions::{
    InputReceipt, ListSessions, ReadSession, Screen, SendSessionInput, SessionList, SessionReport,
    StopSession, WaitSession,
};
use toolmill_api::{Error, Result};
use toolmill_runtime::{RequestContext, end_overdue, end_session};
use toolmill_store::{
    ApprovalState, Durability, SessionInput, SessionState, StoredSession, Transaction, stored_id,
};
use toolmill_text::{excerpt, plain_text};

use crate::handler::Handler;

pub use chat_line::ChatLine;
pub use host::adopt_sessions;
pub use spawn::{Opening, SpawnCommand, opening, spawn_command, spawn_here};

const LOOK: Duration = Duration::from_millis(25);
const BETWEEN_SWEEPS: Duration = Duration::from_millis(500);
const TIME_TO_STOP: Duration = Duration::from_secs(30);
const ENDED_LISTED: u32 = 200;
const USUAL_LINES: u32 = 100;
const MOST_INPUTS_WAITING: i64 = 1000;
const HOST_IS_STUCK: &str = "The session's host is not taking its input. Try again shortly.";

/// Finds the session `id`, if the caller may reach it.
fn own_session(cx: &RequestContext, store: &Transaction<'_>, id: &str) -> Result<StoredSession> {
    let session = store.session(&stored_id(id))?.ok_or_else(|| {
        Error::NotFound(format!(
            "Session not found: '{}'. Use list_sessions, or `tm sessions`, to get its id.",
            excerpt(id, 100)
        ))
    })?;
    cx.caller.may_reach_session(&session.author)?;
    Ok(session)
}

/// Waits up to `longest` until the session has ended or `is_done` holds for its screen's version.
async fn wait_for(
    cx: &RequestContext,
    id: &str,
    longest: Duration,
    is_done: impl Fn(i64) -> bool,
) -> Result<bool> {
    let started = Instant::now();
    let mut swept: Option<Instant> = None;
    loop {
        if swept.is_none_or(|at| at.elapsed() > BETWEEN_SWEEPS) {
            end_overdue(&cx.runtime.storage)?;
            swept = Some(Instant::now());
        }
        let is_done = cx.lookup(|store| {
            let session = own_session(cx, store, id)?;
            Ok(!session.state.is_live() || is_done(store.screen_version(&session.session_id)?))
        })?;
        let is_cancelled = cx.cancel.is_cancelled() || cx.runtime.closing.is_cancelled();
        if is_done || is_cancelled || started.elapsed() >= longest {
            return Ok(is_done);
        }
        tokio::time::sleep(LOOK).await;
    }
}

/// The session, with the last `lines` of its output.
fn report(cx: &RequestContext, id: &str, lines: u32, with_screen: bool) -> Result<SessionReport> {
    cx.read(|store| {
        let session = own_session(cx, store, id)?;
        let screen = store.screen(&session.session_id)?;
        let all: Vec<_> = screen.text.lines().collect();
        Ok(SessionReport {
            version: store.screen_version(&session.session_id)?,
            session,
            output: all[all.len().saturating_sub(lines as usize)..].join("\n"),
            screen: with_screen.then_some(Screen {
                rows: screen.rows,
                columns: screen.columns,
                picture: screen.picture,
            }),
            timed_out: None,
        })
    })
}

impl Handler for ListSessions {
    async fn handle(self, cx: &RequestContext) -> Result<SessionList> {
        end_overdue(&cx.runtime.storage)?;
        let mut sessions = cx.read(|store| {
            let ended = store.ended_sessions(if self.all { ENDED_LISTED } else { 0 })?;
            Ok([store.live_sessions()?, ended].concat())
        })?;
        sessions.retain(|session| cx.caller.may_reach_session(&session.author).is_ok());
        Ok(SessionList {
            count: sessions.len(),
            sessions,
        })
    }
}

impl Handler for ReadSession {
    async fn handle(self, cx: &RequestContext) -> Result<SessionReport> {
        let longest = Duration::from_secs(self.wait_seconds.unwrap_or(0).into());
        let is_newer = |version| version > self.after.unwrap_or(0);
        wait_for(cx, &self.session_id, longest, is_newer).await?;
        let lines = self.lines.unwrap_or(USUAL_LINES);
        report(cx, &self.session_id, lines, self.screen)
    }
}

impl Handler for WaitSession {
    async fn handle(self, cx: &RequestContext) -> Result<SessionReport> {
        let longest = Duration::from_secs(self.timeout_seconds.unwrap_or(50).into());
        let has_ended = wait_for(cx, &self.session_id, longest, |_| false).await?;
        Ok(SessionReport {
            timed_out: Some(!has_ended),
            ..report(cx, &self.session_id, USUAL_LINES, false)?
        })
    }
}

impl Handler for SendSessionInput {
    const REDACTS_ARGUMENTS: bool = false;

    async fn handle(self, cx: &RequestContext) -> Result<InputReceipt> {
        let id = &self.session_id;
        let size = self.rows.zip(self.columns);
        let inputs = [
            size.map(|(rows, columns)| SessionInput::Size(rows, columns)),
            self.keys.map(SessionInput::Keys),
            self.text.map(SessionInput::Line),
        ];
        if inputs.iter().all(Option::is_none) {
            return Err(Error::Refused(
                "There is nothing to send. Pass `text` or `keys`.".to_owned(),
            ));
        }
        end_overdue(&cx.runtime.storage)?;
        cx.runtime.storage.write(Durability::Crash, |store| {
            let session = own_session(cx, store, id)?;
            cx.caller.may_type_for(&session.agent_id)?;
            let id = &session.session_id;
            if session.state != SessionState::Running {
                return Err(Error::Refused(format!(
                    "The session is {}, so it takes no input. read_session, or `tm sessions read`, shows where it stands.",
                    plain_text(&json!(session.state))
                )));
            }
            if store.inputs_waiting(id)? >= MOST_INPUTS_WAITING {
                return Err(Error::Failed(HOST_IS_STUCK.to_owned()));
            }
            for input in inputs.iter().flatten() {
                store.add_input(id, input)?;
            }
            let version = store.screen_version(id)?;
            Ok(InputReceipt { session_id: session.session_id, version })
        })
    }
}

/// Stops a session and returns once its processes have gone. A request that still waits is withdrawn.
impl Handler for StopSession {
    async fn handle(self, cx: &RequestContext) -> Result<SessionReport> {
        let id = &self.session_id;
        let name = cx.caller.name();
        cx.change(|store| {
            let mut session = own_session(cx, store, id)?;
            match session.state {
                SessionState::Running => {
                    Ok(store.add_input(&session.session_id, &SessionInput::Stop(name))?)
                }
                SessionState::Pending => {
                    if let Some(mut approval) = store.approval(&session.session_id)?
                        && approval.state == ApprovalState::Pending
                    {
                        approval.state = ApprovalState::Lapsed;
                        approval.decided_by = Some(name.clone());
                        store.put_approval(&approval)?;
                    }
                    session.reason = Some(format!("It was withdrawn by {name} before it started."));
                    end_session(store, &mut session, SessionState::Exited, &name)
                }
                SessionState::Rejected | SessionState::Exited => Ok(()),
            }
        })?;
        if !wait_for(cx, id, TIME_TO_STOP, |_| false).await? {
            return Err(Error::Failed(
                "The session was told to stop, and has not yet. Call wait_session.".to_owned(),
            ));
        }
        report(cx, id, USUAL_LINES, false)
    }
}
