//! `tm mcp` for a remote server: each message on stdin is posted to it, and its answers are written out.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ::http::header::{ACCEPT, CONTENT_TYPE};
use ::http::{HeaderName, HeaderValue, Method, StatusCode};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use toolmill_client::{Events, LONGEST_SILENCE, Remote, TIME_FOR_A_RUN};
use toolmill_transport::Request;
use toolmill_workbench::{Error, Result};

use crate::Offer;
use crate::stdio::{read_in_background, write};

const NEW_VERSION: &str = "io.modelcontextprotocol/protocolVersion";

struct Relay {
    remote: Remote,
    offer: Offer,
    /// The revision that a handshake settled on.
    version: OnceLock<String>,
}

/// Relays until the client has closed stdin and has its answers, or `stop` is cancelled.
pub async fn relay_stdio(
    remote: Remote,
    offer: Offer,
    stop: CancellationToken,
) -> Result<(), String> {
    let mut incoming = read_in_background().map_err(crate::no_thread)?;
    let version = OnceLock::new();
    let relay = Arc::new(Relay {
        remote,
        offer,
        version,
    });
    // Streams are never done, so they are not waited for.
    let (mut calls, mut streams) = (JoinSet::new(), JoinSet::new());
    let mut open: Vec<(Value, tokio::task::AbortHandle)> = Vec::new();
    while let Some(Some(message)) = stop.run_until_cancelled(incoming.recv()).await {
        let (message, relay) = (json!(message), relay.clone());
        let id = message["id"].clone();
        while calls
            .try_join_next()
            .or_else(|| streams.try_join_next())
            .is_some()
        {}
        open.retain(|(_, task)| !task.is_finished());
        match message["method"].as_str().unwrap_or_default() {
            // Closing its connection cancels a request on whichever replica has it.
            "notifications/cancelled" => (open.iter())
                .filter(|(id, _)| *id == message["params"]["requestId"])
                .for_each(|(_, task)| task.abort()),
            "notifications/initialized" if offer != Offer::Workbench => {
                // Before the client can list the tools, so that it misses no later change.
                let events = stop.run_until_cancelled(relay.open_changes()).await;
                streams.spawn(relay.hear_changes(events.flatten()));
            }
            _ if id.is_null() => {}
            "initialize" => (stop.run_until_cancelled(relay.ask(message)).await).unwrap_or(()),
            "subscriptions/listen" => open.push((id, streams.spawn(relay.ask(message)))),
            _ => open.push((id, calls.spawn(relay.ask(message)))),
        }
    }
    stop.run_until_cancelled(async { while calls.join_next().await.is_some() {} })
        .await;
    Ok(())
}

impl Relay {
    fn request(&self, method: Method, message: &Value) -> Request {
        let path = match self.offer {
            Offer::Workbench => &["mcp"][..],
            Offer::WorkspaceTools { .. } => &["mcp", "tools"],
        };
        let mut request = self.remote.request(method, path.iter().copied());
        if self.offer == (Offer::WorkspaceTools { dry_run: true }) {
            request.url.set_query(Some("dryRun=true"));
        }
        let params = &message["params"];
        let version = params["_meta"][NEW_VERSION].as_str();
        let headers = [
            (ACCEPT, Some("application/json, text/event-stream")),
            (CONTENT_TYPE, Some("application/json")),
            (
                HeaderName::from_static("mcp-protocol-version"),
                version.or(self.version.get().map(String::as_str)),
            ),
            (
                HeaderName::from_static("mcp-method"),
                message["method"].as_str(),
            ),
            (HeaderName::from_static("mcp-name"), params["name"].as_str()),
        ];
        for (name, value) in headers {
            if let Some(value) = value.and_then(|it| HeaderValue::from_str(it).ok()) {
                request.headers.insert(name, value);
            }
        }
        request
    }

    /// Every request gets an answer, from the server or about it.
    async fn ask(self: Arc<Self>, message: Value) {
        if let Err(error) = self.post(&message).await {
            let error = json!({"code": -32603, "message": error.to_string()});
            let _ = write(&json!({"jsonrpc": "2.0", "id": message["id"], "error": error}));
        }
    }

    async fn post(&self, message: &Value) -> Result<()> {
        let mut request = self.request(Method::POST, message);
        request.body = message.to_string().into();
        let incoming = match Events::of(self.remote.open(&request, TIME_FOR_A_RUN).await?) {
            Ok(events) => return self.pass_on(events).await,
            Err(incoming) => incoming,
        };
        let response =
            (incoming.read_to_end().await).map_err(|it| Error::Failed(it.to_string()))?;
        let answer: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        if answer.get("jsonrpc").is_none() {
            return Err(self.refusal(response.status, &answer, &response.body));
        }
        if let Some(version) = answer["result"]["protocolVersion"].as_str() {
            self.version.get_or_init(|| version.to_owned());
        }
        let _ = write(&answer);
        Ok(())
    }

    fn refusal(&self, status: StatusCode, reply: &Value, bytes: &[u8]) -> Error {
        let said = String::from_utf8_lossy(bytes);
        let said = self.remote.quote(reply["error"].as_str().unwrap_or(&said));
        Error::Failed(format!(
            "{} answered {status}. {said}",
            self.remote.origin()
        ))
    }

    /// Fails if the stream ends with no answer.
    async fn pass_on(&self, mut events: Events) -> Result<()> {
        while let Some(event) = events.next().await? {
            if let Ok(message) = serde_json::from_str::<Value>(&event.data) {
                let _ = write(&message);
                if message.get("method").is_none() {
                    return Ok(());
                }
            }
        }
        Err(Error::Failed(format!(
            "{} ended the stream. Ask again.",
            self.remote.origin()
        )))
    }

    async fn open_changes(&self) -> Option<Events> {
        let request = self.request(Method::GET, &Value::Null);
        Events::of(self.remote.open(&request, LONGEST_SILENCE).await.ok()?).ok()
    }

    async fn hear_changes(self: Arc<Self>, mut stream: Option<Events>) {
        loop {
            if let Some(events) = stream {
                let _ = self.pass_on(events).await;
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
            stream = self.open_changes().await;
            if stream.is_some() {
                // There may have been a change while no stream was open.
                let _ = write(&crate::list_changed());
            }
        }
    }
}
