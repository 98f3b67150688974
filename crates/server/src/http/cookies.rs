//! The cookie of a browser that has signed in to the console.

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, ORIGIN};
use url::Url;

const NAME: &str = "tm_session_";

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
        true => ("__Host-", "; Secure"),
        false => ("", ""),
    };
    format!(
        "{prefix}{NAME}{port}={secret}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"
    )
}

/// Those of every server on the host, the newest first. A proxy may hide which port is ours.
pub(super) fn secrets(request: &HeaderMap) -> impl Iterator<Item = &str> {
    let lines = request.get_all(COOKIE).into_iter();
    let cookies = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b';'));
    let ours = cookies.filter_map(|cookie| {
        let (name, secret) = str::from_utf8(cookie).ok()?.trim().split_once('=')?;
        name.trim_start_matches("__Host-")
            .starts_with(NAME)
            .then_some(secret)
    });
    ours.take(MOST_TRIED)
}
