//! When a request is sent again, and after how long.

use std::time::Duration;

use http::HeaderMap;

use crate::{Error, Purpose, Request, Response, Rules};

/// Retries for a server that sends `Retry-After`, where the user chose no number.
const DEFAULT_RETRIES: u32 = 2;

/// A request's retry policy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retries {
    /// The most retries after any passing failure. With `None`, it retries only where the server asks.
    pub most: Option<u32>,
    /// Whether a write may be sent again.
    pub idempotent: bool,
}

/// Whether it is a tool's read, and the user has chosen no number of retries.
pub(crate) fn is_read_with_default_retries(request: &Request, rules: &Rules) -> bool {
    rules.retries.most.is_none()
        && matches!(rules.purpose, Purpose::Tool(effect) if effect.is_read(&request.method))
}

/// How long to wait before sending `request` again, or `None` to keep `outcome`.
pub(crate) fn next_wait(
    request: &Request,
    rules: &Rules,
    outcome: &Result<Response, Error>,
    attempt: u32,
    notes: &mut Vec<String>,
) -> Option<Duration> {
    let Retries { most, idempotent } = rules.retries;
    let (cause, asked) = match outcome {
        Ok(response) if matches!(response.status.as_u16(), 408 | 429 | 500 | 502..=504) => {
            (response.status.to_string(), retry_after(&response.headers))
        }
        Err(Error::Timeout { .. }) => ("a timeout".into(), None),
        Err(error) if error.is_transient() => ("a connection failure".into(), None),
        _ => return None,
    };
    if (most.is_none() && asked.is_none()) || attempt >= most.unwrap_or(DEFAULT_RETRIES) {
        return None;
    }
    if rules.purpose.is_write(&request.method) && !idempotent {
        notes.push(format!(
            "not retried after {cause}: it is a write, and the tool does not say `idempotent: true`"
        ));
        return None;
    }
    let wait = asked.unwrap_or_else(|| backoff(attempt));
    if asked.is_some() && wait > rules.timeout.duration() {
        notes.push(format!(
            "not retried after {cause}: the server asks to wait {wait:?}, longer than the timeout"
        ));
        return None;
    }
    notes.push(format!("retried after {cause}, waiting {wait:?}"));
    Some(wait)
}

/// The wait that a server asks for, in milliseconds, in seconds or as a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let scaled = |text: &str, per_second: f64| {
        Duration::try_from_secs_f64(text.parse::<f64>().ok()? / per_second).ok()
    };
    if let Some(wait) = text("retry-after-ms").and_then(|text| scaled(text, 1000.0)) {
        return Some(wait);
    }
    let value = text("retry-after")?;
    scaled(value, 1.0).or_else(|| {
        let date = jiff::fmt::rfc2822::parse(value).ok()?.timestamp();
        let millis = date.as_millisecond() - jiff::Timestamp::now().as_millisecond();
        Some(Duration::from_millis(millis.try_into().unwrap_or(0)))
    })
}

/// A wait that doubles with each attempt up to 8 s, with jitter so that clients spread out.
pub fn backoff(attempt: u32) -> Duration {
    let ceiling = 500_u64 << attempt.min(4);
    let jitter = getrandom::u64().unwrap_or(0) % (ceiling / 2);
    Duration::from_millis(ceiling - jitter)
}
