//! A tool's `request`.

use std::time::Duration;

use http::Method;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use toolmill_script::Template;
use toolmill_secrets::{REDACTED, is_credential_header};

use crate::error_rule::ErrorRuleFile;
use crate::hook::HookFile;
use crate::json::child;
use crate::limits::{Amount, duration};
use crate::problem::suggest;
use crate::reader::Reader;
use crate::style::{FIELD_STYLES, PATH_STYLES, StylesFile, check_styles};
use crate::{ErrorRule, Hook, PathStyle, Styles, Templated, Workspace};

/// A tool's HTTP request, before its placeholders are filled in.
#[derive(Debug)]
pub struct RequestTemplate {
    pub service: Option<String>,
    pub method: Method,
    pub target: Target,
    pub query: Option<Templated>,
    pub headers: IndexMap<String, Templated>,
    pub cookies: IndexMap<String, Templated>,
    pub body: Option<Body>,
    /// How each argument is spelt in the path.
    pub path_style: Styles<PathStyle>,
    pub query_style: Styles,
    /// How each field is spelt in a form or a multipart body.
    pub form_style: Styles,
    /// Whether its service's credentials are left out.
    pub is_anonymous: bool,
    pub ok_status: Vec<u16>,
    pub error_when: Option<ErrorRule>,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    pub sign: Option<Hook>,
}

impl RequestTemplate {
    /// Its path or its URL, with the placeholders.
    pub fn written_path(&self) -> &str {
        match &self.target {
            Target::Path(text) | Target::Url(text) => text.source(),
        }
    }

    /// The request as it is written, so with placeholders and not their values.
    pub fn as_written(&self) -> Value {
        let mut fields = json!({});
        if let Some(service) = &self.service {
            fields["service"] = json!(service);
        }
        fields["method"] = self.method.as_str().into();
        match &self.target {
            Target::Path(path) => fields["path"] = path.source().into(),
            Target::Url(url) => fields["url"] = url.source().into(),
        }
        if let Some(query) = &self.query {
            fields["query"] = written(query);
        }
        let hidden = |value: &Templated, is_credential| match value {
            Templated::Literal(_) if is_credential => REDACTED.into(),
            value => written(value),
        };
        for (name, value) in &self.headers {
            fields["headers"][name] = hidden(value, is_credential_header(name));
        }
        for (name, value) in &self.cookies {
            fields["cookies"][name] = hidden(value, true);
        }
        if let Some(body) = &self.body {
            let key = match body {
                Body::Json(_) => "json",
                Body::Form(_) => "form",
                Body::Multipart(_) => "multipart",
                Body::Text(_) => "text",
                Body::Base64(_) => "base64",
            };
            fields[key] = written(body.content());
        }
        fields
    }
}

pub(crate) fn written(value: &Templated) -> Value {
    match value {
        Templated::Literal(literal) => literal.clone(),
        Templated::Text(template) => template.source().into(),
        Templated::List(items) => items.iter().map(written).collect(),
        Templated::Map(entries) => {
            Value::from_iter(entries.iter().map(|(key, value)| (key, written(value))))
        }
    }
}

/// Where a request goes.
#[derive(Debug)]
pub enum Target {
    /// A path below the service's base URL.
    Path(Template),
    Url(Template),
}

/// A body and its encoding, before or after placeholders are filled in.
#[derive(Debug)]
pub enum Body<T = Templated> {
    Json(T),
    Form(T),
    Multipart(T),
    Text(T),
    Base64(T),
}

impl<T> Body<T> {
    pub fn content(&self) -> &T {
        let (Self::Json(content)
        | Self::Form(content)
        | Self::Multipart(content)
        | Self::Text(content)
        | Self::Base64(content)) = self;
        content
    }

    /// A body of the same encoding.
    pub fn with<U>(&self, content: U) -> Body<U> {
        match self {
            Self::Json(_) => Body::Json(content),
            Self::Form(_) => Body::Form(content),
            Self::Multipart(_) => Body::Multipart(content),
            Self::Text(_) => Body::Text(content),
            Self::Base64(_) => Body::Base64(content),
        }
    }
}

/// A map, or one placeholder that gives one.
#[derive(Deserialize, JsonSchema)]
#[schemars(description = "", extend("type" = ["object", "string"]))]
struct Fields(Value);

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("minimum" = 100, "maximum" = 599))]
pub(crate) struct StatusCode(pub u16);

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct RequestFile {
    /// An entry of `services` in tm.yaml, which supplies the base URL and the credentials.
    service: Option<String>,
    /// The HTTP method. Default: GET.
    #[schemars(extend("examples" = ["GET", "POST", "PUT", "PATCH", "DELETE"]))]
    method: Option<String>,
    /// The path, which is appended to the service's base URL. A placeholder fills one segment, unless its `path_style` is `segments`.
    path: Option<String>,
    /// An absolute URL, instead of `path`.
    url: Option<String>,
    /// The query parameters. A list repeats its key. A parameter whose optional argument is absent is left out.
    query: Option<Fields>,
    #[serde(default)]
    headers: IndexMap<String, String>,
    #[serde(default)]
    cookies: IndexMap<String, String>,
    /// `false` leaves out the service's `auth`, and any of its headers, query parameters and cookies that read secrets.
    auth: Option<bool>,
    /// A JSON body. A string that is just one placeholder keeps the value's type.
    #[serde(default, deserialize_with = "even_null")]
    json: Option<Value>,
    /// A URL-encoded form as the body.
    form: Option<Fields>,
    /// A multipart body. Each part is text, or a map with `filename`, `content_type`, and `text` or `base64`.
    multipart: Option<Fields>,
    /// A body of plain text.
    text: Option<String>,
    /// A body of bytes, written in base64.
    base64: Option<String>,
    /// How arguments are written in the path: `simple`, `label` or `matrix`, each with an optional `*`, or `segments`, which keeps slashes. Give one style, or a map with one for each argument.
    path_style: Option<StylesFile>,
    /// How lists and maps are written in the query: `repeat`, `comma`, `space`, `pipe`, `tab`, `brackets`, `spread` or `json`. Give one style, or a map with one for each key.
    query_style: Option<StylesFile>,
    /// How lists and maps are written in `form` and `multipart`. It takes the same values as `query_style`.
    form_style: Option<StylesFile>,
    /// The HTTP statuses besides 2xx that count as success.
    #[serde(default)]
    ok_status: Vec<StatusCode>,
    /// A jq filter that finds errors in the body of a 2xx response: it gives true or a message for an error. `false` accepts every 2xx response. Default: the service's `error_when`.
    error_when: Option<ErrorRuleFile>,
    /// The time limit for the request. Default: the service's `timeout`.
    timeout: Option<Amount>,
    /// How many times the request is retried after a temporary failure. Default: the service's `retries`.
    #[schemars(range(max = 10))]
    retries: Option<u32>,
    /// JavaScript that gets the finished `request`, `args` and `ctx`, and returns headers to add.
    sign: Option<HookFile>,
}

/// Tells `key: null` from no key.
pub(crate) fn even_null<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(input).map(Some)
}

impl RequestFile {
    /// The request as one to the web service that an agent's `program` starts.
    pub(crate) fn for_web_service(mut self, reader: &mut Reader, at: &str) -> Self {
        const ORIGINS: [&str; 2] = ["http://127.0.0.1:{{port}}", "http://localhost:{{port}}"];
        let keys = [
            ("service", self.service.take().is_some()),
            ("auth", self.auth.is_some()),
            ("sign", self.sign.is_some()),
            ("retries", self.retries.is_some()),
            ("error_when", self.error_when.is_some()),
        ];
        reader.refuse(at, &keys, "does not apply to a program", "Remove it.");
        match &self.url {
            Some(url)
                if !ORIGINS
                    .iter()
                    .any(|it| url.replace(' ', "").starts_with(it)) =>
            {
                let message = "this is not the address of the service that `start` starts";
                reader.error(&child(at, "url"), message, "Write only its `path`.");
            }
            Some(_) => {}
            None => {
                let path = self.path.take().unwrap_or_default();
                self.url = Some(format!("{}/{}", ORIGINS[0], path.trim_start_matches('/')));
            }
        }
        self
    }

    /// Checks the request that is written at `at`.
    pub(crate) fn check(
        self,
        reader: &mut Reader,
        at: &str,
        workspace: &Workspace,
    ) -> Option<RequestTemplate> {
        let method = method(reader, at, self.method.as_deref());
        for (key, text) in [("path", &self.path), ("url", &self.url)] {
            if let Some(name) = text.as_deref().and_then(single_braces) {
                let help = format!("For the argument, write {{{{ args.{name} }}}}.");
                let message = format!("`{{{name}}}` is sent as it is");
                reader.warn(&child(at, key), message, help);
            }
        }
        let target = target(reader, at, self.service.is_some(), self.path, self.url);
        let in_target = reader.references_since(0);
        let names = in_target.iter().filter_map(|read| read.name.as_deref());
        let names = Some(names.collect());
        let path_style = check_styles(
            reader,
            &child(at, "path_style"),
            self.path_style,
            names,
            &PATH_STYLES,
        );
        let headers = reader.http_fields(&child(at, "headers"), "header", &self.headers);
        let cookies = reader.http_fields(&child(at, "cookies"), "cookie", &self.cookies);
        let mut parse = |key: &str, value: Option<Value>, is_fields: bool| {
            let at = child(at, key);
            let parsed = reader.templated(&at, value?);
            let is_map = match &parsed {
                Templated::Text(template) => template.sole_expression().is_some(),
                Templated::Literal(value) => !value.is_string(),
                _ => true,
            };
            if is_fields && !is_map {
                let help = "Write a map, such as {limit: \"{{ args.limit }}\"}.";
                let message = format!("`{key}` should be a map, or one placeholder that gives one");
                reader.error(&at, message, help);
            }
            Some(parsed)
        };
        let query = parse("query", self.query.map(|fields| fields.0), true);
        let bodies = [
            parse("json", self.json, false).map(Body::Json),
            parse("form", self.form.map(|fields| fields.0), true).map(Body::Form),
            parse("multipart", self.multipart.map(|fields| fields.0), true).map(Body::Multipart),
            parse("text", self.text.map(Value::from), false).map(Body::Text),
            parse("base64", self.base64.map(Value::from), false).map(Body::Base64),
        ];
        let mut bodies = bodies.into_iter().flatten();
        let body = bodies.next();
        if bodies.next().is_some() {
            let help = "Keep one of `json`, `form`, `multipart`, `text` and `base64`.";
            reader.key_error(at, "the request has more than one body", help);
        }
        if body.is_some() && self.method.is_none() {
            let help = "Add `method: POST`, or `method: GET` if that is meant.";
            let message = "the request has a body and no `method`, so it is a GET";
            reader.warn(at, message, help);
        }
        let names = query.as_ref().map_or(Some(Vec::new()), Templated::keys);
        let query_style = check_styles(
            reader,
            &child(at, "query_style"),
            self.query_style,
            names,
            &FIELD_STYLES,
        );
        let names = match &body {
            Some(Body::Form(fields) | Body::Multipart(fields)) => fields.keys(),
            _ => Some(Vec::new()),
        };
        let form_style = check_styles(
            reader,
            &child(at, "form_style"),
            self.form_style,
            names,
            &FIELD_STYLES,
        );
        let timeout = duration(reader, &child(at, "timeout"), self.timeout);
        let sign = workspace.hook(reader, &child(at, "sign"), self.sign, &["request", "args"]);
        let error_when = self.error_when.map(|rule| rule.check(reader, at));
        Some(RequestTemplate {
            service: self.service,
            method,
            target: target?,
            query,
            headers,
            cookies,
            body,
            path_style,
            query_style,
            form_style,
            is_anonymous: self.auth == Some(false),
            ok_status: self.ok_status.iter().map(|status| status.0).collect(),
            error_when,
            timeout,
            retries: self.retries,
            sign,
        })
    }
}

/// The first `{name}`, which is how OpenAPI writes a parameter.
fn single_braces(text: &str) -> Option<&str> {
    text.split('{').skip(1).find_map(|rest| {
        let (name, after) = rest.split_once('}')?;
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        (is_name && !after.starts_with('}')).then_some(name)
    })
}

/// The HTTP methods that a tool may use: the usual ones, and those of WebDAV and of caches.
pub const METHODS: [&str; 18] = [
    "GET",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "HEAD",
    "OPTIONS",
    "TRACE",
    "QUERY",
    "SEARCH",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "REPORT",
    "PURGE",
    "MERGE",
];

pub(crate) fn method(reader: &mut Reader, at: &str, written: Option<&str>) -> Method {
    let name = written.unwrap_or("GET").to_ascii_uppercase();
    if !METHODS.contains(&name.as_str()) {
        let message = format!("`{name}` is not an HTTP method");
        let help = suggest(&name, METHODS, "Use GET, POST, PUT, PATCH or DELETE.");
        reader.error(&child(at, "method"), message, help);
        return Method::GET;
    }
    name.parse().unwrap_or_default()
}

fn target(
    reader: &mut Reader,
    at: &str,
    has_service: bool,
    path: Option<String>,
    url: Option<String>,
) -> Option<Target> {
    match (path, url) {
        (Some(_), Some(_)) => {
            let help = "Keep `path` with a `service`, or `url` alone.";
            let message = "the request has both `path` and `url`";
            reader.key_error(&child(at, "url"), message, help);
            None
        }
        (None, Some(url)) => reader.url(&child(at, "url"), &url).map(Target::Url),
        (path, None) => {
            let help = "Name a service of tm.yaml, or give an absolute `url` instead of `path`.";
            reader.require(at, "service", has_service.then_some(()), help);
            let path = path.unwrap_or_default();
            if path.starts_with("http://") || path.starts_with("https://") {
                let help = "Write it as `url`.";
                reader.error(&child(at, "path"), "`path` holds a whole URL", help);
            }
            reader
                .template(&child(at, "path"), path.trim())
                .map(Target::Path)
        }
    }
}
