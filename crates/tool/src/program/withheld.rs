//! Keeps from a program the secrets that the gateway adds to its requests, which a server may echo.

use http::{HeaderMap, HeaderValue};
use toolmill_secrets::Redactor;

/// `bytes` without the `withheld` secrets. They are the same bytes if it has none.
pub fn without_secrets(bytes: &[u8], withheld: &Redactor) -> Vec<u8> {
    let mut clean = Vec::with_capacity(bytes.len());
    for piece in bytes.utf8_chunks() {
        // Binary data is mostly pieces that are too short to hold one.
        match piece.valid() {
            text if text.len() < 4 => clean.extend(text.as_bytes()),
            text => clean.extend(withheld.redacted(text).as_bytes()),
        }
        clean.extend(piece.invalid());
    }
    clean
}

pub fn headers_without_secrets(headers: &HeaderMap, withheld: &Redactor) -> HeaderMap {
    let clean =
        |value: &HeaderValue| HeaderValue::try_from(without_secrets(value.as_bytes(), withheld));
    let each = headers.iter();
    each.filter_map(|(name, value)| Some((name.clone(), clean(value).ok()?)))
        .collect()
}
