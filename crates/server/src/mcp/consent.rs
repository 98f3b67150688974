//! `agents_spawn` for a client that can put a question to its user.

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ElicitRequest, ElicitRequestParams, InputRequest,
    InputRequiredResult,
};
use serde::Serialize;
use serde_json::{Value, json};
use toolmill_api::agents::Dropped;
use toolmill_api::approvals::{ApprovalDetails, DecideApproval, ListApprovals};
use toolmill_api::sessions::{ReadSession, RequestedSession, SessionReport};
use toolmill_api::{Error, Reply, Result};
use toolmill_runtime::RequestContext;
use toolmill_store::SessionState;
use toolmill_workbench::{call_tool, perform};

use super::calls::structured;
use super::{McpContext, McpServer, Offer};

const QUESTION: &str = "approval";

/// The reply of `agents_spawn`, with the session as it stands after the question.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AnsweredSpawn {
    #[serde(flatten)]
    report: SessionReport,
    dropped_overrides: Vec<Dropped>,
    warnings: Vec<String>,
    note: Option<String>,
}

impl McpServer {
    /// Whether this call asks the client's user. An agent's client is never asked, since nothing
    /// shows that a person is the one who answers.
    pub(super) fn can_ask(&self, request: &CallToolRequestParams, context: &McpContext) -> bool {
        let client = context.client_capabilities();
        let elicitation = client.and_then(|client| client.elicitation);
        // Over HTTP, an older client's answer would come in a request that any replica may get.
        let can_hear = self.http_request.is_none() || asks_by_result(context);
        (self.offer, &*request.name) == (Offer::Workbench, "agents_spawn")
            && elicitation.is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
            && can_hear
            && self.caller.allow::<DecideApproval>().is_ok()
    }

    pub(super) async fn spawn_and_ask(
        &self,
        request: CallToolRequestParams,
        context: McpContext,
    ) -> Result<CallToolResponse> {
        let cx = &self.context()?;
        // The state needs no seal, since this caller may approve any request by its id.
        if let Some(state) = request.request_state {
            let text = "The requestState is not this server's. Call agents_spawn anew.";
            let requested = serde_json::from_str(&state).map_err(|_| Error::refused(text))?;
            let answer = request.input_responses.unwrap_or_default().remove(QUESTION);
            return decide(cx, requested, &answer.unwrap_or_default()).await;
        }
        let reply = call_tool(cx, &request.name, request.arguments.unwrap_or_default()).await?;
        let requested: RequestedSession = reply.decode()?;
        let id = &requested.session.session_id;
        let pending = perform(cx, ListApprovals::default()).await?.approvals;
        let approval = pending.iter().find(|approval| approval.id == *id);
        let Some(question) = approval.and_then(question) else {
            return decide(cx, requested, &Value::Null).await;
        };
        if asks_by_result(&context) {
            let question = InputRequest::Elicitation(ElicitRequest::new(question));
            let questions = [(QUESTION.to_owned(), question)].into();
            let state = reply.body.to_string();
            return Ok(InputRequiredResult::new(Some(questions), Some(state)).into());
        }
        // The person may as well decide elsewhere, or let the request expire.
        let decided_elsewhere = async {
            let is_pending = |report: SessionReport| report.session.state == SessionState::Pending;
            while read_session(cx, id, 600).await.is_ok_and(is_pending) {
                // A process that is closing answers at once.
                tokio::task::yield_now().await;
            }
        };
        let answer = tokio::select! {
            answer = context.peer.create_elicitation(question) => json!(answer.ok()),
            () = decided_elsewhere => Value::Null,
            () = context.ct.cancelled() => Value::Null,
        };
        decide(cx, requested, &answer).await
    }
}

/// Whether the client's revision puts a question in a call's result, not in a request of its own.
fn asks_by_result(context: &McpContext) -> bool {
    let version = context.protocol_version();
    version.is_some_and(|version| version.as_str() >= "2026")
}

fn question(approval: &ApprovalDetails) -> Option<ElicitRequestParams> {
    let mut message = format!("Start {}?\n", approval.title);
    for fact in &approval.facts {
        message += &format!("\n{}: {}", fact.label, fact.value);
    }
    let schema = json!({
        "type": "object",
        "properties": {"approve": {"type": "boolean", "title": "Start it"}},
        "required": ["approve"],
    });
    let question = json!({"mode": "form", "message": message, "requestedSchema": schema});
    serde_json::from_value(question).ok()
}

async fn read_session(cx: &RequestContext, id: &str, wait_seconds: u32) -> Result<SessionReport> {
    let read = ReadSession {
        session_id: id.to_owned(),
        lines: Some(0),
        wait_seconds: Some(wait_seconds),
        ..ReadSession::default()
    };
    perform(cx, read).await
}

/// Applies the user's answer. A dismissed question decides nothing, and the request still waits.
async fn decide(
    cx: &RequestContext,
    mut requested: RequestedSession,
    answer: &Value,
) -> Result<CallToolResponse> {
    let approve = match answer["action"].as_str() {
        Some("accept") => answer["content"]["approve"].as_bool(),
        Some("decline") => Some(false),
        _ => None,
    };
    let id = &requested.session.session_id;
    // Only a session's request is decided here, never a proposal or an agent's settings.
    read_session(cx, id, 0).await?;
    if let Some(approve) = approve {
        let decision = DecideApproval {
            approval_id: id.clone(),
            approve,
        };
        match perform(cx, decision).await {
            // An error would have the caller ask again for a session that may be running.
            Err(Error::Refused(_)) => {
                let late = "The answer came too late to decide the request. `state` tells what became of it.";
                requested.warnings.push(late.to_owned());
            }
            decided => drop(decided?),
        }
    }
    let report = read_session(cx, id, if approve == Some(true) { 10 } else { 0 }).await?;
    let reply = AnsweredSpawn {
        note: (report.session.state == SessionState::Pending).then_some(requested.note),
        report,
        dropped_overrides: requested.dropped_overrides,
        warnings: requested.warnings,
    };
    Ok(structured(Reply::success(reply)).into())
}
