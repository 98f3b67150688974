//! Credentials in HTTP headers and cookies.

use crate::Redactor;
use crate::credentials::is_generated;

/// Whether the header `name` holds a credential, wherever its value came from.
pub fn is_credential_header(name: &str) -> bool {
    ["authorization", "proxy-authorization", "cookie"]
        .iter()
        .any(|known| known.eq_ignore_ascii_case(name))
}

/// A credential header's scheme with its space, such as `Bearer `, and the secret that follows.
pub fn split_scheme(value: &str) -> (&str, &str) {
    let first_word = value.split_once(' ').map(|(word, _)| word);
    let scheme = first_word.filter(|word| word.chars().all(char::is_alphabetic));
    value.split_at(scheme.map_or(0, |word| word.len() + 1))
}

/// The value of a cookie that is written as in `Set-Cookie`.
pub fn cookie_value(cookie: &str) -> &str {
    let pair = cookie
        .split(';')
        .next()
        .and_then(|pair| pair.split_once('='));
    pair.map_or("", |(_, value)| value.trim_matches('"'))
}

fn names_a_session(cookie: &str) -> bool {
    const TELLING: [&str; 6] = ["sess", "sid", "token", "auth", "secret", "httponly"];
    let lowered = cookie.to_lowercase();
    TELLING.iter().any(|word| lowered.contains(word))
}

/// Whether a `Set-Cookie` of a login may be its session, and is no plain fact such as a time zone.
pub fn may_be_session(cookie: &str) -> bool {
    names_a_session(cookie) || is_generated(cookie_value(cookie))
}

impl Redactor {
    /// Learns a cookie that looks like a credential. One such as `region=eu-west-1` is left alone,
    /// or its value would vanish from the API's ordinary data.
    pub fn add_cookie(&self, cookie: &str) {
        let value = cookie_value(cookie);
        if value.len() >= 16 || names_a_session(cookie) {
            self.add(value);
        }
    }

    /// Learns the secret in a header, if it is one that holds a credential.
    pub fn add_header(&self, name: &str, value: &str) {
        // What a login handed out stays a value that a model can pass on.
        if !is_credential_header(name) || self.has_learned(split_scheme(value).1) {
            return;
        }
        self.add(split_scheme(value).1);
        // A first word such as AWS4-HMAC-SHA256 may be a scheme too, and an echo may lack it.
        if let Some((_, rest)) = value.split_once(' ')
            && !name.eq_ignore_ascii_case("cookie")
        {
            self.add(rest);
        }
    }
}
