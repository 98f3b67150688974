//! Running a tool or an agent, and reading its trace.

use serde_json::Value;
use toolmill_api::runs::{
    AgentRunReply, InspectAgentDebug, ResumeRun, RunAgentTest, TestTool, ToolRunReply,
};
use toolmill_api::{Error, Outcome, Result, UserId, non_blank};
use toolmill_payload::Payload;
use toolmill_runtime::{RequestContext, RunSpec, resume_run, run_agent, test_tool};
use toolmill_trace::{Attachment, Message, Run, RunKind, Status, take_media, take_payload_media};

use crate::handler::Handler;

impl Handler for RunAgentTest {
    const REDACTS_ARGUMENTS: bool = false;

    async fn handle(self, cx: &RequestContext) -> Result<AgentRunReply> {
        let mut spec = RunSpec {
            user: user_of(self.user_id),
            dry_run: self.dry_run,
            previous: non_blank(&self.previous_id).map(str::to_uppercase),
            parent: cx.calling_run.clone(),
            ..RunSpec::default()
        };
        for file in self.files {
            let file = Attachment::from_base64(&file.name, &file.content_type, &file.base64);
            spec.files.push(file.map_err(Error::Refused)?);
        }
        if let Some(id) = &spec.previous {
            spec.history = history_of(cx, id, &self.agent_key, spec.user.as_deref())?;
        }
        let run = run_agent(cx, &self.agent_key, &self.input, spec).await?;
        let mut reply = run.reply();
        reply.trace = self.trace.then_some(run.finished.run);
        Ok(reply)
    }

    fn payloads(reply: &mut AgentRunReply) -> Vec<&mut Payload> {
        reply.trace.iter_mut().flat_map(Run::payloads_mut).collect()
    }

    fn outcome(reply: &AgentRunReply) -> Outcome {
        reply.outcome
    }
}

pub(crate) fn user_of(id: Option<UserId>) -> Option<String> {
    id.map(|id| id.0).filter(|id| !id.is_empty())
}

/// The conversation that the run `debug_id` left, if it is this agent's with this user.
fn history_of(
    cx: &RequestContext,
    debug_id: &str,
    key: &str,
    user: Option<&str>,
) -> Result<Vec<Message>> {
    let run = cx.stored_run(debug_id)?;
    if run.kind != RunKind::Agent || run.name != key || run.user_id.as_deref() != user {
        return Err(Error::Refused(format!(
            "The run {} is not one of this agent with this user. Leave previousId out to start a new conversation.",
            run.debug_id
        )));
    }
    if run.run_status == Status::Running {
        return Err(Error::Refused(format!(
            "The run {} is still running. Continue the conversation once it has ended.",
            run.debug_id
        )));
    }
    Ok(run.history)
}

impl Handler for TestTool {
    const REDACTS_ARGUMENTS: bool = false;

    async fn handle(self, cx: &RequestContext) -> Result<ToolRunReply> {
        let spec = RunSpec {
            user: user_of(self.user_id),
            dry_run: self.dry_run,
            parent: cx.calling_run.clone(),
            ..RunSpec::default()
        };
        let mut run = test_tool(cx, &self.tool, self.args, spec).await?;
        if self.mask {
            run.mask();
        }
        let mut reply = run.reply(self.verbose);
        reply.trace = self.trace.then_some(run.finished.run);
        Ok(reply)
    }

    fn payloads(reply: &mut ToolRunReply) -> Vec<&mut Payload> {
        reply.payloads_mut()
    }

    fn outcome(reply: &ToolRunReply) -> Outcome {
        reply.outcome
    }

    fn shorten_for_model(_: &RequestContext, reply: &mut ToolRunReply) {
        let request = reply.request.iter_mut().map(|request| &mut request.body);
        let response = reply.response.iter_mut().map(|response| &mut response.body);
        for value in request.chain([&mut reply.args]) {
            take_media(value);
        }
        for payload in response.chain([&mut reply.result]) {
            take_payload_media(payload);
        }
    }
}

impl Handler for InspectAgentDebug {
    async fn handle(self, cx: &RequestContext) -> Result<Run> {
        cx.stored_run(&self.debug_id)
    }

    fn payloads(run: &mut Run) -> Vec<&mut Payload> {
        run.payloads_mut().collect()
    }

    fn shorten_for_model(cx: &RequestContext, run: &mut Run) {
        let most = cx.settings().limits.tool_result_size;
        let calls = run.tool_calls.iter_mut().chain(&mut run.handler);
        for call in calls {
            call.change_values(|payload| {
                take_payload_media(payload);
                if let Some(start) = toolmill_agent::truncate_result(&payload.plain_text(), most) {
                    *payload = Value::from(start).into();
                }
            });
        }
    }
}

impl Handler for ResumeRun {
    async fn handle(self, cx: &RequestContext) -> Result<Run> {
        Ok(resume_run(cx, &self.debug_id).await?.run)
    }

    fn payloads(run: &mut Run) -> Vec<&mut Payload> {
        run.payloads_mut().collect()
    }

    fn outcome(run: &Run) -> Outcome {
        Outcome::of(&run.error)
    }
}
