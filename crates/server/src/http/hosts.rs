//! Keeps other sites' pages from reaching the server through a visitor's browser.

use axum::http::HeaderMap;
use axum::http::header::{HOST, ORIGIN};
use toolmill_text::excerpt;
use url::{Host, Url};

/// The names under which the server may be reached, besides `localhost` and bare addresses.
#[derive(Debug, Default)]
pub struct Hosts(Vec<Host>);

fn as_url(authority: &str) -> Option<Url> {
    let url = Url::parse(&format!("http://{authority}")).ok();
    url.filter(|url| url.username().is_empty() && url.password().is_none() && url.path() == "/")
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

    /// Whether a browser says that one of this server's own pages made the request. Another port of
    /// the same host is another origin, though it is the same site and gets the same cookies.
    pub(super) fn is_same_origin(&self, headers: &HeaderMap) -> bool {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let Some(origin) = text("origin").and_then(|it| Url::parse(it).ok()) else {
            return false;
        };
        if let Some(site) = text("sec-fetch-site") {
            return site == "same-origin";
        }
        let own = text("host").and_then(as_url);
        let is_own = own.is_some_and(|it| it.host() == origin.host() && it.port() == origin.port());
        // A proxy may have put its own Host.
        is_own || (self.lists(&origin) && origin.port().is_none())
    }

    /// Why a request with these headers is refused.
    pub(crate) fn objection(&self, headers: &HeaderMap) -> Option<String> {
        let text = |name| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()));
        let host = text(HOST).unwrap_or_default();
        // Only a name can be made to point here by someone else.
        let is_ours =
            |url: &Url| url.domain().is_none_or(|it| it == "localhost") || self.lists(url);
        let Some(own) = as_url(&host).filter(is_ours) else {
            return Some(format!(
                "The Host '{}' is not one of this server's names. Start `tm serve` with --allow-host NAME.",
                excerpt(&host, 100)
            ));
        };
        let origin = text(ORIGIN)?;
        let is_own = |url: &Url| url.host() == own.host() && url.port() == own.port();
        match Url::parse(&origin) {
            Ok(url) if is_own(&url) || self.lists(&url) => None,
            _ => Some(format!(
                "The Origin '{}' is another site's. If it is this server's own, start `tm serve` with --allow-host NAME.",
                excerpt(&origin, 100)
            )),
        }
    }
}
