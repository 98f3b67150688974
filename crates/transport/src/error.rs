use std::time::Duration;

use toolmill_trace::human_bytes;
use url::Url;

/// Messages name an origin at most, since a path or a query may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("The request was held back, because this is a dry run.")]
    HeldBack,
    #[error("The request was not sent, because this is a replay.")]
    Offline,
    #[error("{origin} timed out after {limit:?}. Check the server, or raise `timeout`.")]
    Timeout { origin: String, limit: Duration },
    #[error("Could not connect to {origin}: {reason}. {}", connect_advice(.reason))]
    Connect { origin: String, reason: String },
    #[error("The exchange with {origin} broke off: {reason}. The request may have taken effect.")]
    Broken { origin: String, reason: String },
    #[error(
        "The response is larger than {}. Ask the API for less, or raise `limits.response_size` in tm.yaml.",
        human_bytes(*.limit)
    )]
    TooLarge { limit: u64 },
    #[error(
        "The response holds more than {limit} JSON values. Ask the API for less, or raise `limits.response_size` in tm.yaml, which allows one for every 8 bytes."
    )]
    TooManyValues { limit: u64 },
    #[error("A redirect was not followed: {0}. Check the URL.")]
    Redirect(String),
    #[error("The HTTP client could not start: {0}.")]
    Setup(String),
}

impl Error {
    pub(crate) fn from_client(url: &Url, error: reqwest::Error) -> Self {
        let origin = origin_of(url);
        let never_connected = error.is_connect();
        let error = error.without_url();
        let mut cause: &dyn std::error::Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        let reason = cause.to_string();
        if never_connected {
            Self::Connect { origin, reason }
        } else {
            Self::Broken { origin, reason }
        }
    }

    /// Whether the same request might work a moment later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Connect { reason, .. } => !is_about_certificate(reason),
            Self::Timeout { .. } | Self::Broken { .. } => true,
            _ => false,
        }
    }
}

pub(crate) fn origin_of(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn is_about_certificate(reason: &str) -> bool {
    reason.contains("certificate")
}

fn connect_advice(reason: &str) -> &'static str {
    let proxied = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"]
        .iter()
        .any(|name| {
            let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
            is_set(name) || is_set(&name.to_lowercase())
        });
    if is_about_certificate(reason) {
        "To trust a private authority, add it to the system's roots or name it in SSL_CERT_FILE."
    } else if proxied {
        "Check the URL and the proxy in the environment; NO_PROXY lists hosts that skip it."
    } else {
        "Check the URL, and that the server is running."
    }
}
