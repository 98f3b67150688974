//! Reads a run's stream and its end from the store, whichever process runs it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use toolmill_api::app_runs::RunEvent;
use toolmill_api::{Error, Result};
use toolmill_runtime::{RequestContext, stored_agent_run};
use toolmill_store::{RunRequest, Transaction, stored_id};
use toolmill_trace::{Run, Status};

use super::{Update, read_run, reply_of};
use crate::own_runs::own_request;

const POLL: Duration = Duration::from_millis(50);
/// How often the run's lease is read, which alone shows that its process has died.
const BETWEEN_READS: Duration = Duration::from_secs(1);
/// How long a run may take to be stored. A lease holds as long.
const TIME_TO_START: SignedDuration = SignedDuration::from_secs(10);

pub(super) fn may_be_starting(request: &RunRequest) -> bool {
    !request.has_ended && Timestamp::now() < request.created_at + TIME_TO_START
}

/// How a run stands in the store.
pub(super) enum Standing {
    UnderWay,
    Ended(Box<Run>),
    /// It never started, or it was pruned.
    Absent,
}

/// Follows a run from the store.
pub struct Follower {
    cx: RequestContext,
    run_id: String,
    /// The number of the last event that its reader has.
    after: u32,
    ready: VecDeque<Update>,
    last_read: Option<Instant>,
}

impl Follower {
    /// Follows the run `debug_id` from past the event `after`, if the caller may read its answer.
    pub fn new(cx: RequestContext, debug_id: &str, after: u32) -> Result<Self> {
        own_request(&cx, debug_id)?;
        Ok(Self {
            cx,
            run_id: stored_id(debug_id),
            after,
            ready: VecDeque::new(),
            last_read: None,
        })
    }

    /// Waits for the next update. An error says nothing of the run, which may be followed again.
    pub async fn next(&mut self) -> Result<Update> {
        loop {
            if let Some(update) = self.ready.pop_front() {
                return Ok(update);
            }
            let standing = self.standing().await?;
            self.read_events()?;
            let end = match standing {
                Standing::Ended(run) => Ok(reply_of(&self.cx, &stored_agent_run(&self.cx, *run))),
                Standing::Absent => Err(Error::Failed(format!(
                    "The store does not have the run {}: it could not start, or it was pruned.",
                    self.run_id
                ))),
                Standing::UnderWay if self.ready.is_empty() => {
                    tokio::time::sleep(POLL).await;
                    continue;
                }
                Standing::UnderWay => continue,
            };
            self.ready.push_back(Update::End(end.into()));
        }
    }

    /// Waits until the run is no longer under way.
    pub(super) async fn ending(&mut self) -> Result<Standing> {
        loop {
            match self.standing().await? {
                Standing::UnderWay => tokio::time::sleep(POLL).await,
                other => return Ok(other),
            }
        }
    }

    pub(super) async fn standing(&mut self) -> Result<Standing> {
        let (cx, id) = (&self.cx, &self.run_id);
        let request = cx.lookup(|store| Ok(store.run_request(id)?))?;
        let has_ended = request.as_ref().is_some_and(|it| it.has_ended);
        if !has_ended
            && self
                .last_read
                .is_some_and(|at| at.elapsed() < BETWEEN_READS)
        {
            return Ok(Standing::UnderWay);
        }
        self.last_read = Some(Instant::now());
        if cx.lookup(|store| Ok(store.is_going_on(id)?))? {
            return Ok(Standing::UnderWay);
        }
        Ok(match read_run(cx, id)? {
            Some(run) if run.run_status == Status::Running => Standing::UnderWay,
            Some(run) if has_ended => Standing::Ended(run.into()),
            Some(run) => {
                // Its last events, and the end of its request, are stored just after it.
                let is_open = |store: &Transaction<'_>| {
                    Ok(store.run_request(id)?.is_some_and(|it| !it.has_ended))
                };
                let (began, may_follow) = (Instant::now(), run.run_status != Status::Interrupted);
                while may_follow && began.elapsed() < BETWEEN_READS && cx.lookup(is_open)? {
                    tokio::time::sleep(POLL).await;
                }
                Standing::Ended(run.into())
            }
            None if request.as_ref().is_some_and(may_be_starting) => Standing::UnderWay,
            None => Standing::Absent,
        })
    }

    fn read_events(&mut self) -> Result<()> {
        let rows = self
            .cx
            .lookup(|store| Ok(store.stream_after(&self.run_id, self.after)?))?;
        for (last, events) in rows {
            let events: Vec<RunEvent> = serde_json::from_str(&events).unwrap_or_default();
            let first = (last + 1).saturating_sub(events.len() as u32);
            let new = (first..).zip(events).filter(|(at, _)| *at > self.after);
            self.ready
                .extend(new.map(|(at, event)| Update::Event(at, event)));
            self.after = last;
        }
        Ok(())
    }
}
