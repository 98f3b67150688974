//! Turns a signed webhook into one queued run.

use std::sync::Arc;

use http::HeaderMap;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use toolmill_api::{Error, Result};
use toolmill_payload::hash_of;
use toolmill_runtime::{RequestContext, queue_task};
use toolmill_tool::Scope;
use toolmill_workspace::Task;

use super::signature::{delivery_id, header};

/// Why a webhook is turned away. Its sender is a stranger until the signature matches.
pub enum WebhookError {
    NoSuchWebhook,
    /// The server lacks the task's secret. This is for its log.
    NoSecret(String),
    Unverified(&'static str),
}

/// A webhook whose signature matches.
pub struct Delivery {
    task: Arc<Task>,
    /// A hash, since a sender's id may have any length.
    id: String,
    /// Whether GitHub only tries the address.
    is_ping: bool,
}

/// What became of a delivery.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// Null for an event that starts nothing.
    pub debug_id: Option<String>,
    /// Whether the same delivery had started that run before.
    pub is_repeat: bool,
}

/// Checks a request to the webhook of the task `name`.
pub fn verify(
    cx: &RequestContext,
    name: &str,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Delivery, WebhookError> {
    let task = cx
        .workspace
        .task(name)
        .map_err(|_| WebhookError::NoSuchWebhook)?;
    let template = &task
        .webhook
        .as_ref()
        .ok_or(WebhookError::NoSuchWebhook)?
        .secret;
    let redactor = cx.secrets();
    let mut scope = Scope::new(&cx.workspace, None, &redactor);
    let secret = scope
        .look_up(template.references())
        .and_then(|()| scope.render(template));
    let secret = secret.map_err(WebhookError::NoSecret)?;
    let id =
        delivery_id(&secret, headers, body, Timestamp::now()).map_err(WebhookError::Unverified)?;
    Ok(Delivery {
        id: hash_of(&id),
        is_ping: header(headers, "x-github-event") == Some("ping"),
        task,
    })
}

impl Delivery {
    /// Queues the task on `body`, unless this delivery has come before or the task does not want it.
    pub async fn accept(self, cx: &RequestContext, body: &[u8]) -> Result<Receipt> {
        let event: Value = serde_json::from_slice(body).map_err(|error| {
            Error::Refused(format!(
                "The webhook's body is not JSON: {error}. Have the sender use application/json."
            ))
        })?;
        if self.is_ping || !self.is_wanted(cx, &event).await? {
            return Ok(Receipt::default());
        }
        let name = &self.task.name;
        cx.change(|store| {
            let earlier = store.delivered_run(cx.environment_name(), name, &self.id)?;
            let is_repeat = earlier.is_some();
            let id = earlier.map_or_else(|| queue_task(cx, store, name, event), Ok)?;
            if !is_repeat {
                store.add_delivery(cx.environment_name(), name, &self.id, &id)?;
            }
            Ok(Receipt {
                debug_id: Some(id),
                is_repeat,
            })
        })
    }

    async fn is_wanted(&self, cx: &RequestContext, event: &Value) -> Result<bool> {
        let Some(condition) = self.task.webhook.as_ref().and_then(|it| it.when.as_ref()) else {
            return Ok(true);
        };
        let (engine, limits) = (&cx.runtime.engine, cx.settings().limits.script);
        let result = engine
            .jq(condition, &event.clone().into(), None, &Value::Null, limits)
            .await;
        let result = result.map_err(|error| {
            Error::Failed(format!(
                "`webhook.when` in {} failed: {error}. Compare it with the event.",
                self.task.file
            ))
        })?;
        Ok(result.is_truthy())
    }
}
