//! Redirects, followed here because HTTP clients strip only the standard credential headers and
//! would hand an `X-API-Key` to any host.

use http::header::{self, HeaderName};
use http::{HeaderMap, Method, StatusCode};
use toolmill_secrets::Redactor;
use url::Url;

use crate::error::HostVisibility;
use crate::{Error, Purpose, Request};

pub(crate) const MAX_HOPS: usize = 10;

/// The only headers that another origin gets to see.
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

/// Whether two URLs differ only as the spellings of one address do: in the scheme, the host, the
/// case or a final slash.
fn is_respelling(sent: &Url, next: &Url) -> bool {
    let path = |url: &Url| url.path().trim_end_matches('/').to_lowercase();
    let is_itself = sent.origin() == next.origin() && sent.path() == next.path();
    path(sent) == path(next) && !is_itself
}

/// What holds for all the redirects of one request.
pub(crate) struct Redirects<'a> {
    pub secrets: &'a Redactor,
    pub visibility: HostVisibility,
    pub purpose: Purpose,
}

impl Redirects<'_> {
    /// Returns the next request, if the response to `sent` is a redirect.
    pub fn follow(
        &self,
        sent: &Request,
        status: StatusCode,
        headers: &HeaderMap,
        notes: &mut Vec<String>,
    ) -> Result<Option<Request>, Error> {
        let code = status.as_u16();
        let location = headers
            .get(header::LOCATION)
            .filter(|_| sent.follows_redirects);
        let (301..=303 | 307 | 308, Some(location)) = (code, location) else {
            return Ok(None);
        };
        let mut next = sent.clone();
        let target = sent.url.join(&String::from_utf8_lossy(location.as_bytes()));
        next.url = target
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| Error::Redirect("its target is not an http or https URL".to_owned()))?;
        let origin = self.visibility.origin(&next.url);
        let may_show_path = sent.secrets.is_empty() && self.visibility == HostVisibility::Shown;
        let path = if may_show_path { next.url.path() } else { "" }.to_owned();

        let is_post = sent.method == Method::POST;
        // A 302 elsewhere is also how old servers point to what a POST has made.
        if is_post && (code == 301 || (code == 302 && is_respelling(&sent.url, &next.url))) {
            return Err(Error::Moved {
                status: code,
                target: self.secrets.redacted(&format!("{origin}{path}")),
                is_write: self.purpose.is_write(&sent.method),
            });
        }
        if (is_post && code == 302) || (code == 303 && sent.method != Method::HEAD) {
            next.method = Method::GET;
            next.body.clear();
            next.headers.remove(header::CONTENT_TYPE);
        }

        let mut note = format!("redirected ({code}) to {} {origin}", next.method);
        if next.url.origin() == sent.url.origin() {
            note.push_str(&path);
        } else {
            self.leave_origin(sent, &mut next, &origin)?;
            note.push_str(", another origin, without credentials or custom headers");
        }
        notes.push(note);
        Ok(Some(next))
    }

    /// Takes from `next` what only the origin of `sent` may see.
    fn leave_origin(&self, sent: &Request, next: &mut Request, origin: &str) -> Result<(), Error> {
        if let Some(allowlist) = &sent.allowlist
            && !allowlist.allows(&next.url)
        {
            return Err(Error::Redirect(format!(
                "{origin} is not in the tool's `allow_hosts`"
            )));
        }
        let after_host = &next.url[url::Position::BeforePath..];
        let body = String::from_utf8_lossy(&next.body);
        let carries_secret = |text: &str| {
            self.secrets.finds(text) || sent.secrets.iter().any(|secret| holds(text, secret))
        };
        if carries_secret(after_host)
            || carries_secret(&body)
            || self.secrets.redacted(&body) != body
            || self.secrets.finds(next.url.as_str())
        {
            return Err(Error::Redirect(format!(
                "it would take a secret to another origin, {origin}"
            )));
        }
        let headers = next.headers.iter();
        next.headers = headers
            .filter(|(name, value)| HARMLESS_HEADERS.contains(name) && !value.is_sensitive())
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        Ok(())
    }
}
