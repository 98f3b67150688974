//! A program's HTTP request, and how it becomes one for the seam.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method};
use serde_json::{Value, json};
use toolmill_replay::FakedRequest;
use toolmill_secrets::{REDACTED, Redactor, STAND_IN};
use toolmill_trace::{Exchange, Stage, Step, StepKind};
use toolmill_transport::{Effect, Purpose, Request, Retries, Rules, Timeout};
use toolmill_workspace::{Service, Styles};
use url::Url;

use super::STAND_IN_KEY;
use super::bodies::request_body;
use crate::address::Address;
use crate::builder::RequestBuilder;
use crate::faked::as_fake_gets_it;
use crate::marks::Pair;
use crate::recording::request_key;
use crate::send::header_map;
use crate::{Call, Scope, curl};

/// A program's request, with what the run knows of it.
pub struct ProgramRequest<'a> {
    pub method: Method,
    pub destination: Destination,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub is_read: bool,
    /// The `by` of its step, whose `args` the placeholders of a mock read.
    pub by: Value,
    /// The key of the mock that answers it, if one does.
    pub mock: Option<&'a str>,
    /// The secrets that must not come back to the program.
    pub withheld: &'a Redactor,
}

/// Where a request goes. A `path` has its query too, and lies below the base URL.
pub enum Destination {
    Service {
        name: String,
        path: String,
        adds_credentials: bool,
        /// Whether the program knows the real address, and so can follow a redirect itself.
        is_proxied: bool,
    },
    Provider {
        name: String,
        path: String,
        /// What is sent, with the provider's key. A replay has none.
        request: Option<Box<Request>>,
        timeout: Option<Timeout>,
    },
    Url(Url),
}

impl Destination {
    /// The path and the query, below the base URL if it has one.
    pub fn path(&self) -> &str {
        match self {
            Self::Service { path, .. } | Self::Provider { path, .. } => path,
            Self::Url(url) => &url[url::Position::BeforePath..],
        }
    }

    /// The service or the provider, or else the host.
    pub fn place(&self) -> &str {
        match self {
            Self::Service { name, .. } | Self::Provider { name, .. } => name,
            Self::Url(url) => &url[url::Position::BeforeHost..url::Position::AfterPort],
        }
    }

    pub(super) fn has_our_credentials(&self) -> bool {
        matches!(
            self,
            Self::Provider { .. }
                | Self::Service {
                    adds_credentials: true,
                    ..
                }
        )
    }
}

/// A request that is ready for the seam.
pub(super) struct Prepared<'a> {
    pub request: Request,
    pub rules: Rules,
    pub step: Step,
    pub exchange: Exchange,
    pub faked: Option<FakedRequest<'a>>,
}

impl ProgramRequest<'_> {
    /// The request at its address, with what `service` adds except `auth`.
    pub(super) fn builder(
        &self,
        service: Option<&Service>,
        scope: &Scope<'_>,
    ) -> Result<RequestBuilder, String> {
        let plain = |text: String| Address {
            text: Pair::plain(text),
            host_is_chosen: false,
        };
        let added = service.filter(|_| self.destination.has_our_credentials());
        let (path, query) = self
            .destination
            .path()
            .split_once('?')
            .unwrap_or((self.destination.path(), ""));
        let is_ours = |pair: &&str| {
            added.is_some_and(|it| {
                it.query
                    .contains_key(pair.split('=').next().unwrap_or_default())
            })
        };
        let own_pairs = query.split('&').filter(|pair| !is_ours(pair));
        let query = Pair::plain(Vec::from_iter(own_pairs).join("&"));
        let address = match (&self.destination, service) {
            (Destination::Url(url), _) => {
                let mut address = plain(url.to_string());
                // A replay has a stand-in for a secret URL, so only what follows it can be matched.
                if let Some(rest) = scope
                    .redactor
                    .configured()
                    .redacted(url.as_str())
                    .strip_prefix(REDACTED)
                {
                    address.text.marked = scope.marks.mark("", "URL") + rest;
                }
                address
            }
            (_, Some(service)) => Address::of(&service.base_url, scope)?
                .below_text(&Pair::plain(path.to_owned()))
                .with_query(&query),
            // A provider's own address is in no recording.
            _ => plain(format!("{STAND_IN}{}", self.destination.path())),
        };
        let mut builder = RequestBuilder::new(self.method.clone(), address);
        if let Some(service) = added {
            builder.add_service(service, scope)?;
        }
        if let Some(body) = request_body(&self.headers, &self.body) {
            builder.set_body(
                Pair {
                    real: body.with(body.content().clone()),
                    marked: body,
                },
                &Styles::default(),
            )?;
        }
        Ok(builder)
    }

    /// Adds the program's own headers, where the service has set none.
    pub(super) fn add_headers(&self, builder: &mut RequestBuilder, scope: &Scope<'_>) {
        for (name, value) in header_map(&self.headers) {
            let is_stand_in = value.as_str().is_some_and(|it| it.contains(STAND_IN_KEY));
            if !(is_stand_in && self.destination.has_our_credentials()) {
                builder.add_header(&name, Pair::plain(value), scope);
            }
        }
    }

    pub(super) fn prepare<'a>(
        &self,
        call: Call<'a>,
        builder: &RequestBuilder,
        service: Option<&Service>,
        scope: &Scope<'_>,
    ) -> Result<Prepared<'a>, String> {
        let limits = call.context.workspace.settings().limits;
        let (mut request, mut shown) = builder.finish(scope)?;
        call.learn(&json!([shown.url, shown.headers, shown.body]));
        scope.protect_sent_variables();
        request.body = self.body.clone();
        if !self.headers.contains_key(CONTENT_TYPE) {
            request.headers.remove(CONTENT_TYPE);
        }
        request.follows_redirects = matches!(
            self.destination,
            Destination::Service {
                is_proxied: false,
                ..
            }
        );
        let mut key = request_key(service, builder, &shown, scope);
        let mut curl = curl::command(builder, &scope.marks);
        let mut timeout = Timeout::Total(
            service
                .and_then(|it| it.timeout)
                .unwrap_or(limits.request_timeout),
        );
        if let Destination::Provider {
            name,
            request: real,
            timeout: own,
            ..
        } = &self.destination
        {
            key["service"] = name.as_str().into();
            (curl, timeout) = (String::new(), own.unwrap_or(timeout));
            request = real.as_deref().cloned().unwrap_or(request);
            shown.url = request.url.to_string();
        }
        let fake = service.and_then(|it| call.context.seam.fake(StepKind::Http, &it.name));
        let faked = fake.map(|fake| as_fake_gets_it(call.context, fake, key.clone(), &shown));
        let effect = if self.is_read {
            Effect::Read
        } else {
            Effect::Write
        };
        Ok(Prepared {
            request,
            rules: Rules {
                purpose: Purpose::Tool(effect),
                timeout,
                max_bytes: limits.response_size,
                retries: Retries::default(),
            },
            // Its headers are not matched, since clients put versions, times and random ids there.
            step: Step {
                by: self.by.clone(),
                headers: json!({}),
                ..Step::new(StepKind::Http, key, Value::Null)
            },
            exchange: Exchange::new(Stage::Handler, false, shown, curl),
            faked,
        })
    }
}
