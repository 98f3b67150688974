//! Feedback on stored runs, and their scores.

use toolmill_api::reviews::{FeedbackReply, GetReviews, GiveFeedback, ScoreReply, ScoreRun};
use toolmill_api::{Error, Result, non_blank};
use toolmill_runtime::RequestContext;
use toolmill_secrets::without_references;
use toolmill_store::{Feedback, Reviews, Score, Transaction};
use toolmill_suite::score_run;

use crate::handler::Handler;
use crate::own_runs::own_run;

/// Fails for a run that was pruned meanwhile, since nothing would ever delete its review.
fn require_stored(store: &Transaction<'_>, debug_id: &str) -> Result<()> {
    if store.has_run(debug_id)? {
        return Ok(());
    }
    Err(Error::NotFound(format!(
        "Run not found: '{debug_id}'. It was pruned, or is not stored yet."
    )))
}

/// A comment without the workspace's secrets, and without any key that its writer pasted.
fn redacted(cx: &RequestContext, comment: &str) -> String {
    let secrets = cx.secrets();
    secrets.learn(&comment.into(), &cx.settings().fields);
    without_references(secrets.redacted(comment))
}

impl Handler for GiveFeedback {
    async fn handle(self, cx: &RequestContext) -> Result<FeedbackReply> {
        let debug_id = own_run(cx, &self.debug_id)?.debug_id;
        let comment = non_blank(&self.comment).map(|text| redacted(cx, text));
        cx.change(|store| {
            require_stored(store, &debug_id)?;
            let feedback = Feedback {
                rating: self.rating,
                comment,
                author: cx.caller.name(),
                created_at: store.now,
            };
            store.put_feedback(&debug_id, &feedback)?;
            Ok(FeedbackReply { debug_id, feedback })
        })
    }
}

impl Handler for ScoreRun {
    async fn handle(self, cx: &RequestContext) -> Result<ScoreReply> {
        let run = cx.stored_run(&self.debug_id)?;
        let debug_id = run.debug_id.clone();
        let file = non_blank(&self.file).unwrap_or("expect");
        let scored = score_run(cx, run, file, &self.expect).await?;
        cx.change(|store| {
            require_stored(store, &debug_id)?;
            let score = Score {
                name: self.name,
                passed: scored.failures.is_empty(),
                failures: scored.failures,
                author: cx.caller.name(),
                created_at: store.now,
            };
            store.put_score(&debug_id, &score)?;
            Ok(ScoreReply {
                debug_id,
                score,
                tokens: scored.tokens,
                cost: scored.cost,
            })
        })
    }
}

impl Handler for GetReviews {
    async fn handle(self, cx: &RequestContext) -> Result<Reviews> {
        let debug_id = cx.stored_run(&self.debug_id)?.debug_id;
        let mut found = cx.lookup(|store| Ok(store.reviews(&[&debug_id])?))?;
        Ok(found.remove(&debug_id).unwrap_or_default())
    }
}
