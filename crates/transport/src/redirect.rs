//! Redirects, followed here because HTTP clients strip only the standard credential headers and
//! would hand an `X-API-Key` to any host.

use http::header::{self, HeaderName};
use http::{HeaderMap, Method, StatusCode};
use toolmill_trace::Redactor;

use crate::error::origin_of;
use crate::{Error, Request};

pub(crate) const MOST_HOPS: usize = 10;

/// All that another origin gets to see.
const HARMLESS_HEADERS: [HeaderName; 6] = [
    header::ACCEPT,
    header::ACCEPT_ENCODING,
    header::ACCEPT_LANGUAGE,
    header::CONTENT_TYPE,
    header::RANGE,
    header::USER_AGENT,
];

/// Whether `secret` is in `text`: as it is, percent-encoded, or inside a JSON string.
fn holds(text: &str, secret: &str) -> bool {
    let quoted = serde_json::Value::from(secret).to_string();
    let mut decoded = url::form_urlencoded::parse(text.as_bytes());
    text.contains(secret)
        || text.contains(&quoted[1..quoted.len() - 1])
        || decoded.any(|(key, value)| format!("{key}={value}").contains(secret))
}

/// The next request, if the response to `sent` is a redirect.
pub(crate) fn follow(
    sent: &Request,
    status: StatusCode,
    headers: &HeaderMap,
    secrets: &Redactor,
    notes: &mut Vec<String>,
) -> Result<Option<Request>, Error> {
    let code = status.as_u16();
    let (301..=303 | 307 | 308, Some(location)) = (code, headers.get(header::LOCATION)) else {
        return Ok(None);
    };
    let mut next = sent.clone();
    next.url = (sent.url)
        .join(&String::from_utf8_lossy(location.as_bytes()))
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| Error::Redirect("its target is not an http or https URL".to_owned()))?;

    let becomes_get = match code {
        301 | 302 => sent.method == Method::POST,
        303 => sent.method != Method::HEAD,
        _ => false,
    };
    if becomes_get {
        next.method = Method::GET;
        next.body.clear();
        next.headers.remove(header::CONTENT_TYPE);
    }

    let origin = origin_of(&next.url);
    let mut note = format!("redirected ({code}) to {} {origin}", next.method);
    if next.url.origin() != sent.url.origin() {
        if sent.fence.as_ref().is_some_and(|it| !it.allows(&next.url)) {
            return Err(Error::Redirect(format!(
                "{origin} is not in the tool's `allow_hosts`"
            )));
        }
        let after_host = &next.url[url::Position::BeforePath..];
        let body = String::from_utf8_lossy(&next.body);
        let carries_secret = |text: &str| {
            secrets.finds(text) || sent.secrets.iter().any(|secret| holds(text, secret))
        };
        if carries_secret(after_host) || carries_secret(&body) || secrets.finds(next.url.as_str()) {
            return Err(Error::Redirect(format!(
                "it would take a secret to another origin, {origin}"
            )));
        }
        next.headers = (next.headers.iter())
            .filter(|(name, value)| HARMLESS_HEADERS.contains(name) && !value.is_sensitive())
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        note.push_str(", another origin, without credentials or custom headers");
    } else if sent.secrets.is_empty() {
        note.push_str(next.url.path());
    }
    notes.push(note);
    Ok(Some(next))
}
