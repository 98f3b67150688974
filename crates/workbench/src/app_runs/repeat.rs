//! Recognises a request that was sent before, so that its writes are not made twice.

use jiff::{SignedDuration, Timestamp};
use toolmill_api::runs::AgentRunReply;
use toolmill_api::{Error, Result};
use toolmill_runtime::{RequestContext, stored_agent_run};
use toolmill_store::{Durability, RunRequest};
use toolmill_trace::Status;

use super::follow::{Follower, Standing};
use super::transcript::Transcript;
use super::{RunOrder, read_run, reply_of};

/// How long after a request its client may still send it again by itself. The official clients try
/// three times, and wait ten minutes for each.
const RETRY_WINDOW: SignedDuration = SignedDuration::from_mins(35);

/// A request that is answered by the run of an earlier one.
pub struct Repeat {
    pub(super) earlier: RunRequest,
    pub(super) transcript: Option<Transcript>,
}

impl Repeat {
    pub fn debug_id(&self) -> &str {
        &self.earlier.run_id
    }

    /// Waits for the earlier run's reply.
    pub async fn reply(self, cx: &RequestContext) -> Result<AgentRunReply> {
        let mut follower = Follower::new(cx.clone(), self.debug_id(), 0)?;
        let Standing::Ended(run) = follower.ending().await? else {
            return Err(Error::Failed(format!(
                "This request was sent before, and the store does not have its run {}. Check whether it took effect before you send it anew.",
                self.debug_id()
            )));
        };
        let has_written = run.has_written();
        let reply = reply_of(cx, &stored_agent_run(cx, *run));
        let answered = self.transcript.zip(reply.answer.as_ref());
        let transcript = answered.map(|(so_far, answer)| so_far.answered(answer));
        // Its client has the reply now, so the same request again is a new one.
        let if_lost = "The delivery of a reply was not stored.";
        cx.runtime.storage.write_or_log(if_lost, |store| {
            let Some(mut request) = store.run_request(&self.earlier.run_id)? else {
                return Ok(());
            };
            request.transcript = transcript.or(request.transcript);
            (request.has_ended, request.is_abandoned) = (true, false);
            request.has_written |= has_written;
            store.update_run_request(&request)
        });
        Ok(reply)
    }
}

pub(super) fn require_same(earlier: &RunRequest, fingerprint: &str) -> Result<()> {
    if earlier.fingerprint == fingerprint {
        return Ok(());
    }
    Err(Error::refused(
        "This Idempotency-Key came with another request before. Send the same request, or use a new key.",
    ))
}

/// The earlier request whose run answers `order` too, if there is one.
pub(super) async fn earlier_request(
    cx: &RequestContext,
    order: &RunOrder,
) -> Result<Option<RunRequest>> {
    match &order.idempotency_key {
        Some(key) => with_key(cx, key, &order.fingerprint).await,
        None if order.chat.is_some() => retried(cx, order).await,
        None => Ok(None),
    }
}

async fn with_key(cx: &RequestContext, key: &str, fingerprint: &str) -> Result<Option<RunRequest>> {
    let author = cx.caller.name();
    let Some(mut earlier) = cx.lookup(|store| Ok(store.run_request_by_key(&author, key)?))? else {
        return Ok(None);
    };
    require_same(&earlier, fingerprint)?;
    if earlier.has_ended {
        return Ok(Some(earlier));
    }
    // A run is stored before its first write, so one that is absent has made none.
    let is_void = match Follower::new(cx.clone(), &earlier.run_id, 0)?
        .standing()
        .await?
    {
        Standing::UnderWay => false,
        Standing::Ended(run) => run.run_status == Status::Interrupted && !run.has_written(),
        Standing::Absent => true,
    };
    if !is_void {
        return Ok(Some(earlier));
    }
    earlier.idempotency_key = None;
    let storage = &cx.runtime.storage;
    storage.write(Durability::Crash, |store| {
        store.update_run_request(&earlier)
    })?;
    Ok(None)
}

/// OpenAI's clients send a request again, with no key, when it times out or its connection breaks.
async fn retried(cx: &RequestContext, order: &RunOrder) -> Result<Option<RunRequest>> {
    let earlier = cx.lookup(|store| Ok(store.run_request_like(&order.fingerprint)?))?;
    let is_recent = |it: &RunRequest| Timestamp::now() < it.created_at + RETRY_WINDOW;
    let Some(earlier) = earlier.filter(is_recent) else {
        return Ok(None);
    };
    let id = &earlier.run_id;
    // A second run would ask for the same approval again.
    if order.is_retry && cx.lookup(|store| Ok(store.durable_run(id)?))?.is_some() {
        return Ok(Some(earlier));
    }
    let is_repeated = |it: &RunRequest| it.has_written && (order.is_retry || it.is_abandoned);
    if earlier.has_ended || earlier.has_written {
        return Ok(Some(earlier).filter(is_repeated));
    }
    // Whether the client of a run that has written is still there, and its process too, shows at its end.
    if !order.is_retry && !read_run(cx, id)?.is_some_and(|run| run.has_written()) {
        return Ok(None);
    }
    let Standing::Ended(run) = Follower::new(cx.clone(), id, 0)?.ending().await? else {
        return Ok(None);
    };
    let ended = cx.lookup(|store| Ok(store.run_request(id)?))?;
    let was_cut_off = run.run_status == Status::Interrupted && run.has_written();
    Ok(ended.filter(|it| is_repeated(it) || was_cut_off))
}
