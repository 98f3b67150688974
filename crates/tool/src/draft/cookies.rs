//! A request's cookies, as one header.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Map, Value};
use toolmill_trace::plain_text;

use super::Draft;
use crate::marks::Pair;

/// What RFC 6265 keeps out of a value. All else stays, since a session's id must arrive unchanged.
const FORBIDDEN: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b',').add(b';').add(b'\\');

impl Draft {
    /// Adds those that it does not have yet. Null leaves a cookie out, and a list is joined.
    pub(super) fn add_cookies(&mut self, cookies: Pair<Map<String, Value>>) {
        let escaped =
            |value: &Value| utf8_percent_encode(&plain_text(value), FORBIDDEN).to_string();
        let text = |value: Value| match &value {
            Value::Array(items) => items.iter().map(escaped).collect::<Vec<_>>().join(","),
            one => escaped(one),
        };
        for ((name, real), marked) in cookies.real.into_iter().zip(cookies.marked.into_values()) {
            if !real.is_null() && self.cookies.iter().all(|(known, _)| *known != name) {
                self.cookies.push((name, Pair { real, marked }.map(text)));
            }
        }
    }

    /// The headers, with the cookies after whatever a `Cookie` header holds.
    pub(crate) fn all_headers(&self) -> Vec<(String, Pair<String>)> {
        let mut headers = self.headers.clone();
        for (name, value) in &self.cookies {
            let mut cookie = Pair::plain(format!("{name}="));
            cookie.push(value);
            let mut known = headers.iter_mut();
            match known.find(|(name, _)| name.eq_ignore_ascii_case("cookie")) {
                Some((_, header)) => {
                    header.push_plain("; ");
                    header.push(&cookie);
                }
                None => headers.push(("Cookie".to_owned(), cookie)),
            }
        }
        headers
    }
}
