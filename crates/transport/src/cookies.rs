//! The cookies that the redirects of one request set. Each goes back only to the origin that set it.

use std::collections::HashMap;

use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use reqwest::cookie::{CookieStore, Jar};
use toolmill_secrets::Redactor;
use url::{Origin, Url};

#[derive(Default)]
pub(crate) struct Cookies(HashMap<Origin, Jar>);

impl Cookies {
    pub fn store(&mut self, url: &Url, response: &HeaderMap) {
        let jar = self.0.entry(url.origin()).or_default();
        jar.set_cookies(&mut response.get_all(SET_COOKIE).iter(), url);
    }

    /// Adds those for `url` to the request's own, in the place of any of the same name.
    pub fn add_to(&self, headers: &mut HeaderMap, url: &Url, secrets: &Redactor) -> Option<()> {
        let stored = self.0.get(&url.origin())?.cookies(url)?;
        let stored: Vec<_> = stored.to_str().ok()?.split("; ").collect();
        stored.iter().for_each(|cookie| secrets.add_cookie(cookie));
        let name = |cookie: &str| cookie.split('=').next().map(str::to_owned);
        let own = headers.get(COOKIE).and_then(|own| own.to_str().ok());
        let own = own.into_iter().flat_map(|own| own.split(';'));
        let kept = own
            .map(str::trim)
            .filter(|own| !stored.iter().any(|new| name(new) == name(own)));
        let all: Vec<_> = kept.chain(stored.iter().copied()).collect();
        let mut value = HeaderValue::try_from(all.join("; ")).ok()?;
        value.set_sensitive(true);
        headers.insert(COOKIE, value);
        Some(())
    }
}
