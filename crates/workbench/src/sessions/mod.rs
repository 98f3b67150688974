//! Live sessions of agents: asking for one, and reading, typing into and stopping it from anywhere.

mod chat;
mod chat_line;
mod host;
mod settle;
mod spawn;
mod terminal;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use toolmill_store::{
    ApprovalState, Durability, SessionInput, SessionState, StoredSession, Transaction, stored_id,
};
use toolmill_text::{excerpt, plain_text};

pub use chat_line::ChatLine;
pub(crate) use settle::{end_session, has_host};
pub use spawn::Opening;
pub(crate) use terminal::Terminal;

use crate::arguments::Arguments;
use crate::reply::merged;
use crate::{Error, Result, Session};

const LOOK: Duration = Duration::from_millis(25);
const SETTLE: Duration = Duration::from_millis(500);
const TIME_TO_STOP: Duration = Duration::from_secs(30);
const ENDED_LISTED: u32 = 200;
const USUAL_LINES: u32 = 100;
const MOST_INPUTS_WAITING: i64 = 1000;

fn seconds(args: &Arguments, name: &str, usual: u32) -> Duration {
    Duration::from_secs(args.count(name).unwrap_or(usual).into())
}

impl Session {
    fn own_session(&self, store: &Transaction<'_>, args: &Arguments) -> Result<StoredSession> {
        let id = args.required("sessionId");
        let session = store.session(&stored_id(id))?.ok_or_else(|| {
            Error::NotFound(format!(
                "Session not found: '{}'. Use list_sessions, or `tm sessions`, to get its id.",
                excerpt(id, 100)
            ))
        })?;
        self.caller.may_reach_session(&session.author)?;
        Ok(session)
    }

    pub(crate) fn list_sessions(&self, args: &Arguments) -> Result<Value> {
        self.settle()?;
        let mut sessions = self.read(|store| {
            let ended = store.ended_sessions(if args.flag("all") { ENDED_LISTED } else { 0 })?;
            Ok([store.live_sessions()?, ended].concat())
        })?;
        sessions.retain(|it| self.caller.may_reach_session(&it.author).is_ok());
        Ok(json!({"count": sessions.len(), "sessions": sessions}))
    }

    /// Waits until `is_done` holds for the session and its screen's version, or for `patience`.
    async fn wait_for(
        &self,
        args: &Arguments,
        patience: Duration,
        is_done: impl Fn(&StoredSession, i64) -> bool,
    ) -> Result<bool> {
        let (started, mut settled) = (Instant::now(), None::<Instant>);
        loop {
            if settled.is_none_or(|it| it.elapsed() > SETTLE) {
                self.settle()?;
                settled = Some(Instant::now());
            }
            let is_done = self.read(|store| {
                let session = self.own_session(store, args)?;
                Ok(!session.state.is_live()
                    || is_done(&session, store.screen_version(&session.session_id)?))
            })?;
            if is_done
                || started.elapsed() >= patience
                || self.cancel.is_cancelled()
                || self.bench.closing.is_cancelled()
            {
                return Ok(is_done);
            }
            tokio::time::sleep(LOOK).await;
        }
    }

    /// The session, with the end of its output.
    fn report(&self, args: &Arguments) -> Result<Value> {
        self.read(|store| {
            let session = self.own_session(store, args)?;
            let id = &session.session_id;
            let (screen, lines) = (store.screen(id)?, args.count("lines").unwrap_or(USUAL_LINES) as usize);
            let all: Vec<_> = screen.text.lines().collect();
            let output = all[all.len().saturating_sub(lines)..].join("\n");
            let mut fields = json!({"version": store.screen_version(id)?, "output": output});
            if args.flag("screen") {
                fields["screen"] = json!({"rows": screen.rows, "columns": screen.columns, "picture": screen.picture});
            }
            Ok(merged([json!(session), fields]))
        })
    }

    pub(crate) async fn read_session(&self, args: &Arguments) -> Result<Value> {
        let after = args.number("after").unwrap_or(0.0) as i64;
        self.wait_for(args, seconds(args, "waitSeconds", 0), |_, version| {
            version > after
        })
        .await?;
        self.report(args)
    }

    pub(crate) async fn wait_session(&self, args: &Arguments) -> Result<Value> {
        let has_ended = self
            .wait_for(args, seconds(args, "timeoutSeconds", 50), |_, _| false)
            .await?;
        Ok(merged([
            self.report(args)?,
            json!({"timedOut": !has_ended}),
        ]))
    }

    pub(crate) fn send_session_input(&self, args: &Arguments) -> Result<Value> {
        let size = args.count("rows").zip(args.count("columns"));
        let inputs = [
            size.map(|(rows, columns)| SessionInput::Size(rows, columns)),
            args.text("keys")
                .map(|keys| SessionInput::Keys(keys.to_owned())),
            args.text("text")
                .map(|text| SessionInput::Line(text.to_owned())),
        ];
        if inputs.iter().all(Option::is_none) {
            return Err(Error::Refused(
                "There is nothing to send. Pass `text` or `keys`.".to_owned(),
            ));
        }
        self.settle()?;
        self.write(Durability::Crash, |store| {
            let session = self.own_session(store, args)?;
            self.caller.may_type_for(&session.agent_id)?;
            let id = &session.session_id;
            if session.state != SessionState::Running {
                return Err(Error::Refused(format!(
                    "The session is {}, so it takes no input. read_session, or `tm sessions read`, shows where it stands.",
                    plain_text(&json!(session.state))
                )));
            }
            if store.inputs_waiting(id)? >= MOST_INPUTS_WAITING {
                return Err(Error::Failed("The session's host is not taking its input. Try again shortly.".to_owned()));
            }
            (inputs.iter().flatten()).try_for_each(|input| store.add_input(id, input))?;
            Ok(json!({"sessionId": id, "version": store.screen_version(id)?}))
        })
    }

    /// Returns once its processes have gone. A request that still waits is withdrawn.
    pub(crate) async fn stop_session(&self, args: &Arguments) -> Result<Value> {
        let name = self.caller.name();
        self.change(|store| {
            let mut session = self.own_session(store, args)?;
            match session.state {
                SessionState::Running => {
                    Ok(store.add_input(&session.session_id, &SessionInput::Stop(name))?)
                }
                SessionState::Pending => {
                    if let Some(mut approval) = store
                        .approval(&session.session_id)?
                        .filter(|it| it.state == ApprovalState::Pending)
                    {
                        (approval.state, approval.decided_by) =
                            (ApprovalState::Lapsed, Some(name.clone()));
                        store.put_approval(&approval)?;
                    }
                    session.reason = Some(format!("It was withdrawn by {name} before it started."));
                    end_session(store, &mut session, SessionState::Exited, &name)
                }
                SessionState::Rejected | SessionState::Exited => Ok(()),
            }
        })?;
        if !self.wait_for(args, TIME_TO_STOP, |_, _| false).await? {
            return Err(Error::Failed(
                "The session was told to stop, and has not yet. Call wait_session.".to_owned(),
            ));
        }
        self.report(args)
    }
}
