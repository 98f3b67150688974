//! Runs of agents that a request over HTTP starts. They may outlive that request, and any replica
//! can give their stream and their answer.

mod feed;
mod follow;
mod pending;
mod repeat;
mod transcript;
mod waiting;
mod writes;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use toolmill_api::app_runs::{CancelRun, CancelledRun, GetAnswer, RunAnswer, RunEvent};
use toolmill_api::runs::AgentRunReply;
use toolmill_api::{Error, Result, Rule};
use toolmill_runtime::{
    AgentRun, RequestContext, claim_run, is_spent_budget, runnable_agent, stored_agent_run,
};
use toolmill_store::{Durability, stored_id};
use toolmill_trace::{Run, Status, Usage};

use crate::handler::Handler;
use crate::own_runs::{not_found, own_request};

pub use follow::Follower;
pub use pending::{Admission, PendingRun, RunOrder, admit};
pub use repeat::Repeat;
pub use transcript::{Chat, ChatMessage};

/// What an end user of a chat reads in the place of an answer, since its client knows no other kind of reply.
pub const WAITING_TEXT: &str = "This needs a person's approval, and has not been done yet.";
pub use writes::WriteWatch;

/// What the reader of a run is told next.
pub enum Update {
    /// An event, with its number. The first has 1.
    Event(u32, RunEvent),
    End(Box<Result<AgentRunReply>>),
}

/// The reply to a run. Of its tool calls, an application learns only the names and how they ended.
fn reply_of(cx: &RequestContext, run: &AgentRun) -> AgentRunReply {
    let mut reply = run.reply();
    if !cx.caller.is_app() {
        return reply;
    }
    for call in &mut reply.tool_calls {
        call.args.take();
        (call.error, call.text, call.incomplete, call.warning) = Default::default();
    }
    let what = reply
        .error
        .as_ref()
        .and_then(|error| outline(&run.finished.run, error));
    if let Some(what) = what {
        let writes = if reply.has_written {
            " It had made a write, which may have taken effect."
        } else {
            ""
        };
        let id = &reply.debug_id;
        reply.error = Some(format!(
            "{what}.{writes} An admin sees more with `tm inspect {id}`."
        ));
    }
    reply
}

/// What went wrong in `run`, if its `error` may quote a prompt, a request or a response.
fn outline<'a>(run: &Run, error: &'a str) -> Option<&'a str> {
    let last_turn = run.turns.last();
    match run.run_status {
        Status::Interrupted => Some("The run's process ended before the run did"),
        Status::Cancelled => None,
        _ if run.handler.is_some() => Some("The agent's own code failed"),
        // The provider's own words start after this.
        _ if last_turn.is_some_and(|turn| turn.error.is_some() && turn.stop.is_none()) => {
            error.split(": ").next()?.split(". ").next()
        }
        _ if run.unstarted || is_spent_budget(error) => None,
        // An MCP server that does not start is quoted.
        _ => last_turn.is_none().then_some("The agent could not start"),
    }
}

/// Reads a run for its reply. Only that of a failed run needs its steps.
fn read_run(cx: &RequestContext, id: &str) -> Result<Option<Run>> {
    cx.read(|store| {
        let mut run = store.run(id)?;
        let has_failed =
            |run: &&mut Run| matches!(run.run_status, Status::Error | Status::Cancelled);
        if let Some(run) = run.as_mut().filter(has_failed) {
            run.steps = store.steps(id)?;
        }
        Ok(run)
    })
}

/// The keys of the agents that the caller may run, each with the time at which it was made.
pub fn runnable_agents(cx: &RequestContext) -> Result<BTreeMap<String, Timestamp>> {
    cx.caller.require(Rule::App)?;
    let stored = cx.read(|store| Ok(store.agents()?))?.into_iter();
    let in_files = cx.code_agent_keys();
    let in_files = in_files.map(|key| (key.to_owned(), Timestamp::UNIX_EPOCH));
    let mut agents = BTreeMap::from_iter(in_files.chain(stored.map(|it| (it.key, it.created_at))));
    agents.retain(|key, _| runnable_agent(cx, key).is_ok());
    Ok(agents)
}

/// Deletes the streams that nobody will pick up any more. A server does this from time to time.
pub fn prune_streams(cx: &RequestContext) -> Result<()> {
    let storage = &cx.runtime.storage;
    if storage.lookup(|store| Ok(store.has_streams()?))? {
        storage.write(Durability::Crash, |store| store.prune_streams())?;
    }
    Ok(())
}

impl Handler for GetAnswer {
    async fn handle(self, cx: &RequestContext) -> Result<RunAnswer> {
        let request = own_request(cx, &self.debug_id)?;
        let Some(mut run) = read_run(cx, &stored_id(&self.debug_id))? else {
            let starting = request.filter(follow::may_be_starting);
            let starting = starting.ok_or_else(|| not_found(&self.debug_id))?;
            return Ok(RunAnswer {
                debug_id: starting.run_id,
                agent_key: starting.agent,
                user_id: None,
                run_status: Status::Running,
                answer: None,
                output: None,
                error: None,
                has_written: false,
                usage: Usage::default(),
                approvals: Vec::new(),
                missing_secrets: Vec::new(),
                user_approvals: Vec::new(),
            });
        };
        // To its application, a run that a server is about to take has not stopped.
        let is_to_go_on = run.run_status.is_unfinished()
            && cx.lookup(|store| Ok(store.is_going_on(&run.debug_id)?))?;
        if is_to_go_on {
            run.mark_unfinished(Status::Running);
        }
        let (user_id, run_status) = (run.user_id.clone(), run.run_status);
        let reply = reply_of(cx, &stored_agent_run(cx, run));
        Ok(RunAnswer {
            debug_id: reply.debug_id,
            agent_key: reply.agent_key,
            user_id,
            run_status,
            answer: reply.answer,
            output: reply.output,
            error: reply.error,
            has_written: reply.has_written,
            usage: reply.usage,
            user_approvals: waiting::user_approvals(cx, &reply.approvals)?,
            approvals: reply.approvals,
            missing_secrets: reply.missing_secrets,
        })
    }
}

impl Handler for CancelRun {
    async fn handle(self, cx: &RequestContext) -> Result<CancelledRun> {
        let (request, debug_id) = (own_request(cx, &self.debug_id)?, stored_id(&self.debug_id));
        let was_running = cx.change(|store| {
            if store.durable_run(&debug_id)?.is_some() {
                store.cancel_durable_run(&debug_id)?;
                // This ends one that no process has.
                claim_run(cx, store, &debug_id, Arc::default())?;
                return Ok(true);
            }
            if request.is_none() && store.run_status(&debug_id)?.is_some_and(Status::is_unfinished) {
                return Err(Error::refused(
                    "Only a run that has waited, a task's run on a server or one that was started on REST or at /v1 can be cancelled here. Stop this one where it was started.",
                ));
            }
            Ok(store.cancel_run_request(&debug_id)?)
        })?;
        Ok(CancelledRun {
            debug_id,
            was_running,
        })
    }
}
