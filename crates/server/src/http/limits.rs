//! The bound on the runs that are under way.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use toolmill_api::ErrorCode;
use toolmill_runtime::RequestContext;

use super::App;
use super::response::HttpError;

/// One of the runs that `limits.concurrent_runs` allows, held until it is dropped.
pub(crate) struct RunPermit(Arc<App>);

impl RunPermit {
    /// How many runs may be taken from the store now. They can wait, so half of the limit stays for requests.
    pub(super) fn room_for_background(app: &App, cx: &RequestContext) -> usize {
        let most = cx.settings().limits.concurrent_runs.div_ceil(2);
        most.saturating_sub(app.runs_under_way.load(Ordering::Relaxed)) as usize
    }

    pub fn acquire(app: &Arc<App>, cx: &RequestContext) -> Result<Self, HttpError> {
        let most = cx.settings().limits.concurrent_runs;
        let before = app.runs_under_way.fetch_add(1, Ordering::Relaxed);
        let permit = Self(app.clone());
        if before < most {
            return Ok(permit);
        }
        let text = format!(
            "The server has {most} runs under way, which is its limit. Try again shortly, or raise `limits.concurrent_runs` in tm.yaml."
        );
        Err(HttpError::new(ErrorCode::TooManyRuns, text))
    }
}

impl Drop for RunPermit {
    fn drop(&mut self) {
        self.0.runs_under_way.fetch_sub(1, Ordering::Relaxed);
    }
}
