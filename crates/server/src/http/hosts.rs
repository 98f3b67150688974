//! Keeps other sites' pages from reaching the server through a visitor's browser.

use axum::http::HeaderMap;
use axum::http::header::{HOST, ORIGIN};
use toolmill_api::ErrorCode;
use toolmill_text::excerpt;
use url::{Host, Url};

use super::response::HttpError;

/// The names under which the server may be reached, besides `localhost` and bare addresses.
#[derive(Debug, Default)]
pub struct Hosts(Vec<Host>);

fn as_url(authority: &str) -> Option<Url> {
    let url = Url::parse(&format!("http://{authority}")).ok();
    url.filter(|url| url.username().is_empty() && url.password().is_none() && url.path() == "/")
}

pub(super) fn origin(headers: &HeaderMap) -> Option<Url> {
    Url::parse(headers.get(ORIGIN)?.to_str().ok()?).ok()
}

fn is_same_place(own: &Url, other: &Url) -> bool {
    own.host() == other.host() && own.port() == other.port()
}

fn untrusted(text: impl Into<String>) -> HttpError {
    HttpError::new(ErrorCode::UntrustedOrigin, text)
}

impl Hosts {
    pub fn new(names: &[String]) -> Result<Self, String> {
        let parse = |name: &String| {
            let host = Host::parse(name.trim()).ok();
            host.filter(|_| !name.contains('*')).ok_or_else(|| {
                format!("'{name}' is not a host's name. Write one like tm.example.com, with no scheme or port.")
            })
        };
        names.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    fn lists(&self, url: &Url) -> bool {
        url.host()
            .is_some_and(|host| self.0.contains(&host.to_owned()))
    }

    /// Fails unless a browser says that one of this server's own pages made the request. Another port
    /// of the same host is another origin, though it is the same site and gets the same cookies.
    pub(crate) fn check_same_origin(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let is_own = origin(headers).is_some_and(|origin| {
            if let Some(site) = text("sec-fetch-site") {
                return site == "same-origin";
            }
            let own = text("host").and_then(as_url);
            // A proxy may have put its own Host.
            own.is_some_and(|own| is_same_place(&own, &origin))
                || (self.lists(&origin) && origin.port().is_none())
        });
        let text = "Only the console's own pages may do this, and the Origin does not show one. From a program, send `Authorization: Bearer TOKEN`.";
        if is_own { Ok(()) } else { Err(untrusted(text)) }
    }

    /// Fails if the Host is not one of this server's names, or the Origin is another site's.
    pub(crate) fn check(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        let text = |name| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()));
        let host = text(HOST).unwrap_or_default();
        // Only a name can be made to point here by someone else.
        let is_ours =
            |url: &Url| matches!(url.domain(), None | Some("localhost")) || self.lists(url);
        let Some(own) = as_url(&host).filter(is_ours) else {
            return Err(untrusted(format!(
                "The Host '{}' is not one of this server's names. Start `tm serve` with --allow-host NAME.",
                excerpt(&host, 100)
            )));
        };
        let is_allowed = |url: Url| is_same_place(&own, &url) || self.lists(&url);
        match text(ORIGIN) {
            Some(origin) if !Url::parse(&origin).is_ok_and(is_allowed) => Err(untrusted(format!(
                "The Origin '{}' is another site's. If it is this server's own, start `tm serve` with --allow-host NAME.",
                excerpt(&origin, 100)
            ))),
            _ => Ok(()),
        }
    }
}
