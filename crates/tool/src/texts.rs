//! Fills in a map whose values are text, such as variables or headers.

use http::{HeaderName, HeaderValue};
use toolmill_text::plain_text;
use toolmill_workspace::Templated;

use crate::Scope;

impl Scope<'_> {
    /// `entries` filled in, as text. One with no value is left out.
    pub(crate) fn texts<'t>(
        &self,
        entries: impl IntoIterator<Item = (&'t String, &'t Templated)>,
    ) -> Result<Vec<(String, String)>, String> {
        let filled = self.fill_map(entries)?.real.into_iter();
        let present = filled.filter(|(_, value)| !value.is_null());
        Ok(present
            .map(|(name, value)| (name, plain_text(&value).into_owned()))
            .collect())
    }

    /// The `headers` of an MCP server or a provider, filled in. The redactor learns their credentials.
    pub fn secret_headers<'t>(
        &self,
        headers: impl IntoIterator<Item = (&'t String, &'t Templated)>,
    ) -> Result<Vec<(HeaderName, HeaderValue)>, String> {
        let headers = self.texts(headers)?.into_iter();
        // A secret that was read from a file often ends in a line break.
        headers
            .map(|(name, text)| self.secret_header(&name, text.trim()))
            .collect()
    }

    fn secret_header(&self, name: &str, text: &str) -> Result<(HeaderName, HeaderValue), String> {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(text))
        else {
            return Err(format!(
                "The header {name} holds a line break or a control character. Remove it."
            ));
        };
        self.redactor.add_header(name.as_str(), text);
        // A server may echo one cookie of several.
        if name == http::header::COOKIE {
            text.split(';').for_each(|cookie| self.redactor.add(cookie));
        }
        value.set_sensitive(true);
        Ok((name, value))
    }
}
