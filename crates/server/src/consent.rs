//! `agents_spawn` for a client that can put a question to its user.

use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ElicitRequest, ElicitRequestParams, InputRequest,
    InputRequiredResult,
};
use rmcp::service::RequestContext;
use serde_json::{Value, json};
use toolmill_text::plain_text;
use toolmill_workbench::{Error, Operation, Reply, Result, Session, endpoint};

use crate::calls::structured;
use crate::{Offer, Server};

const QUESTION: &str = "approval";

async fn perform(session: &Session, name: &str, args: Value) -> Result<Value> {
    let args = args.as_object().cloned().unwrap_or_default();
    Ok(session.perform(endpoint(name)?, args).await?.body)
}

impl Server {
    /// An agent's client is never asked: nothing shows that a person is the one who answers.
    pub(crate) fn can_ask(
        &self,
        request: &CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> bool {
        let offered = context.client_capabilities().and_then(|it| it.elicitation);
        // Over HTTP, an older client's answer would come in a request that any replica may get.
        let can_hear = self.session.is_none() || asks_by_result(context);
        (self.offer, &*request.name) == (Offer::Workbench, "agents_spawn")
            && offered.is_some_and(|it| it.form.is_some() || it.url.is_none())
            && can_hear
            && self.caller.allow(Operation::DecideApproval).is_ok()
    }

    pub(crate) async fn spawn_and_ask(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> CallToolResponse {
        let response = self.try_spawn_and_ask(request, context).await;
        response.unwrap_or_else(|error| structured(error.into()).into())
    }

    async fn try_spawn_and_ask(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse> {
        let session = self.session()?;
        // The state needs no seal, since this caller may approve any request by its id.
        if let Some(state) = request.request_state {
            let answer = request
                .input_responses
                .and_then(|mut it| it.remove(QUESTION));
            let asked = serde_json::from_str(&state)
                .ok()
                .filter(Value::is_object)
                .ok_or_else(|| {
                    Error::Refused(
                        "The requestState is not this server's. Call agents_spawn anew.".to_owned(),
                    )
                })?;
            return decide(&session, asked, &answer.unwrap_or_default()).await;
        }
        let asked = session
            .call("agents_spawn", request.arguments.unwrap_or_default())
            .await?
            .body;
        let waiting = perform(&session, "list_approvals", json!({})).await?;
        let approval = (waiting["approvals"].as_array().into_iter().flatten())
            .find(|it| it["id"] == asked["sessionId"]);
        let Some(question) = approval.and_then(question) else {
            return decide(&session, asked, &Value::Null).await;
        };
        if asks_by_result(&context) {
            let questions = [(
                QUESTION.to_owned(),
                InputRequest::Elicitation(ElicitRequest::new(question)),
            )];
            return Ok(
                InputRequiredResult::new(Some(questions.into()), Some(asked.to_string())).into(),
            );
        }
        // The person may as well decide elsewhere, or let the request expire.
        let elsewhere = async {
            let args = json!({"sessionId": asked["sessionId"], "waitSeconds": 600, "lines": 0});
            while (perform(&session, "read_session", args.clone()).await)
                .is_ok_and(|it| it["state"] == "pending")
            {
                // A process that is closing answers at once.
                tokio::task::yield_now().await;
            }
        };
        let answer = tokio::select! {
            answer = context.peer.create_elicitation(question) => answer.map_or(Value::Null, |it| json!(it)),
            () = elsewhere => Value::Null,
            () = context.ct.cancelled() => Value::Null,
        };
        decide(&session, asked, &answer).await
    }
}

fn asks_by_result(context: &RequestContext<RoleServer>) -> bool {
    context
        .protocol_version()
        .is_some_and(|it| it.as_str() >= "2026")
}

fn question(approval: &Value) -> Option<ElicitRequestParams> {
    let facts = approval["facts"].as_array()?.iter();
    let lines: String = facts
        .map(|it| {
            format!(
                "\n{}: {}",
                plain_text(&it["label"]),
                plain_text(&it["value"])
            )
        })
        .collect();
    let asked = json!({
        "mode": "form",
        "message": format!("Start {}?\n{lines}", plain_text(&approval["title"])),
        "requestedSchema": {
            "type": "object",
            "properties": {"approve": {"type": "boolean", "title": "Start it"}},
            "required": ["approve"],
        },
    });
    serde_json::from_value(asked).ok()
}

/// A question that was dismissed decides nothing, and the request still waits.
async fn decide(session: &Session, mut asked: Value, answer: &Value) -> Result<CallToolResponse> {
    let approve = match answer["action"].as_str() {
        Some("accept") => answer["content"]["approve"].as_bool(),
        Some("decline") => Some(false),
        _ => None,
    };
    let id = asked["sessionId"].clone();
    // Only a session's request is decided here, never a proposal or an agent's settings.
    perform(session, "read_session", json!({"sessionId": id})).await?;
    if let Some(approve) = approve {
        let decision = json!({"approvalId": id, "approve": approve});
        match perform(session, "decide_approval", decision).await {
            // An error would have the caller ask again for a session that may be running.
            Err(Error::Refused(_)) => {
                let late = "The answer came too late to decide the request. `state` tells what became of it.";
                (asked["warnings"].as_array_mut().into_iter()).for_each(|it| it.push(late.into()));
            }
            decided => drop(decided?),
        }
    }
    let args = json!({"sessionId": id, "lines": 0, "waitSeconds": if approve == Some(true) { 10 } else { 0 }});
    let now = perform(session, "read_session", args).await?;
    let note = if now["state"] == "pending" {
        asked["note"].clone()
    } else {
        Value::Null
    };
    Ok(structured(Reply::success(asked).with(now).with(json!({"note": note}))).into())
}
