//! Why a request failed, in words that give no secret away.

use std::time::Duration;

use toolmill_secrets::{REDACTED, Redactor};
use toolmill_text::human_bytes;
use url::{Position, Url};

use crate::Request;

/// A failed request. Its message names an origin at most, since a path or a query may hold a secret.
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
    #[error(
        "The response has the Content-Encoding `{0}`, and tm decodes only gzip, deflate, br and zstd. Ask for another with the header Accept-Encoding."
    )]
    Encoding(String),
    #[error("The response cannot be read back from its temporary file: {0}. Check the disk.")]
    Spool(String),
    #[error("A redirect was not followed: {0}. Check the URL.")]
    Redirect(String),
    #[error(
        "The POST was answered with a redirect ({status}) to {target}, so it was not carried out. {} Use that address in place of the present one.",
        if *.is_write { "The write was lost." } else { "Following it would drop the body." }
    )]
    Moved {
        status: u16,
        target: String,
        is_write: bool,
    },
    #[error("The HTTP client could not start: {0}.")]
    Setup(String),
}

impl Error {
    pub(crate) fn from_client(
        url: &Url,
        visibility: HostVisibility,
        error: reqwest::Error,
    ) -> Self {
        let origin = visibility.origin(url);
        let never_connected = error.is_connect();
        let error = error.without_url();
        let mut cause: &dyn std::error::Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        let reason = visibility.reason(url, cause.to_string());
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

/// Whether errors and notes may say where a request went.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HostVisibility {
    Shown,
    /// A secret supplied its host. Where it is redirected to would give that away too.
    Hidden,
}

impl HostVisibility {
    pub fn of(request: &Request, secrets: &Redactor) -> Self {
        let host = &request.url[Position::BeforeHost..Position::AfterPort];
        // A secret that is only a part of the host may be too short for the redactor.
        let is_part = |secret: &String| secret.len() > 3 && host.contains(&secret.to_lowercase());
        if request.secrets.iter().any(is_part) || secrets.is_secret_host(host) {
            Self::Hidden
        } else {
            Self::Shown
        }
    }

    pub fn origin(self, url: &Url) -> String {
        match self {
            Self::Shown => url.origin().ascii_serialization(),
            Self::Hidden => REDACTED.to_owned(),
        }
    }

    fn reason(self, url: &Url, reason: String) -> String {
        match (self, reason.split_once(" for name ")) {
            (Self::Shown, _) => reason,
            // The rest lists the names in the certificate.
            (Self::Hidden, Some((start, _))) => format!("{start} for the host's name"),
            (Self::Hidden, None) => reason.replace(url.host_str().unwrap_or(REDACTED), REDACTED),
        }
    }
}

fn is_about_certificate(reason: &str) -> bool {
    reason.contains("certificate")
}

fn connect_advice(reason: &str) -> &'static str {
    let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let proxied = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"]
        .iter()
        .any(|name| is_set(name) || is_set(&name.to_lowercase()));
    if is_about_certificate(reason) {
        "To trust a private authority, add it to the system's roots or name it in SSL_CERT_FILE."
    } else if proxied {
        "Check the URL and the proxy in the environment; NO_PROXY lists hosts that skip it."
    } else {
        "Check the URL, and that the server is running."
    }
}
