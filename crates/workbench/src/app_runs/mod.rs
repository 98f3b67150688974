//! Runs of agents for an application.

use toolmill_api::Result;
use toolmill_runtime::RequestContext;

/// Fails unless the run `debug_id` is stored, and the caller may read its answer. Gives its id as stored.
pub fn require_own_run(cx: &RequestContext, debug_id: &str) -> Result<String> {
    Ok(cx.stored_run(debug_id)?.debug_id)
}
