//! Agreeing on a revision: discovery first, then the handshake of the older ones.

use std::pin::pin;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use toolmill_secrets::Redactor;
use toolmill_text::excerpt;

use super::connection::Connection;
use super::{McpError, STATELESS_VERSION};

/// The revisions that begin with a handshake, the newest first.
const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

/// The wait after which the handshake goes out too. Silence may be an old server's way, or a slow
/// start.
const DISCOVERY_WAIT: Duration = Duration::from_secs(1);

pub(super) fn client_info() -> Value {
    json!({"name": "toolmill", "version": env!("CARGO_PKG_VERSION")})
}

/// A revision, and the result that has the server's capabilities.
type Negotiated = (&'static str, Value);

impl Connection {
    pub async fn greet(&mut self, may_discover: bool, secrets: &Redactor) -> Result<(), McpError> {
        let (version, greeting) = if may_discover {
            self.negotiate(secrets).await?
        } else {
            self.initialize(secrets).await?
        };
        self.version = Some(version);
        self.capabilities = greeting["capabilities"].clone();
        if version != STATELESS_VERSION {
            self.notify("notifications/initialized").await;
        }
        if greeting["capabilities"]["tools"]["listChanged"] == true {
            self.subscribe();
        }
        Ok(())
    }

    async fn negotiate(&self, secrets: &Redactor) -> Result<Negotiated, McpError> {
        let mut discovery = pin!(self.discover(secrets));
        let mut handshake = pin!(self.initialize(secrets));
        tokio::select! {
            found = &mut discovery => return match found {
                Err(McpError::Refused(_)) => handshake.await,
                found => found,
            },
            () = sleep(DISCOVERY_WAIT) => {}
        }
        // A server that speaks both keeps to the handshake once it has had one, so that wins.
        tokio::select! {
            shaken = &mut handshake => match shaken {
                Err(refusal @ McpError::Refused(_)) => discovery.await.or(Err(refusal)),
                shaken => shaken,
            },
            found = &mut discovery => match found {
                Ok(found) => Ok(timeout(DISCOVERY_WAIT, handshake).await.ok().and_then(Result::ok).unwrap_or(found)),
                Err(_) => handshake.await,
            },
        }
    }

    async fn discover(&self, secrets: &Redactor) -> Result<Negotiated, McpError> {
        let version = STATELESS_VERSION;
        let discovery = self.request(Some(version), "server/discover", json!({}), None, secrets);
        let found = discovery.await?;
        let offered = found["supportedVersions"].as_array();
        if !offered.is_some_and(|offered| offered.contains(&version.into())) {
            return Err(McpError::Refused(format!("does not speak {version}.")));
        }
        Ok((version, found))
    }

    async fn initialize(&self, secrets: &Redactor) -> Result<Negotiated, McpError> {
        let hello = json!({"protocolVersion": HANDSHAKE_VERSIONS[0], "capabilities": {}, "clientInfo": client_info()});
        let greeting = self.request(None, "initialize", hello, None, secrets);
        let greeting = greeting.await?;
        let offered = &greeting["protocolVersion"];
        match HANDSHAKE_VERSIONS
            .into_iter()
            .find(|known| offered == known)
        {
            Some(version) => Ok((version, greeting)),
            None => Err(McpError::Failed(format!(
                "speaks the revision {}, and tm speaks {STATELESS_VERSION}, {}. Install another version of it.",
                excerpt(&offered.to_string(), 50),
                HANDSHAKE_VERSIONS.join(", ")
            ))),
        }
    }
}
