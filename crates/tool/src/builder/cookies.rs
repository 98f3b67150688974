//! A request's cookies, as one header.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use toolmill_workspace::Templated;

use super::RequestBuilder;
use crate::Scope;
use crate::marks::Pair;
use crate::recording::written_header;

/// What RFC 6265 keeps out of a value. All else stays, since a session's id must arrive unchanged.
const FORBIDDEN: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b',').add(b';').add(b'\\');

impl RequestBuilder {
    /// Adds the cookies that the request lacks. Null leaves a cookie out, and a list is joined.
    pub(super) fn add_cookies<'t>(
        &mut self,
        cookies: impl IntoIterator<Item = (&'t String, &'t Templated)>,
        scope: &Scope<'_>,
    ) -> Result<(), String> {
        let escaped = |text: &str| utf8_percent_encode(text, FORBIDDEN).to_string();
        for (name, value) in cookies {
            let filled = scope
                .fill_header(value)?
                .filter(|filled| !filled.real.is_null());
            let filled = filled.map(|filled| filled.joined(",", escaped));
            let shown = || Some(scope.marks.shown(&filled.as_ref()?.marked));
            if let Some(recorded) = written_header(value, scope).or_else(shown) {
                self.record_header(&format!("cookie {name}"), recorded);
            }
            if let Some(filled) = filled {
                self.add_cookie(name, filled);
            }
        }
        Ok(())
    }

    /// Adds a cookie as it is, unless the request has one of that name.
    pub(crate) fn add_cookie(&mut self, name: &str, value: Pair<String>) {
        if self.cookies.iter().all(|(known, _)| known != name) {
            self.cookies.push((name.to_owned(), value));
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
