//! A request while it is being put together.

mod cookies;

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Method};
use serde_json::{Map, Value};
use toolmill_replay::Behavior;
use toolmill_secrets::{REDACTED, is_credential_header, split_scheme};
use toolmill_trace::ShownRequest;
use toolmill_transport::{HostAllowlist, Request};
use toolmill_workspace::{Body, RequestTemplate, Service, Styles, Target, Templated};

use crate::Scope;
use crate::address::{Address, AllowedHosts};
use crate::body::{
    Payload, fields, normalize_empty_values, query_string, refuse_added_keys, refuse_chosen_keys,
    sparing_files, styled,
};
use crate::marks::Pair;
use crate::recording::written_header;

/// A request with its placeholders filled in, to which its service and its credentials are added.
#[derive(Default)]
pub(crate) struct RequestBuilder {
    pub method: Method,
    pub address: Address,
    pub query: Pair<Map<String, Value>>,
    pub query_style: Styles,
    pub headers: Vec<(String, Pair<String>)>,
    cookies: Vec<(String, Pair<String>)>,
    /// What a recording matches on besides the address and the body, by lower-case name.
    recorded_headers: Map<String, Value>,
    /// Whether its service's credentials are left out.
    pub is_anonymous: bool,
    pub body: Option<Pair<Payload>>,
    /// The marked `user:password` behind a Basic `Authorization` header, for curl.
    pub basic: Option<String>,
    /// The hosts that `allow_hosts` permits, so that an open redirect is no way around it.
    pub allowlist: Option<Arc<dyn HostAllowlist>>,
}

impl RequestBuilder {
    pub(crate) fn new(method: Method, address: Address) -> Self {
        Self {
            method,
            address,
            ..Self::default()
        }
    }

    /// The request that a file describes, without its service's credentials.
    pub(crate) fn of_template(
        template: &RequestTemplate,
        allow_hosts: &[String],
        service: Option<&Service>,
        scope: &Scope<'_>,
    ) -> Result<Self, String> {
        let address = match (&template.target, service) {
            (Target::Path(path), Some(service)) => {
                Address::of(&service.base_url, scope)?.below(path, &template.path_style, scope)?
            }
            (Target::Path(url) | Target::Url(url), _) => {
                Address::default().followed_by(url.parts(), &template.path_style, scope)?
            }
        };
        // Its service holds such a URL to its own origin, which is no limit if a caller chose that too.
        let is_pinned = match (&template.target, service) {
            (Target::Url(_), Some(service)) => {
                !Address::of(&service.base_url, scope)?.host_is_chosen
            }
            _ => false,
        };
        let mut builder = Self::new(template.method.clone(), address);
        builder.query_style = template.query_style.clone();
        builder.is_anonymous = template.is_anonymous;
        if builder.address.host_is_chosen && !is_pinned {
            builder.confine(allow_hosts, scope)?;
        }
        if let Some(query) = &template.query {
            builder.set_query(scope.fill(query)?.unwrap_or_default())?;
            let fixed = builder.fixed_keys(service);
            refuse_added_keys(&builder.query.real, &builder.query_style, &fixed)?;
            if matches!(query, Templated::Text(_)) {
                refuse_chosen_keys(&builder.query.real, &fixed)?;
            }
        }
        builder.add_headers(&template.headers, scope)?;
        builder.add_cookies(&template.cookies, scope)?;
        if template.sign.is_some() {
            builder.record_header("(sign)", REDACTED.to_owned());
        }
        if let Some(body) = &template.body
            && let Some(mut filled) = scope.fill(body.content())?
        {
            let styles = sparing_files(&template.form_style, body);
            if matches!(body, Body::Form(_) | Body::Multipart(_))
                && scope.has(Behavior::NormalizeEmptyFormValues)
            {
                let both = [&mut filled.real, &mut filled.marked].into_iter();
                both.filter_map(Value::as_object_mut)
                    .for_each(|form| normalize_empty_values(form, &styles));
            }
            builder.set_body(filled.map(|value| body.with(value)), &styles)?;
        }
        Ok(builder)
    }

    /// The query keys that its URL and its service have.
    fn fixed_keys(&self, service: Option<&Service>) -> Vec<String> {
        let (_, written) = self.address.text.real.split_once('?').unwrap_or_default();
        let written =
            url::form_urlencoded::parse(written.as_bytes()).map(|(key, _)| key.into_owned());
        let shared = service
            .into_iter()
            .flat_map(|service| service.query.keys().cloned());
        written.chain(shared).collect()
    }

    pub(crate) fn confine(&mut self, hosts: &[String], scope: &Scope<'_>) -> Result<(), String> {
        self.allowlist = Some(AllowedHosts::admit(&self.address.parse(scope)?, hosts)?);
        Ok(())
    }

    pub(crate) fn set_query(&mut self, query: Pair<Value>) -> Result<(), String> {
        self.query = Pair {
            real: fields(query.real, "query")?,
            marked: fields(query.marked, "query")?,
        };
        Ok(())
    }

    pub(crate) fn set_body(
        &mut self,
        body: Pair<Body<Value>>,
        styles: &Styles,
    ) -> Result<(), String> {
        self.body = Some(Pair {
            real: Payload::new(body.real, styles)?,
            marked: Payload::new(body.marked, styles)?,
        });
        Ok(())
    }

    pub(crate) fn has_header(&self, name: &str) -> bool {
        self.headers
            .iter()
            .any(|(known, _)| known.eq_ignore_ascii_case(name))
    }

    fn add_headers<'t>(
        &mut self,
        headers: impl IntoIterator<Item = (&'t String, &'t Templated)>,
        scope: &Scope<'_>,
    ) -> Result<(), String> {
        for (name, value) in headers {
            if let Some(written) = written_header(value, scope) {
                self.record_header(name, written);
            }
            if let Some(filled) = scope.fill_header(value)? {
                self.add_header(name, filled, scope);
            }
        }
        Ok(())
    }

    /// Adds a header, unless the request has it. Null leaves a header out, and a list is joined.
    pub(crate) fn add_header(&mut self, name: &str, value: Pair<Value>, scope: &Scope<'_>) {
        if value.real.is_null() || self.has_header(name) {
            return;
        }
        let mut value = value.joined(", ", str::to_owned);
        if is_credential_header(name) && !scope.marks.is_in(&value.marked) {
            scope.redactor.add_header(name, &value.real);
            let (scheme, credential) = split_scheme(&value.real);
            let mark = scope.marks.mark(credential, &name.to_uppercase());
            value.marked = format!("{scheme}{mark}");
        }
        self.record_header(name, scope.marks.shown(&value.marked));
        self.headers.push((name.to_owned(), value));
    }

    /// Says what a recording has for a header, unless that was said already.
    pub(crate) fn record_header(&mut self, name: &str, text: String) {
        self.recorded_headers
            .entry(name.to_lowercase())
            .or_insert(text.into());
    }

    pub(crate) fn recorded_headers(&self) -> Value {
        let mut headers = self.recorded_headers.clone();
        headers.sort_keys();
        headers.into()
    }

    pub(crate) fn replace_header(&mut self, name: &str, value: Pair<String>) {
        self.headers
            .retain(|(known, _)| !known.eq_ignore_ascii_case(name));
        self.headers.push((name.to_owned(), value));
        self.basic
            .take_if(|_| name.eq_ignore_ascii_case("authorization"));
    }

    /// Adds what `service` sends with every request, if this one goes to its origin.
    pub(crate) fn add_service(
        &mut self,
        service: &Service,
        scope: &Scope<'_>,
    ) -> Result<(), String> {
        let own = Address::of(&service.base_url, scope)?.parse(scope)?;
        if own.origin() != self.address.parse(scope)?.origin() {
            return Err(format!(
                "{} is not at the origin of the service `{}`, and its credentials go nowhere else. Leave `service` out, or use another URL.",
                scope.shown_excerpt(&self.address.text.marked),
                service.name
            ));
        }
        let is_anonymous = self.is_anonymous;
        let is_sent = |(_, value): &(&String, &Templated)| !(is_anonymous && value.reads_secrets());
        let query = scope.fill_map(service.query.iter().filter(is_sent))?;
        for ((key, real), marked) in query.real.into_iter().zip(query.marked.into_values()) {
            if self.query.real.get(&key).is_none_or(Value::is_null) {
                self.query.real.insert(key.clone(), real);
                self.query.marked.insert(key, marked);
            }
        }
        self.add_headers(service.headers.iter().filter(is_sent), scope)?;
        self.add_cookies(service.cookies.iter().filter(is_sent), scope)
    }

    pub(crate) fn full_address(&self) -> Address {
        let spelt = |query: Map<_, _>| query_string(&styled(&query, &self.query_style));
        let query = self.query.clone().map(spelt);
        self.address.clone().with_query(&query)
    }

    /// The request to send, and the same as a trace shows it.
    pub(crate) fn finish(&self, scope: &Scope<'_>) -> Result<(Request, ShownRequest), String> {
        let address = self.full_address();
        let mut request = Request::new(self.method.clone(), address.parse(scope)?);
        request.url.set_fragment(None);
        request.allowlist = self.allowlist.clone();
        let mut shown = ShownRequest {
            method: self.method.to_string(),
            url: shown_url(&request, &address.text.marked, scope),
            headers: Map::new(),
            body: Value::Null,
        };
        for (name, value) in &self.all_headers() {
            let is_secret = scope.marks.is_in(&value.marked);
            add_header(&mut request, name, &value.real, is_secret)?;
            shown
                .headers
                .insert(name.clone(), scope.marks.shown(&value.marked).into());
        }
        let mut marked_body = String::new();
        if let Some(body) = &self.body {
            let (content_type, bytes) = body.real.encode()?;
            // Only this type knows the boundary.
            if !self.has_header("content-type") || matches!(body.real, Payload::Multipart(_)) {
                add_header(&mut request, "Content-Type", &content_type, false)?;
                shown
                    .headers
                    .retain(|name, _| !name.eq_ignore_ascii_case("content-type"));
                shown
                    .headers
                    .insert("Content-Type".to_owned(), content_type.into());
            }
            request.body = bytes.into();
            let marked = body.marked.to_value();
            shown.body = scope.marks.shown_value(&marked);
            marked_body = marked.to_string();
        }
        let inserted =
            [&address.text.marked, &marked_body].map(|text| scope.marks.secrets_in(text));
        request.secrets = inserted
            .into_iter()
            .flatten()
            .map(|secret| secret.value)
            .filter(|value| !value.is_empty())
            .collect();
        Ok((request, shown))
    }
}

fn shown_url(request: &Request, marked: &str, scope: &Scope<'_>) -> String {
    let url = &request.url;
    let shown = if scope.marks.is_in(marked) {
        // Spelt as it is sent, unless a secret stands where the scheme should.
        let normal = url::Url::parse(marked).map_or_else(|_| marked.to_owned(), String::from);
        scope.marks.shown(&normal)
    } else {
        url.to_string()
    };
    match url.password() {
        Some(password) => {
            scope.redactor.add(password);
            shown.replacen(&format!(":{password}@"), &format!(":{REDACTED}@"), 1)
        }
        None => shown,
    }
}

fn add_header(
    request: &mut Request,
    name: &str,
    text: &str,
    is_secret: bool,
) -> Result<(), String> {
    let header = HeaderName::from_bytes(name.as_bytes()).map_err(|_| {
        format!(
            "`{}` is not a header name. Use letters, digits and hyphens.",
            name.escape_debug()
        )
    })?;
    let mut value = HeaderValue::from_bytes(text.as_bytes()).map_err(|_| {
        format!("The value of the header {name} holds a line break or a control character, which a header cannot carry. Remove it.")
    })?;
    value.set_sensitive(is_secret);
    request.headers.insert(header, value);
    Ok(())
}
