//! Why an attempt failed, whether another is worth making, and what to tell the user.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde_json::Value;
use toolmill_secrets::Redactor;
use toolmill_text::excerpt;
use toolmill_transport::{Error, retry_after};

use crate::Endpoint;

/// How much of a provider's own words an error message quotes.
const QUOTED_BYTES: usize = 600;

/// Advice that is of no use to a program, which has no preset.
pub(crate) const OR_FALLBACK: &str = ", or give the preset a `fallback`";

/// Marks of a limit that no short wait lifts. Gemini names its daily quotas `...PerDay...`.
const QUOTA_MARKS: [&str; 17] = [
    "insufficient_quota",
    "spend_limit_exceeded",
    "spend_limit_reached",
    "usage_limit_exceeded",
    "usage_limit_reached",
    "budget_exceeded",
    "blocked_api_access",
    "Key limit exceeded",
    "spending limit",
    "API usage limits",
    "billing_error",
    "billing_hard_limit_reached",
    "billing_not_active",
    "credit_balance_exhausted",
    "credit balance is too low",
    "PerDay",
    "-per-day",
];

/// Words of a refusal to take a file, whose status is 404 at OpenRouter and 500 at llama-server and Ollama.
const ABOUT_FILES: [&str; 6] = [
    "image",
    "pdf",
    "multimodal",
    "multi-modal",
    "vision ",
    "file input",
];

/// How providers say that a prompt is too long for the model, in lower case.
const OVERFLOW_MARKS: [&str; 13] = [
    "context_length_exceeded",
    "maximum context length",
    "exceeds the context",
    "exceed context limit",
    "exceeds the available context",
    "context window exceeded",
    "context length exceeded",
    "greater than the context length",
    "prompt is too long",
    "input is too long",
    "maximum prompt length",
    "exceeds the maximum number of tokens",
    "reduce the length of the messages",
];

/// Why one attempt at a model call failed.
#[derive(Debug)]
pub(crate) struct Failure {
    kind: FailureKind,
    /// The HTTP status, unless the failure came after a successful one.
    status: Option<StatusCode>,
    /// The provider's own words, neither redacted nor cut yet.
    detail: String,
    /// How long the provider asks to be left alone.
    pub asked_wait: Option<Duration>,
    /// Whether the provider said `x-should-retry: false`.
    is_final: bool,
}

#[derive(Debug)]
enum FailureKind {
    Transport(Error),
    BadKey,
    Forbidden,
    NotFound,
    Rejected,
    /// The prompt is too long for the model.
    Overflow,
    Quota,
    RateLimit,
    Outage,
    /// The provider gave up on its answer, for a reason that has no kind of its own.
    Abandoned,
    Unfinished,
    Unreadable,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(FailureKind::Transport(error), String::new())
    }
}

impl Failure {
    fn new(kind: FailureKind, detail: impl Into<String>) -> Self {
        Self {
            kind,
            status: None,
            detail: detail.into(),
            asked_wait: None,
            is_final: false,
        }
    }

    pub fn unfinished() -> Self {
        Self::new(FailureKind::Unfinished, String::new())
    }

    pub fn unreadable(body: &[u8]) -> Self {
        Self::new(FailureKind::Unreadable, String::from_utf8_lossy(body))
    }

    pub fn abandoned(reason: impl Into<String>) -> Self {
        Self::new(FailureKind::Abandoned, reason)
    }

    /// An error inside a response whose status was a success.
    pub fn reported(body: &Value) -> Self {
        Self::from_body(implied_status(error_of(body)), body)
    }

    pub fn from_response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let body =
            serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into());
        let failure = Self::from_body(Some(status.as_u16().into()), &body);
        let should_retry = headers.get("x-should-retry");
        Self {
            status: Some(status),
            asked_wait: retry_after(headers).or(failure.asked_wait),
            is_final: should_retry.is_some_and(|value| value == "false"),
            ..failure
        }
    }

    fn from_body(status: Option<u64>, body: &Value) -> Self {
        let error = error_of(body);
        let text = error.to_string();
        let is_overflow = || {
            let text = text.to_lowercase();
            OVERFLOW_MARKS.iter().any(|mark| text.contains(mark))
        };
        let kind = match status {
            Some(401) => FailureKind::BadKey,
            Some(400) if text.contains("API_KEY_INVALID") => FailureKind::BadKey,
            Some(402) => FailureKind::Quota,
            None | Some(400 | 403 | 429) if QUOTA_MARKS.iter().any(|mark| text.contains(mark)) => {
                FailureKind::Quota
            }
            None | Some(400 | 413 | 422 | 500) if is_overflow() => FailureKind::Overflow,
            Some(403) => FailureKind::Forbidden,
            Some(404 | 405) => FailureKind::NotFound,
            Some(429) => FailureKind::RateLimit,
            Some(408 | 500..) => FailureKind::Outage,
            Some(_) => FailureKind::Rejected,
            None => FailureKind::Abandoned,
        };
        Self {
            asked_wait: retry_delay(error),
            ..Self::new(kind, words_of(error))
        }
    }

    pub fn is_worth_retrying(&self) -> bool {
        let may_pass = match &self.kind {
            // The user has waited as long as they chose to, and the provider may bill each attempt.
            FailureKind::Transport(Error::Timeout { .. }) => false,
            FailureKind::Transport(error) => error.is_transient(),
            FailureKind::RateLimit | FailureKind::Outage | FailureKind::Unfinished => true,
            _ => false,
        };
        may_pass && !self.is_final
    }

    pub fn is_transient(&self) -> bool {
        match &self.kind {
            FailureKind::Transport(error) => error.is_transient(),
            FailureKind::Quota | FailureKind::RateLimit | FailureKind::Outage => true,
            FailureKind::Abandoned | FailureKind::Unfinished => true,
            _ => false,
        }
    }

    pub fn is_overflow(&self) -> bool {
        matches!(self.kind, FailureKind::Overflow)
    }

    /// What a server said of a request that it would not start on.
    pub fn complaint(&self) -> Option<&str> {
        (matches!(self.kind, FailureKind::Rejected | FailureKind::Overflow)
            && self.status.is_some())
        .then_some(&self.detail)
    }

    /// Whether the provider says that it cannot take a file of the request.
    pub fn names_files(&self) -> bool {
        use FailureKind::{Abandoned, NotFound, Outage, Rejected};
        let words = self.detail.to_lowercase();
        matches!(self.kind, Rejected | NotFound | Outage | Abandoned)
            && !matches!(self.status.map(|it| it.as_u16()), Some(408 | 502..))
            && ABOUT_FILES.iter().any(|word| words.contains(word))
    }

    /// A few words for the note on a retry.
    pub fn cause(&self) -> String {
        match (&self.kind, self.status) {
            (_, Some(status)) => format!("HTTP {}", status.as_u16()),
            (FailureKind::Transport(_), _) => "a connection failure".to_owned(),
            (FailureKind::Unfinished, _) => "a reply that broke off".to_owned(),
            _ => format!("an error in the reply ({})", self.detail),
        }
    }

    pub fn explain(&self, endpoint: &Endpoint, retries: u32, secrets: &Redactor) -> String {
        self.sentence(self.wording(endpoint), endpoint, retries, secrets)
    }

    /// As [`Self::explain`], for a refused request that has a file of the user's.
    pub fn explain_for_files(&self, endpoint: &Endpoint, secrets: &Redactor) -> String {
        let advice = "Check that the model takes files of that type and size.";
        let wording = if self.names_files() {
            ("refused an attached file", advice.to_owned())
        } else {
            let (happened, usual) = self.wording(endpoint);
            (
                happened,
                format!("{usual} The conversation has an attached file. {advice}"),
            )
        };
        self.sentence(wording, endpoint, 0, secrets)
    }

    fn sentence(
        &self,
        (happened, advice): (&str, String),
        endpoint: &Endpoint,
        retries: u32,
        secrets: &Redactor,
    ) -> String {
        let mut message = format!("Provider '{}' {happened}", endpoint.name);
        if let Some(status) = self.status {
            message += &format!(" (HTTP {})", status.as_u16());
        }
        if retries > 0 {
            message += &format!(", after {} attempts", retries + 1);
        }
        let quoted = excerpt(secrets.redacted(&self.detail).trim(), QUOTED_BYTES);
        if !quoted.is_empty() {
            message += &format!(": {}", quoted.trim_end_matches('.'));
        }
        if let Some(wait) = self.asked_wait.filter(|wait| !wait.is_zero()) {
            message += &format!(". It asks to wait {wait:?}");
        }
        secrets.redacted(&format!("{message}. {advice}"))
    }

    /// What the provider did, and what the user can do.
    fn wording(&self, endpoint: &Endpoint) -> (&'static str, String) {
        let later = || format!("Try again later{OR_FALLBACK}.");
        let kind = endpoint.format.kind();
        let address =
            format!("its `base_url` (most end in /v1) and that it speaks `kind: {kind}`.");
        let key_advice = endpoint.key_advice();
        match &self.kind {
            FailureKind::Transport(Error::Broken { origin, reason }) => (
                "broke off",
                format!("The connection to {origin} failed: {reason}. {}", later()),
            ),
            FailureKind::Transport(error) => ("gave no reply", error.to_string()),
            FailureKind::BadKey if endpoint.key().is_none() => ("needs a key", key_advice),
            FailureKind::BadKey => ("rejected the key", key_advice),
            FailureKind::Forbidden => (
                "denied access",
                format!("The key must be allowed to use this model. {key_advice}"),
            ),
            FailureKind::NotFound => (
                "has no such model or path",
                format!("Check the model's name, {address}"),
            ),
            FailureKind::Overflow => (
                "refused the request",
                "The conversation's length is too much for the model. Send less, give the agent fewer tools, or start a new conversation.".to_owned(),
            ),
            FailureKind::Rejected => (
                "refused the request",
                "Check the model's settings, the agent's tools and the conversation's length."
                    .to_owned(),
            ),
            FailureKind::Quota => (
                "says that the quota or credit is used up",
                "Raise it with the provider, or use another preset.".to_owned(),
            ),
            FailureKind::RateLimit => ("is limiting the rate of requests", later()),
            FailureKind::Outage => ("is failing or overloaded", later()),
            FailureKind::Abandoned => ("gave up on its reply", later()),
            FailureKind::Unfinished => ("stopped before its reply was complete", later()),
            FailureKind::Unreadable => (
                "sent something that is not a model's reply",
                format!("Check {address}"),
            ),
        }
    }
}

/// The error in a response's body. Most servers wrap it in `error`, and Google sometimes wraps that
/// in a list.
fn error_of(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    match &body["error"] {
        error @ Value::Object(_) => error,
        _ => body,
    }
}

fn words_of(error: &Value) -> String {
    let places = [error, &error["message"], &error["error"], &error["detail"]];
    let words = places.into_iter().find_map(Value::as_str);
    match (words, error["metadata"]["raw"].as_str()) {
        // OpenRouter's own message says only that the provider behind it failed.
        (Some(words), Some(upstream)) => format!("{words}: {upstream}"),
        (Some(words), None) => words.to_owned(),
        (None, _) => error.to_string(),
    }
}

/// The status that `error` would have had, had it come before the reply began.
fn implied_status(error: &Value) -> Option<u64> {
    let labels = ["code", "status_code", "status", "type"];
    labels.into_iter().find_map(|label| match &error[label] {
        Value::Number(code) => code.as_u64().filter(|code| (400..600).contains(code)),
        Value::String(name) => match name.as_str() {
            "invalid_request_error" | "context_length_exceeded" | "invalid_prompt" => Some(400),
            "authentication_error" | "invalid_api_key" => Some(401),
            "insufficient_quota" => Some(402),
            "permission_error" => Some(403),
            "rate_limit_error" | "rate_limit_exceeded" => Some(429),
            "api_error"
            | "server_error"
            | "overloaded_error"
            | "server_is_overloaded"
            | "timeout_error" => Some(500),
            _ => None,
        },
        _ => None,
    })
}

/// The wait that Gemini asks for in the body, as `48s`.
fn retry_delay(error: &Value) -> Option<Duration> {
    let mut details = error["details"].as_array()?.iter();
    let delay = details.find_map(|detail| detail["retryDelay"].as_str())?;
    Duration::try_from_secs_f64(delay.strip_suffix('s')?.parse().ok()?).ok()
}
