//! The narrow way in for applications: the agents that their tokens name, and nothing else.

use toolmill_api::Result;
use toolmill_trace::Run;

use crate::agent::start_agent;
use crate::context::{RequestContext, ResolvedAgent, RunSpec};
use crate::lifecycle::FinishedRun;
use crate::report::AgentRun;

/// The agent `key`, if the caller may run it over HTTP. Whether any other exists is not told.
pub fn runnable_agent(cx: &RequestContext, key: &str) -> Result<ResolvedAgent> {
    cx.caller.may_run(key, false)?;
    let agent = cx.load_agent(key)?;
    let is_disposable = agent.stored().is_some_and(|it| it.kind.is_disposable());
    cx.caller.may_run(key, is_disposable)?;
    agent.require_active()?;
    Ok(agent)
}

/// Runs an agent from [`runnable_agent`] on one message.
pub async fn run_for_app(
    cx: &RequestContext,
    agent: &ResolvedAgent,
    input: &str,
    mut spec: RunSpec,
) -> Result<AgentRun> {
    cx.caller.may_run(&agent.key, false)?;
    spec.for_app = cx.caller.is_app();
    start_agent(cx, &agent.key, input, spec).await
}

/// A stored run as it was reported when it ended. Its agent may be gone.
pub fn stored_agent_run(cx: &RequestContext, run: Run) -> AgentRun {
    let agent = cx.load_agent(&run.name).ok();
    let agent = agent.as_ref();
    AgentRun {
        name: agent.map_or(&run.name, |it| &it.definition.name).clone(),
        source: agent.map(ResolvedAgent::source).unwrap_or_default(),
        is_structured: agent.is_some_and(ResolvedAgent::is_structured),
        withheld: Vec::new(),
        finished: FinishedRun::stored(run),
    }
}
