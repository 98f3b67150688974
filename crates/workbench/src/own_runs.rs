//! Which runs a caller may read the answer of. An application has only those that it started.

use toolmill_api::{Error, Result, Rule};
use toolmill_runtime::RequestContext;
use toolmill_store::{RunRequest, stored_id};
use toolmill_text::excerpt;
use toolmill_trace::Run;

pub(crate) fn not_found(debug_id: &str) -> Error {
    Error::NotFound(format!(
        "Run not found: '{}'. Pass the debugId that starting it gave. A token of the role app finds only its own runs.",
        excerpt(debug_id, 100)
    ))
}

/// The request that started the run `debug_id`, if one did. Fails unless the caller may read the run's answer.
pub(crate) fn own_request(cx: &RequestContext, debug_id: &str) -> Result<Option<RunRequest>> {
    cx.caller.require(Rule::App)?;
    let request = cx.lookup(|store| Ok(store.run_request(&stored_id(debug_id))?))?;
    let request = request.filter(|it| it.author == cx.caller.name());
    match &request {
        Some(own) => cx.caller.may_run(&own.agent, false)?,
        None if cx.caller.is_app() => return Err(not_found(debug_id)),
        None => {
            let id = cx.stored_run(debug_id)?.debug_id;
            return cx.lookup(|store| Ok(store.run_request(&id)?));
        }
    }
    Ok(request)
}

/// The trace of a stored run whose answer the caller may read. An application must not be given it.
pub(crate) fn own_run(cx: &RequestContext, debug_id: &str) -> Result<Run> {
    if !cx.caller.is_app() {
        return cx.stored_run(debug_id);
    }
    own_request(cx, debug_id)?;
    let run = cx.read(|store| Ok(store.run(&stored_id(debug_id))?))?;
    run.ok_or_else(|| not_found(debug_id))
}
