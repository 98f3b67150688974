//! URLs from templates, with each value escaped for the part that it lands in.

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use toolmill_script::{Expression, Part, Template};
use toolmill_text::{excerpt, plain_text};
use toolmill_transport::HostAllowlist;
use toolmill_workspace::{PathStyle, Styles};
use url::Url;
use wildmatch::WildMatch;

use crate::Scope;
use crate::marks::Pair;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

pub(crate) fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

#[derive(Clone, Copy, PartialEq)]
enum UrlPart {
    Host,
    Path,
    Query,
}

/// A URL while it is being put together.
#[derive(Clone, Default)]
pub(crate) struct Address {
    pub text: Pair<String>,
    /// Whether a caller's value is in the scheme or the host.
    pub host_is_chosen: bool,
}

impl Address {
    pub(crate) fn of(template: &Template, scope: &Scope<'_>) -> Result<Self, String> {
        Self::default().followed_by(template.parts(), &Styles::default(), scope)
    }

    /// As [`Self::of`], but only a caller's values are escaped, so a variable may hold a whole path.
    pub(crate) fn as_written(template: &Template, scope: &Scope<'_>) -> Result<Self, String> {
        let mut address = Self::default();
        for part in template.parts() {
            match part {
                Part::Expression(expression) if !is_from_caller(expression) => {
                    address.text.push(&scope.required(expression)?.into_text());
                }
                part => address = address.followed_by([part], &Styles::default(), scope)?,
            }
        }
        Ok(address)
    }

    /// The URL of `path` below this one.
    pub(crate) fn below(
        mut self,
        path: &Template,
        styles: &Styles<PathStyle>,
        scope: &Scope<'_>,
    ) -> Result<Self, String> {
        let query = self.prepare_for(path.source());
        let address = self.followed_by(path.parts(), styles, scope)?;
        Ok(address.with_query(&query))
    }

    /// As [`Self::below`], for a path that a hook has already put together.
    pub(crate) fn below_text(mut self, path: &Pair<String>) -> Self {
        let query = self.prepare_for(&path.real);
        self.text.push(path);
        self.with_query(&query)
    }

    /// Leaves exactly one slash between this and `path`, and takes off the query to add it last.
    fn prepare_for(&mut self, path: &str) -> Pair<String> {
        let take = |text: &mut String| {
            let query = text
                .find('?')
                .map(|at| text.split_off(at))
                .unwrap_or_default();
            if !path.is_empty() && !path.starts_with('?') {
                text.truncate(text.trim_end_matches('/').len());
                text.push_str(if path.starts_with('/') { "" } else { "/" });
            }
            query.trim_start_matches('?').to_owned()
        };
        Pair {
            real: take(&mut self.text.real),
            marked: take(&mut self.text.marked),
        }
    }

    pub(crate) fn with_query(mut self, query: &Pair<String>) -> Self {
        append_query(&mut self.text.real, &query.real);
        append_query(&mut self.text.marked, &query.marked);
        self
    }

    fn current_part(&self) -> UrlPart {
        let text = &self.text.real;
        let after_scheme = text.split_once("://").map_or("", |(_, rest)| rest);
        if after_scheme.contains(['?', '#']) {
            UrlPart::Query
        } else if after_scheme.contains('/') {
            UrlPart::Path
        } else {
            UrlPart::Host
        }
    }

    pub(crate) fn followed_by<'t>(
        mut self,
        parts: impl IntoIterator<Item = &'t Part>,
        styles: &Styles<PathStyle>,
        scope: &Scope<'_>,
    ) -> Result<Self, String> {
        for part in parts {
            match part {
                Part::Text(written) => self.text.push_plain(written),
                Part::Expression(expression) => {
                    self.insert(expression, scope.required(expression)?, styles)?
                }
            }
        }
        Ok(self)
    }

    fn insert(
        &mut self,
        expression: &Expression,
        value: Pair<Value>,
        styles: &Styles<PathStyle>,
    ) -> Result<(), String> {
        let refused = |what: &str| Err(format!("`{{{{ {} }}}}` {what}", expression.source()));
        let part = self.current_part();
        let mut reads = expression.references().iter();
        let argument = reads.find(|read| read.root == "args");
        let argument = argument.and_then(|read| read.name.as_deref());
        let text = match part {
            UrlPart::Path
                if let Some(name) = argument
                    && let Some(style) = styles.of(name) =>
            {
                value.map(|value| in_style(name, &value, style))
            }
            UrlPart::Host => value.map(|value| plain_text(&value).trim().to_owned()),
            UrlPart::Path | UrlPart::Query => value.joined(",", encode),
        };
        let climbs = text
            .real
            .split('/')
            .any(|segment| matches!(segment, "." | ".."));
        if part == UrlPart::Path && (climbs || text.real.trim_matches('/').is_empty()) {
            return refused(&format!(
                "is \"{}\", and a segment of a URL's path cannot be empty, `.` or `..`. Pass another value.",
                text.real
            ));
        }
        if part == UrlPart::Host && is_from_caller(expression) {
            self.host_is_chosen = true;
            let fits_a_host = |c: char| c.is_alphanumeric() || "-._:[]".contains(c);
            if !self.text.real.is_empty() && !text.real.chars().all(fits_a_host) {
                return refused(
                    "lands in the URL's host, and its value is not part of a host name. Pass another value, or put a `/` before the placeholder.",
                );
            }
        }
        self.text.push(&text);
        Ok(())
    }

    fn http_url(&self) -> Option<Url> {
        let url = Url::parse(self.text.real.trim()).ok();
        url.filter(|url| matches!(url.scheme(), "http" | "https"))
    }

    /// The setting `key`, to which credentials go. A caller chooses its host only within `allowlist`.
    pub(crate) fn fixed_url(
        &self,
        key: &str,
        allowlist: Option<&dyn HostAllowlist>,
        scope: &Scope<'_>,
    ) -> Result<Url, String> {
        let url = self.http_url();
        let is_allowed = allowlist
            .zip(url.as_ref())
            .is_some_and(|(allowlist, url)| allowlist.allows(url));
        if self.host_is_chosen && !is_allowed {
            return Err(format!(
                "`user.id` is in the host of its `{key}`, so a caller would choose where its credentials go. Put it in the path, the query or a header."
            ));
        }
        let url = url.ok_or_else(|| format!("Its `{key}` is not an http or https URL. Check it in tm.yaml, and the values in it."))?;
        url.password()
            .inspect(|password| scope.redactor.add(password));
        Ok(url)
    }

    pub(crate) fn parse(&self, scope: &Scope<'_>) -> Result<Url, String> {
        self.http_url().ok_or_else(|| {
            let shown = scope.shown_excerpt(&self.text.marked);
            format!("'{shown}' is not an http or https URL. Check `base_url` or `url`, and the values in it.")
        })
    }
}

fn is_from_caller(expression: &Expression) -> bool {
    ["args", "user", "input", "messages"]
        .iter()
        .any(|root| expression.reads(root))
}

/// The argument `name` as RFC 6570 expands it.
fn in_style(name: &str, value: &Value, style: PathStyle) -> String {
    let explode = match style {
        PathStyle::Simple { explode }
        | PathStyle::Label { explode }
        | PathStyle::Matrix { explode } => explode,
        PathStyle::Segments => false,
    };
    let text = |value: &Value| encode(&plain_text(value));
    let between = if explode { '=' } else { ',' };
    let items: Vec<_> = match value {
        Value::Array(items) => items.iter().map(text).collect(),
        Value::Object(map) => map
            .iter()
            .map(|(key, item)| format!("{}{between}{}", encode(key), text(item)))
            .collect(),
        one => vec![text(one)],
    };
    let prefix = match style {
        PathStyle::Simple { .. } => return items.join(","),
        // A percent sign was escaped too, so each of these was a slash.
        PathStyle::Segments => {
            return items
                .join("/")
                .replace("%2F", "/")
                .trim_start_matches('/')
                .to_owned();
        }
        PathStyle::Label { .. } => ".".to_owned(),
        PathStyle::Matrix { .. } if explode && value.is_object() => ";".to_owned(),
        PathStyle::Matrix { .. } => format!(";{}=", encode(name)),
    };
    let joined = items.join(if explode { &prefix } else { "," });
    prefix + &joined
}

pub(crate) fn append_query(url: &mut String, query: &str) {
    url.truncate(url.find('#').unwrap_or(url.len()));
    if query.is_empty() {
        return;
    }
    if !url.ends_with(['?', '&']) {
        url.push(if url.contains('?') { '&' } else { '?' });
    }
    url.push_str(query);
}

/// A tool's `allow_hosts`. A pattern without a port allows every port.
#[derive(Debug)]
pub(crate) struct AllowedHosts(Vec<String>);

impl AllowedHosts {
    /// Refuses `url` if it is outside `patterns`, and gives the allowlist for its redirects.
    pub(crate) fn admit(url: &Url, patterns: &[String]) -> Result<Arc<dyn HostAllowlist>, String> {
        let hosts = Self(patterns.to_vec());
        if hosts.allows(url) {
            return Ok(Arc::new(hosts));
        }
        let advice = match patterns {
            [] => "An argument may choose a host only if the tool lists it there.".to_owned(),
            hosts => format!("Use one of: {}.", hosts.join(", ")),
        };
        Err(format!(
            "The host {} is not in the tool's `allow_hosts`. {advice}",
            excerpt(&host_with_port(url), 260)
        ))
    }
}

impl HostAllowlist for AllowedHosts {
    fn allows(&self, url: &Url) -> bool {
        self.0.iter().any(|pattern| {
            let pattern = WildMatch::new_case_insensitive(pattern);
            pattern.matches(url.host_str().unwrap_or_default())
                || pattern.matches(&host_with_port(url))
        })
    }
}

fn host_with_port(url: &Url) -> String {
    let port = url.port_or_known_default().unwrap_or_default();
    format!("{}:{port}", url.host_str().unwrap_or_default())
}
