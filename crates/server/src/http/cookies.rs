//! The cookie of a browser that has signed in to the console.

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, ORIGIN};
use url::Url;

const NAME: &str = "tm_session_";
/// Only the host itself can set a cookie with this before its name, and only over TLS.
const OF_THE_HOST: &str = "__Host-";

/// Each costs a look in the store.
const MOST_TRIED: usize = 16;

/// The `Set-Cookie` for a request of the console's own page, whose Origin tells whether TLS is in use.
/// Ports share their cookies, so each has its own name.
pub(crate) fn set(request: &HeaderMap, secret: &str, seconds: i64) -> String {
    let origin = (request.get(ORIGIN)).and_then(|it| Url::parse(it.to_str().ok()?).ok());
    let port = origin
        .as_ref()
        .and_then(Url::port_or_known_default)
        .unwrap_or(80);
    let (prefix, secure) = match origin.is_some_and(|it| it.scheme() == "https") {
        true => (OF_THE_HOST, "; Secure"),
        false => ("", ""),
    };
    format!(
        "{prefix}{NAME}{port}={secret}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"
    )
}

/// Those of every server on the host, since a proxy may hide which port is ours. The newest come
/// first, except that one which a sibling domain could have planted never outranks the host's own.
pub(crate) fn secrets(request: &HeaderMap) -> Vec<&str> {
    let lines = request.get_all(COOKIE).into_iter();
    let cookies = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b';'));
    let mut ours = Vec::from_iter(
        cookies
            .filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().split_once('='))
            .filter(|(name, _)| name.trim_start_matches(OF_THE_HOST).starts_with(NAME)),
    );
    ours.sort_by_key(|(name, _)| !name.starts_with(OF_THE_HOST));
    ours.into_iter().take(MOST_TRIED).map(|it| it.1).collect()
}
