//! Running a tool or an agent, and reading its trace.

use std::borrow::Cow;
use std::mem::take;
use std::sync::Arc;

use serde_json::Value;
use toolmill_api::runs::{
    AgentRunReply, FileUpload, InspectAgentDebug, MOST_FILES, ResumeRun, RunAgentTest, TestTool,
    ToolRunReply,
};
use toolmill_api::{Error, Outcome, Result, UserId, non_blank};
use toolmill_payload::Payload;
use toolmill_runtime::{
    RequestContext, RunSpec, UserSecrets, check_file_size, resume_run, run_agent, test_tool,
};
use toolmill_store::stored_id;
use toolmill_text::human_bytes;
use toolmill_trace::{
    Attachment, Compaction, Message, Run, RunKind, Status, take_media, take_payload_media,
};

use crate::handler::Handler;
use crate::own_runs::own_run;

impl Handler for RunAgentTest {
    const REDACTS_ARGUMENTS: bool = false;

    async fn handle(mut self, cx: &RequestContext) -> Result<AgentRunReply> {
        let spec = spec_of(cx, &mut self)?;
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

/// The run that `asked` describes. Its files and its secrets move there.
pub(crate) fn spec_of(cx: &RequestContext, asked: &mut RunAgentTest) -> Result<RunSpec> {
    let mut spec = RunSpec {
        user: user_of(asked.user_id.take()),
        user_secrets: user_secrets(take(&mut asked.user_secrets))?,
        files: attachments(cx, take(&mut asked.files))?,
        dry_run: asked.dry_run,
        previous: non_blank(&asked.previous_id).map(stored_id),
        parent: cx.calling_run.clone(),
        ..RunSpec::default()
    };
    if let Some(id) = &spec.previous {
        spec.history = history_of(cx, id, &asked.agent_key, spec.user.as_deref())?;
    }
    Ok(spec)
}

/// The files of one message, if they are within the limits.
pub(crate) fn attachments(cx: &RequestContext, files: Vec<FileUpload>) -> Result<Vec<Attachment>> {
    if files.len() > MOST_FILES {
        return Err(Error::TooLarge(format!(
            "A message has more than the limit of {MOST_FILES} files. Send them in several messages."
        )));
    }
    let attach = |sent: FileUpload| {
        let file = Attachment::from_base64(&sent.name, &sent.content_type, &sent.base64);
        let file = file.map_err(Error::Refused)?;
        check_file_size(cx, &file).map(|()| file)
    };
    files.into_iter().map(attach).collect()
}

/// The secrets that came with a request, without the blank ones, if they are within the limits.
pub(crate) fn user_secrets(mut secrets: UserSecrets) -> Result<Arc<UserSecrets>> {
    const MOST: usize = 32;
    const LONGEST: usize = 16 << 10;
    secrets.retain(|_, value| !value.trim().is_empty());
    let is_name = |name: &str| {
        name.len() <= 64
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    };
    let fits = |(name, value): (&String, &String)| is_name(name) && value.len() <= LONGEST;
    if secrets.len() <= MOST && secrets.iter().all(fits) {
        return Ok(Arc::new(secrets));
    }
    Err(Error::Refused(format!(
        "The user's secrets are past their limits. Send up to {MOST} of up to {} each, named with up to 64 letters, digits, `_` and `-`.",
        human_bytes(LONGEST as u64)
    )))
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
    let run = own_run(cx, debug_id)?;
    if run.kind != RunKind::Agent || run.name != key || run.user_id.as_deref() != user {
        return Err(Error::Refused(format!(
            "The run {} is not one of this agent with this user. Leave previousId out to start a new conversation.",
            run.debug_id
        )));
    }
    refuse_unfinished(cx, &run)?;
    Ok(run.history)
}

impl Handler for TestTool {
    const REDACTS_ARGUMENTS: bool = false;

    async fn handle(self, cx: &RequestContext) -> Result<ToolRunReply> {
        let spec = RunSpec {
            user: user_of(self.user_id),
            user_secrets: user_secrets(self.user_secrets)?,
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
        let mut run = cx.stored_run(&self.debug_id)?;
        if let Cow::Owned(messages) = Compaction::applied(&run.history) {
            run.compacted_history = messages;
        }
        Ok(run)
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
    const REDACTS_ARGUMENTS: bool = false;

    async fn handle(self, cx: &RequestContext) -> Result<Run> {
        Ok(
            resume_run(cx, &self.debug_id, user_secrets(self.user_secrets)?)
                .await?
                .run,
        )
    }

    fn payloads(run: &mut Run) -> Vec<&mut Payload> {
        run.payloads_mut().collect()
    }

    fn outcome(run: &Run) -> Outcome {
        match run.run_status {
            Status::Waiting => Outcome::Waiting,
            _ => Outcome::of(&run.error),
        }
    }
}

/// Fails if `run` is yet to end. A conversation that went on from it would leave out what it still does.
pub(crate) fn refuse_unfinished(cx: &RequestContext, run: &Run) -> Result<()> {
    let is_to_go_on = run.run_status == Status::Interrupted
        && cx.lookup(|store| Ok(store.is_going_on(&run.debug_id)?))?;
    if is_to_go_on || matches!(run.run_status, Status::Running | Status::Waiting) {
        let status = if is_to_go_on {
            Status::Running
        } else {
            run.run_status
        };
        return Err(Error::Refused(format!(
            "The run {} is still {}. Continue the conversation once it has ended.",
            run.debug_id,
            status.as_str()
        )));
    }
    Ok(())
}
