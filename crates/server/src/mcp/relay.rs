//! `tm mcp` for a remote server: each message on stdin is posted to it, and its answers are written out.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{HeaderValue, Method};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use toolmill_api::{Error, Result};
use toolmill_client::{Events, LONGEST_SILENCE, Remote, TIME_FOR_A_RUN};
use toolmill_transport::Request;

use super::stdio::{read_in_background, write};
use super::{Offer, list_changed, no_thread};

const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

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
    let mut incoming = read_in_background().map_err(no_thread)?;
    let relay = Arc::new(Relay {
        remote,
        offer,
        version: OnceLock::new(),
    });
    // Streams are never done, so they are not waited for.
    let (mut calls, mut streams) = (JoinSet::new(), JoinSet::new());
    let mut open: Vec<(Value, tokio::task::AbortHandle)> = Vec::new();
    while let Some(Some(message)) = stop.run_until_cancelled(incoming.recv()).await {
        let (message, relay) = (json!(message), relay.clone());
        let id = message["id"].clone();
        while calls.try_join_next().is_some() || streams.try_join_next().is_some() {}
        open.retain(|(_, task)| !task.is_finished());
        match message["method"].as_str().unwrap_or_default() {
            // Closing its connection cancels a request on whichever replica has it.
            "notifications/cancelled" => open
                .iter()
                .filter(|(id, _)| *id == message["params"]["requestId"])
                .for_each(|(_, task)| task.abort()),
            "notifications/initialized" if offer != Offer::Workbench => {
                // Before the client can list the tools, so that it misses no later change.
                let events = stop.run_until_cancelled(relay.open_changes()).await;
                streams.spawn(relay.relay_changes(events.flatten()));
            }
            _ if id.is_null() => {}
            "initialize" => drop(stop.run_until_cancelled(relay.ask(message)).await),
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
        let version = params["_meta"][VERSION_KEY].as_str();
        let version = version.or(self.version.get().map(String::as_str));
        for (name, value) in [
            ("accept", Some("application/json, text/event-stream")),
            ("content-type", Some("application/json")),
            ("mcp-protocol-version", version),
            ("mcp-method", message["method"].as_str()),
            ("mcp-name", params["name"].as_str()),
        ] {
            if let Some(value) = value.and_then(|text| HeaderValue::from_str(text).ok()) {
                request.headers.insert(name, value);
            }
        }
        request
    }

    /// Relays a request. It always gets an answer, from the server or about it.
    async fn ask(self: Arc<Self>, message: Value) {
        if let Err(error) = self.post(&message).await {
            let error = json!({"code": -32603, "message": error.to_string()});
            send(&json!({"jsonrpc": "2.0", "id": message["id"], "error": error}));
        }
    }

    async fn post(&self, message: &Value) -> Result<()> {
        let mut request = self.request(Method::POST, message);
        request.body = message.to_string().into();
        let incoming = match Events::of(self.remote.open(&request, TIME_FOR_A_RUN).await?) {
            Ok(events) => return self.pass_on(events).await,
            Err(incoming) => incoming,
        };
        let response = incoming.read_to_end().await;
        let response = response.map_err(|error| Error::Failed(error.to_string()))?;
        let answer: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        if answer.get("jsonrpc").is_none() {
            let body = String::from_utf8_lossy(&response.body);
            let text = self.remote.quote(answer["error"].as_str().unwrap_or(&body));
            return Err(self.failure(&format!("answered {}. {text}", response.status)));
        }
        if let Some(version) = answer["result"]["protocolVersion"].as_str() {
            self.version.get_or_init(|| version.to_owned());
        }
        send(&answer);
        Ok(())
    }

    fn failure(&self, text: &str) -> Error {
        Error::Failed(format!("{} {text}", self.remote.origin()))
    }

    /// Writes out a stream's messages up to the answer. It fails if the stream ends with none.
    async fn pass_on(&self, mut events: Events) -> Result<()> {
        while let Some(event) = events.next().await? {
            if let Ok(message) = serde_json::from_str::<Value>(&event.data) {
                send(&message);
                if message.get("method").is_none() {
                    return Ok(());
                }
            }
        }
        Err(self.failure("ended the stream. Ask again."))
    }

    async fn open_changes(&self) -> Option<Events> {
        let request = self.request(Method::GET, &Value::Null);
        Events::of(self.remote.open(&request, LONGEST_SILENCE).await.ok()?).ok()
    }

    async fn relay_changes(self: Arc<Self>, mut stream: Option<Events>) {
        loop {
            if let Some(events) = stream
                && let Err(error) = self.pass_on(events).await
            {
                tracing::debug!("The stream of changes to the tools is opened anew. {error}");
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
            stream = self.open_changes().await;
            if stream.is_some() {
                // There may have been a change while no stream was open.
                send(&list_changed());
            }
        }
    }
}

fn send(message: &Value) {
    if let Err(error) = write(message) {
        tracing::warn!("An answer could not be written to stdout: {error}.");
    }
}
