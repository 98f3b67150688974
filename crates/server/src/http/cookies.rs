//! The cookie of a browser that has signed in to the console.

use axum::http::HeaderMap;
use axum::http::header::COOKIE;
use url::Url;

use super::hosts::origin;

const NAME: &str = "tm_session_";
/// Only the host itself can set a cookie with this before its name, and only over TLS.
const HOST_PREFIX: &str = "__Host-";

/// How many of a request's cookies are tried, since each costs a look in the store.
const MOST_TRIED: usize = 16;

/// The `Set-Cookie` for a request of the console's own page, whose Origin tells whether TLS is in use.
/// Ports share their cookies, so each has its own name.
pub(crate) fn set(request: &HeaderMap, secret: &str, seconds: i64) -> String {
    let origin = origin(request);
    let port = origin.as_ref().and_then(Url::port_or_known_default);
    let port = port.unwrap_or(80);
    let (prefix, secure) = match origin.as_ref().map(Url::scheme) {
        Some("https") => (HOST_PREFIX, "; Secure"),
        _ => ("", ""),
    };
    format!(
        "{prefix}{NAME}{port}={secret}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"
    )
}

/// The secrets in the cookies of every server on the host, since a proxy may hide which port is ours.
/// The newest come first, but one that a sibling domain could have planted never outranks the host's own.
pub(crate) fn secrets(request: &HeaderMap) -> Vec<&str> {
    let lines = request.get_all(COOKIE).into_iter();
    let cookies = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b';'));
    let mut ours = Vec::from_iter(
        cookies
            .filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().split_once('='))
            .filter(|(name, _)| name.trim_start_matches(HOST_PREFIX).starts_with(NAME)),
    );
    ours.sort_by_key(|(name, _)| !name.starts_with(HOST_PREFIX));
    ours.truncate(MOST_TRIED);
    ours.into_iter().map(|(_, secret)| secret).collect()
}
