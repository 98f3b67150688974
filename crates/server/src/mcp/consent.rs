//! Puts a request for approval to the user of a client that can ask, first of all that of `agents_spawn`.

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ElicitRequest, ElicitRequestParams, InputRequest,
    InputRequiredResult,
};
use serde::Serialize;
use serde_json::{Value, json};
use toolmill_api::agents::Dropped;
use toolmill_api::approvals::{ApprovalDetails, DecideApproval, GetApproval};
use toolmill_api::sessions::{ReadSession, RequestedSession, SessionReport};
use toolmill_api::{Error, Reply, Result};
use toolmill_runtime::RequestContext;
use toolmill_store::{ApprovalState, SessionState};
use toolmill_workbench::{call_tool, perform};

use super::calls::structured;
use super::{McpContext, McpServer};

pub(super) const QUESTION: &str = "approval";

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
    /// Whether the client's user may be asked. An agent's client is never asked, since nothing
    /// shows that a person is the one who answers.
    pub(super) fn can_ask(&self, context: &McpContext) -> bool {
        let client = context.client_capabilities();
        let elicitation = client.and_then(|client| client.elicitation);
        // Over HTTP, an older client's answer would come in a request that any replica may get.
        let can_hear = self.http_request.is_none() || asks_by_result(context);
        elicitation.is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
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
        let approval = perform(
            cx,
            GetApproval {
                approval_id: id.clone(),
            },
        )
        .await?;
        let is_pending = approval.state == ApprovalState::Pending;
        let Some(question) = question(&approval).filter(|_| is_pending) else {
            return decide(cx, requested, &Value::Null).await;
        };
        if asks_by_result(&context) {
            return Ok(asking_result(question, reply.body.to_string()));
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
pub(super) fn asks_by_result(context: &McpContext) -> bool {
    let version = context.protocol_version();
    version.is_some_and(|version| version.as_str() >= "2026")
}

/// The result that has the client put `question`, and call again with the answer and `state`.
pub(super) fn asking_result(question: ElicitRequestParams, state: String) -> CallToolResponse {
    let question = InputRequest::Elicitation(ElicitRequest::new(question));
    let questions = [(QUESTION.to_owned(), question)].into();
    InputRequiredResult::new(Some(questions), Some(state)).into()
}

/// What the user's `answer` decides. A dismissed question decides nothing, and the request still waits.
pub(super) fn decision_in(answer: &Value) -> Option<bool> {
    match answer["action"].as_str() {
        Some("accept") => answer["content"]["approve"].as_bool(),
        Some("decline") => Some(false),
        _ => None,
    }
}

pub(super) fn question(approval: &ApprovalDetails) -> Option<ElicitRequestParams> {
    let verb = approval.run().map_or("Start", |_| "Approve");
    let mut message = format!("{verb} {}?\n", approval.title);
    for fact in &approval.facts {
        message += &format!("\n{}: {}", fact.label, fact.value);
    }
    let mut schema = json!({
        "type": "object",
        "properties": {"approve": {"type": "boolean", "title": format!("{verb} it")}},
        "required": ["approve"],
    });
    if approval.run().is_some() {
        schema["properties"]["reason"] =
            json!({"type": "string", "title": "Reason, if you reject it", "maxLength": 2000});
    }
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

/// Applies the user's answer.
async fn decide(
    cx: &RequestContext,
    mut requested: RequestedSession,
    answer: &Value,
) -> Result<CallToolResponse> {
    let approve = decision_in(answer);
    let id = &requested.session.session_id;
    // Only a session's request is decided here, never a proposal or an agent's settings.
    read_session(cx, id, 0).await?;
    if let Some(approve) = approve {
        let decision = DecideApproval {
            approval_id: id.clone(),
            approve,
            reason: None,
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
