//! Where an operation is sent.

use serde_json::Value;
use toolmill_text::{head, plain_text};
use url::Url;

use super::Operation;
use super::document::{Document, entries, list, text};
use crate::placeholders::in_url;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Server {
    Known(Url),
    /// The document gives only this path, or a host that cannot be used.
    Unknown(String),
}

impl Server {
    /// The server of `operation`, or of the whole document. `origin` is where the document came
    /// from, if it was fetched.
    pub(super) fn of(
        document: &Document,
        operation: Option<&Operation<'_>>,
        origin: Option<&Url>,
    ) -> Self {
        let root = document.root();
        let written = if document.is_swagger() {
            swagger_url(root, origin)
        } else {
            let holders = operation
                .into_iter()
                .flat_map(|operation| [operation.value, operation.item]);
            let server = holders
                .chain([root])
                .find_map(|holder| holder["servers"].get(0));
            server.map_or_else(|| "/".to_owned(), with_defaults)
        };
        let parsed = Url::options().base_url(origin).parse(&written);
        let is_path =
            written.starts_with('/') && !written.starts_with("//") && !written.contains('{');
        match parsed.ok().and_then(usable) {
            Some(url) if !written.contains(['{', '}']) => Self::Known(url),
            _ if is_path => Self::Unknown(in_url(written.trim_end_matches('/'))),
            _ => Self::Unknown(String::new()),
        }
    }

    fn domain(&self) -> Option<&str> {
        match self {
            Self::Known(url) => url.domain(),
            Self::Unknown(_) => None,
        }
    }

    /// The service's `base_url`. The environment variable `variable` supplies what the document
    /// does not.
    pub(super) fn base_url(&self, variable: &str) -> String {
        match self {
            Self::Known(url) => in_url(url.as_str().trim_end_matches('/')),
            Self::Unknown(path) => format!("{{{{ env.{variable} }}}}{path}"),
        }
    }

    /// A word for what sets it apart from `main`: `upload` for upload.example.com.
    pub(super) fn label(&self, main: &Self) -> String {
        let word = match (self.domain(), self) {
            (Some(own), _) if Some(own) != main.domain() => own.split('.').next().unwrap_or(own),
            (_, Self::Known(url)) => url.path(),
            (_, Self::Unknown(path)) => path.as_str(),
        };
        match crate::names::snake(word) {
            word if word.is_empty() => "root".to_owned(),
            word => head(&word, 20).trim_end_matches('_').to_owned(),
        }
    }
}

/// `url`, if it is HTTP, without what may be a credential, since it will be committed.
fn usable(mut url: Url) -> Option<Url> {
    url.set_username("").ok()?;
    url.set_password(None).ok()?;
    url.set_query(None);
    url.set_fragment(None);
    ["http", "https"].contains(&url.scheme()).then_some(url)
}

fn with_defaults(server: &Value) -> String {
    const LONGEST: usize = 2048;
    let mut url = head(text(&server["url"]).trim(), LONGEST).to_owned();
    for (name, variable) in entries(&server["variables"]).take(32) {
        let value = variable.get("default").or(variable["enum"].get(0));
        let value = value.map(plain_text);
        if let Some(value) = value.filter(|value| !value.contains('{') && value.len() < LONGEST) {
            url = url.replace(&format!("{{{name}}}"), &value);
        }
    }
    url
}

fn swagger_url(root: &Value, origin: Option<&Url>) -> String {
    let path = format!("/{}", text(&root["basePath"]).trim_start_matches('/'));
    let scheme = match list(&root["schemes"]) {
        [] => origin.map_or("https", Url::scheme),
        schemes if schemes.iter().any(|name| name == "https") => "https",
        _ => "http",
    };
    match text(&root["host"]) {
        "" => path,
        host if host.contains("://") => format!("{host}{path}"),
        host => format!("{scheme}://{host}{path}"),
    }
}
