//! Requests of a browser that happen once however often they are sent, and that outlive their page.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use toolmill_api::runs::RunAgentTest;
use toolmill_api::{Error, Result, Rule};
use toolmill_runtime::RequestContext;
use toolmill_store::{Durability, StoredSubmission, Transaction};

const POLL: Duration = Duration::from_millis(100);
const BETWEEN_RENEWALS: Duration = Duration::from_secs(3);
const NOT_STORED: &str = "The state of a request from the console was not stored.";

/// A request that this process carries out. Dropping it says that the work has ended.
pub struct Submission {
    cx: RequestContext,
    id: String,
}

impl Submission {
    /// Claims the key `id` for a request about `subject`. `None` if a request has had that key before.
    pub fn claim(cx: &RequestContext, id: &str, subject: &str) -> Result<Option<Self>> {
        if !(16..=64).contains(&id.len()) {
            return Err(Error::refused(
                "The request has no Idempotency-Key of 16 to 64 characters. Reload the page.",
            ));
        }
        let is_new =
            cx.change(|store| Ok(store.add_submission(id, &cx.caller.name(), subject)?))?;
        Ok(is_new.then(|| Self {
            cx: cx.clone(),
            id: id.to_owned(),
        }))
    }

    /// Keeps `reply` for whoever sends the request again.
    pub fn answer(&self, reply: &str) {
        self.store_reply(None, reply);
    }

    /// As [`Self::answer`], while the work goes on. From now on the request is about `subject`.
    pub fn answer_early(&self, subject: &str, reply: &str) {
        self.store_reply(Some(subject), reply);
    }

    fn store_reply(&self, subject: Option<&str>, reply: &str) {
        let answer = |store: &Transaction<'_>| store.answer_submission(&self.id, subject, reply);
        self.cx.runtime.storage.write_or_log(NOT_STORED, answer);
    }

    /// Shows every process that the work goes on, and cancels `stop` when one asks for that.
    pub async fn keep_alive(&self, stop: &CancellationToken) -> Infallible {
        let mut renewed = Instant::now();
        loop {
            tokio::time::sleep(POLL).await;
            let stored = self.cx.lookup(|store| Ok(store.submission(&self.id)?));
            if stored.is_ok_and(|stored| stored.is_some_and(|stored| stored.is_stopped)) {
                stop.cancel();
            }
            if renewed.elapsed() >= BETWEEN_RENEWALS {
                renewed = Instant::now();
                self.set_busy(true);
            }
        }
    }

    fn set_busy(&self, is_busy: bool) {
        let set = |store: &Transaction<'_>| store.set_submission_busy(&self.id, is_busy);
        self.cx.runtime.storage.write_or_log(NOT_STORED, set);
    }
}

impl Drop for Submission {
    fn drop(&mut self) {
        self.set_busy(false);
    }
}

/// The reply to the caller's earlier request with the key `id`, once it has one. `None` if there
/// was no such request.
pub async fn earlier_reply(cx: &RequestContext, id: &str) -> Result<Option<String>> {
    loop {
        let Some(stored) = cx.lookup(|store| Ok(store.submission(id)?))? else {
            return Ok(None);
        };
        if stored.author != cx.caller.name() {
            return Err(Error::denied("Someone else sent that request."));
        }
        if stored.reply.is_some() {
            return Ok(stored.reply);
        }
        if !stored.is_busy || cx.cancel.is_cancelled() {
            return Err(Error::Failed(
                "The server stopped while it was at work on this, so it may have taken effect. Check that before you send it again.".to_owned(),
            ));
        }
        tokio::time::sleep(POLL).await;
    }
}

/// A request about `subject` that is under way, whoever sent it.
pub fn under_way(cx: &RequestContext, subject: &str) -> Result<Option<StoredSubmission>> {
    cx.caller.allow::<RunAgentTest>()?;
    let busy = cx.lookup(|store| Ok(store.busy_submissions()?))?;
    Ok(busy.into_iter().find(|stored| stored.subject == subject))
}

/// Cancels the requests about `subject` that are under way, on whichever replica.
pub fn stop(cx: &RequestContext, subject: &str) -> Result<()> {
    cx.caller.require(Rule::Person)?;
    let stop = |store: &Transaction<'_>| store.stop_submissions(subject);
    if cx.runtime.storage.write(Durability::Crash, stop)? {
        return Ok(());
    }
    Err(Error::refused(
        "There is nothing to stop: it has ended, or it was not started in the console.",
    ))
}
