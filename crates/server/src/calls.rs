//! A tool call, and its result as MCP content.

use std::sync::Arc;

use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use toolmill_secrets::{REFERENCE_HINT, text_has_reference};
use toolmill_text::{excerpt, plain_text};
use toolmill_trace::{Event, take_media};
use toolmill_workbench::{
    Outcome, Reply, Result, RunOptions, Session, truncate_result, workbench_tools,
};

use crate::{Offer, Server};

fn unknown_tool(name: &str) -> ErrorData {
    let message = format!(
        "Unknown tool: '{}'. Use tools/list to see them.",
        excerpt(name, 100)
    );
    ErrorData::invalid_params(message, None)
}

impl Server {
    pub(crate) fn session(&self) -> Result<Session> {
        match &self.session {
            Some(session) => Ok(Session::clone(session)),
            None => Ok(served(
                self.bench.session(self.caller.clone())?,
                self.stop.clone(),
            )),
        }
    }

    pub(crate) async fn call(
        &self,
        name: &str,
        args: Map<String, Value>,
        cancel: CancellationToken,
    ) -> Result<CallToolResult, ErrorData> {
        let session = self.session().map(|session| session.cancelled_by(cancel));
        match self.offer {
            Offer::Workbench if workbench_tools().iter().any(|tool| tool.name == name) => {
                let reply = Box::pin(async { session?.call(name, args).await });
                Ok(structured(reply.await.unwrap_or_else(Reply::from)))
            }
            Offer::WorkspaceTools { dry_run } => {
                if let Ok(session) = &session
                    && session.lacks_tool(name)
                {
                    return Err(unknown_tool(name));
                }
                let result = async { workspace_tool(&session?, name, args, dry_run).await };
                Ok(result
                    .await
                    .unwrap_or_else(|error| failure(error.to_string())))
            }
            Offer::Workbench => Err(unknown_tool(name)),
        }
    }
}

pub(crate) fn served(session: Session, cancel: CancellationToken) -> Session {
    session
        .observed_by(Arc::new(log_notice))
        .cancelled_by(cancel)
}

/// Such as a model's download, or a run that was not stored.
fn log_notice(event: &Event) {
    if let Event::Notice(text) = event {
        crate::tell(text);
    }
}

/// Some clients show a model only the text, and others only the structure.
pub(crate) fn structured(reply: Reply) -> CallToolResult {
    let Reply { outcome, body } = reply.stamped();
    match outcome {
        Outcome::Success => CallToolResult::structured(body),
        Outcome::Failed | Outcome::Unstarted => CallToolResult::structured_error(body),
    }
}

fn failure(text: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(text)])
}

/// The client's model sees what one of our own agents would.
async fn workspace_tool(
    session: &Session,
    name: &str,
    args: Map<String, Value>,
    dry_run: bool,
) -> Result<CallToolResult> {
    let options = RunOptions {
        dry_run,
        ..RunOptions::default()
    };
    let mut run = session
        .test_tool(name, Some(args), options)
        .await?
        .finished
        .run;
    if let Some(error) = run.error {
        return Ok(failure(error));
    }
    let mut result = run
        .tool_calls
        .first_mut()
        .map(|call| {
            let result = call.result.take();
            call.with_notices(result)
        })
        .unwrap_or_default();
    let media = take_media(&mut result);
    let text = plain_text(&result).into_owned();
    let most = session.workspace().settings().limits.tool_result_size;
    let hint = text_has_reference(&text).then(|| ContentBlock::text(REFERENCE_HINT));
    let mut answer = match truncate_result(&text, most) {
        None if result.is_object() && media.is_empty() => CallToolResult::structured(result),
        start => CallToolResult::success(vec![ContentBlock::text(start.unwrap_or(text))]),
    };
    answer
        .content
        .extend(media.into_iter().enumerate().map(|(index, it)| {
            match it.content_type.split('/').next() {
                Some("image") => ContentBlock::image(it.base64, it.content_type),
                Some("audio") => ContentBlock::audio(it.base64, it.content_type),
                _ => {
                    let file = ResourceContents::blob(
                        it.base64,
                        format!("tm://runs/{}/{index}", run.debug_id),
                    );
                    ContentBlock::resource(file.with_mime_type(it.content_type))
                }
            }
        }));
    answer.content.extend(hint);
    Ok(answer)
}
