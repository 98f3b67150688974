//! Asks the client's user for the approvals that a call's run waits for, and continues the run.

use std::time::Duration;

use rmcp::model::{CallToolResponse, CallToolResult};
use serde_json::{Value, json};
use toolmill_api::Result;
use toolmill_api::approvals::{ApprovalDetails, GetApproval};
use toolmill_runtime::RequestContext;
use toolmill_store::ApprovalState;
use toolmill_text::excerpt;
use toolmill_workbench::perform;
use toolmill_workbench::waiting_runs::{decide_and_follow, reply_of_run};

use super::calls::{structured, tool_result};
use super::consent::{asking_result, asks_by_result, decision_in, question};
use super::{McpContext, McpServer, Offer};

const POLL: Duration = Duration::from_millis(500);
const LONGEST_REASON: usize = 2000;

async fn read(cx: &RequestContext, id: &str) -> Result<ApprovalDetails> {
    let approval_id = id.to_owned();
    perform(cx, GetApproval { approval_id }).await
}

/// Ends when the person has decided elsewhere, or the request has expired.
async fn decided_elsewhere(cx: &RequestContext, id: &str) {
    while read(cx, id)
        .await
        .is_ok_and(|it| it.state == ApprovalState::Pending)
    {
        tokio::time::sleep(POLL).await;
    }
}

impl McpServer {
    /// Applies the user's `answer` on the approval `id`, and gives the run as it then stands.
    async fn apply(
        &self,
        cx: &RequestContext,
        id: &str,
        answer: &Value,
    ) -> Result<(CallToolResult, Vec<String>)> {
        let reason = answer["content"]["reason"]
            .as_str()
            .map(|it| excerpt(it, LONGEST_REASON));
        let finished = decide_and_follow(cx, id, decision_in(answer), reason).await?;
        let mut awaited = finished.run.approvals.clone();
        // A user who has dismissed the question is not asked the next.
        if awaited.iter().any(|other| other == id) {
            awaited.clear();
        }
        let result = match self.offer {
            Offer::Workbench => structured(reply_of_run(cx, finished)),
            Offer::WorkspaceTools { .. } => tool_result(cx, finished.run),
        };
        Ok((result, awaited))
    }

    /// Goes on from an answer that came with a repeat of the call. Its state needs no seal, since this
    /// caller may decide on any approval by its id.
    pub(super) async fn take_answer(
        &self,
        cx: &RequestContext,
        context: &McpContext,
        id: &str,
        answer: &Value,
    ) -> Result<CallToolResponse> {
        let (result, awaited) = self.apply(cx, id, answer).await?;
        self.ask_for(cx, context, result, awaited).await
    }

    /// Asks for each of `awaited` in turn. `result` says that the run waits, in case nobody decides.
    pub(super) async fn ask_for(
        &self,
        cx: &RequestContext,
        context: &McpContext,
        mut result: CallToolResult,
        mut awaited: Vec<String>,
    ) -> Result<CallToolResponse> {
        while let Some(id) = awaited.first().cloned()
            && let Some(question) = question(&read(cx, &id).await?)
        {
            if asks_by_result(context) {
                return Ok(asking_result(question, id));
            }
            let answer = tokio::select! {
                answer = context.peer.create_elicitation(question) => json!(answer.ok()),
                () = decided_elsewhere(cx, &id) => Value::Null,
                () = context.ct.cancelled() => break,
                () = cx.cancel.cancelled() => break,
            };
            (result, awaited) = self.apply(cx, &id, &answer).await?;
        }
        Ok(result.into())
    }
}
