//! A tool call, and its result as MCP content.

use std::sync::Arc;

use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;
use toolmill_agent::truncate_result;
use toolmill_api::{Outcome, Reply, Result};
use toolmill_runtime::{RequestContext, RunSpec, lacks_tool, test_tool};
use toolmill_secrets::{REFERENCE_HINT, text_has_reference};
use toolmill_text::excerpt;
use toolmill_trace::{Media, Run, Status, take_payload_media};
use toolmill_workbench::{call_tool, is_tool};

use super::{McpServer, Offer};
use crate::logging::log_notice;

/// A result, with the ids of the approvals that its run waits for.
type Called = (CallToolResult, Vec<String>);

fn unknown_tool(name: &str) -> ErrorData {
    let name = excerpt(name, 100);
    let message = format!("Unknown tool: '{name}'. Use tools/list to see them.");
    ErrorData::invalid_params(message, None)
}

impl McpServer {
    /// The context for one call. On stdio, each call reads the files anew.
    pub(super) fn context(&self) -> Result<RequestContext> {
        if let Some(cx) = &self.http_request {
            return Ok(RequestContext::clone(cx));
        }
        let cx = self.runtime.request(self.caller.clone())?;
        let cx = cx.observed_by(Arc::new(log_notice));
        Ok(cx.cancelled_by(self.stop.clone()))
    }

    pub(crate) async fn call(
        &self,
        name: &str,
        args: Map<String, Value>,
        cancel: CancellationToken,
    ) -> Result<Called, ErrorData> {
        let cx = self.context().map(|cx| cx.cancelled_by(cancel));
        match self.offer {
            Offer::Workbench if is_tool(name) => {
                let reply = Box::pin(async { call_tool(&cx?, name, args).await });
                let reply = reply.await.unwrap_or_else(Reply::from);
                let awaited = reply
                    .body
                    .get("approvals")
                    .filter(|_| reply.outcome == Outcome::Waiting);
                let awaited = awaited.and_then(|ids| Vec::deserialize(ids).ok());
                Ok((structured(reply), awaited.unwrap_or_default()))
            }
            Offer::WorkspaceTools { dry_run }
                if !cx.as_ref().is_ok_and(|cx| lacks_tool(cx, name)) =>
            {
                let result = async { workspace_tool(&cx?, name, args, dry_run).await };
                Ok(result
                    .await
                    .unwrap_or_else(|error| (failure(error), Vec::new())))
            }
            _ => Err(unknown_tool(name)),
        }
    }
}

/// A reply as both structure and text, since some clients show a model only one of them.
pub(super) fn structured(reply: Reply) -> CallToolResult {
    let Reply { outcome, body, .. } = reply.stamped();
    match outcome {
        Outcome::Success | Outcome::Waiting => CallToolResult::structured(body),
        Outcome::Failed | Outcome::Unstarted => CallToolResult::structured_error(body),
    }
}

pub(super) fn failure(error: impl ToString) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(error.to_string())])
}

/// Runs one of the workspace's tools. The client's model sees what one of our own agents would.
async fn workspace_tool(
    cx: &RequestContext,
    name: &str,
    args: Map<String, Value>,
    dry_run: bool,
) -> Result<Called> {
    let spec = RunSpec {
        dry_run,
        ..RunSpec::default()
    };
    let run = test_tool(cx, name, Some(args), spec).await?.finished.run;
    let awaited = run.approvals.clone();
    Ok((tool_result(cx, run), awaited))
}

/// The run of one of the workspace's tools as its caller gets it.
pub(super) fn tool_result(cx: &RequestContext, mut run: Run) -> CallToolResult {
    if run.run_status == Status::Waiting {
        let fields = json!({"debugId": run.debug_id, "approvals": run.approvals});
        return structured(Reply::new(Outcome::Waiting, fields));
    }
    if let Some(error) = run.error {
        return failure(error);
    }
    let mut result = run
        .tool_calls
        .first_mut()
        .map(|call| {
            let result = std::mem::take(&mut call.result);
            call.with_notices(result)
        })
        .unwrap_or_default();
    let media = take_payload_media(&mut result);
    let text = result.plain_text().into_owned();
    let hint = text_has_reference(&text).then(|| ContentBlock::text(REFERENCE_HINT));
    let mut answer = match truncate_result(&text, cx.settings().limits.tool_result_size) {
        None if result.value().is_object() && media.is_empty() => {
            CallToolResult::structured(result.into_value())
        }
        start => CallToolResult::success(vec![ContentBlock::text(start.unwrap_or(text))]),
    };
    for (index, file) in media.into_iter().enumerate() {
        let uri = format!("tm://runs/{}/{index}", run.debug_id);
        answer.content.push(media_block(file, uri));
    }
    answer.content.extend(hint);
    answer
}

fn media_block(file: Media, uri: String) -> ContentBlock {
    match file.content_type.split('/').next() {
        Some("image") => ContentBlock::image(file.base64, file.content_type),
        Some("audio") => ContentBlock::audio(file.base64, file.content_type),
        _ => {
            let blob = ResourceContents::blob(file.base64, uri);
            ContentBlock::resource(blob.with_mime_type(file.content_type))
        }
    }
}
